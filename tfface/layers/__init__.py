"""Custom layers, written in `keras.ops`."""

from tfface.layers.blur import StyleBlur
from tfface.layers.convolution import ConvUnit, PairedConv, ReflectedConv
from tfface.layers.margin import MarginHead
from tfface.layers.norms import AdaIN, BatchNorm, InstanceNorm, LayerNorm

__all__ = [
    "AdaIN",
    "BatchNorm",
    "ConvUnit",
    "InstanceNorm",
    "LayerNorm",
    "MarginHead",
    "PairedConv",
    "ReflectedConv",
    "StyleBlur",
]
