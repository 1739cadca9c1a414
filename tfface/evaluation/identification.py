"""Identification metrics: each probe's rank in a gallery, the CMC curve, and open-set TPIR at an FPIR."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfface.core.errors import InputError
from tfface.core.vectors import normalise
from tfface.evaluation.verification import SCORES_AT_ONCE, allowed_errors

REPORTED_RANKS = (1, 5, 10)
REPORTED_FPIRS = (1e-1, 1e-2, 1e-3)


@dataclass(frozen=True)
class Identification:
    """How each probe fared. A probe is mated if its person is in the gallery, and non-mated if not."""

    #: 1 if the probe's own person scores highest, and so on; a tie counts against it. 0 if it is non-mated.
    ranks: np.ndarray
    #: The highest cosine of each probe with anyone in the gallery.
    top_scores: np.ndarray
    #: How many people the gallery holds.
    people: int

    @property
    def mated(self) -> np.ndarray:
        return self.ranks > 0

    def cmc(self) -> np.ndarray:
        """Element k - 1 is the share of mated probes with rank k or better, for k up to `people`."""
        return np.cumsum(np.bincount(self.ranks, minlength=self.people + 1)[1:]) / np.count_nonzero(self.ranks)

    def rate(self, rank: int) -> float:
        return float(np.mean(self.ranks[self.mated] <= rank))

    def threshold(self, fpir: float) -> float | None:
        """The floor(non_mated x fpir)-th highest top score of those probes, or None if they are too few to tell."""
        non_mated = self.top_scores[~self.mated]
        place = allowed_errors(len(non_mated), fpir)
        return float(np.partition(non_mated, -place)[-place]) if place else None

    def tpir(self, fpir: float) -> float | None:
        """The share of mated probes that have rank 1 and a score above the threshold."""
        threshold = self.threshold(fpir)
        if threshold is None:
            return None
        return float(np.mean(((self.ranks == 1) & (self.top_scores > threshold))[self.mated]))


def pool(
    embeddings: np.ndarray, rows: np.ndarray, groups: np.ndarray, count: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """`count` unit templates: each of `rows` is added to its group, times its weight. An empty group stays zero."""
    order = np.argsort(groups, kind="stable")
    bounds = np.searchsorted(groups[order], np.arange(count + 1)).tolist()
    rows = rows[order]
    weights = np.ones(len(rows), np.float32) if weights is None else weights[order].astype(np.float32)
    sums = np.empty((count, embeddings.shape[1]))
    for group, (start, end) in enumerate(itertools.pairwise(bounds)):
        sums[group] = weights[start:end] @ embeddings[rows[start:end]]
    return normalise(sums)


def identify(
    probes: np.ndarray, probe_labels: np.ndarray, gallery: np.ndarray, gallery_labels: np.ndarray
) -> Identification:
    """Ranks the gallery's people for each probe, by cosine. A person with several rows scores as the best of them.

    Labels are numbers or strings. Memory beyond the inputs' own does not grow with probes x gallery.
    """
    probe_labels, gallery_labels = np.asarray(probe_labels), np.asarray(gallery_labels)
    if len(probes) != len(probe_labels) or len(gallery) != len(gallery_labels):
        raise InputError("identification needs one label for each embedding")
    mated = np.isin(probe_labels, gallery_labels)
    if not mated.any():
        raise InputError("none of the probes is of a person in the gallery")
    order = np.argsort(gallery_labels, kind="stable")
    people, starts = np.unique(gallery_labels[order], return_index=True)
    mates = np.where(mated, np.searchsorted(people, probe_labels), 0)
    enrolled = normalise(gallery, np.float32)[order]

    ranks, top_scores = np.empty(len(probes), np.int64), np.empty(len(probes), np.float32)
    step = max(16, SCORES_AT_ONCE // len(gallery))
    for start in range(0, len(probes), step):
        block = slice(start, start + step)
        scores = normalise(probes[block], np.float32) @ enrolled.T
        if len(people) < len(gallery):
            scores = np.maximum.reduceat(scores, starts, axis=1)
        own = np.take_along_axis(scores, mates[block, None], axis=1)
        # Counted from below, so that a score that is not a number ranks last.
        ranks[block] = len(people) - np.count_nonzero(scores < own, axis=1)
        top_scores[block] = scores.max(axis=1)
    return Identification(ranks * mated, top_scores, len(people))


@dataclass(frozen=True)
class Search:
    """What a protocol reports of one set of probes, in one gallery or several."""

    #: Ranks count the mated probes of all of these together.
    closed_set: Sequence[Identification]
    #: TPIR is the mean over these.
    open_set: Sequence[Identification] = ()

    @property
    def _ranked(self) -> Identification:
        ranks = np.concatenate([result.ranks for result in self.closed_set])
        top_scores = np.concatenate([result.top_scores for result in self.closed_set])
        return Identification(ranks, top_scores, max(result.people for result in self.closed_set))

    @property
    def non_mated(self) -> int:
        """The fewest that any gallery has."""
        return min((int(np.sum(~result.mated)) for result in self.open_set), default=0)

    def cmc(self) -> np.ndarray:
        return self._ranked.cmc()

    def tpir(self, fpir: float) -> float | None:
        rates = [rate for result in self.open_set if (rate := result.tpir(fpir)) is not None]
        return float(np.mean(rates)) if rates and len(rates) == len(self.open_set) else None

    def metrics(self) -> dict[str, Any]:
        ranked = self._ranked
        closed = {
            "probes": len(self.closed_set[0].ranks),
            "mated": int(ranked.mated.sum()),
            "people": [result.people for result in self.closed_set],
            "rank": {str(rank): ranked.rate(rank) for rank in REPORTED_RANKS},
        }
        if not self.open_set:
            return closed
        tpirs = {f"{fpir:g}": self.tpir(fpir) for fpir in REPORTED_FPIRS}
        thresholds = {f"{fpir:g}": [result.threshold(fpir) for result in self.open_set] for fpir in REPORTED_FPIRS}
        return {**closed, "strangers": self.non_mated, "tpir_at_fpir": tpirs, "thresholds_at_fpir": thresholds}

    def rows(self) -> Iterator[tuple[str, str]]:
        metrics = self.metrics()
        yield "gallery", " and ".join(f"{people:,}" for people in metrics["people"]) + " people"
        yield "probes", f"{metrics['probes']:,}, of which {metrics['mated']:,} are mated"
        for rank, rate in metrics["rank"].items():
            yield f"rank {rank}", f"{rate:.6f}"
        too_few = f"not measurable with {self.non_mated:,} probes of people outside the gallery"
        for fpir, tpir in metrics.get("tpir_at_fpir", {}).items():
            yield f"TPIR at FPIR {fpir}", too_few if tpir is None else f"{tpir:.6f}"
            if tpir is not None:
                yield "  threshold", " and ".join(f"{value:.4f}" for value in metrics["thresholds_at_fpir"][fpir])
