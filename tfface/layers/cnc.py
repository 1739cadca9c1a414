"""The constrained nonalignment connection (CNC) of Xiong et al.: windowed attention from decoder to encoder."""

import itertools
import math
from typing import Any

import keras
import numpy as np
from keras import ops

from tfface.layers.base import Shape, Tensor, serializable

# Low enough that the softmax gives exactly 0, and still within fp16.
_OUTSIDE = -1e4
# Smaller tiles skip more keys, but their matrix products are too small to be fast.
_TILE = 14
# One over the variance of the narrowest look, and the cells that it moves for each unit.
_SHARPEST, _STRIDE = 4.0, 2.0


def _spans(size: int, radius: int) -> list[tuple[slice, slice]]:
    """Cuts an axis into tiles of queries, each with the keys that any of them can reach."""
    tiles = 1 if radius >= size - 1 else math.ceil(size / _TILE)
    edges = [size * tile // tiles for tile in range(tiles + 1)]
    return [
        (slice(start, stop), slice(max(start - radius, 0), min(stop + radius, size)))
        for start, stop in itertools.pairwise(edges)
    ]


def _in_reach(queries: slice, keys: slice, radius: int) -> np.ndarray:
    return np.abs(np.arange(queries.start, queries.stop)[:, None] - np.arange(keys.start, keys.stop)) <= radius


def _cut(x: Tensor, span: slice, axis: int) -> Tensor:
    """As `x[..., span]`, whose gradient in TensorFlow would take longer than the attention itself."""
    starts, sizes = [0] * 4, [-1, *x.shape[1:]]
    starts[axis], sizes[axis] = span.start, span.stop - span.start
    return ops.slice(x, starts, sizes)


def _flatten(x: Tensor) -> Tensor:
    return ops.reshape(x, (-1, x.shape[1] * x.shape[2], x.shape[3]))


def _weights(queries: Tensor, keys: Tensor, allowed: np.ndarray) -> Tensor:
    logits = ops.matmul(_flatten(queries), ops.transpose(_flatten(keys), (0, 2, 1)))
    if not allowed.all():
        logits = logits + ops.cast(np.where(allowed, 0, _OUTSIDE).astype(np.float32), logits.dtype)
    return ops.softmax(logits)


def windowed_attention(queries: Tensor, keys: Tensor, values: Tensor, radius: int) -> Tensor:
    """Each query's softmax-weighted sum of the values within `radius` rows and columns of it.

    Unfolding would copy every key once for each window that holds it, and one dense product would
    score mostly keys that are masked. Tile by tile, neither happens.
    """
    bands = []
    for rows, key_rows in _spans(queries.shape[1], radius):
        band_queries, band_keys, band_values = (
            _cut(queries, rows, 1),
            _cut(keys, key_rows, 1),
            _cut(values, key_rows, 1),
        )
        tiles = []
        for columns, key_columns in _spans(queries.shape[2], radius):
            allowed = np.kron(_in_reach(rows, key_rows, radius), _in_reach(columns, key_columns, radius))
            tile = _cut(band_queries, columns, 2)
            weights = _weights(tile, _cut(band_keys, key_columns, 2), allowed)
            attended = ops.matmul(ops.cast(weights, values.dtype), _flatten(_cut(band_values, key_columns, 2)))
            tiles.append(ops.reshape(attended, (-1, *tile.shape[1:3], values.shape[3])))
        bands.append(ops.concatenate(tiles, axis=2))
    return ops.concatenate(bands, axis=1)


@serializable
class CNC(keras.Layer):
    """Call with (decoder map, encoder map) of one fixed height and width. Appends what it gathers to the first.

    Each position of the decoder attends to the encoder's positions within `radius` rows and columns.
    A radius of None is global attention, and 0 is a skip connection through a 1x1 convolution.

    With `positions`, keys also say where they are, and each query where it looks. Alike keys are then told apart, so
    that it can copy a cheek and not only find an eye.
    """

    def __init__(self, radius: int | None = 7, positions: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if radius is not None and radius < 0:
            raise ValueError(f"radius must be at least 0, or None for global attention; got {radius}")
        self.radius, self.positions = radius, positions and radius != 0

    def build(self, decoder_shape: Shape, encoder_shape: Shape) -> None:
        if None in decoder_shape[1:] or decoder_shape[1:3] != encoder_shape[1:3]:
            raise ValueError(f"the maps need one fixed height and width; got {decoder_shape} and {encoder_shape}")
        channels = encoder_shape[-1] or 0

        def projection(filters: int, shape: Shape) -> keras.Layer:
            layer = keras.layers.Conv2D(filters, 1, use_bias=False, dtype=self.dtype_policy)
            layer.build(shape)
            return layer

        self.value = projection(channels, encoder_shape)
        if self.radius != 0:
            self.query = projection(max(channels // 4, 1), decoder_shape)
            self.key = projection(max(channels // 4, 1), encoder_shape)
        if self.positions:
            self.look = keras.layers.Conv2D(3, 1, kernel_initializer="zeros", dtype=self.dtype_policy)
            self.look.build(decoder_shape)

    def _reach(self, x: Tensor) -> int:
        return max(x.shape[1:3]) if self.radius is None else self.radius

    def offsets(self, decoder: Tensor) -> Tensor:
        """With `positions`: the rows and columns from each query to where it looks."""
        return _STRIDE * ops.cast(self.look(decoder)[..., :2], "float32")

    def _queries_and_keys(self, decoder: Tensor, encoder: Tensor, offsets: Tensor = None) -> tuple[Tensor, Tensor]:
        queries, keys = self.query(decoder) * self.query.filters**-0.5, self.key(encoder)
        if not self.positions:
            return queries, keys
        # The softmax ignores the first term of -|p|²/2 + p.k - |k|²/2, so a Gaussian about p is a dot product.
        queries, keys, look = (ops.cast(x, "float32") for x in (queries, keys, self.look(decoder)))
        grid = np.moveaxis(np.indices(decoder.shape[1:3], np.float32), 0, -1) - np.float32(decoder.shape[1] / 2)
        sharpness, ones = _SHARPEST * ops.sigmoid(look[..., 2:] - 1), ops.ones_like(look[..., 2:])
        looks = [sharpness * (grid + (self.offsets(decoder) if offsets is None else offsets)), sharpness]
        places = ones * np.dstack([grid, -np.square(grid).sum(-1) / 2])
        return ops.concatenate([queries, *looks], axis=-1), ops.concatenate([keys, places], axis=-1)

    def call(self, decoder: Tensor, encoder: Tensor, offsets: Tensor = None) -> Tensor:
        """Known `offsets` stand in for its own."""
        gathered = self.value(encoder)
        if self.radius != 0:
            offsets = None if offsets is None else ops.cast(offsets, "float32")
            gathered = windowed_attention(
                *self._queries_and_keys(decoder, encoder, offsets), gathered, self._reach(decoder)
            )
        return ops.concatenate([decoder, gathered], axis=-1)

    def attention_at(self, decoder: Tensor, encoder: Tensor, row: int, column: int) -> Tensor:
        """The (batch, height, width) weights that one position of the decoder gives the encoder."""
        _, height, width, _ = decoder.shape
        rows, columns, reach = slice(row, row + 1), slice(column, column + 1), self._reach(decoder)
        allowed = np.kron(_in_reach(rows, slice(0, height), reach), _in_reach(columns, slice(0, width), reach))
        if self.radius == 0:
            return ops.ones_like(decoder[..., 0]) * allowed.reshape(height, width).astype(np.float32)
        queries, keys = self._queries_and_keys(decoder, encoder)
        weights = _weights(queries[:, rows, columns], keys, allowed)
        return ops.reshape(weights, (-1, height, width))
