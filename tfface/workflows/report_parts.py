"""Gathers what a report shows: each model's scores, and an augmenter's curves and sample grid."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from tfface.core.errors import InputError
from tfface.core.files import atomic
from tfface.core.runs import Run
from tfface.core.vectors import normalise
from tfface.data.sources.faces import FaceSet
from tfface.report.curves import read_curves
from tfface.report.page import Benchmark, Entry, Report, findings, render
from tfface.report.scorecard import score
from tfface.runtime.embedder import Embedder
from tfface.runtime.engines.devices import Device
from tfface.workflows.common import open_model
from tfface.workflows.evaluate_pairs import embed_pairs

log = logging.getLogger(__name__)

SAMPLED_FACES = 300


@dataclass(frozen=True)
class Subject:
    name: str
    model: Path
    run: Run | None
    #: Of the first benchmark's faces, if they are already in hand.
    embeddings: np.ndarray | None = None
    input: str | None = None


def _sample(count: int, place: int = 0, places: int = 1) -> np.ndarray:
    """Copies of one test set get different faces: a face would sit beside its own copy in the t-SNE."""
    return np.random.default_rng(0).permutation(count)[place::places][:SAMPLED_FACES]


class Scorer:
    """Measures any number of models on the same faces."""

    def __init__(self, benchmarks: Sequence[Benchmark], unlabeled: FaceSet | None, mirror: bool = True) -> None:
        tried = [unlabeled.try_read(index) for index in _sample(len(unlabeled))] if unlabeled else []
        self._unlabeled = [pixels for pixels in tried if pixels is not None]
        self._benchmarks, self._mirror = benchmarks, mirror

    def measure(self, subject: Subject, threads: int = 0, device: Device = "auto") -> Entry:
        embedder = open_model(Embedder, subject.model, threads, device=device, input=subject.input, align=False)
        cards, samples = [], []
        for place, benchmark in enumerate(self._benchmarks):
            embeddings = None if place else subject.embeddings
            if embeddings is None:
                log.info("Scoring %s on %s", subject.name, benchmark.name)
                embeddings = embed_pairs(embedder, benchmark.pairs, self._mirror)
            if not np.isfinite(embeddings).all():
                raise InputError(f"{subject.model}: gives embeddings that are not finite on {benchmark.name}")
            cards.append(score(embeddings, benchmark.pairs))
            samples.append(normalise(embeddings[_sample(len(embeddings), place, len(self._benchmarks))]))
        unlabeled = normalise(embedder.embed(self._unlabeled, mirror=self._mirror)) if self._unlabeled else None
        curves = read_curves(subject.run.logs) if subject.run else {}
        return Entry(subject.name, embedder.info, cards, samples, unlabeled, curves)


def _latest_grid(augmenter: Run) -> np.ndarray | None:
    """A run that was killed may have left its last sample grid half written."""
    for path in sorted(augmenter.sample_grids.glob("step-*.png"), reverse=True):
        try:
            with Image.open(path, formats=["PNG"]) as grid:
                return np.asarray(grid.convert("RGB"))
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            log.warning("Skipping %s: cannot be read (%s)", path, error)
    return None


def augmenter_parts(augmenter: Run | None, faces: bool) -> tuple[dict[str, np.ndarray], np.ndarray | None]:
    """Its curves and, if the page may show faces, its latest sample grid."""
    return (read_curves(augmenter.logs), _latest_grid(augmenter) if faces else None) if augmenter else ({}, None)


def save_report(report: Report, out: Path) -> list[str]:
    """Writes the page, and returns its findings."""
    with atomic(out) as draft:
        draft.write_bytes(render(report))
    if report.grid is not None:
        log.info("%s holds faces, in the augmenter's sample grid, as --faces asks", out.name)
    return [sentence for sentence, _ in findings(report)]
