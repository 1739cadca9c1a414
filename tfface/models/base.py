"""What the models share."""

from typing import Any

import keras
from keras import ops

from tfface.core.options import FACE_SIZE
from tfface.layers import BatchNorm
from tfface.layers.base import Tensor, centre_pixels


class Network(keras.Model):
    """A model with constructor arguments. Left to itself, Keras saves their defaults and not their values."""

    def __init__(self, arguments: dict[str, int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._arguments = arguments

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self._arguments}


class Backbone(Network):
    """Pixels through `blocks`, then a float32 dense layer and batch norm. The output is not unit length."""

    def __init__(
        self,
        blocks: list[keras.Layer],
        embedding_size: int,
        synchronized: bool,
        *,
        variant: dict[str, int],
        dense_bias: bool = False,
        learned_scale: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__({**variant, "embedding_size": embedding_size, "synchronized": synchronized}, **kwargs)
        self.embedding_size = embedding_size
        self.input_shapes = {"image": (FACE_SIZE, FACE_SIZE, 3)}
        self.blocks = blocks
        self.dense = keras.layers.Dense(embedding_size, use_bias=dense_bias, dtype="float32")
        self.norm = BatchNorm(scale=learned_scale, synchronized=synchronized, dtype="float32")

    def call(self, pixels: Tensor, training: bool = False) -> Tensor:
        x = centre_pixels(ops.cast(pixels, self.compute_dtype))
        for block in self.blocks:
            x = block(x, training=training)
        flat = ops.reshape(x, (-1, x.shape[1] * x.shape[2] * x.shape[3]))
        return self.norm(self.dense(flat), training=training)
