"""Writes .tflite files."""

from collections.abc import Sequence

import flatbuffers
import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from tfface.core.metadata import METADATA_KEY, ModelInfo
from tfface.export.checks import in_batches
from tfface.export.int8 import FEWEST_INT8_INPUTS, bearable_layers, quantise_channels
from tfface.export.options import ExportOptions
from tfface.export.xnnpack import rewrite_for_xnnpack
from tfface.models.tracing import trace
from tfface.runtime.engines.litert import Session

# The operator versions that take float activations with per-channel int8 weights.
_DYNAMIC_VERSIONS = {
    schema.BuiltinOperator.CONV_2D: 5,
    schema.BuiltinOperator.FULLY_CONNECTED: 12,
    schema.BuiltinOperator.TRANSPOSE_CONV: 5,
}


def _convert(model: keras.Model, options: ExportOptions, calibration: Sequence[np.ndarray]) -> bytes:
    graph = trace(model, batch=1).get_concrete_function()
    # Without an owner for the variables, the converter freezes them into constants.
    converter = tf.lite.TFLiteConverter.from_concrete_functions([graph])
    if options.precision == "fp16":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.target_spec.supported_types = [tf.float16]
    elif options.full_integer:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.representative_dataset = lambda: in_batches(calibration, 1)
    return converter.convert()


def _large_layers(model: schema.ModelT) -> list[schema.OperatorT]:
    """The operators worth int8, in the order to quantise them: largest first, and the final one last."""
    graph = model.subgraphs[0]

    def kernel(operator: schema.OperatorT) -> schema.TensorT:
        return graph.tensors[operator.inputs[1]]

    large = [
        operator
        for operator in graph.operators
        if model.operatorCodes[operator.opcodeIndex].builtinCode in _DYNAMIC_VERSIONS
        and kernel(operator).shape[-1] >= FEWEST_INT8_INPUTS
    ]
    return sorted(large, key=lambda operator: (operator is large[-1], -np.prod(kernel(operator).shape)))


def _add_buffer(model: schema.ModelT, content: bytes) -> int:
    buffer = schema.BufferT()
    buffer.data = np.frombuffer(content, np.uint8)
    model.buffers.append(buffer)
    return len(model.buffers) - 1


def _quantise_weights(model: schema.ModelT, count: int) -> None:
    """Dynamic int8: the runtime then scales each layer's input by that image's own range.

    The converter's own form also takes depthwise layers, which XNNPACK cannot run that way.
    """
    tensors, replaced = model.subgraphs[0].tensors, set()
    for operator in _large_layers(model)[:count]:
        code, kernel = model.operatorCodes[operator.opcodeIndex], tensors[operator.inputs[1]]
        code.version = max(code.version, _DYNAMIC_VERSIONS[code.builtinCode])
        if kernel.type == schema.TensorType.FLOAT32:
            weights = np.frombuffer(model.buffers[kernel.buffer].data, np.float32).reshape(kernel.shape)
            integers, scales = quantise_channels(weights, 0)
            # A new buffer, since the converter lets equal kernels share one.
            replaced.add(kernel.buffer)
            kernel.type, kernel.buffer = schema.TensorType.INT8, _add_buffer(model, integers.tobytes())
            kernel.quantization = schema.QuantizationParametersT()
            kernel.quantization.scale, kernel.quantization.zeroPoint = scales, np.zeros(len(scales), np.int64)
    for index in replaced - {tensor.buffer for tensor in tensors}:
        model.buffers[index].data = None


def _describe(model: schema.ModelT, info: ModelInfo) -> None:
    """Adds our metadata, and names the inputs and output. Other names only take up room."""
    graph = model.subgraphs[0]
    # The converter does not keep the order of inputs.
    graph.inputs = sorted(graph.inputs, key=lambda index: info.tensor_names.index(graph.tensors[index].name.decode()))
    for tensor in graph.tensors:
        tensor.name = None
    for index, name in zip([*graph.inputs, *graph.outputs], info.tensor_names, strict=True):
        graph.tensors[index].name = name

    entry = schema.MetadataT()
    entry.name, entry.buffer = METADATA_KEY, _add_buffer(model, info.to_json().encode())
    model.metadata.append(entry)


class _AlignedBuilder(flatbuffers.Builder):
    """The schema asks for weights on 16-byte boundaries, which the Python builder overlooks."""

    def CreateNumpyVector(self, x: np.ndarray) -> int:
        if x.dtype == np.uint8:
            self.Prep(16, x.nbytes)
        return super().CreateNumpyVector(x)


def to_tflite(model: keras.Model, info: ModelInfo, options: ExportOptions, calibration: Sequence[np.ndarray]) -> bytes:
    """Consumes the model: its layers are rewritten in place."""
    rewrite_for_xnnpack(model, options.full_integer, calibration)
    content = _convert(model, options, calibration)

    def finish(int8_layers: int) -> bytes:
        flat = schema.ModelT.InitFromPackedBuf(content)
        _quantise_weights(flat, int8_layers)
        _describe(flat, info)
        builder = _AlignedBuilder(len(content))
        builder.Finish(flat.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    if options.precision != "int8" or options.full_integer:
        return finish(0)
    layers = len(_large_layers(schema.ModelT.InitFromPackedBuf(content)))
    return finish(bearable_layers(layers, lambda n: Session(finish(n), 1).run, Session(finish(0), 1).run, calibration))
