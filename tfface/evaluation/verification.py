"""Verification metrics: InsightFace's fold accuracy, and true-accept rates at false-accept rates."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from tfface.core.vectors import normalise

METRICS_VERSION = 1
REPORTED_FARS = (1e-1, 1e-2, 1e-3, 1e-4)
# A threshold that fewer impostors than this would pass says little about the next impostor.
FEWEST_FALSE_ACCEPTS = 10
SCORES_AT_ONCE = 2**23

_DISTANCE_THRESHOLDS = np.arange(0, 4, 0.01)
_MOST_PRODUCTS_A_PAIR = 8


def judged_right(distances: np.ndarray, same: np.ndarray, folds: int) -> np.ndarray:
    """Whether each pair is judged right, at the first threshold that is best on all the other contiguous folds."""
    parts = np.array_split(np.arange(len(same)), folds)
    gains = []
    for fold in parts:
        genuine, impostor = np.sort(distances[fold][same[fold]]), np.sort(distances[fold][~same[fold]])
        gains.append(np.searchsorted(genuine, _DISTANCE_THRESHOLDS) - np.searchsorted(impostor, _DISTANCE_THRESHOLDS))
    # Counts, not means: rounding would break ties between thresholds differently.
    best = _DISTANCE_THRESHOLDS[np.argmax(np.sum(gains, axis=0) - gains, axis=1)]
    return (distances < np.repeat(best, [len(fold) for fold in parts])) == same


def allowed_errors(trials: int, rate: float) -> int:
    """floor(trials x rate), as if `rate` had not been rounded to binary."""
    return math.floor(rate * trials + 1e-9)


def _threshold_place(impostors: int, far: float) -> int | None:
    allowed = allowed_errors(impostors, far)
    return impostors - allowed - 1 if 1 <= allowed < impostors else None


def threshold_at_far(impostor: np.ndarray, far: float) -> float | None:
    """The lowest score that at most `far` of the impostors exceed, or None if they are too few to tell."""
    place = _threshold_place(len(impostor), far)
    return None if place is None else float(np.partition(impostor, place)[place])


def measure_threshold(impostor: np.ndarray, far: float) -> float | None:
    """The threshold for a model to store, or None if too few impostors would pass it to trust it."""
    return threshold_at_far(impostor, far) if far * len(impostor) >= FEWEST_FALSE_ACCEPTS else None


def _count_from(ascending: np.ndarray, thresholds: np.ndarray, side: Literal["left", "right"]) -> np.ndarray:
    """How many scores reach each threshold ("left"), or exceed it ("right")."""
    return len(ascending) - np.searchsorted(ascending, thresholds, side)


def format_table(rows: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"{name:<18} {value}".rstrip() for name, value in rows)


@dataclass(frozen=True)
class Scores:
    """The cosines of both kinds of pair. They are sorted once, so that millions of pairs cost little."""

    genuine: np.ndarray
    impostor: np.ndarray

    @cached_property
    def _ascending(self) -> tuple[np.ndarray, np.ndarray]:
        return np.sort(self.impostor), np.sort(self.genuine)

    def threshold(self, far: float) -> float | None:
        """The lowest that keeps to `far`, or None if the impostors are too few to tell."""
        place = _threshold_place(len(self.impostor), far)
        return None if place is None else float(self._ascending[0][place])

    def tar(self, far: float) -> float | None:
        threshold = self.threshold(far)
        return None if threshold is None else float(np.mean(self.genuine > threshold))

    def roc(self) -> tuple[np.ndarray, np.ndarray]:
        """(FAR, TAR) with the threshold at each impostor's score, then below them all. A level run is its two ends."""
        impostor, genuine = self._ascending
        above = np.searchsorted(impostor, genuine)
        places = np.concatenate([above - 1, above, [0, len(impostor)]]).clip(0, len(impostor) - 1)
        thresholds = np.append(np.unique(impostor[places])[::-1], -np.inf)
        far, tar = (_count_from(scores, thresholds, "right") / len(scores) for scores in (impostor, genuine))
        return far, tar

    @cached_property
    def _corners(self) -> tuple[np.ndarray, np.ndarray]:
        """The (FAR, TAR) points that scikit-learn's `roc_curve` keeps, from (1, 1) down to (0, 0).

        It drops a threshold whose step equals the next one's. Nearly all steps are one impostor, so only
        the other steps, and the thresholds just above them, need a look.
        """
        impostor, genuine = self._ascending
        scores = np.insert(impostor, np.searchsorted(impostor, genuine), genuine)
        unusual = np.union1d(genuine, scores[1:][scores[1:] == scores[:-1]])
        above = scores.take(np.searchsorted(scores, unusual, "right"), mode="clip")
        thresholds = np.unique(np.concatenate([unusual, above, scores[[0, -1]]]))
        below = scores.take(np.searchsorted(scores, thresholds) - 1, mode="clip")
        steps, next_steps = (
            np.array([_count_from(kind, at, "left") - _count_from(kind, at, "right") for kind in self._ascending])
            for at in (thresholds, below)
        )
        kept = (steps != next_steps).any(axis=0)
        kept[[0, -1]] = True
        corners = np.append(thresholds[kept], np.inf)
        far, tar = (_count_from(kind, corners, "left") / len(kind) for kind in self._ascending)
        return far, tar

    def nearest_point(self, far: float) -> tuple[float, float]:
        """InsightFace's figure, for comparing with papers: the (FAR, TAR) nearest to `far`, which it may exceed."""
        fars, tars = self._corners
        nearest = np.argmin(np.abs(fars - far))
        return float(fars[nearest]), float(tars[nearest])

    def tar_metrics(self, fars: Sequence[float]) -> dict[str, Any]:
        return {
            "tar_at_far": {f"{far:g}": self.tar(far) for far in fars},
            "threshold_at_far": {f"{far:g}": self.threshold(far) for far in fars},
            "nearest_tar_at_far": {f"{far:g}": self.nearest_point(far)[1] for far in fars},
            "nearest_far": {f"{far:g}": self.nearest_point(far)[0] for far in fars},
        }

    def tar_rows(self, fars: Sequence[float]) -> Iterator[tuple[str, str]]:
        too_few = f"not measurable with {len(self.impostor):,} impostor pairs"
        for far in fars:
            tar, (nearest_far, nearest_tar) = self.tar(far), self.nearest_point(far)
            yield f"TAR at FAR {far:g}", too_few if tar is None else f"{tar:.6f}"
            if tar is not None:
                yield "  threshold", f"{self.threshold(far):.4f}"
            yield "  nearest point", f"{nearest_tar:.6f} at FAR {nearest_far:.4g}"


