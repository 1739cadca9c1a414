"""A model's inference as a TensorFlow graph, for validation, for running a RUN and for export."""

from typing import Any

import keras
import tensorflow as tf

from tfface.models.storage import infer


def signature(model: keras.Model, batch: int | None = None) -> list[tf.TensorSpec]:
    return [tf.TensorSpec((batch, *shape), tf.float32, name) for name, shape in model.input_shapes.items()]


def trace(model: keras.Model, batch: int | None = None) -> Any:
    return tf.function(lambda *inputs: infer(model, *inputs), signature(model, batch), autograph=False)
