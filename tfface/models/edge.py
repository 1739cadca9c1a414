"""`edge`: a small backbone for CPUs, in training and on the device.

It uses full 3x3 convolutions and ReLU on small maps. CPUs train those near their peak rate, unlike
depthwise layers, and XNNPACK folds each batch norm and ReLU into its convolution.
"""

from functools import partial
from typing import Any

import keras
from keras import ops

from tfface.layers import ConvUnit
from tfface.layers.base import Tensor, serializable
from tfface.models.base import Backbone


@serializable
class EdgeBlock(keras.Layer):
    def __init__(self, filters: int, synchronized: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.first = ConvUnit(filters, activation="relu", synchronized=synchronized)
        self.second = ConvUnit(filters, activation=None, synchronized=synchronized)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        return ops.relu(x + self.second(self.first(x, training=training), training=training))


@serializable
class EdgeNet(Backbone):
    def __init__(self, embedding_size: int = 128, synchronized: bool = False, **kwargs: Any) -> None:
        unit = partial(ConvUnit, activation="relu", synchronized=synchronized)
        blocks = [
            keras.layers.AveragePooling2D(2),
            unit(32, 5, 2),
            unit(32),
            unit(64, 3, 2),
            EdgeBlock(64, synchronized),
            unit(128, 3, 2),
            EdgeBlock(128, synchronized),
            unit(256, 1),
            unit(256, 7, activation=None, kind="depthwise", padded=False),
        ]
        super().__init__(blocks, embedding_size, synchronized, **kwargs)
