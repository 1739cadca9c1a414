"""What the models share."""

import inspect
import json
from typing import Any

import keras
import numpy as np
from keras import ops

from tfface.core.options import FACE_SIZE
from tfface.layers import BatchNorm
from tfface.layers.base import Tensor, centre_pixels


def own_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """Without those of every Keras layer, such as its name and its precision."""
    shared = inspect.signature(keras.Layer.__init__).parameters
    return {name: arguments[name] for name in arguments if name not in shared}


class Network(keras.Model):
    """A model that saves its constructor's arguments. Left to itself, Keras saves their defaults.

    They are JSON's values, nested at will: a tuple comes back as a list, and a dictionary's keys as strings.
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> "Network":
        model, bound = super().__new__(cls), inspect.signature(cls.__init__).bind(None, *args, **kwargs)
        bound.apply_defaults()
        # As text, which Keras does not search for weights.
        model._arguments = json.dumps(own_arguments(bound.arguments | kwargs), default=np.generic.item)
        return model

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | json.loads(self._arguments)


class Backbone(Network):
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
