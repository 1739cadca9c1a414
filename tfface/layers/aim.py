"""Adaptive identity modulation (AIM), section 1.5 of Xiong et al.'s supplement."""

from typing import Any

import keras
from keras import ops

from tfface.layers.base import Shape, Tensor, serializable
from tfface.layers.norms import BatchNorm


@serializable
class AIM(keras.Layer):
    """Call with (map, identity feature). Batch norm whose scale and shift come from the identity.

    The map's own mean first gates the feature, so each block takes the part of the identity it needs.
    """

    def __init__(self, hidden: int = 256, synchronized: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.hidden = hidden
        self.norm = BatchNorm(center=False, scale=False, synchronized=synchronized, dtype=self.dtype_policy)

    def build(self, x_shape: Shape, identity_shape: Shape) -> None:
        channels, features = x_shape[-1], identity_shape[-1]

        def dense(inputs: int | None, outputs: int | None, activation: str | None, **options: Any) -> keras.Layer:
            layer = keras.layers.Dense(outputs, activation, dtype=self.dtype_policy, **options)
            layer.build((None, inputs))
            return layer

        def mlp(start: str) -> list[keras.Layer]:
            small = keras.initializers.RandomNormal(stddev=0.01)
            last = dense(self.hidden, channels, None, kernel_initializer=small, bias_initializer=start)
            return [dense(features, self.hidden, "relu"), last]

        self.norm.build(x_shape)
        self.gate = dense(channels, features, "sigmoid")
        self.to_scale, self.to_shift = mlp("ones"), mlp("zeros")

    def call(self, x: Tensor, identity: Tensor, training: bool = False) -> Tensor:
        attended = identity * self.gate(ops.mean(x, axis=(1, 2)))
        scale, shift = (
            ops.reshape(last(first(attended)), (-1, 1, 1, x.shape[-1]))
            for first, last in (self.to_scale, self.to_shift)
        )
        return self.norm(x, training=training) * scale + shift
