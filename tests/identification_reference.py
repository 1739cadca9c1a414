"""Identification and TAR as plain loops, and a model that needs no training."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from support import unit
from tfface.core.metadata import METADATA_KEY, ModelInfo


def _scores_by_person(probe, gallery, gallery_labels):
    best = {}
    for score, person in zip(unit(gallery) @ (unit(probe) if probe.any() else probe), gallery_labels, strict=True):
        best[person] = max(best.get(person, -2), score)
    return best


def ranks_by_loops(probes, labels, gallery, gallery_labels):
    ranks = []
    for probe, label in zip(probes, labels, strict=True):
        scores = _scores_by_person(probe, gallery, gallery_labels)
        ranks.append(sum(score >= scores[label] for score in scores.values()) if label in scores else 0)
    return ranks


def tpir_by_loops(probes, labels, gallery, gallery_labels, fpir):
    ranks = ranks_by_loops(probes, labels, gallery, gallery_labels)
    tops = [max(_scores_by_person(probe, gallery, gallery_labels).values()) for probe in probes]
    strangers = sorted((top for top, rank in zip(tops, ranks, strict=True) if not rank), reverse=True)
    threshold = strangers[int(len(strangers) * fpir) - 1]
    return np.mean([rank == 1 and top > threshold for top, rank in zip(tops, ranks, strict=True) if rank])


def nearest_point_by_sklearn(genuine, impostor, far):
    from sklearn.metrics import roc_curve

    fars, tars, _ = roc_curve([1] * len(genuine) + [0] * len(impostor), [*genuine, *impostor])
    return min(zip(fars[::-1], tars[::-1], strict=True), key=lambda point: abs(point[0] - far))


def write_projection(path, seed=0):
    """Writes an embedder that projects the pixels at random, and returns the same function in NumPy."""
    kernel = np.random.default_rng(seed).normal(0, 1e-3, (112 * 112 * 3, 16)).astype(np.float32)
    kernel -= kernel.mean(axis=0)
    graph = helper.make_graph(
        [helper.make_node("Flatten", ["image"], ["row"]), helper.make_node("MatMul", ["row", "kernel"], ["embedding"])],
        "projection",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["n", 112, 112, 3])],
        [helper.make_tensor_value_info("embedding", TensorProto.FLOAT, ["n", 16])],
        [numpy_helper.from_array(kernel, "kernel")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, {METADATA_KEY: ModelInfo("embedder", "projection", 112, 16).to_json()})
    onnx.save(model, path)
    return lambda pixels: pixels.ravel().astype(np.float64) @ kernel
