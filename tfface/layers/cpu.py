"""TensorFlow kernels for training on a CPU. Layers reach them through `kernels_for`.

oneDNN does the products. What lies between them is bound by memory, so XLA, though slow at whole
networks, compiles those pieces into single passes.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfface.layers.base import Tensor
from tfface.layers.kernels import SMALLEST_FAST_BATCH

type Tensors = tuple[Tensor, ...]

_FLOATS_IN_A_REGISTER = 16
_BLOCK_FLOATS = 2**14
# Less than this is summed sooner than it is handed to another thread.
_PART_FLOATS = 2**19
# With fewer channels, or fewer pixels to share a transformed kernel, Winograd's transforms cost more than they save.
_WINOGRAD_CHANNELS = 128
_WINOGRAD_PIXELS = 512
_TILE = 4
_CACHED_PIXELS = 112 * 112
_MOST_COPIES = 8


def takes(x: Tensor, any_batch: bool) -> bool:
    return isinstance(x, tf.Tensor) and x.dtype == tf.float32 and x.shape[int(any_batch) :].is_fully_defined()


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    graph = tf.function(function, jit_compile=True, autograph=False)

    def call(*arguments: Any) -> Any:
        # XLA knows only the first of several logical CPUs.
        with tf.device("CPU:0"):
            return graph(*arguments)

    return call


def _with_gradient(function: Callable[..., Any], *inputs: Tensor) -> Tensor:
    """`function` returns its output and its gradient function."""
    # If a tape could see inside, compiled functions would also write out all their intermediate values.
    hidden = tf.custom_gradient(lambda *tensors: function(*map(tf.stop_gradient, tensors)))
    return hidden(*map(tf.convert_to_tensor, inputs))


@_compiled
def _part_sums(terms: Callable[..., Tensors], maps: Tensors, constants: Tensors) -> Tensors:
    """XLA would read the maps again for each sum. This adds all terms of a cached block, then takes the next."""
    pixels, channels = math.prod(maps[0].shape[:-1]), maps[0].shape[-1]
    rows = max(size for size in range(1, _BLOCK_FLOATS // channels + 2) if pixels % size == 0)
    blocks = [tf.reshape(x, (-1, rows, channels)) for x in maps]

    def terms_at(index: Tensor) -> Tensors:
        return terms(*(tf.slice(x, (index, 0, 0), (1, rows, channels)) for x in blocks), *constants)

    def add_block(index: Tensor, *totals: Tensor) -> Tensors:
        return index + 1, *map(tf.add, totals, terms_at(index))

    _, *totals = tf.while_loop(lambda index, *_: index < pixels // rows, add_block, (1, *terms_at(0)))
    return tuple(tf.reduce_sum(total, (0, 1)) for total in totals)


def _channel_sums(terms: Callable[..., Tensors], maps: Tensors, *constants: Tensor) -> Tensors:
    """The sum over all pixels of each of `terms(*maps, *constants)`. A part takes one thread."""
    most = max(count for count in (1, 2, 4) if count == 1 or maps[0].shape.num_elements() >= count * _PART_FLOATS)
    parts = math.gcd(maps[0].shape[0], most)
    sums = [_part_sums(terms, part, constants) for part in zip(*(tf.split(x, parts) for x in maps), strict=True)]
    return tuple(map(tf.add_n, zip(*sums, strict=True)))


def _moment_terms(x: Tensor, pivot: Tensor) -> Tensors:
    return x - pivot, tf.square(x - pivot)


@_compiled
def _affine_prelu(x: Tensor, scale: Tensor, shift: Tensor, slopes: Tensor) -> Tensor:
    normalised = x * scale + shift
    return tf.where(normalised > 0, normalised, normalised * slopes)


def _gradient_terms(x: Tensor, upstream: Tensor, scale: Tensor, shift: Tensor, slopes: Tensor, mean: Tensor) -> Tensors:
    normalised = x * scale + shift
    passed = tf.where(normalised > 0, upstream, upstream * slopes)
    return passed, passed * (x - mean), upstream * tf.minimum(normalised, 0)


@_compiled
def _input_gradient(x: Tensor, upstream: Tensor, constants: Tensors, offset: Tensor, tilt: Tensor) -> Tensor:
    scale, *_, mean = constants
    passed, *_ = _gradient_terms(x, upstream, *constants)
    return (passed - offset - (x - mean) * tilt) * scale


def batch_norm_prelu(x: Tensor, gamma: Tensor, beta: Tensor, slopes: Tensor, epsilon: float) -> Tensors:
    """Both layers in training, in two passes each way: (output, mean, variance)."""
    fixed, count = tf.stop_gradient(x), math.prod(x.shape[:-1])
    # About any one pixel, the mean's square is too small to swallow the variance's digits.
    pivot = fixed[0, x.shape[1] // 2, x.shape[2] // 2]
    drift, square = (total / count for total in _channel_sums(_moment_terms, (fixed,), pivot))
    mean, variance = pivot + drift, tf.maximum(square - tf.square(drift), 0)
    inverse = tf.math.rsqrt(variance + epsilon)

    def both_ways(x: Tensor, gamma: Tensor, beta: Tensor, slopes: Tensor) -> tuple[Tensor, Callable[[Tensor], Any]]:
        scale = gamma * inverse
        constants = scale, beta - mean * scale, slopes, mean

        def gradients(upstream: Tensor) -> Tensors:
            of_beta, along_x, of_slopes = _channel_sums(_gradient_terms, (x, upstream), *constants)
            of_x = _input_gradient(x, upstream, constants, of_beta / count, along_x * inverse**2 / count)
            return of_x, along_x * inverse, of_beta, of_slopes

        return _affine_prelu(x, *constants[:3]), gradients

    return _with_gradient(both_ways, x, gamma, beta, tf.reshape(slopes, (-1,))), mean, variance


@_compiled
def _sloped(x: Tensor, values: Tensor, slopes: Tensor) -> Tensor:
    return tf.where(x > 0, values, values * slopes)


def _slope_terms(x: Tensor, upstream: Tensor) -> Tensors:
    return (upstream * tf.minimum(x, 0),)


def prelu(x: Tensor, slopes: Tensor) -> Tensor:
    """On a map, in one pass each way, and one more if the slopes are trained."""

    def both_ways(x: Tensor, slopes: Tensor) -> tuple[Tensor, Callable[[Tensor], Any]]:
        def gradients(upstream: Tensor) -> Tensors:
            return _sloped(x, upstream, slopes), *_channel_sums(_slope_terms, (x, tf.ensure_shape(upstream, x.shape)))

        return _sloped(x, x, slopes), gradients

    return _with_gradient(both_ways, x, tf.broadcast_to(tf.reshape(slopes, (-1,)), x.shape[-1:]))


def _map_mean(x: Tensor) -> Tensor:
    return tf.reduce_mean(x, (1, 2), keepdims=True)


def _pooled(means: Tensor, across_channels: bool) -> Tensor:
    return tf.reduce_mean(means, 3, keepdims=True) if across_channels else means


@_compiled
def _normalise(x: Tensor, scale: Tensor, shift: Tensor, epsilon: float, across_channels: bool) -> Tensors:
    mean = _pooled(_map_mean(x), across_channels)
    inverse = tf.math.rsqrt(_pooled(_map_mean(tf.square(x - mean)), across_channels) + epsilon)
    return x * (inverse * scale) + (shift - mean * inverse * scale), mean, inverse


@_compiled
def _normalise_gradients(
    x: Tensor, scale: Tensor, mean: Tensor, inverse: Tensor, upstream: Tensor, across_channels: bool
) -> Tensors:
    along_shift, along_scale = _map_mean(upstream), _map_mean(upstream * (x - mean)) * inverse
    slope = _pooled(along_scale * scale, across_channels) * inverse**2
    offset = _pooled(along_shift * scale, across_channels) * inverse - mean * slope
    area = x.shape[1] * x.shape[2]
    return upstream * (inverse * scale) - x * slope - offset, along_scale * area, along_shift * area


def normalise(x: Tensor, scale: Tensor, shift: Tensor, epsilon: float, across_channels: bool) -> Tensor:
    """Instance norm, or with `across_channels` layer norm."""

    def both_ways(x: Tensor, scale: Tensor, shift: Tensor) -> tuple[Tensor, Callable[[Tensor], Any]]:
        output, mean, inverse = _normalise(x, scale, shift, epsilon, across_channels)
        return output, lambda upstream: _normalise_gradients(x, scale, mean, inverse, upstream, across_channels)

    shape = (x.shape[0], 1, 1, x.shape[3])
    return _with_gradient(both_ways, x, tf.broadcast_to(scale, shape), tf.broadcast_to(shift, shape))


def _rows(x: Tensor) -> Tensor:
    return tf.reshape(x, (-1, x.shape[-1]))


def _places(*shape: int) -> np.ndarray:
    """Each pixel's flat index. Padding, cutting and shuffling these, and then `_take`, does it all in one copy."""
    return np.arange(math.prod(shape), dtype=np.int32).reshape(shape)


