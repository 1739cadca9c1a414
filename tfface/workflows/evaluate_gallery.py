"""Scores identification of a folder of probes in a gallery."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from tfface.core.errors import InputError, detached, first_few
from tfface.core.folders import check_folder
from tfface.core.progress import counted
from tfface.core.threads import ending
from tfface.data.protocols.gallery import People, read_gallery
from tfface.evaluation.identification import Identification, Search, identify, pool
from tfface.evaluation.verification import METRICS_VERSION, format_table
from tfface.report.plots import plot_searches
from tfface.runtime.aligner import NoFaceError
from tfface.runtime.cropper import NOALIGN
from tfface.runtime.embedder import Embedder
from tfface.runtime.engines.devices import Device
from tfface.workflows.common import check_outside, open_model
from tfface.workflows.interface import workflow
from tfface.workflows.scores_folder import ScoresFolder

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class GalleryResult(Identification):
    #: The probes that were left out, as they copy a photo in the gallery.
    copies: list[str]

    def table(self) -> str:
        left_out = [("left out", f"{len(self.copies):,} probes that copy a photo in the gallery")] * bool(self.copies)
        return format_table([*Search([self], [self]).rows(), *left_out])


def _embed(embedder: Embedder, people: People, role: str, mirror: bool) -> tuple[np.ndarray, np.ndarray]:
    """The embeddings, and which photos have a face. The others' rows are zeros."""
    embeddings, found = np.zeros((len(people.paths), embedder.size), np.float32), np.ones(len(people.paths), bool)
    with ending(results := embedder.stream(counted(people.paths, role, "face"), mirror=mirror)):
        for row, result in enumerate(results):
            if isinstance(result, NoFaceError):
                found[row] = False
            elif isinstance(result, InputError):
                raise detached(result)
            else:
                embeddings[row] = result
    if missed := [path for path, has_face in zip(people.paths, found, strict=True) if not has_face]:
        if 2 * len(missed) > len(found):
            raise InputError(f"{first_few(missed)}: no face was found; if they are aligned crops, {NOALIGN}")
        log.warning("No face was found in %d of the photos of the %s: %s", len(missed), role, first_few(missed))
    return embeddings, found


@workflow()
def evaluate_gallery(
    *,
    model: Path | None = None,
    input: str | None = None,
    gallery: Path,
    probes: Path,
    out: Path | None = None,
    enroll: Literal["best", "mean"] = "best",
    mirror: bool = True,
    threads: int = 0,
    device: Device = "auto",
    align: bool | None = None,
    detector: Path | None = None,
) -> GalleryResult:
    """Searches a gallery for each probe. Both are photos or aligned faces, in one folder a person.

    Probes of people who are not in the gallery give the open-set figures; probes that copy a photo in the gallery are
    left out. A probe without a face is a miss.

    Args:
        model: sface (the default), a run's folder, or a .tflite, .onnx or .engine file.
        input: How someone else's file wants its pixels: insightface, adaface, opencv, facenet, or MEAN,SCALE,rgb|bgr.
        gallery: The faces to enroll.
        probes: The faces to identify.
        out: A folder for metrics.json and plots.
        enroll: Score a person by their best photo, or by their mean embedding.
        mirror: Add the embedding of each face's mirror image.
        threads: Threads to infer with. 0 is one a core, up to 8.
        device: Where an .onnx model runs. auto is a GPU if onnxruntime has one.
        align: The images are photos, or with --noalign aligned crops. By default, each one's size and face tell.
        detector: YuNet's .onnx file, to find faces with. By default it is downloaded once.

    Returns:
        Each probe's place in `ranks`, `rate(rank)`, `cmc()`, `tpir(fpir)`, and the `copies` that were left out.

    Example:
        >>> tfface.evaluate_gallery(model="embedder.tflite", gallery="enrolled", probes="seen").rate(1)
    """
    for folder in (gallery, probes):
        check_folder(folder)
        if out:
            check_outside(out, folder)
    scores = ScoresFolder(out, "gallery")
    embedder = open_model(Embedder, model, threads, device=device, input=input, align=align, detector=detector)
    known, seen, copies = read_gallery(gallery, probes)
    enrolled, has_face = _embed(embedder, known, "gallery", mirror)
    enrolled, labels = enrolled[has_face], known.labels[has_face]
    if enroll == "mean":
        labels, groups = np.unique(labels, return_inverse=True)
        enrolled = pool(enrolled, np.arange(len(groups)), groups, len(labels))
    sought, has_face = _embed(embedder, seen, "probes", mirror)
    found = identify(sought, seen.labels, enrolled, labels)
    # A photo without a face counts against the score, so that a worse detector cannot raise it.
    lost = np.isin(seen.labels, known.labels) & ~(has_face & found.mated)
    people = len(np.unique(known.labels))
    found = Identification(np.where(lost, people, found.ranks), np.where(has_face, found.top_scores, -1), people)
    search = Search([found], [found])
    scores.save(
        lambda: {"format_version": METRICS_VERSION, **search.metrics(), "copies": len(copies)},
        lambda drafts: plot_searches({f"{found.people:,} people": search}, drafts),
    )
    return GalleryResult(found.ranks, found.top_scores, found.people, copies)
