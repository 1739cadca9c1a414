"""Changes to a converted .tflite model, so that older runtimes take it or know to refuse it."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tfface.runtime.engines.tflite_file import add_buffer

_RUNTIME_KEY = "min_runtime_version"
# Readers take it for a C string in a buffer of this size.
_RUNTIME_BYTES = 16


def _entry(model: schema.ModelT, name: str) -> schema.MetadataT | None:
    return next((entry for entry in model.metadata if entry.name == name.encode()), None)


def set_metadata(model: schema.ModelT, name: str, content: bytes) -> None:
    if not (entry := _entry(model, name)):
        model.metadata.append(entry := schema.MetadataT(name.encode()))
    entry.buffer = add_buffer(model, content)


def require_runtime(model: schema.ModelT, version: tuple[int, ...]) -> None:
    """Raises the oldest runtime that the file claims to run in."""
    entry = _entry(model, _RUNTIME_KEY)
    claimed = bytes(model.buffers[entry.buffer].data).rstrip(b"\0") if entry else b""
    if version > tuple(int(part) for part in claimed.split(b".") if part):
        set_metadata(model, _RUNTIME_KEY, ".".join(map(str, version)).encode().ljust(_RUNTIME_BYTES, b"\0"))


def _code_of(model: schema.ModelT, kind: int) -> int:
    kinds = [code.builtinCode for code in model.operatorCodes]
    if kind not in kinds:
        model.operatorCodes.append(schema.OperatorCodeT(deprecatedBuiltinCode=kind, builtinCode=kind))
    return [*kinds, kind].index(kind)


def dense_as_convolution(model: schema.ModelT, graph: schema.SubGraphT, dense: schema.OperatorT) -> None:
    """A dense layer with a scale for each output needs TFLite 2.17, and the same 1x1 convolution only 2.4."""

    def tensor(shape: list[int], kind: int = schema.TensorType.FLOAT32, content: bytes = b"") -> int:
        graph.tensors.append(schema.TensorT(shape, kind, add_buffer(model, content) if content else 0))
        return len(graph.tensors) - 1

    def reshape(source: int, target: int) -> schema.OperatorT:
        shape = np.array(graph.tensors[target].shape, np.int32)
        sizes = tensor([len(shape)], schema.TensorType.INT32, shape.tobytes())
        return schema.OperatorT(_code_of(model, schema.BuiltinOperator.RESHAPE), [source, sizes], [target])

    (source, kernel, bias), (target,) = dense.inputs, dense.outputs
    outputs, inputs = graph.tensors[kernel].shape[[0, -1]].tolist()
    rows = int(np.prod(graph.tensors[source].shape)) // inputs
    graph.tensors[kernel].shape = np.array([outputs, 1, 1, inputs], np.int32)
    if bias < 0:
        bias = tensor([outputs], content=bytes(4 * outputs))
    dense.opcodeIndex = _code_of(model, schema.BuiltinOperator.CONV_2D)
    dense.inputs, dense.outputs = [tensor([1, 1, rows, inputs]), kernel, bias], [tensor([1, 1, rows, outputs])]
    activation = dense.builtinOptions.fusedActivationFunction
    dense.builtinOptionsType = schema.BuiltinOptions.Conv2DOptions
    dense.builtinOptions = schema.Conv2DOptionsT(schema.Padding.VALID, 1, 1, activation)
    place = graph.operators.index(dense)
    graph.operators[place : place + 1] = reshape(source, dense.inputs[0]), dense, reshape(dense.outputs[0], target)
