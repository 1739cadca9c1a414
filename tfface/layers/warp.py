"""Moves each image of a batch by its own affine map, on the device."""

import numpy as np
from keras import ops

from tfface.layers.base import Tensor


def warp(pixels: Tensor, matrices: Tensor, side: int | None = None) -> Tensor:
    """Bilinear, with the border repeated. `matrices`, (batch, 2, 3), take an output's (x, y, 1) to its source.

    The output is square if it has a `side`, and otherwise like the input.
    Keras's `affine_transform` is one TensorFlow kernel that XLA cannot compile.
    """
    count, height, width, channels = pixels.shape
    shape = (side, side) if side else (height, width)
    rows, columns = (axis.reshape(1, -1, 1) for axis in np.indices(shape, np.float32))
    flat, firsts = ops.reshape(pixels, (-1, channels)), np.arange(count, dtype=np.int32)[:, None] * (height * width)

    def neighbours(axis: int, size: int) -> tuple[Tensor, Tensor]:
        """The nearest source index below, and the weight of the one above it."""
        # Not a matrix product, which a GPU would round to ten bits.
        along, down, offset = (ops.reshape(matrices[:, axis, term], (-1, 1, 1)) for term in range(3))
        places = ops.clip(along * columns + down * rows + offset, 0, size - 1)
        below = ops.minimum(ops.floor(places), size - 2)
        return ops.cast(below[..., 0], "int32"), places - below

    (left, across), (top, downward) = neighbours(0, width), neighbours(1, height)

    def row(indices: Tensor) -> Tensor:
        return ops.take(flat, indices, axis=0) * (1 - across) + ops.take(flat, indices + 1, axis=0) * across

    corner = top * width + left + firsts
    return ops.reshape(row(corner) * (1 - downward) + row(corner + width) * downward, (count, *shape, channels))