@_compiled
def _scatter(rows: Tensor, places: Tensor, count: int) -> Tensor:
    return tf.math.unsorted_segment_sum(rows, places, count)


def _take(x: Tensor, places: np.ndarray) -> Tensor:
    """The pixels at these places. A gather copies a pixel's channels at once; a mirrored pad takes them one by one."""
    flat, count = places.ravel(), math.prod(x.shape[:-1])

    def put_back(upstream: Tensor) -> Tensor:
        if (np.bincount(flat, minlength=count) == 1).all():
            return tf.gather(upstream, np.argsort(flat).astype(np.int32))
        return _scatter(upstream, tf.constant(flat), count)

    taken = _with_gradient(lambda rows: (tf.gather(rows, flat), put_back), _rows(x))
    return tf.reshape(taken, (*places.shape, x.shape[-1]))


def _split_phases(places: np.ndarray, period: int) -> np.ndarray:
    """Makes a map of each set of pixels that are `period` apart: (period ** 2 * batch, height, width)."""
    return np.concatenate([places[:, row::period, column::period] for row, column in np.ndindex(period, period)])


def _join_phases(places: np.ndarray, period: int) -> np.ndarray:
    _, height, width = places.shape
    apart = places.reshape(period, period, -1, height, width)
    return apart.transpose(2, 3, 0, 4, 1).reshape(-1, height * period, width * period)


