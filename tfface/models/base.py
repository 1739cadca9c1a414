"""The shape that every backbone has."""

from typing import Any

import keras
from keras import ops

from tfface.layers import BatchNorm
from tfface.layers.base import Tensor, centre_pixels


class Backbone(keras.Model):
    """Pixels through `blocks`, then a float32 dense layer and batch norm. The output is not unit length."""

    def __init__(
        self,
        blocks: list[keras.Layer],
        embedding_size: int,
        synchronized: bool,
        *,
        dense_bias: bool = False,
        learned_scale: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.embedding_size = embedding_size
        self.blocks = blocks
        self.dense = keras.layers.Dense(embedding_size, use_bias=dense_bias, dtype="float32")
        self.norm = BatchNorm(scale=learned_scale, synchronized=synchronized, dtype="float32")

    def call(self, pixels: Tensor, training: bool = False) -> Tensor:
        x = centre_pixels(ops.cast(pixels, self.compute_dtype))
        for block in self.blocks:
            x = block(x, training=training)
        flat = ops.reshape(x, (-1, x.shape[1] * x.shape[2] * x.shape[3]))
        return self.norm(self.dense(flat), training=training)
