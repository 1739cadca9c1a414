"""One operation of an imported network. Stored runs name these operations and their settings."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from tfface.layers.base import Tensor, serializable
from tfface.layers.kernels import kernels_for

#: What to add before and after each axis but the batch.
type Pads = Sequence[Sequence[int]]

_BLOCK_CHANNELS = 16
# tanh(x * polynomial(x ** 2)) is within 2e-5 of erf(x), which TFLite lacks. Fitted on -4 to 4.
_ERF_TERMS = (-0.0001535, -0.0011074, 0.1033785, 1.1282862)


def _along(x: Tensor, axis: int, start: int, stop: int | None, step: int = 1) -> Tensor:
    return x[(*(slice(None),) * axis, slice(start, stop, step))]


def _pad(x: Tensor, pads: Pads, mode: str = "constant") -> Tensor:
    if mode == "constant":
        return ops.pad(x, [(0, 0), *map(tuple, pads)]) if np.any(pads) else x
    # Out of slices, which every runtime has.
    for axis, widths in enumerate(pads, 1):
        if any(widths):
            places = np.pad(np.arange(x.shape[axis]), widths, mode).tolist()  # type: ignore[call-overload]
            ends = places[: widths[0]], places[len(places) - widths[1] :]
            before, after = ([_along(x, axis, place, place + 1) for place in end] for end in ends)
            x = ops.concatenate([*before, x, *after], axis)
    return x


def _padded(x: Tensor, pads: Pads, window: Sequence[int], strides: Sequence[int], mode: str) -> tuple[Tensor, str]:
    """The map and the `padding` for a window to slide over it. "same" saves a copy, where it is equal."""
    axes = zip(x.shape[1:3], window, strides, strict=True)
    totals = [max(span - (side - 1) % stride - 1, 0) for side, span, stride in axes]
    if np.any(pads) and np.array_equal(pads, [(total // 2, total - total // 2) for total in totals]):
        return x, "same"
    return _pad(x, [*pads, (0, 0)], mode), "valid"


def _conv(
    x: Tensor, kernel: Tensor, bias: Tensor, strides: Sequence[int], dilations: Sequence[int], pads: Pads
) -> Tensor:
    """The kernel is (height, width, inputs of a group, outputs)."""
    *size, members, outputs = kernel.shape
    groups, cpu = x.shape[-1] // members, kernels_for(x)
    window = [(side - 1) * dilation + 1 for side, dilation in zip(size, dilations, strict=True)]
    x, padding = _padded(x, pads, window, strides, "constant")
    slide = {"strides": tuple(strides), "padding": padding, "dilation_rate": tuple(dilations)}
    if groups == 1:
        is_plain = size[0] == size[1] and max(*strides, *dilations) == 1 and (padding == "same" or size[0] == 1)
        return (cpu.same_conv(x, kernel) if cpu and is_plain else ops.conv(x, kernel, **slide)) + bias
    if cpu and outputs == x.shape[-1] == groups and padding == "valid" and list(x.shape[1:3]) == size:
        return cpu.global_depthwise(x, ops.reshape(kernel, (*size, groups, 1))) + bias

    if members == 1:
        return ops.depthwise_conv(x, ops.reshape(kernel, (*size, groups, -1)), **slide) + bias

    # Keras's own groups take seconds an image to train on a CPU, and do not convert to ONNX. So each is a
    # convolution of its own, and narrow ones share a block-diagonal kernel that fills a register.
    joined = max(count for count in range(1, max(_BLOCK_CHANNELS // members, 1) + 1) if groups % count == 0)
    if joined > 1:
        is_own = np.arange(joined * members)[:, None] // members == np.arange(outputs) * groups // outputs % joined
        kernel = ops.concatenate([kernel] * joined, 2) * ops.cast(is_own.astype(np.float32), kernel.dtype)
    # TFLite's converter folds these forms into constants, but neither a tile nor a split.
    width = outputs * joined // groups
    kernels = [kernel[..., start : start + width] for start in range(0, outputs, width)]
    parts = zip(ops.split(x, len(kernels), -1) if len(kernels) > 1 else [x], kernels, strict=True)
    return ops.concatenate([ops.conv(part, weights, **slide) for part, weights in parts], -1) + bias


def _max_pool(x: Tensor, window: Sequence[int], strides: Sequence[int], pads: Pads) -> Tensor:
    x, padding = _padded(x, pads, window, strides, "edge")
    return ops.max_pool(x, tuple(window), tuple(strides), padding)


def _average_pool(
    x: Tensor, window: Sequence[int], strides: Sequence[int], pads: Pads, counted: Sequence[Sequence[int]]
) -> Tensor:
    """`counted` has, for each row and each column of the output, how many of the window's count."""
    means = ops.average_pool(_pad(x, [*pads, (0, 0)]), tuple(window), tuple(strides))
    excess = np.prod(window) / np.outer(counted[0], counted[1])
    return means if (excess == 1).all() else means * ops.cast(excess[..., None].astype(np.float32), means.dtype)


