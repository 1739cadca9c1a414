"""Custom layers, written in `keras.ops`."""

from tfface.layers.aim import AIM
from tfface.layers.blur import StyleBlur
from tfface.layers.cnc import CNC
from tfface.layers.convolution import ConvUnit, PairedConv, ReflectedConv
from tfface.layers.kernels import cpu_kernels
from tfface.layers.margin import MarginHead
from tfface.layers.norms import AdaIN, BatchNorm, InstanceNorm, LayerNorm

__all__ = [
    "AIM",
    "CNC",
    "AdaIN",
    "BatchNorm",
    "ConvUnit",
    "InstanceNorm",
    "LayerNorm",
    "MarginHead",
    "PairedConv",
    "ReflectedConv",
    "StyleBlur",
    "cpu_kernels",
]
