"""Scores verification on pairs of faces."""

import logging
from pathlib import Path

import numpy as np

from tfface.core.errors import InputError, first_few
from tfface.core.images import Source
from tfface.core.progress import counted
from tfface.data.protocols.pairs import Pairs, load_pairs, pairs_of_people, read_pairs
from tfface.evaluation.verification import Verification, verify
from tfface.report.plots import plot_roc
from tfface.runtime.cropper import Cropper
from tfface.runtime.embedder import Embedder
from tfface.runtime.embeddings import Embeddings
from tfface.runtime.engines.devices import Device
from tfface.workflows.common import open_model
from tfface.workflows.interface import workflow
from tfface.workflows.keywords import UsageError
from tfface.workflows.photos import cropped_pairs
from tfface.workflows.scores_folder import ScoresFolder

log = logging.getLogger(__name__)


def embed_pairs(embedder: Embedder, pairs: Pairs, mirror: bool = True) -> np.ndarray:
    """Unlike `embed`, this stops at an unreadable image: a score without its pairs is another protocol's."""
    return embedder.embed(counted(pairs.images, "embedding", "face"), mirror=mirror)


def score_pairs(embeddings: np.ndarray, pairs: Pairs, folder: ScoresFolder) -> Verification:
    if empty := [image for image, row in zip(pairs.images, embeddings, strict=True) if not row.any()]:
        log.warning("%d embedding(s) are all zeros, and match nobody: %s", len(empty), first_few(empty))
    result = verify(embeddings, pairs.indices, pairs.same, pairs.folds)
    folder.save(result.metrics, lambda drafts: plot_roc(result, drafts / "roc.png"))
    return result


@workflow()
def evaluate_pairs(
    *,
    pairs: Path | None = None,
    model: Path | None = None,
    input: str | None = None,
    images: Path | None = None,
    embeddings: Path | None = None,
    out: Path | None = None,
    mirror: bool = True,
    threads: int = 0,
    device: Device = "auto",
    align: bool | None = None,
    detector: Path | None = None,
) -> Verification:
    """Scores verification on pairs of faces, as InsightFace does.

    Args:
        pairs: LFW's or CPLFW's list, a .bin, CFP's Split/FF or Split/FP folder, or a CSV. Without it, pairs are drawn
            from `images`.
        model: sface (the default), a run's folder, or a .tflite, .onnx or .engine file.
        input: How someone else's file wants its pixels: insightface, adaface, opencv, facenet, or MEAN,SCALE,rgb|bgr.
        images: The folder of the faces that `pairs` names, or else one folder a person. A .bin holds its own.
        embeddings: An .npz of embeddings to score, in place of a model.
        out: A folder for metrics.json and roc.png.
        mirror: With a model, add the embedding of each face's mirror image.
        threads: Threads to infer with. 0 is one a core, up to 8.
        device: Where an .onnx model runs. auto is a GPU if onnxruntime has one.
        align: The images are photos, or with --noalign aligned crops. By default, each one's size and face tell.
        detector: YuNet's .onnx file, to find faces with. By default it is downloaded once.

    Returns:
        The `accuracy`, that of each of the `folds`, `tar(far)`, `threshold(far)`, and the `genuine` and `impostor`
        cosines.

    Example:
        >>> tfface.evaluate_pairs(model="embedder.tflite", pairs="pairs.csv").accuracy
    """
    if embeddings and (model or input):
        raise InputError("give either --model or --embeddings")
    if embeddings and (images or align or detector):
        raise InputError("--images, --align and --detector go with --model, not with --embeddings")
    folder = ScoresFolder(out, "pairs")
    if pairs and embeddings:
        stored = Embeddings.load(embeddings)
        protocol = read_pairs(pairs, stored.paths, embeddings)
        row_of: dict[Source, int] = {path: row for row, path in enumerate(stored.paths)}
        return score_pairs(stored.embeddings[[row_of[path] for path in protocol.images]], protocol, folder)
    if pairs:
        protocol = load_pairs(pairs, images)
    elif images:
        protocol = pairs_of_people(images)
    else:
        raise UsageError("missing --pairs" + ", or --images with one folder a person" * (not embeddings))
    embedder = open_model(Embedder, model, threads, device=device, input=input, align=False)
    cropper = Cropper(align, detector, threads or None, [embedder.info.input_size])
    return score_pairs(embed_pairs(embedder, cropped_pairs(cropper, protocol), mirror), protocol, folder)
