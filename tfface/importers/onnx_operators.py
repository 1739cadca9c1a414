"""Translates ONNX's operators into steps on channels-last maps."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfface.importers.steps import Step, affine

type Axes = tuple[int, ...]

CHANNELS_LAST = (0, 2, 3, 1)


class UnsupportedError(ValueError):
    """A form of a known operator that has no translation. The message completes "Conv ..."."""


@dataclass(frozen=True)
class Flow:
    """A tensor that depends on the image. Transposes are put off, and mostly cancel.

    `shape` is ONNX's. The step's result has that shape's axes in the order of `layout`.
    """

    step: Step
    shape: Axes
    layout: Axes

    def axis(self, axis: int) -> int:
        if not axis % len(self.shape):
            raise UnsupportedError("across the batch")
        return self.layout.index(axis % len(self.shape))

    def arranged(self, layout: Sequence[int]) -> Step:
        if tuple(layout) == self.layout:
            return self.step
        now, wanted = ([axis for axis in axes if not axis or self.shape[axis] > 1] for axes in (self.layout, layout))
        sizes = tuple(self.shape[axis] for axis in layout[1:])
        if now == wanted:
            return Step("reshape", [self.step], {"shape": sizes})
        return Step("transpose", [self.step], {"axes": [self.layout.index(axis) for axis in layout]}, sizes=sizes)

    def beside(self, constant: np.ndarray) -> np.ndarray:
        """A constant that ONNX broadcasts against this tensor, in its layout."""
        padding = (1,) * (len(self.shape) - constant.ndim)
        return constant.reshape(padding + constant.shape).transpose(self.layout)[0].astype(np.float64)


@dataclass(frozen=True)
class Node:
    """One output of an operator. Each input is a Flow, a constant array, or None if it was left out."""

    inputs: list[Any]
    attributes: dict[str, Any]
    #: Of all the operator's outputs, and which of them this is.
    shapes: list[Axes]
    place: int

    @property
    def shape(self) -> Axes:
        return self.shapes[self.place]

    @property
    def x(self) -> Flow:
        if not isinstance(self.inputs[0], Flow):
            raise UnsupportedError("of a constant by the image")
        return self.inputs[0]

    def constant(self, place: int, attribute: str = "", default: Any = None) -> Any:
        """Later opsets take as an input what earlier ones took as an attribute."""
        value = self.inputs[place] if place < len(self.inputs) else None
        if isinstance(value, Flow):
            raise UnsupportedError("whose parameters depend on the image")
        return self.attributes.get(attribute, default) if value is None else value

    def gives(self, step: Step, layout: Axes | None = None) -> Flow:
        return Flow(step, self.shape, layout or self.x.layout)

    def apply(self, operation: str, **settings: Any) -> Flow:
        return self.gives(Step(operation, [self.x.step], settings))


def _reshaped(x: Flow, shape: Axes) -> Flow:
    if shape == x.shape:
        return x
    step = Step("reshape", [x.arranged(range(len(x.shape)))], {"shape": list(shape[1:])})
    return Flow(step, shape, tuple(range(len(shape))))


def _transpose(node: Node) -> Flow:
    order = list(node.attributes.get("perm", range(len(node.shape))[::-1]))
    if order[0]:
        raise UnsupportedError("across the batch")
    return node.gives(node.x.step, tuple(order.index(axis) for axis in node.x.layout))


def _window_pads(node: Node, window: Sequence[int], strides: Sequence[int]) -> list[list[int]]:
    """The end is padded as far as the output needs, which covers `ceil_mode` too."""
    if len(node.shape) != 4:
        raise UnsupportedError(f"in {len(node.shape) - 2} dimensions")
    pads = []
    for axis in (0, 1):
        total = max((node.shape[2 + axis] - 1) * strides[axis] + window[axis] - node.x.shape[2 + axis], 0)
        automatic = {"SAME_UPPER": total // 2, "SAME_LOWER": total - total // 2}
        before = automatic.get(node.attributes.get("auto_pad", ""), node.attributes.get("pads", (0, 0))[axis])
        pads.append([before, max(total - before, 0)])
    return pads


def _conv(node: Node) -> Flow:
    kernel = node.constant(1)
    if kernel.ndim != 4:
        raise UnsupportedError(f"in {kernel.ndim - 2} dimensions")
    strides, dilations = (list(node.attributes.get(name, (1, 1))) for name in ("strides", "dilations"))
    window = [(side - 1) * dilation + 1 for side, dilation in zip(kernel.shape[2:], dilations, strict=True)]
    weights = {"kernel": kernel.transpose(2, 3, 1, 0), "bias": node.constant(2, default=np.zeros(len(kernel)))}
    # TensorFlow has no strides that are unequal or dilated, so those are taken from the whole result.
    is_plain = strides[0] == strides[1] and 1 in (strides[0], max(dilations))
    pads = _window_pads(node, window, strides)
    settings = {"strides": strides if is_plain else [1, 1], "dilations": dilations, "pads": pads}
    step = Step("conv", [node.x.arranged(CHANNELS_LAST)], settings, weights)
    for axis, stride in enumerate(() if is_plain else strides, 1):
        step = Step("slice", [step], {"axis": axis, "start": 0, "stop": None, "step": stride})
    return node.gives(step, CHANNELS_LAST)


def _pool(operation: str, node: Node) -> Flow:
    if node.place or max(node.attributes.get("dilations", [1])) > 1:
        raise UnsupportedError("with indices or dilations")
    window, strides = node.attributes["kernel_shape"], node.attributes.get("strides", [1, 1])
    pads = _window_pads(node, window, strides)
    settings = {"window": window, "strides": strides, "pads": pads}
    if operation == "average_pool":
        settings["counted"] = []
        for axis, (before, after) in enumerate(pads):
            starts, side = np.arange(node.shape[2 + axis]) * strides[axis] - before, node.x.shape[2 + axis]
            low, high = 0, side
            if node.attributes.get("count_include_pad"):
                is_automatic = node.attributes.get("auto_pad", "").startswith("SAME")
                low, high = -before, side + (after if is_automatic else node.attributes.get("pads", [0] * 4)[2 + axis])
            settings["counted"].append(np.minimum(starts + window[axis], high) - np.maximum(starts, low))
    return node.gives(Step(operation, [node.x.arranged(CHANNELS_LAST)], settings), CHANNELS_LAST)


def _dense(node: Node) -> Flow:
    kernel, attributes = node.constant(1), node.attributes
    if kernel.ndim != 2 or attributes.get("transA"):
        raise UnsupportedError("that is not a dense layer")
    kernel = (kernel.T if attributes.get("transB") else kernel) * attributes.get("alpha", 1.0)
    bias = np.zeros(kernel.shape[1]) + np.ravel(node.constant(2, default=0.0)) * attributes.get("beta", 1.0)
    layout = tuple(range(len(node.shape)))
    x = node.x.arranged(layout)
    if len(layout) == 2 and x.operation == "reshape" and (moved := x.inputs[0]).operation == "transpose":
        # The file flattens channel by channel. Reordering the kernel's rows saves reordering every map.
        axes, sizes = np.array(moved.settings["axes"][1:]) - 1, moved.sizes
        kernel = kernel.reshape(*sizes, -1).transpose(*np.argsort(axes), -1).reshape(kernel.shape)
        x = Step("reshape", moved.inputs, x.settings)
    return node.gives(Step("dense", [x], {}, {"kernel": kernel, "bias": bias}), layout)


def _batch_norm(node: Node) -> Flow:
    if node.attributes.get("training_mode") or node.place:
        raise UnsupportedError("in training mode")
    gamma, beta, mean, variance = (
        node.x.beside(node.constant(place).reshape(-1, *(1,) * (len(node.shape) - 2))) for place in (1, 2, 3, 4)
    )
    scale = gamma / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
    return node.gives(affine(node.x.step, scale, beta - mean * scale))


def _prelu(node: Node) -> Flow:
    return node.gives(Step("prelu", [node.x.step], {}, {"slopes": node.x.beside(node.constant(1))}))


def _with_constant(operation: str, x: Step, constant: np.ndarray, comes_first: bool) -> Step:
    match operation:
        case "add":
            return affine(x, 1, constant)
        case "subtract":
            return affine(x, -1, constant) if comes_first else affine(x, 1, -constant)
        case "multiply":
            return affine(x, constant, 0)
        case "divide":
            return affine(Step("reciprocal", [x]), constant, 0) if comes_first else affine(x, 1 / constant, 0)
        case _ if constant.size > 1:
            raise UnsupportedError("with more than one constant")
        case "power":
            if comes_first:
                raise UnsupportedError("of a constant by the image")
            return Step("power", [x], {"exponent": constant.item()})
        case _:
            low, high = (constant.item(), None) if operation == "maximum" else (None, constant.item())
            return Step("clip", [x], {"low": low, "high": high})


def _arithmetic(operation: str, node: Node) -> Flow:
    def combine(first: Any, second: Any) -> Any:
        flows = [operand for operand in (first, second) if isinstance(operand, Flow)]
        if not flows or any(len(flow.shape) != len(node.shape) for flow in flows):
            raise UnsupportedError("of tensors of different ranks")
        x = max(flows, key=lambda flow: math.prod(flow.shape))
        if len(flows) == 1:
            constant = x.beside(second if x is first else first)
            return node.gives(_with_constant(operation, x.step, constant, x is second), x.layout)
        if operation == "power":
            raise UnsupportedError("whose exponent depends on the image")
        return node.gives(Step(operation, [flow.arranged(x.layout) for flow in flows]), x.layout)

    return functools.reduce(combine, node.inputs)


def _clip(node: Node) -> Flow:
    bounds = (np.asarray(node.constant(place, name, math.inf)).item() for place, name in ((1, "min"), (2, "max")))
    low, high = (bound if abs(bound) < 1e30 else None for bound in bounds)
    return node.apply("clip", low=low, high=high)


def _hard_sigmoid(node: Node) -> Flow:
    line = affine(node.x.step, 6 * node.attributes.get("alpha", 0.2), 6 * node.attributes.get("beta", 0.5))
    return node.gives(affine(Step("clip", [line], {"low": 0, "high": 6}), 1 / 6, 0))


def _length(x: Step, axes: list[int]) -> Step:
    return Step("sqrt", [Step("sum", [Step("power", [x], {"exponent": 2})], {"axes": axes})])


def _reduce(operation: str, node: Node, *, is_global_pool: bool = False) -> Flow:
    x, rank = node.x, len(node.x.shape)
    axes = sorted(map(x.axis, range(2, rank) if is_global_pool else node.constant(1, "axes", [0])))
    step = _length(x.step, axes) if operation == "length" else Step(operation, [x.step], {"axes": axes})
    kept = tuple(1 if x.layout.index(axis) in axes else size for axis, size in enumerate(x.shape))
    return _reshaped(Flow(step, kept, x.layout), node.shape)


def _unit_length(node: Node) -> Flow:
    if node.attributes.get("p", 2) != 2:
        raise UnsupportedError("with p = 1")
    axis = node.x.axis(node.attributes.get("axis", -1))
    return node.gives(Step("divide", [node.x.step, _length(node.x.step, [axis])]))


def _concatenate(node: Node) -> Flow:
    if not all(isinstance(part, Flow) for part in node.inputs):
        raise UnsupportedError("with a constant")
    parts = [part.arranged(node.x.layout) for part in node.inputs]
    return node.gives(Step("concatenate", parts, {"axis": node.x.axis(node.attributes["axis"])}))


def _picked(step: Step, axis: int, places: Sequence[int], size: int) -> Step:
    """The given places along an axis of this size."""
    places = list(map(int, places))
    stride = places[1] - places[0] if len(places) > 1 else 1
    if places == list(range(size)):
        return step
    if stride > 0 and places == list(range(places[0], places[-1] + 1, stride)):
        return Step("slice", [step], {"axis": axis, "start": places[0], "stop": places[-1] + 1, "step": stride})
    return Step("take", [step], {"axis": axis, "places": places})


def _slice(node: Node) -> Flow:
    x, step, starts = node.x, node.x.step, node.constant(1, "starts")
    axes, strides = node.constant(3, "axes", range(len(starts))), node.constant(4, default=[1] * len(starts))
    for axis, *bounds in zip(axes, starts, node.constant(2, "ends"), strides, strict=True):
        if len(places := range(x.shape[axis])[slice(*map(int, bounds))]) < x.shape[axis] or bounds[2] < 0:
            step = _picked(step, x.axis(axis), places, x.shape[axis])
    return node.gives(step)


def _split(node: Node) -> Flow:
    x, axis = node.x, node.attributes.get("axis", 0)
    start = sum(shape[axis] for shape in node.shapes[: node.place])
    return node.gives(_picked(x.step, x.axis(axis), range(start, start + node.shape[axis]), x.shape[axis]))


def _gather(node: Node) -> Flow:
    x, axis = node.x, node.attributes.get("axis", 0) % len(node.x.shape)
    places = node.constant(1).ravel() % x.shape[axis]
    shape = (*x.shape[:axis], len(places), *x.shape[axis + 1 :])
    return _reshaped(Flow(_picked(x.step, x.axis(axis), places, x.shape[axis]), shape, x.layout), node.shape)


def _pad(node: Node) -> Flow:
    x, mode = node.x, node.attributes.get("mode", "constant")
    pads = np.zeros((len(x.shape), 2), int)
    pads[node.constant(3, default=slice(None))] = np.reshape(node.constant(1, "pads"), (2, -1)).T
    if pads.min() < 0 or pads[0].any() or np.any(node.constant(2, "value", 0)):
        raise UnsupportedError("that crops, or fills with other than zeros")
    return node.apply("pad", pads=pads[list(x.layout[1:])], mode=mode) if pads.any() else x


def _resize(node: Node) -> Flow:
    x, mode = node.x, node.attributes.get("mode", "nearest")
    grid = node.attributes.get("coordinate_transformation_mode", "half_pixel" if len(node.inputs) > 2 else "asymmetric")
    changed = [axis for axis, size in enumerate(x.shape) if size != node.shape[axis]]
    if mode == "linear" and grid.endswith("half_pixel") and len(x.shape) == 4 and {*changed} <= {2, 3}:
        return node.gives(Step("bilinear", [x.arranged(CHANNELS_LAST)], {"size": node.shape[2:]}), CHANNELS_LAST)
    rounding = node.attributes.get("nearest_mode", "round_prefer_floor" if len(node.inputs) > 2 else "floor")
    floors = grid == "asymmetric" and rounding == "floor"
    if mode != "nearest" or not (floors or (grid.endswith("half_pixel") and rounding == "round_prefer_floor")):
        raise UnsupportedError(f"in the mode {mode}, {grid}")
    step = x.step
    for axis in changed:
        old, new = x.shape[axis], node.shape[axis]
        places = np.arange(new) * old // new if floors else ((2 * np.arange(new) + 1) * old - 1) // (2 * new)
        step = _picked(step, x.axis(axis), places.tolist(), old)
    return node.gives(step)


def _cast(node: Node) -> Flow:
    # FLOAT, FLOAT16, DOUBLE and BFLOAT16.
    if node.attributes["to"] not in (1, 10, 11, 16):
        raise UnsupportedError("to integers")
    return node.x


def _expand(node: Node) -> Flow:
    """Exporters write out the broadcast of a length or a gate, which the arithmetic that reads it does anyway."""
    if len(node.shape) != len(node.x.shape):
        raise UnsupportedError("to a higher rank")
    return node.x


def _plain(operation: str) -> Callable[[Node], Flow]:
    return lambda node: node.apply(operation)


OPERATORS: dict[str, Callable[[Node], Flow]] = {
    "Conv": _conv,
    "Gemm": _dense,
    "MatMul": _dense,
    "BatchNormalization": _batch_norm,
    "LpNormalization": _unit_length,
    "MaxPool": functools.partial(_pool, "max_pool"),
    "AveragePool": functools.partial(_pool, "average_pool"),
    "GlobalAveragePool": functools.partial(_reduce, "mean", is_global_pool=True),
    "GlobalMaxPool": functools.partial(_reduce, "max", is_global_pool=True),
    **{f"Reduce{name}": functools.partial(_reduce, name.lower()) for name in ("Mean", "Sum", "Max")},
    "ReduceL2": functools.partial(_reduce, "length"),
    "Relu": lambda node: node.apply("clip", low=0, high=None),
    "Clip": _clip,
    "PRelu": _prelu,
    "LeakyRelu": lambda node: node.apply("leaky_relu", slope=node.attributes.get("alpha", 0.01)),
    "Elu": lambda node: node.apply("elu", alpha=node.attributes.get("alpha", 1.0)),
    "Gelu": lambda node: node.apply("gelu_tanh" if node.attributes.get("approximate") == "tanh" else "gelu"),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": _plain("hard_swish"),
    **{name: _plain(name.lower()) for name in ("Sigmoid", "Tanh", "Softplus", "Mish", "Erf", "Exp", "Abs", "Sqrt")},
    "Reciprocal": _plain("reciprocal"),
    "Neg": lambda node: node.gives(affine(node.x.step, -1, 0)),
    **dict.fromkeys(("Add", "Sum"), functools.partial(_arithmetic, "add")),
    "Sub": functools.partial(_arithmetic, "subtract"),
    "Mul": functools.partial(_arithmetic, "multiply"),
    "Div": functools.partial(_arithmetic, "divide"),
    "Pow": functools.partial(_arithmetic, "power"),
    "Max": functools.partial(_arithmetic, "maximum"),
    "Min": functools.partial(_arithmetic, "minimum"),
    "Concat": _concatenate,
    "Slice": _slice,
    "Split": _split,
    "Gather": _gather,
    "Pad": _pad,
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    "Transpose": _transpose,
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze"), lambda node: _reshaped(node.x, node.shape)),
    **dict.fromkeys(("Identity", "Dropout"), lambda node: node.x),
    "Cast": _cast,
    "Expand": _expand,
}


def as_vectors(x: Flow) -> Step:
    return _reshaped(x, (x.shape[0], math.prod(x.shape[1:]))).step