@functools.cache
def _winograd_matrices() -> tuple[np.ndarray, ...]:
    """The transforms of input, kernel and output in Lavin and Gray's F(4x4, 3x3), for flattened tiles.

    They evaluate and interpolate polynomials, at infinity and at points that keep rounding small.
    """

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander([0, 1, -1, 0.5, -2], terms, increasing=True), np.eye(terms)[-1]])

    one_axis = np.linalg.inv(evaluation(_TILE + 2)).T, evaluation(3), evaluation(_TILE).T
    return tuple(np.kron(matrix, matrix).astype(np.float32) for matrix in one_axis)


def _winograd_conv(x: Tensor, places: np.ndarray, kernel: Tensor) -> tuple[Tensor, np.ndarray]:
    """The unpadded 3x3 convolution of `_take(x, places)`, in a quarter of the multiplications.

    Returns its pixels out of order, and their places.
    """

    def transformed(matrix: np.ndarray, tiles: Tensor) -> Tensor:
        return tf.reshape(tf.matmul(matrix, tf.reshape(tiles, (matrix.shape[1], -1))), (-1, *tiles.shape[-2:]))

    of_input, of_kernel, of_output = _winograd_matrices()
    height, width = (side - 2 for side in places.shape[1:])
    whole_tiles = np.pad(places, ((0, 0), (0, -height % _TILE), (0, -width % _TILE)), "edge")
    windows = np.lib.stride_tricks.sliding_window_view(whole_tiles, (_TILE + 2,) * 2, (1, 2))[:, ::_TILE, ::_TILE]
    tiles = _take(x, windows.reshape(-1, len(of_input)).T)
    output = transformed(of_output, transformed(of_input, tiles) @ transformed(of_kernel, kernel))
    order = _places(_TILE**2 * len(places), *windows.shape[1:3])
    return output, _join_phases(order, _TILE)[:, :height, :width]


def _conv(x: Tensor, kernel: Tensor, strides: tuple[int, int], padding: str = "VALID") -> Tensor:
    """A lone image goes through the 3D convolution, which has no slow case."""
    if x.shape[0] is None or x.shape[0] >= SMALLEST_FAST_BATCH:
        return tf.nn.conv2d(x, kernel, strides, padding)
    return tf.squeeze(tf.nn.conv3d(tf.expand_dims(x, 1), tf.expand_dims(kernel, 0), (1, 1, *strides, 1), padding), 1)


