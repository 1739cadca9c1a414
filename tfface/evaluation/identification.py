"""Identification metrics: each probe's rank in a gallery, the CMC curve, and open-set TPIR at an FPIR."""

from dataclasses import dataclass

import numpy as np

from tfface.errors import InputError
from tfface.evaluation.verification import allowed_errors, normalise

REPORTED_RANKS = (1, 5, 10)
REPORTED_FPIRS = (1e-1, 1e-2)

_SCORES_AT_ONCE = 2**23


@dataclass(frozen=True)
class Identification:
    """How each probe fared. A probe is mated if its person is in the gallery, and a stranger if not."""

    #: 1 if the probe's own person scores highest, and so on; a tie counts against it. 0 for a stranger.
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
        """The floor(strangers x fpir)-th highest top score of a stranger, or None if they are too few to tell."""
        strangers = self.top_scores[~self.mated]
        place = allowed_errors(len(strangers), fpir)
        return float(np.partition(strangers, -place)[-place]) if place else None

    def tpir(self, fpir: float) -> float | None:
        """The share of mated probes that have rank 1 and a score above the threshold."""
        threshold = self.threshold(fpir)
        if threshold is None:
            return None
        return float(np.mean(((self.ranks == 1) & (self.top_scores > threshold))[self.mated]))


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
    step = max(16, _SCORES_AT_ONCE // len(gallery))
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
