"""int8 for ONNX and TensorRT, as symmetric Quantize and Dequantize nodes.

TensorRT has only fixed activation ranges, which some layers cannot bear. So every large kernel is
stored in int8, and activations are quantised for as many layers as keep the output close, starting
with those that rounding disturbs least.
"""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tfface.core.vectors import FEWEST_INT8_INPUTS, INT8_LIMIT, quantise_channels
from tfface.export.checks import Forward, in_batches
from tfface.export.int8 import bearable_layers
from tfface.runtime.engines.onnx import open_session, run_session

# The axes of a kernel's outputs and inputs.
_KERNEL_AXES = {"Conv": (0, 1), "ConvTranspose": (1, 0), "MatMul": (1, 0)}


def _large_layers(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    shapes = {tensor.name: tensor.dims for tensor in graph.initializer}
    return [
        node
        for node in graph.node
        if node.op_type in _KERNEL_AXES
        and node.input[1] in shapes
        and shapes[node.input[1]][_KERNEL_AXES[node.op_type][1]] >= FEWEST_INT8_INPUTS
    ]


def _copy(proto: onnx.ModelProto) -> onnx.ModelProto:
    return onnx.ModelProto.FromString(proto.SerializeToString())


def _calibrate(proto: onnx.ModelProto, inputs: Sequence[np.ndarray]) -> dict[str, float]:
    """The int8 step of each large layer's input, ordered from the least to the most disturbed."""
    names = list(dict.fromkeys(node.input[0] for node in _large_layers(proto.graph)))
    probe = _copy(proto)
    del probe.graph.output[:]
    probe.graph.output.extend(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in names)
    session = open_session(probe.SerializeToString())
    peaks, energies = np.full(len(names), 1e-6), np.full(len(names), 1e-12)
    for batch in in_batches(inputs, 4):
        activations = run_session(session, batch)
        peaks = np.maximum(peaks, [np.abs(values).max() for values in activations])
        energies += [np.square(values).mean() for values in activations]
    # Rounding noise grows with the square of the step.
    return {names[i]: peaks[i] / INT8_LIMIT for i in np.argsort(peaks**2 / energies)}


def _with_quantisers(proto: onnx.ModelProto, steps: dict[str, float]) -> onnx.ModelProto:
    """A copy with int8 kernels, and with int8 activations for the tensors in `steps`."""
    result = _copy(proto)
    graph = result.graph
    kernels = {tensor.name: tensor for tensor in proto.graph.initializer}
    large = {node.name for node in _large_layers(graph)}

    def constant(name: str, value: np.ndarray) -> str:
        graph.initializer.append(numpy_helper.from_array(value, name))
        return name

    def grid(name: str, scale: np.ndarray) -> list[str]:
        return [constant(f"{name}/scale", scale), constant(f"{name}/zero", np.zeros_like(scale, np.int8))]

    nodes = []
    for node in graph.node:
        if node.name in large:
            name, axis = f"{node.name}/kernel", _KERNEL_AXES[node.op_type][0]
            integers, scales = quantise_channels(numpy_helper.to_array(kernels[node.input[1]]), axis)
            stored = [constant(f"{name}/int8", integers), *grid(name, scales)]
            nodes.append(helper.make_node("DequantizeLinear", stored, [name], axis=axis))
            node.input[1] = name
            if node.input[0] in steps:
                name = f"{node.name}/input"
                scale = grid(name, np.array(steps[node.input[0]], np.float32))
                nodes.append(helper.make_node("QuantizeLinear", [node.input[0], *scale], [f"{name}/int8"]))
                nodes.append(helper.make_node("DequantizeLinear", [f"{name}/int8", *scale], [name]))
                node.input[0] = name
        nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)
    return result


def _forward(proto: onnx.ModelProto) -> Forward:
    session = open_session(proto.SerializeToString())
    return lambda batch: run_session(session, batch)[0]


def quantise(proto: onnx.ModelProto, calibration: Sequence[np.ndarray]) -> onnx.ModelProto:
    steps = list(_calibrate(proto, calibration).items())

    def with_first(count: int) -> onnx.ModelProto:
        return _with_quantisers(proto, dict(steps[:count]))

    return with_first(bearable_layers(len(steps), lambda n: _forward(with_first(n)), _forward(proto), calibration))
