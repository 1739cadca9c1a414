"""Reads an ONNX embedder's graph as plain steps. This loads no TensorFlow."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tfface.core.errors import InputError, first_few
from tfface.importers.onnx_operators import CHANNELS_LAST, OPERATORS, Flow, Node, UnsupportedError, as_vectors
from tfface.importers.steps import Step, opening, simplify
from tfface.runtime.engines.foreign import ForeignModel, probe_faces, quantise
from tfface.runtime.engines.onnx import open_session, run_session
from tfface.runtime.engines.onnx_file import drop_weight_inputs, read_onnx, restore_length

_STILL_RUNS = "The file still runs as it is, with --model"


def _flowing_nodes(graph: onnx.GraphProto, output: str) -> list[onnx.NodeProto]:
    """The nodes between the image's values and the output. All others compute weights and shapes."""
    flowing, nodes = {graph.input[0].name}, []
    for node in graph.node:
        # A branch reads tensors without listing them.
        if node.op_type == "If" or (node.op_type not in ("Shape", "Size") and flowing.intersection(node.input)):
            flowing.update(filter(None, node.output))
            nodes.append(node)
    needed, kept = {output}, []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            needed.update(filter(None, node.input))
            kept.append(node)
    return kept[::-1]


def _observe(model: onnx.ModelProto, nodes: list[onnx.NodeProto], batch: np.ndarray) -> dict[str, np.ndarray]:
    """Lets onnxruntime compute what the nodes need: each constant's value, and the shape of each of their results.

    So weights may be stored in any way that it can read, quantised among them.
    """
    graph = model.graph
    results = [name for node in nodes for name in node.output if name]
    read = {name for node in nodes for name in node.input if name} - {graph.input[0].name, *results}
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer if tensor.name in read}
    computed = sorted(read - stored.keys())
    graph.node.extend(helper.make_node("Shape", [name], [f"{name}/its shape"]) for name in results)
    del graph.output[:]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in computed + [f"{n}/its shape" for n in results])
    values = run_session(open_session(model.SerializeToString(), optimise=False), [batch])
    return stored | dict(zip(computed + results, values, strict=True))


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    values = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}


def read_steps(path: Path, foreign: ForeignModel) -> Step:
    """Returns the last step of a file that is open as `foreign`, and so is known to run."""
    model, _ = read_onnx(path)
    drop_weight_inputs(model)
    restore_length(model)
    image, source = foreign.image, model.graph.input[0]
    nodes = _flowing_nodes(model.graph, foreign.output)
    kinds = [node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}" for node in nodes]
    if lacking := sorted(set(kinds) - OPERATORS.keys()):
        raise InputError(f"{path}: cannot be imported, as tfface lacks {first_few(lacking, 10)}. {_STILL_RUNS}")

    batch = foreign.feed(probe_faces(image.shape[0], image.height))
    observed = _observe(
        model, nodes, quantise(batch, helper.tensor_dtype_to_np_dtype(source.type.tensor_type.elem_type))
    )
    layout = CHANNELS_LAST if image.channels_first else (0, 1, 2, 3)
    flows = {source.name: Flow(opening(image, foreign.convention), image.shape, layout)}
    needed = {foreign.output, *(name for node in nodes for name in node.input if name)}
    try:
        for node in nodes:
            inputs = [flows.get(name) or observed.get(name) for name in node.input]
            # Float16 would round what is folded together.
            inputs = [x.astype(np.float32) if getattr(x, "dtype", None) == np.float16 else x for x in inputs]  # type: ignore[union-attr]
            shapes = [tuple(observed[name].tolist()) if name else () for name in node.output]
            for place, name in enumerate(node.output):
                if name in needed:
                    flows[name] = OPERATORS[node.op_type](Node(inputs, _attributes(node), shapes, place))
    except UnsupportedError as error:
        raise InputError(
            f"{path}: cannot be imported, as tfface lacks {node.op_type} {error}. {_STILL_RUNS}"
        ) from error
    if foreign.output not in flows:
        raise InputError(f"{path}: is not a face embedder: its output does not depend on the image")
    return simplify(as_vectors(flows[foreign.output]))
