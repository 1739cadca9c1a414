"""Writes .onnx files, which are also what TensorRT engines are built from."""

from collections.abc import Sequence

import keras
import numpy as np
import onnx
import tf2onnx
from onnx import numpy_helper
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

from tfface.core import __version__
from tfface.core.conventions import CENTRED, PIXELS, Convention, parse_convention
from tfface.core.metadata import METADATA_KEY, ModelInfo
from tfface.export.onnx_int8 import quantise
from tfface.export.options import ExportOptions
from tfface.models import Generator, ImportedNet, ViewGenerator
from tfface.models.tracing import signature, trace

# TensorRT 10.0 and OpenCV both read this.
OPSET = 17


def _convert(model: keras.Model, info: ModelInfo) -> onnx.ModelProto:
    channels_first = ["image:0"] if info.convention != "rgb" else None
    proto, _ = tf2onnx.convert.from_function(trace(model), signature(model), OPSET, inputs_as_nchw=channels_first)
    graph = proto.graph
    producer = next(node for node in graph.node if graph.output[0].name in node.output)
    producer.output[0] = graph.output[0].name = info.tensor_names[-1]
    for tensor in (*graph.input, *graph.output):
        tensor.type.tensor_type.shape.dim[0].dim_param = "batch"
    return proto


def _drop_normalisation(graph: onnx.GraphProto) -> None:
    """Removes `centre_pixels`. InsightFace looks for its Mul and Sub, and without them normalises itself."""

    def reader_of(name: str) -> onnx.NodeProto:
        (node,) = (node for node in graph.node if name in node.input)
        return node

    scale = reader_of("image")
    shift = reader_of(scale.output[0])
    if (scale.op_type, shift.op_type) != ("Mul", "Sub"):
        raise RuntimeError(f"expected the graph to open with Mul and Sub; got {scale.op_type} and {shift.op_type}")
    for node in graph.node:
        node.input[:] = ["image" if name == shift.output[0] else name for name in node.input]
    graph.node.remove(scale)
    graph.node.remove(shift)


def _take_convention(graph: onnx.GraphProto, convention: Convention) -> None:
    """The model takes pixels. For another input, it opens by making pixels of that."""
    if convention == CENTRED:
        _drop_normalisation(graph)
    elif convention != PIXELS:
        order = np.eye(3, dtype=np.float32)[:: -1 if convention.bgr else 1]
        weights = {"kernel": (order * convention.scale)[..., None, None], "bias": order @ convention.mean}
        graph.initializer.extend(
            numpy_helper.from_array(w.astype(np.float32), f"pixels/{n}") for n, w in weights.items()
        )
        for node in graph.node:
            node.input[:] = ["pixels" if name == "image" else name for name in node.input]
        graph.node.insert(
            0, onnx.helper.make_node("Conv", ["image", "pixels/kernel", "pixels/bias"], ["pixels"], "pixels")
        )


def _float32_scopes(model: keras.Model) -> list[str]:
    """The layers that fp16 harms most, and that cost least: norm statistics, style codes and the output."""
    layers: list[keras.Layer]
    if isinstance(model, Generator):
        layers = [*model.instance_norms, model.adain, *model.layer_norms, model.style_mlp, model.blur]
    elif isinstance(model, ViewGenerator):
        layers = [model.decoder[-1], model.cnc if model.cnc and model.cnc.positions else None]
    elif isinstance(model, ImportedNet):
        layers = list(model.steps)[model.head_start :]
    else:
        layers = [model.dense, model.norm]
    return [f"{model.name}/{layer.name}/" for layer in layers if layer is not None]


def _to_float16(proto: onnx.ModelProto, model: keras.Model) -> onnx.ModelProto:
    scopes = tuple(_float32_scopes(model))
    kept = [node.name for node in proto.graph.node if node.name.startswith(scopes)]
    half = OnnxModel(convert_float_to_float16(proto, keep_io_types=True, node_block_list=kept))
    # The conversion wraps each kept node in casts, which would round between two kept neighbours.
    half.remove_cascaded_cast_nodes()
    half.topological_sort()
    return half.model


def _dense_as_convolutions(graph: onnx.GraphProto) -> None:
    """On Turing, TensorRT-RTX has no float32 product of matrices, though it has such convolutions."""
    kernels, nodes = {tensor.name: tensor for tensor in graph.initializer}, []
    graph.initializer.append(numpy_helper.from_array(np.array([2, 3]), "map axes"))
    for node in graph.node:
        if node.op_type not in ("MatMul", "Gemm") or node.input[1] not in kernels:
            nodes.append(node)
            continue
        kernel, name = numpy_helper.to_array(kernels[node.input[1]]), node.name
        graph.initializer.append(numpy_helper.from_array(kernel.T[..., None, None], f"{name}/1x1"))
        nodes += [
            onnx.helper.make_node("Unsqueeze", [node.input[0], "map axes"], [f"{name}/in"], f"{name}/in"),
            onnx.helper.make_node("Conv", [f"{name}/in", f"{name}/1x1", *node.input[2:]], [f"{name}/out"], name),
            onnx.helper.make_node("Squeeze", [f"{name}/out", "map axes"], node.output, f"{name}/out"),
        ]
    del graph.node[:]
    graph.node.extend(nodes)


def _drop_unused(graph: onnx.GraphProto) -> None:
    used = {name for node in graph.node for name in node.input}
    for tensor in [tensor for tensor in graph.initializer if tensor.name not in used]:
        graph.initializer.remove(tensor)
    del graph.value_info[:]


def to_onnx(model: keras.Model, info: ModelInfo, options: ExportOptions, calibration: Sequence[np.ndarray]) -> bytes:
    proto = _convert(model, info)
    if info.convention != "rgb":
        _take_convention(proto.graph, parse_convention(info.convention))
    if options.turing:
        _dense_as_convolutions(proto.graph)
    if options.precision == "fp16":
        proto = _to_float16(proto, model)
    elif options.precision == "int8":
        proto = quantise(proto, info.adapt(calibration))
    _drop_unused(proto.graph)
    del proto.opset_import[:]
    proto.opset_import.append(onnx.helper.make_opsetid("", OPSET))
    proto.producer_name, proto.producer_version = "tfface", __version__
    onnx.helper.set_model_props(proto, {METADATA_KEY: info.to_json()})
    onnx.checker.check_model(proto, full_check=True)
    return proto.SerializeToString()
