"""Rewrites layers into equal forms that XNNPACK runs whole, and fast.

One operator that XNNPACK lacks splits the graph, and sends each piece through slow reference code.
Each function here takes a built layer and returns its new `call`, with the weights as constants.
"""

import collections
import itertools
from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf

from tfface.layers import ConvUnit, PairedConv, ReflectedConv
from tfface.layers.base import Tensor
from tfface.layers.graph_step import GraphStep
from tfface.layers.kernels import SMALLEST_FAST_BATCH
from tfface.models import EdgeNet, ImportedNet, MobileFaceNet

type Call = Callable[..., Tensor]

# A block of 4x4 RGB pixels is 48 outputs, a whole number of SIMD registers.
_BLOCK = 4
_LEVELLING_FACES = 32
# A channel that these faces hardly stir may be stirred by others.
_LEAST_RANGE = 1 / 16
_EVEN_AND_ODD = (slice(0, None, 2), slice(1, None, 2))


def _reflect(x: Tensor, width: int) -> Tensor:
    """MIRROR_PAD, out of slices."""
    for axis in (2, 1):
        last, others = x.shape[axis] - 1, (slice(None),) * axis
        before = [x[(*others, slice(i, i + 1))] for i in range(width, 0, -1)]
        after = [x[(*others, slice(i, i + 1))] for i in range(last - 1, last - 1 - width, -1)]
        x = tf.concat([*before, x, *after], axis)
    return x


def _reflected_conv(layer: ReflectedConv) -> Call:
    return lambda x: keras.layers.Conv2D.call(layer, _reflect(x, layer.border))


def _blockwise_conv(layer: ReflectedConv) -> Call:
    """Three output channels leave most of each register idle, so compute a block of pixels at once."""
    places = [(offset, _BLOCK - 1 - offset) for offset in range(_BLOCK)]
    shifted = [np.pad(layer.kernel.numpy(), (rows, columns, (0, 0), (0, 0))) for rows in places for columns in places]
    kernel, bias = np.concatenate(shifted, axis=-1), np.tile(layer.bias.numpy(), _BLOCK**2)
    return lambda x: tf.nn.depth_to_space(
        tf.nn.conv2d(_reflect(x, layer.border), kernel, _BLOCK, "VALID") + bias, _BLOCK
    )


def _prelu(slopes: np.ndarray, full_integer: bool) -> Call:
    """The converter fuses the second form into PRELU, which XNNPACK has only in float."""
    if full_integer:
        # Nor has it an int8 RELU on its own, but it has one fused into a MUL.
        return lambda x: tf.nn.relu(x * 2.0) * ((1 - slopes) / 2) + x * slopes
    return lambda x: tf.nn.relu(x) + (-slopes) * tf.nn.relu(-x)


def _pool_as_conv(layer: keras.layers.AveragePooling2D) -> Call:
    """XNNPACK has no int8 average pool."""

    def call(x: Tensor) -> Tensor:
        kernel = np.full((*layer.pool_size, x.shape[-1], 1), 1 / np.prod(layer.pool_size), np.float32)
        return tf.nn.depthwise_conv2d(x, kernel, (1, *layer.strides, 1), "VALID")

    return call


def _global_depthwise(unit: ConvUnit) -> Call:
    """Folds the batch norm into its own layer.

    The converter would fold it into the dense layer, whose int8 input then has channels of unlike sizes.
    """
    scale, bias = unit.norm.affine()
    kernel = unit.conv.kernel.numpy() * scale[:, None]
    return lambda x, training=False: tf.nn.bias_add(tf.nn.depthwise_conv2d(x, kernel, [1] * 4, "VALID"), bias)


def _level_channels(unit: ConvUnit, depthwise: ConvUnit) -> None:
    """Gives a unit's channels one range, as full-integer tensors have one scale. The next layer undoes it."""
    gamma, beta = unit.norm.gamma.numpy(), unit.norm.beta.numpy()
    ranges = np.maximum(4 * np.abs(gamma) + np.maximum(beta, 0), 1e-12)
    unit.norm.gamma.assign(gamma / ranges)
    unit.norm.beta.assign(beta / ranges)
    depthwise.conv.kernel.assign(depthwise.conv.kernel.numpy() * ranges[:, None])


