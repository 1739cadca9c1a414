"""Scores the IJB benchmarks."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfface.core.errors import InputError, first_few
from tfface.core.pretrained import locate_model
from tfface.data.protocols.ijb import find_protocol, read_ijb
from tfface.data.protocols.ijbs import find_crops, read_ijbs
from tfface.evaluation.ijb import IjbResult, pool_ijb, score_ijb, score_ijbs
from tfface.report.plots import plot_roc, plot_searches
from tfface.runtime.cropper import Cropper
from tfface.runtime.embedder import Embedder
from tfface.runtime.embeddings import Embeddings
from tfface.runtime.engines import check_model_path
from tfface.runtime.engines.devices import Device
from tfface.workflows.common import open_model
from tfface.workflows.ijb_embeddings import Crops, embed_crops
from tfface.workflows.interface import workflow
from tfface.workflows.photos import crop_checker, require_crops
from tfface.workflows.scores_folder import ScoresFolder

log = logging.getLogger(__name__)


def _embed(
    model: Path, input: str | None, crops: Crops, out: Path | None, threads: int, device: Device
) -> tuple[np.ndarray, np.ndarray]:
    """The embeddings, and each face's row in them."""
    embedder = open_model(Embedder, model, threads, device=device, input=input, align=False)
    if not out:
        log.warning("Without --out, the %s embeddings will not be kept", f"{len(crops.names):,}")
    return embed_crops(embedder, model, crops, out and out / "embeddings.npz"), np.arange(len(crops.names))


def _load(path: Path) -> Embeddings:
    stored = Embeddings.load(path)
    if len(stored.paths) and np.allclose(np.linalg.norm(stored.embeddings[:1000], axis=1), 1, atol=1e-3):
        log.warning("%s: is normalised, but IJB's pooling weights faces by length; expect lower figures", path)
    return stored


def _rows(stored: Embeddings, faces: Sequence[str], path: Path) -> np.ndarray:
    row_of = {name.removeprefix("loose_crop/"): row for row, name in enumerate(stored.paths)}
    if missing := [name for name in faces if name not in row_of]:
        raise InputError(f"{path}: lacks images that the lists name: {first_few(missing)}")
    # A list may name one crop twice, with other landmarks; only the order then tells the two apart.
    if stored.paths == faces:
        return np.arange(len(faces))
    if len(row_of) < len(stored.paths):
        raise InputError(f"{path}: has a path more than once")
    return np.array([row_of[name] for name in faces])


def _score_stored(path: Path, root: Path) -> IjbResult:
    name, lists = find_protocol(root)
    if name == "IJB-S":
        stored = _load(path)
        surveillance = read_ijbs(lists, stored.paths, path)
        return score_ijbs(surveillance, stored.embeddings, _rows(stored, surveillance.faces, path))
    protocol, stored = read_ijb(name, lists, warp=False), _load(path)
    templates = pool_ijb(protocol, stored.embeddings, _rows(stored, protocol.faces, path))
    del stored  # a gigabyte that scoring does not need
    return score_ijb(protocol, templates)


def _score_model(
    model: Path,
    input: str | None,
    root: Path,
    images: Path | None,
    out: Path | None,
    threads: int,
    device: Device,
    checker: Cropper,
) -> IjbResult:
    check_model_path(model)  # before the seconds that the lists take
    name, lists = find_protocol(root)
    if name == "IJB-S":
        folder, names = find_crops(images or root)
        surveillance = read_ijbs(lists, names, folder)
        require_crops(checker, [os.path.join(folder, face) for face in surveillance.faces])
        crops = Crops(folder, surveillance.faces, None, mirror=False)
        return score_ijbs(surveillance, *_embed(model, input, crops, out, threads, device))
    protocol = read_ijb(name, lists)
    crops = Crops(images or lists.absolute().parent / "loose_crop", protocol.faces, protocol.landmarks, mirror=True)
    return score_ijb(protocol, pool_ijb(protocol, *_embed(model, input, crops, out, threads, device)))


def _draw(result: IjbResult, folder: Path) -> None:
    if result.scores:
        plot_roc(result.scores, folder / "roc.png")
    if result.searches:
        plot_searches(result.searches, folder)


@workflow()
def evaluate_ijb(
    *,
    root: Path,
    model: Path | None = None,
    input: str | None = None,
    embeddings: Path | None = None,
    images: Path | None = None,
    out: Path | None = None,
    threads: int = 0,
    device: Device = "auto",
    align: bool | None = None,
    detector: Path | None = None,
) -> IjbResult:
    """Scores IJB-B or IJB-C (1:1 and 1:N) as InsightFace does, or IJB-S as AdaFace does. Its lists tell which.

    Args:
        root: The set's folder.
        model: sface (the default), a run's folder, or a .tflite, .onnx or .engine file.
        input: How someone else's file wants its pixels: insightface, adaface, opencv, facenet, or MEAN,SCALE,rgb|bgr.
        embeddings: An .npz of embeddings to score, in place of a model, such as the one that `out` kept.
        images: With a model, the folder of the crops, if it is not under `root`.
        out: A folder for metrics.json, plots and embeddings.npz. The same command resumes from it.
        threads: Threads to infer with. 0 is one a core, up to 8.
        device: Where an .onnx model runs. auto is a GPU if onnxruntime has one.
        align: --noalign takes IJB-S's images for aligned crops, whatever their size. By default, photos are refused.
        detector: YuNet's .onnx file, to find faces with. By default it is downloaded once.

    Returns:
        The 1:1 `scores` with their `tar(far)`, the 1:N `searches` by name, and all figures in `metrics()`.

    Example:
        >>> tfface.evaluate_ijb(model="embedder.tflite", root="ijb/IJBC", out="ijb_scores").scores.tar(1e-4)
    """
    if embeddings and (model or input):
        raise InputError("give either --model or --embeddings")
    if images and embeddings:
        raise InputError("--images goes with --model, not with --embeddings")
    folder = ScoresFolder(out, "ijb")
    checker = crop_checker(align, detector)
    if embeddings:
        result = _score_stored(embeddings, root)
    else:
        result = _score_model(locate_model(model), input, root, images, out, threads, device, checker)
    folder.save(result.metrics, lambda drafts: _draw(result, drafts))
    return result