@dataclass(frozen=True)
class Verification(Scores):
    """Scores, and the accuracy of each fold."""

    folds: np.ndarray

    @property
    def accuracy(self) -> float:
        return float(self.folds.mean())

    def metrics(self) -> dict[str, Any]:
        return {
            "format_version": METRICS_VERSION,
            "pairs": len(self.genuine) + len(self.impostor),
            "accuracy": self.accuracy,
            "std": float(self.folds.std()),
            "folds": self.folds.tolist(),
            **self.tar_metrics(REPORTED_FARS),
        }

    def table(self) -> str:
        rows = {
            "pairs": f"{len(self.genuine) + len(self.impostor):,} in {len(self.folds)} folds",
            "accuracy": f"{self.accuracy:.6f}",
            "std": f"{self.folds.std():.6f}",
        }
        return format_table([*rows.items(), *self.tar_rows(REPORTED_FARS)])


def pair_cosines(units: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """The cosine of each pair of unit rows that `indices`, of shape (pairs, 2), names."""
    used = np.zeros((2, len(units)), bool)
    used[0, indices[:, 0]] = used[1, indices[:, 1]] = True
    if used.sum(axis=1).prod() > _MOST_PRODUCTS_A_PAIR * len(indices):
        return np.concatenate([np.vecdot(units[b[:, 0]], units[b[:, 1]]) for b in _blocks(indices)])
    # The pairs are a good share of one set against another, so matrix products are far quicker: a band of rows each.
    first, second, (rows, columns) = units[used[0]], units[used[1]], used.cumsum(axis=1) - 1
    height = max(1, SCORES_AT_ONCE // len(second))
    bands = (rows // height).astype(np.uint16)[indices[:, 0]]
    scores, rows_in_band = np.empty(len(indices), units.dtype), rows % height
    for band, top in enumerate(range(0, len(first), height)):
        chosen = np.flatnonzero(bands == band)
        pairs = indices.take(chosen, axis=0)
        scores[chosen] = (first[top : top + height] @ second.T)[rows_in_band[pairs[:, 0]], columns[pairs[:, 1]]]
    return scores


def _blocks(indices: np.ndarray) -> list[np.ndarray]:
    return np.array_split(indices, -(-len(indices) // 8192))


def verify(embeddings: np.ndarray, indices: np.ndarray, same: np.ndarray, folds: int) -> Verification:
    """Scores the pairs of rows that `indices`, of shape (pairs, 2), names. A row of zeros matches nothing."""
    units = normalise(embeddings)
    distances = np.concatenate([np.square(units[b[:, 0]] - units[b[:, 1]]).sum(axis=1) for b in _blocks(indices)])
    # A row of zeros lies at distance 1 from every face, which would pass for a match.
    distances[np.any(np.count_nonzero(units, axis=1)[indices] == 0, axis=1)] = 4
    scores = 1 - distances / 2
    accuracies = [fold.mean() for fold in np.array_split(judged_right(distances, same, folds), folds)]
    return Verification(scores[same], scores[~same], np.array(accuracies))
