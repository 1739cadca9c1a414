"""What all layers and models share."""

from typing import Any

import keras
from keras import ops

# A tensor of whichever backend Keras runs on.
type Tensor = Any
type Shape = tuple[int | None, ...]

PIXEL_MIDPOINT = 127.5

serializable = keras.saving.register_keras_serializable(package="tfface")


def centre_pixels(pixels: Tensor) -> Tensor:
    """Maps 0 to 255 onto -1 to 1."""
    return pixels * (1 / PIXEL_MIDPOINT) - 1


def unit_vectors(vectors: Tensor) -> Tensor:
    return vectors * ops.rsqrt(ops.sum(ops.square(vectors), axis=-1, keepdims=True) + 1e-12)
