"""Writes .tflite files."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from tfface.core.metadata import METADATA_KEY, ModelInfo
from tfface.core.vectors import FEWEST_INT8_INPUTS
from tfface.export.checks import Forward, in_batches
from tfface.export.int8 import bearable_layers
from tfface.export.options import ExportOptions
from tfface.export.tflite_edits import dense_as_convolution, require_runtime, set_metadata
from tfface.export.tflite_metadata import STANDARD_KEY, standard_metadata
from tfface.export.xnnpack import rewrite_for_xnnpack
from tfface.models.tracing import trace
from tfface.runtime.engines.litert import Session
from tfface.runtime.engines.tflite_file import DYNAMIC_VERSIONS, pack, store_in_int8

# The first TFLite that runs each with int8 weights on float inputs.
_RUNTIME_FOR_DYNAMIC = {schema.BuiltinOperator.CONV_2D: (2, 4, 0), schema.BuiltinOperator.TRANSPOSE_CONV: (2, 15, 0)}


def convert(graph: Any, options: ExportOptions, calibration: Sequence[np.ndarray] = ()) -> bytes:
    """Takes a concrete function."""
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


def _large_layers(model: schema.ModelT) -> list[tuple[schema.SubGraphT, schema.OperatorT]]:
    """The operators worth int8, in the order to quantise them: largest first, and the final one last."""
    large = [
        (graph, operator)
        for graph in model.subgraphs
        for operator in graph.operators
        if model.operatorCodes[operator.opcodeIndex].builtinCode in DYNAMIC_VERSIONS
        and graph.tensors[operator.inputs[1]].shape[-1] >= FEWEST_INT8_INPUTS
    ]
    sizes = [np.prod(graph.tensors[operator.inputs[1]].shape) for graph, operator in large]
    return [large[place] for place in sorted(range(len(large)), key=lambda at: (at == len(large) - 1, -sizes[at]))]


def quantise_weights(model: schema.ModelT, count: int) -> None:
    """Dynamic int8: the runtime then scales each layer's input by that image's own range.

    The converter's own form also takes depthwise layers, which XNNPACK cannot run that way.
    """
    replaced = set()
    for graph, operator in _large_layers(model)[:count]:
        if model.operatorCodes[operator.opcodeIndex].builtinCode == schema.BuiltinOperator.FULLY_CONNECTED:
            dense_as_convolution(model, graph, operator)
        code, kernel = model.operatorCodes[operator.opcodeIndex], graph.tensors[operator.inputs[1]]
        code.version = max(code.version, DYNAMIC_VERSIONS[code.builtinCode])
        require_runtime(model, _RUNTIME_FOR_DYNAMIC[code.builtinCode])
        if kernel.type == schema.TensorType.FLOAT32:
            weights = np.frombuffer(model.buffers[kernel.buffer].data, np.float32).reshape(kernel.shape)
            replaced.add(kernel.buffer)
            store_in_int8(model, kernel, weights)
    for index in replaced - {tensor.buffer for graph in model.subgraphs for tensor in graph.tensors}:
        model.buffers[index].data = None


def name_ends(model: schema.ModelT, names: Sequence[str]) -> None:
    """Names the inputs and then the outputs, in a signature too. Other names only take up room."""
    graph = model.subgraphs[0]
    # The converter does not keep the order of inputs.
    graph.inputs = sorted(graph.inputs, key=lambda index: names.index(graph.tensors[index].name.decode()))
    graph.outputs = sorted(graph.outputs, key=lambda index: graph.tensors[index].name)
    for tensor in (tensor for some in model.subgraphs for tensor in some.tensors):
        tensor.name = None
    ends = []
    for index, name in zip([*graph.inputs, *graph.outputs], names, strict=True):
        graph.tensors[index].name = name
        ends.append(schema.TensorMapT(name, index))
    count = len(graph.inputs)
    model.signatureDefs = [schema.SignatureDefT(ends[:count], ends[count:], "serving_default")]


def _finished(content: bytes, info: ModelInfo, int8_layers: int) -> bytes:
    model = schema.ModelT.InitFromPackedBuf(content)
    quantise_weights(model, int8_layers)
    name_ends(model, info.tensor_names)
    set_metadata(model, METADATA_KEY, info.to_json().encode())
    set_metadata(model, STANDARD_KEY, standard_metadata(info))
    return pack(model)


def count_int8_layers(content: bytes, info: ModelInfo, calibration: Sequence[np.ndarray]) -> int:
    """How many of a converted network's layers bear it."""

    def with_int8(count: int) -> Forward:
        return Session(_finished(content, info, count), 1).run

    layers = len(_large_layers(schema.ModelT.InitFromPackedBuf(content)))
    return bearable_layers(layers, with_int8, with_int8(0), calibration)


def to_tflite(model: keras.Model, info: ModelInfo, options: ExportOptions, calibration: Sequence[np.ndarray]) -> bytes:
    """Consumes the model: its layers are rewritten in place."""
    rewrite_for_xnnpack(model, options.full_integer, calibration)
    content = convert(trace(model, batch=1).get_concrete_function(), options, calibration)
    is_dynamic = options.precision == "int8" and not options.full_integer
    return _finished(content, info, count_int8_layers(content, info, calibration) if is_dynamic else 0)