def same_conv(x: Tensor, kernel: Tensor) -> Tensor:
    """A convolution at stride 1, padded with zeros."""
    kernel = tf.convert_to_tensor(kernel)
    (batch, height, width, _), (size, _, inputs, outputs) = x.shape, kernel.shape
    if size == 1:
        # oneDNN's own gradient for such a kernel takes twice as long.
        return tf.reshape(_rows(x) @ kernel[0, 0], (batch, height, width, outputs))
    if size == 3 and inputs >= _WINOGRAD_CHANNELS and batch * height * width >= _WINOGRAD_PIXELS:
        padded = tf.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
        return _take(*_winograd_conv(padded, _places(*padded.shape[:3]), kernel))
    return _conv(x, kernel, (1, 1), "SAME")


def _valid_conv(x: Tensor, kernel: Tensor, strides: tuple[int, int]) -> Tensor:
    """Three channels leave most of a register idle, so there each row of the kernel gets channels of its own."""
    size, _, inputs, outputs = kernel.shape
    down, across = (strides[0], 1), (1, strides[1])
    if size * outputs <= min(inputs, _FLOATS_IN_A_REGISTER):
        by_row = tf.reshape(tf.transpose(kernel, (1, 2, 0, 3)), (1, -1, inputs, size * outputs))
        add_rows = np.eye(size * outputs, dtype=np.float32).reshape(-1, size, 1, outputs).transpose(1, 2, 0, 3)
        return _conv(_conv(x, by_row, across), add_rows, down)
    if size * inputs <= min(outputs, _FLOATS_IN_A_REGISTER):
        by_row = tf.reshape(tf.transpose(kernel, (1, 0, 2, 3)), (1, -1, size * inputs, outputs))
        stack_rows = np.eye(size * inputs, dtype=np.float32).reshape(size, 1, inputs, -1)
        return _conv(_conv(x, stack_rows, down), by_row, across)
    return _conv(x, kernel, strides)


def reflected_conv(x: Tensor, kernel: Tensor, strides: tuple[int, int], dilation: int, border: int) -> Tensor:
    """A convolution by a square kernel, with mirrored borders. A dilated one is a plain one on each phase."""
    kernel = tf.convert_to_tensor(kernel)
    batch, height, width, _ = x.shape
    margins = [(0, 0), *((border, border + -side % dilation) for side in (height, width))]
    places = _split_phases(np.pad(_places(batch, height, width), margins, "reflect"), dilation)
    if dilation == 1:
        return _valid_conv(_take(x, places), kernel, strides)
    # With few channels, Winograd's transforms pay only while they stay in the cache.
    if kernel.shape[0] == 3 and _fits_in_cache(x):
        output, order = _winograd_conv(x, places, kernel)
    else:
        output = _valid_conv(_take(x, places), kernel, strides)
        order = _places(*output.shape[:3])
    return _take(output, _join_phases(order, dilation)[:, :height, :width])


def global_depthwise(x: Tensor, kernel: Tensor) -> Tensor:
    """A depthwise kernel as large as the map, for which oneDNN has only a slow gradient."""
    return tf.reduce_sum(x * tf.squeeze(kernel, 3), (1, 2), keepdims=True)


def swap_pairs(x: Tensor) -> Tensor:
    """Exchanges each even channel with the next, by a small matrix product."""
    block = math.gcd(x.shape[-1], _FLOATS_IN_A_REGISTER)
    return tf.reshape(tf.reshape(x, (-1, block)) @ np.eye(block, dtype=np.float32)[np.arange(block) ^ 1], x.shape)


def _fits_in_cache(x: Tensor) -> bool:
    return x.shape[0] == 1 or math.prod(x.shape[:3]) <= _CACHED_PIXELS


def unrolled(function: Callable[..., Tensor], maps: Tensor, *others: Tensor) -> Tensor:
    """`function(maps, *others)`, a sample at a time, so that what passes between its layers stays in the cache.

    The graph gets a copy of the function for each sample, so a large batch is left whole.
    """
    if _fits_in_cache(maps) or maps.shape[0] > _MOST_COPIES:
        return function(maps, *others)
    samples = zip(*(tf.split(batch, maps.shape[0]) for batch in (maps, *others)), strict=True)
    return tf.concat([function(*sample) for sample in samples], axis=0)


def looped(function: Callable[..., Tensor], maps: Tensor, *others: Tensor) -> Tensor:
    """Takes over where `unrolled` gives up. A graph loop's gradient is slow, so this is for inference."""
    if maps.shape[0] is not None and (_fits_in_cache(maps) or maps.shape[0] <= _MOST_COPIES):
        return function(maps, *others)
    return tf.map_fn(
        lambda sample: function(*(part[None] for part in sample))[0], (maps, *others), fn_output_signature=tf.float32
    )