def _clip(x: Tensor, low: float | None, high: float | None) -> Tensor:
    if (low, high) == (0, 6):
        return ops.relu6(x)
    x = x if low is None else ops.relu(x) if low == 0 else ops.maximum(x, low)
    return x if high is None else ops.minimum(x, high)


def _prelu(x: Tensor, slopes: Tensor) -> Tensor:
    if (cpu := kernels_for(x)) and len(x.shape) == 4 and np.prod(slopes.shape[:-1]) == 1:
        return cpu.prelu(x, slopes)
    return ops.relu(x) + (-slopes) * ops.relu(-x)


def _linear(x: Tensor, factor: float, offset: float) -> Tensor:
    x = x if factor == 1 else x * factor
    return x + offset if offset else x


def _erf(x: Tensor) -> Tensor:
    x = _clip(x, -4.0, 4.0)
    square = x * x
    return ops.tanh(x * functools.reduce(lambda total, term: total * square + term, _ERF_TERMS))


def _softplus(x: Tensor) -> Tensor:
    return ops.relu(x) + ops.log(1 + ops.exp(-ops.abs(x)))


def _standardise(x: Tensor, least: float) -> Tensor:
    centred = x - ops.mean(x, (1, 2, 3), keepdims=True)
    return centred * ops.rsqrt(ops.maximum(ops.mean(centred * centred, (1, 2, 3), keepdims=True), least**2))


_OPERATIONS: dict[str, Callable[..., Tensor]] = {
    "conv": _conv,
    "dense": lambda x, kernel, bias: ops.matmul(x, kernel) + bias,
    "affine": lambda x, scale, shift: x * scale + shift,
    "linear": _linear,
    "standardise": _standardise,
    "prelu": _prelu,
    "leaky_relu": lambda x, slope: ops.leaky_relu(x, slope),
    "clip": _clip,
    "sigmoid": ops.sigmoid,
    "tanh": ops.tanh,
    "hard_swish": lambda x: x * ops.relu6(x + 3) * (1 / 6),
    "elu": lambda x, alpha: ops.relu(x) + alpha * (ops.exp(-ops.relu(-x)) - 1),
    "softplus": _softplus,
    "mish": lambda x: x * ops.tanh(_softplus(x)),
    "erf": _erf,
    "gelu": lambda x: x * (_erf(x * 0.5**0.5) + 1) * 0.5,
    "gelu_tanh": lambda x: x * (ops.tanh(x * (0.7978846 + 0.0356774 * x * x)) + 1) * 0.5,
    "exp": ops.exp,
    "abs": ops.abs,
    "sqrt": ops.sqrt,
    "reciprocal": lambda x: 1 / x,
    "power": lambda x, exponent: x * x if exponent == 2 else x**exponent,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "maximum": ops.maximum,
    "minimum": ops.minimum,
    "mean": lambda x, axes: ops.mean(x, tuple(axes), keepdims=True),
    "sum": lambda x, axes: ops.sum(x, tuple(axes), keepdims=True),
    "max": lambda x, axes: ops.max(x, tuple(axes), keepdims=True),
    "max_pool": _max_pool,
    "average_pool": _average_pool,
    "pad": _pad,
    "slice": _along,
    "take": lambda x, axis, places: ops.take(x, np.array(places, np.int32), axis),
    "bilinear": lambda x, size: ops.cast(ops.image.resize(x, tuple(size)), x.dtype),
    "concatenate": lambda *parts, axis: ops.concatenate(list(parts), axis),
    "reshape": lambda x, shape: ops.reshape(x, (-1, *shape)),
    "transpose": lambda x, axes: ops.transpose(x, tuple(axes)),
}


@serializable
class GraphStep(keras.Layer):
    """`shapes` names the operation's weights, in their stored order; `settings` are its plain arguments."""

    def __init__(self, operation: str, shapes: Sequence[Sequence[Any]], settings: dict[str, Any], **kwargs: Any):
        super().__init__(**kwargs)
        self.operation = operation
        #: Whether scaling a channel of the input only scales that of the output.
        self.is_scale_free = operation in ("prelu", "leaky_relu") or settings == {"low": 0, "high": None}
        self._compute = functools.partial(_OPERATIONS[operation], **settings)
        for name, shape in shapes:
            self.add_weight(name=name, shape=tuple(shape), initializer="zeros")
        self.built = True

    def call(self, *inputs: Tensor) -> Tensor:
        return self._compute(*inputs, **{weight.name: ops.convert_to_tensor(weight) for weight in self.weights})
