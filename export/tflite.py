"""Writes .tflite files."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from tfface.core.metadata import METADATA_KEY, ModelInfo
from tfface.core.vectors import FEWEST_INT8_INPUTS
from tfface.export.checks import in_batches
from tfface.export.int8 import bearable_layers
from tfface.export.options import ExportOptions
from tfface.export.xnnpack import rewrite_for_xnnpack
from tfface.models.tracing import trace
from tfface.runtime.engines.litert import Session
from tfface.runtime.engines.tflite_file import DYNAMIC_VERSIONS, add_buffer, pack, store_in_int8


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
        if model.operatorCodes[operator.opcodeIndex].builtinCode in DYNAMIC_VERSIONS
        and kernel(operator).shape[-1] >= FEWEST_INT8_INPUTS
    ]
    return sorted(large, key=lambda operator: (operator is large[-1], -np.prod(kernel(operator).shape)))


def _quantise_weights(model: schema.ModelT, count: int) -> None:
    """Dynamic int8: the runtime then scales each layer's input by that image's own range.

    The converter's own form also takes depthwise layers, which XNNPACK cannot run that way.
    """
    tensors, replaced = model.subgraphs[0].tensors, set()
    for operator in _large_layers(model)[:count]:
        code, kernel = model.operatorCodes[operator.opcodeIndex], tensors[operator.inputs[1]]
        code.version = max(code.version, DYNAMIC_VERSIONS[code.builtinCode])
        if kernel.type == schema.TensorType.FLOAT32:
            weights = np.frombuffer(model.buffers[kernel.buffer].data, np.float32).reshape(kernel.shape)
            replaced.add(kernel.buffer)
            store_in_int8(model, kernel, weights)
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
    entry.name, entry.buffer = METADATA_KEY, add_buffer(model, info.to_json().encode())
    model.metadata.append(entry)


def to_tflite(model: keras.Model, info: ModelInfo, options: ExportOptions, calibration: Sequence[np.ndarray]) -> bytes:
    """Consumes the model: its layers are rewritten in place."""
    rewrite_for_xnnpack(model, options.full_integer, calibration)
    content = _convert(model, options, calibration)

    def finish(int8_layers: int) -> bytes:
        flat = schema.ModelT.InitFromPackedBuf(content)
        _quantise_weights(flat, int8_layers)
        _describe(flat, info)
        return pack(flat)

    if options.precision != "int8" or options.full_integer:
        return finish(0)
    layers = len(_large_layers(schema.ModelT.InitFromPackedBuf(content)))
    return finish(bearable_layers(layers, lambda n: Session(finish(n), 1).run, Session(finish(0), 1).run, calibration))