def _level_imported(model: ImportedNet, faces: np.ndarray) -> None:
    """Does the same for each convolution that only another reads, with a ReLU or PReLU between or nothing.

    A full convolution's kernel has one scale over its inputs, so it takes only half of the unevenness.
    """
    readers = collections.Counter(itertools.chain(*model.sources))
    steps = [None, *model.steps]
    batches = np.array_split(faces, max(len(faces) // SMALLEST_FAST_BATCH, 1))
    peaks = [[np.abs(x).max(tuple(range(x.ndim - 1))) for x in model.results(batch)] for batch in batches]
    for place, second in enumerate(model.steps):
        read = source = model.sources[place][0]
        if source and readers[source] == 1 and steps[source].is_scale_free:
            source = model.sources[source - 1][0]
        if not (source and readers[source] == 1 and second.operation == steps[source].operation == "conv"):
            continue
        ranges = np.max([np.maximum(found[source], found[read]) for found in peaks], axis=0)
        ranges, kernel = np.maximum(ranges / ranges.max(), _LEAST_RANGE), second.weights[0]
        if kernel.shape[2] == len(ranges):
            ranges = np.sqrt(ranges)
            kernel.assign(kernel.numpy() * ranges[:, None])
        elif kernel.shape[2:] == (1, len(ranges)):
            kernel.assign(kernel.numpy() * ranges)
        else:
            continue
        for weight in steps[source].weights:
            weight.assign(weight.numpy() / ranges)


def _folded_halves(unit: ConvUnit, full_integer: bool) -> list[tuple[np.ndarray, np.ndarray, Call]]:
    """(kernel, bias, activation) of the even channels and of the odd ones, with batch norm folded in."""
    scale, bias = unit.norm.affine()
    kernel = unit.conv.kernel.numpy() * scale
    slopes = unit.activation.alpha.numpy()
    return [(kernel[..., half], bias[half], _prelu(slopes[..., half], full_integer)) for half in _EVEN_AND_ODD]


def _paired_stem(stem: ConvUnit, paired: ConvUnit, full_integer: bool) -> Call:
    """`mbf`'s first two layers. XNNPACK cannot swap channels, so the stem makes even and odd ones apart.

    The output has all even channels, and then all odd ones.
    """
    stem_halves, paired_halves = _folded_halves(stem, full_integer), _folded_halves(paired, full_integer)

    def call(x: Tensor, training: bool = False) -> Tensor:
        x = tf.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
        members = [activate(tf.nn.conv2d(x, kernel, 2, "VALID") + bias) for kernel, bias, activate in stem_halves]
        outputs = []
        for kernel, bias, activate in paired_halves:
            first, second = (
                tf.nn.depthwise_conv2d(member, kernel[:, :, i, :, None], [1] * 4, "SAME")
                for i, member in enumerate(members)
            )
            outputs.append(activate((first + bias) + second))
        return tf.concat(outputs, axis=-1)

    return call


def _rewritten(layer: keras.Layer, model: keras.Model, full_integer: bool) -> Call | None:
    if isinstance(layer, ReflectedConv):
        return _blockwise_conv(layer) if layer is model.to_rgb else _reflected_conv(layer)
    if isinstance(layer, ConvUnit) and layer is model.blocks[-1]:
        return _global_depthwise(layer)
    if isinstance(layer, GraphStep) and layer.operation == "prelu":
        return _prelu(layer.weights[0].numpy(), full_integer)
    if isinstance(layer, keras.layers.PReLU):
        return _prelu(layer.alpha.numpy(), full_integer)
    if isinstance(layer, keras.layers.AveragePooling2D) and full_integer:
        return _pool_as_conv(layer)
    return None


def rewrite_for_xnnpack(model: keras.Model, full_integer: bool, calibration: Sequence[np.ndarray] = ()) -> None:
    """Changes the model in place, so that it serves only for conversion."""
    if full_integer and isinstance(model, EdgeNet | MobileFaceNet):
        _level_channels(*model.blocks[-2:])
    if full_integer and isinstance(model, ImportedNet):
        _level_imported(model, calibration[0][:_LEVELLING_FACES])
    for layer in model._flatten_layers():
        if call := _rewritten(layer, model, full_integer):
            layer.call = call
    if isinstance(model, MobileFaceNet) and isinstance(model.blocks[1].conv, PairedConv):
        stem, paired, following = model.blocks[:3]
        stem.call = _paired_stem(stem, paired, full_integer)
        paired.call = lambda x, training=False: x
        kernel = following.expand.conv.kernel
        kernel.assign(np.concatenate([kernel.numpy()[:, :, half] for half in _EVEN_AND_ODD], axis=2))
