"""Reads someone else's .onnx file within limits, and mends it for onnxruntime."""

import hashlib
import importlib.machinery
import importlib.util
import math
import platform
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tfface.core.errors import InputError
from tfface.runtime.engines.foreign import MAX_BYTES, MAX_VALUES, ImageInput, read_model_file


def _message_classes() -> Any:
    """ONNX's protobuf classes alone. Importing the package takes as long as all the rest of a comparison."""
    package: Any = importlib.util.find_spec("onnx")
    spec: Any = importlib.machinery.PathFinder.find_spec("onnx.onnx_ml_pb2", package.submodule_search_locations)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    import onnx as messages
else:
    messages = _message_classes()

# Shape inference needs the values of small tensors only, which may be shapes.
_MOST_SHAPE_VALUES = 64


def _graphs(graph: messages.GraphProto) -> Iterator[messages.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def _tensors(model: messages.ModelProto) -> Iterator[messages.TensorProto]:
    for graph in _graphs(model.graph):
        yield from graph.initializer
        yield from (attribute.t for node in graph.node for attribute in node.attribute if attribute.HasField("t"))


def _load_outside_data(model: messages.ModelProto, path: Path) -> bool:
    """Takes in the weights that lie beside the file, and says whether there were any."""
    outside = [tensor for tensor in _tensors(model) if tensor.data_location == tensor.EXTERNAL]
    total, folder = 0, path.absolute().parent.resolve()
    for tensor in outside:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        name = entries.get("location", "")
        if not (data := (folder / name).resolve()).is_relative_to(folder):
            link = "; it is a link, so put a copy in its place" * (folder / name).is_symlink()
            raise InputError(f"{path}: points to data outside its folder, at {name[:200]}, which was not read{link}")
        if not data.is_file():
            raise InputError(f"{path}: keeps its weights in {name[:200]}, which is not beside it")
        total += int(entries.get("length") or data.stat().st_size)
    if total > MAX_BYTES:
        raise InputError(f"{path}: has {total:,} bytes of weights beside it, and a model may have {MAX_BYTES:,}")
    if outside:
        import onnx

        onnx.load_external_data_for_model(model, str(folder))
    return bool(outside)


def read_onnx(path: Path) -> tuple[messages.ModelProto, str]:
    """Returns the model with all its weights inside, and its SHA-256."""
    content = read_model_file(path)
    try:
        model = messages.ModelProto.FromString(content)
        if not model.graph.node:
            raise ValueError("it has no operators")
        if _load_outside_data(model, path):
            content = model.SerializeToString(deterministic=True)
    except InputError:
        raise
    except Exception as error:  # protobuf's and ONNX's errors share no narrower base
        raise InputError(f"{path}: is damaged, or not an ONNX model ({str(error)[:200]})") from error
    return model, hashlib.sha256(content).hexdigest()


def drop_weight_inputs(model: messages.ModelProto) -> None:
    """Older files list their weights as inputs, which keeps them from being folded; SFace's, even absent ones."""
    graph = model.graph
    read = {name for inner in _graphs(graph) for node in inner.node for name in node.input}
    fed = read - {tensor.name for tensor in graph.initializer}
    for unfed in [value for value in graph.input if value.name not in fed]:
        graph.input.remove(unfed)
    # Before version 4, every weight had to be an input.
    model.ir_version = max(model.ir_version, 4)


def image_input(model: messages.ModelProto, path: Path, side: int | None) -> ImageInput:
    shapes = [[size.dim_value for size in value.type.tensor_type.shape.dim] for value in model.graph.input]
    return ImageInput.among(shapes, path, side)


def check_sizes(model: messages.ModelProto, image: ImageInput, path: Path) -> None:
    """A small file can ask for any amount of memory or time. This refuses it before anything is computed."""
    import onnx

    nodes = [node for graph in _graphs(model.graph) for node in graph.node]
    if loops := [node.op_type for node in nodes if node.op_type in ("Loop", "Scan")]:
        raise InputError(f"{path}: is not a face embedder: it has a {loops[0]}, which might never end")
    source, describe = model.graph.input[0], onnx.helper.make_tensor_value_info
    inputs, small = [describe(source.name, source.type.tensor_type.elem_type, image.shape)], []
    for tensor in model.graph.initializer:
        if math.prod(tensor.dims) > _MOST_SHAPE_VALUES:
            inputs.append(describe(tensor.name, tensor.data_type, tensor.dims))
        else:
            small.append(tensor)
    outline = onnx.helper.make_model(
        onnx.helper.make_graph(model.graph.node, "outline", inputs, [], small), opset_imports=model.opset_import
    )
    try:
        graph = onnx.shape_inference.infer_shapes(outline, data_prop=True).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        raise InputError(f"{path}: is damaged ({str(error)[:200]})") from error
    for value in (*graph.input, *graph.value_info):
        if (count := math.prod(size.dim_value or 1 for size in value.type.tensor_type.shape.dim)) > MAX_VALUES:
            raise InputError(f"{path}: its tensor {value.name[:100]} has {count:,} values; the most is {MAX_VALUES:,}")


def normalises_itself(model: messages.ModelProto) -> bool:
    """Whether it opens as InsightFace's models from MXNet do, which are RGB: less 127.5, then times 1/128.

    Scaling in any other form says nothing of the channels' order.
    """
    import onnx

    nodes, name = model.graph.node, model.graph.input[0].name
    steps: list[tuple[str, float]] = []
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    constants |= {node.output[0]: node.attribute[0].t for node in nodes if node.op_type == "Constant"}
    for node in nodes:
        if node.input[:1] != [name]:
            continue
        if node.op_type != "Identity":
            other = constants.get(node.input[-1])
            if len(steps) == 2 or other is None or not other.data_type or math.prod(other.dims) != 1:
                break
            steps.append((node.op_type, float(onnx.numpy_helper.to_array(other).item())))
        name = node.output[0]
    return steps == [("Sub", 127.5), ("Mul", 1 / 128)]


def restore_length(model: messages.ModelProto) -> None:
    """AdaFace gives a unit vector and its length. Pooling needs the two in one, so the division is left out."""
    outputs = {value.name for value in model.graph.output}
    lengths = {node.output[0]: node.input[0] for node in model.graph.node if node.op_type == "ReduceL2"}
    for node in model.graph.node:
        gives_both = node.op_type == "Div" and {node.output[0], node.input[1]} <= outputs
        if gives_both and lengths.get(node.input[1]) == node.input[0]:
            node.op_type = "Identity"
            del node.input[1]


def speed_up_prelus(model: messages.ModelProto) -> None:
    """Writes PRelu as x + (1 - slope) * relu(-x), in depthwise convolutions.

    On x86 onnxruntime keeps maps in blocks of channels, and has no PRelu for those: it would copy every
    map out and back. These it runs in blocks, with the ReLU and the sum fused in.
    """
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return
    graph = model.graph
    by_channel = {
        tensor.name: tensor.dims[-3]
        for tensor in graph.initializer
        if tensor.data_type == tensor.FLOAT
        and len(tensor.dims) in (3, 4)
        and math.prod(tensor.dims) == tensor.dims[-3] > 1
    }
    nodes = []

    def constant(name: str, values: np.ndarray, kind: int) -> str:
        return graph.initializer.add(name=name, dims=values.shape, data_type=kind, raw_data=values.tobytes()).name

    def add(kind: str, inputs: list[str], output: str, groups: int = 0) -> str:
        group = [messages.AttributeProto(name="group", i=groups, type=messages.AttributeProto.INT)] if groups else []
        nodes.append(messages.NodeProto(op_type=kind, input=inputs, output=[output], attribute=group))
        return output

    for node in graph.node:
        if node.op_type != "PRelu" or node.input[-1] not in by_channel:
            nodes.append(node)
            continue
        (x, slopes), name, channels = node.input, node.output[0], by_channel[node.input[-1]]
        ones = np.ones((channels, 1, 1, 1), "<f4")
        minus_one = constant(f"{name}/minus one", -ones, messages.TensorProto.FLOAT)
        shape = constant(f"{name}/shape", np.array(ones.shape, "<i8"), messages.TensorProto.INT64)
        less_one = add("Add", [add("Reshape", [slopes, shape], f"{name}/slopes"), minus_one], f"{name}/less one")
        below = add("Relu", [add("Conv", [x, minus_one], f"{name}/negated", channels)], f"{name}/below")
        add("Add", [add("Conv", [below, add("Neg", [less_one], f"{name}/rest")], f"{name}/bend", channels), x], name)
    del graph.node[:]
    graph.node.extend(nodes)
