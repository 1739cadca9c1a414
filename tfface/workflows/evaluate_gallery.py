"""Scores identification of a folder of probes in a gallery."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from tfface.core.folders import check_folder
from tfface.core.progress import counted
from tfface.data.protocols.gallery import read_gallery
from tfface.evaluation.identification import Identification, Search, identify, pool
from tfface.evaluation.verification import METRICS_VERSION, format_table
from tfface.report.plots import plot_searches
from tfface.runtime.embedder import Embedder
from tfface.workflows.common import check_outside, open_model
from tfface.workflows.interface import workflow
from tfface.workflows.scores_folder import ScoresFolder


@dataclass(frozen=True)
class GalleryResult(Identification):
    #: The probes that were left out, as they copy a photo in the gallery.
    copies: list[str]

    def table(self) -> str:
        left_out = [("left out", f"{len(self.copies):,} probes that copy a photo in the gallery")] * bool(self.copies)
        return format_table([*Search([self], [self]).rows(), *left_out])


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
    align: bool | None = None,
    detector: Path | None = None,
) -> GalleryResult:
    """Searches a gallery for each probe. Both are photos or aligned faces, in one folder a person.

    Probes of people who are not in the gallery give the open-set figures; probes that copy a photo in the gallery are
    left out.

    Args:
        model: sface (the default), a run's folder, or a .tflite, .onnx or .engine file.
        input: How someone else's file wants its pixels: insightface, adaface, opencv, facenet, or MEAN,SCALE,rgb|bgr.
        gallery: The faces to enroll.
        probes: The faces to identify.
        out: A folder for metrics.json and plots.
        enroll: Score a person by their best photo, or by their mean embedding.
        mirror: Add the embedding of each face's mirror image.
        threads: Threads to infer with. 0 is one a core, up to 8.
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
    embedder = open_model(Embedder, model, threads, input=input, align=align, detector=detector)
    known, seen, copies = read_gallery(gallery, probes)
    enrolled, labels = embedder.embed(counted(known.paths, "gallery", "face"), mirror=mirror), known.labels
    if enroll == "mean":
        labels, groups = np.unique(labels, return_inverse=True)
        enrolled = pool(enrolled, np.arange(len(groups)), groups, len(labels))
    found = identify(
        embedder.embed(counted(seen.paths, "probes", "face"), mirror=mirror), seen.labels, enrolled, labels
    )
    search = Search([found], [found])
    scores.save(
        lambda: {"format_version": METRICS_VERSION, **search.metrics(), "copies": len(copies)},
        lambda drafts: plot_searches({f"{found.people:,} people": search}, drafts),
    )
    return GalleryResult(found.ranks, found.top_scores, found.people, copies)
