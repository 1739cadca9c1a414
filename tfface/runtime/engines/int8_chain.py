"""Rewrites a pretrained ONNX embedder as an int8 .tflite in memory, so that a base install has the fastest form too.

Without TensorFlow there is no converter, so this knows only SFace's kind: one chain of convolutions and PReLUs, and a
dense layer. It is for files that are pinned by their hash, whose result the tests check.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tfface.core.vectors import FEWEST_INT8_INPUTS
from tfface.runtime.engines import onnx_file
from tfface.runtime.engines.tflite_file import DYNAMIC_VERSIONS, add_buffer, pack, store_in_int8

_OPERATORS = schema.BuiltinOperator
_TYPES = {1: "<f4", 3: "i1", 7: "<i8"}


def _values(tensor: Any) -> np.ndarray:
    stored = np.frombuffer(tensor.raw_data, _TYPES[tensor.data_type]) if tensor.raw_data else None
    listed = tensor.float_data or tensor.int64_data or tensor.int32_data
    return (np.array(listed, _TYPES[tensor.data_type]) if stored is None else stored).reshape(tensor.dims)


def _dequantised(integers: np.ndarray, scales: np.ndarray, zeros: np.ndarray) -> np.ndarray:
    """Blocks run along the last axis."""
    blocks = integers.reshape(*scales.shape, -1).astype(np.float32)
    blocks -= zeros[..., None]
    blocks *= scales[..., None]
    return blocks.reshape(integers.shape)


class _Chain:
    """A model in which each operator takes the last one's result."""

    def __init__(self, shape: Sequence[int]) -> None:
        self.model, self._graph = schema.ModelT(), schema.SubGraphT()
        self.model.version, self.model.subgraphs, self.model.operatorCodes = 3, [self._graph], []
        self.model.buffers, self._graph.tensors, self._graph.operators = [schema.BufferT()], [], []
        self._graph.inputs = self._graph.outputs = [self._tensor(shape)]

    @property
    def shape(self) -> list[int]:
        return self._graph.tensors[self._graph.outputs[0]].shape

    def _tensor(self, shape: Sequence[int]) -> int:
        tensor = schema.TensorT()
        tensor.shape = list(shape)
        self._graph.tensors.append(tensor)
        return len(self._graph.tensors) - 1

    def _constant(self, values: np.ndarray, int8: bool) -> int:
        index = self._tensor(values.shape)
        tensor = self._graph.tensors[index]
        if int8:
            store_in_int8(self.model, tensor, values)
        else:
            tensor.type = schema.TensorType.INT32 if values.dtype == np.int32 else schema.TensorType.FLOAT32
            tensor.buffer = add_buffer(self.model, values.tobytes())
        return index

    def add(self, kind: int, constants: Sequence[np.ndarray], shape: Sequence[int] = (), options: Any = None) -> None:
        int8 = kind in DYNAMIC_VERSIONS and constants[0].shape[-1] >= FEWEST_INT8_INPUTS
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = code.deprecatedBuiltinCode = kind
        code.version = DYNAMIC_VERSIONS[kind] if int8 else 1
        operator.opcodeIndex = len(self.model.operatorCodes)
        stored = [self._constant(values, int8 and not place) for place, values in enumerate(constants)]
        operator.inputs = [*self._graph.outputs, *stored]
        operator.outputs = self._graph.outputs = [self._tensor(shape or self.shape)]
        if options:
            operator.builtinOptions = options
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
        self.model.operatorCodes.append(code)
        self._graph.operators.append(operator)

    def convolve(self, kernel: np.ndarray, bias: np.ndarray, stride: int, is_depthwise: bool) -> None:
        """ONNX's maps are padded on both sides, where SAME with a stride would pad only the far one."""
        border, side = kernel.shape[-1] // 2, self.shape[1]
        if padded := border and stride > 1:
            borders = np.array([(0, 0), (border, border), (border, border), (0, 0)], np.int32)
            self.add(_OPERATORS.PAD, [borders], np.add(self.shape, borders.sum(1)).tolist())
        options = schema.DepthwiseConv2DOptionsT() if is_depthwise else schema.Conv2DOptionsT()
        options.padding = schema.Padding.VALID if padded else schema.Padding.SAME
        options.strideH = options.strideW = stride
        options.depthMultiplier = 1
        kind = _OPERATORS.DEPTHWISE_CONV_2D if is_depthwise else _OPERATORS.CONV_2D
        kernel = kernel.transpose((1, 2, 3, 0) if is_depthwise else (0, 2, 3, 1))
        self.add(kind, [kernel, bias], [1, *[-(-side // stride)] * 2, len(bias)], options)


def _read_layers(path: Path) -> list[tuple[str, list[np.ndarray], dict[str, Any]]]:
    """Each operator with its weights, and with the batch norm that follows it as a scale and a shift."""
    graph = onnx_file.read_onnx(path)[0].graph
    weights, layers = {tensor.name: _values(tensor) for tensor in graph.initializer}, []
    for node in graph.node:
        given = [weights[name] for name in node.input if name in weights]
        settings = {attribute.name: attribute for attribute in node.attribute}
        match node.op_type:
            case "DequantizeLinear":
                weights[node.output[0]] = _dequantised(*given)
            case "Reshape":
                weights[node.output[0]] = given[0].reshape(given[1])
            case "BatchNormalization":
                gamma, beta, mean, variance = given
                scale = gamma / np.sqrt(variance + np.float32(settings["epsilon"].f))
                layers.append(("Scale", [scale, beta - mean * scale], settings))
            case "Sub" | "Mul" | "Conv" | "PRelu" | "Gemm":
                layers.append((node.op_type, given, settings))
            case other if other not in ("Constant", "Dropout", "Flatten"):
                raise NotImplementedError(other)
    return layers


def to_int8_tflite(path: Path, side: int) -> bytes:
    """It takes what the ONNX file does, but channels last."""
    chain, layers = _Chain((1, side, side, 3)), _read_layers(path)
    while layers:
        kind, weights, settings = layers.pop(0)
        scale, shift = layers.pop(0)[1] if kind in ("Conv", "Gemm") else (None, None)
        match kind:
            case "Sub":
                chain.add(_OPERATORS.SUB, weights, options=schema.SubOptionsT())
            case "Mul" | "Scale":
                chain.add(_OPERATORS.MUL, weights[:1], options=schema.MulOptionsT())
                if weights[1:]:
                    chain.add(_OPERATORS.ADD, weights[1:], options=schema.AddOptionsT())
            case "PRelu":
                chain.add(_OPERATORS.PRELU, [weights[0].reshape(1, 1, -1)])
            case "Conv" if scale is not None and shift is not None:
                kernel = weights[0] * scale[:, None, None, None]
                chain.convolve(kernel, shift, settings["strides"].ints[0], settings["group"].i > 1)
            case "Gemm" if scale is not None:
                # ONNX flattens channel by channel.
                kernel = weights[0].reshape(len(scale), chain.shape[-1], -1).swapaxes(1, 2).reshape(len(scale), -1)
                kernel *= scale[:, None]
                chain.add(_OPERATORS.RESHAPE, [np.array([1, kernel.shape[1]], np.int32)], [1, kernel.shape[1]])
                options = schema.FullyConnectedOptionsT()
                options.asymmetricQuantizeInputs = True
                chain.add(_OPERATORS.FULLY_CONNECTED, [kernel, weights[1] * scale + shift], [1, len(scale)], options)
    return pack(chain.model)
