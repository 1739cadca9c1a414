"""Verification metrics: InsightFace's fold accuracy, and true-accept rates at false-accept rates."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

METRICS_VERSION = 1
REPORTED_FARS = (1e-1, 1e-2, 1e-3, 1e-4)
# A threshold that fewer impostors than this would pass says little about the next impostor.
FEWEST_FALSE_ACCEPTS = 10

_DISTANCE_THRESHOLDS = np.arange(0, 4, 0.01)
_MOST_IMAGES_FOR_THRESHOLD = 5000


def normalise(embeddings: np.ndarray, dtype: type[np.floating] = np.float64) -> np.ndarray:
    """Unit rows. A row of zeros stays zero."""
    wide = np.asarray(embeddings, dtype)
    return wide / np.maximum(np.linalg.norm(wide, axis=-1, keepdims=True), 1e-30)


def cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Row by row."""
    return np.sum(normalise(first) * normalise(second), axis=-1)


def fold_accuracies(distances: np.ndarray, same: np.ndarray, folds: int) -> np.ndarray:
    """Scores each contiguous fold at the first threshold that is best on all the others."""
    sizes, correct = [], []
    for fold in np.array_split(np.arange(len(same)), folds):
        genuine, impostor = np.sort(distances[fold][same[fold]]), np.sort(distances[fold][~same[fold]])
        accepted = [np.searchsorted(kind, _DISTANCE_THRESHOLDS) for kind in (genuine, impostor)]
        correct.append(accepted[0] + len(impostor) - accepted[1])
        sizes.append(len(fold))
    # Counts, not means: rounding would break ties between thresholds differently.
    best = np.argmax(np.sum(correct, axis=0) - correct, axis=1)
    return np.array(correct)[np.arange(folds), best] / sizes


def allowed_errors(trials: int, rate: float) -> int:
    """floor(trials x rate), as if `rate` had not been rounded to binary."""
    return math.floor(rate * trials + 1e-9)


def threshold_at_far(impostor: np.ndarray, far: float) -> float | None:
    """The lowest score that at most `far` of the impostors exceed, or None if they are too few to tell."""
    allowed = allowed_errors(len(impostor), far)
    if not 1 <= allowed < len(impostor):
        return None
    return float(np.partition(impostor, -allowed - 1)[-allowed - 1])


def measure_threshold(embeddings: np.ndarray, labels: np.ndarray, far: float) -> float | None:
    """The cosine threshold for `far`, over every pair of images of two different people."""
    stride = -(-len(labels) // _MOST_IMAGES_FOR_THRESHOLD)
    units, labels = normalise(embeddings[::stride]), labels[::stride]
    impostor = (units @ units.T)[np.triu(labels[:, None] != labels)]
    return threshold_at_far(impostor, far) if far * len(impostor) >= FEWEST_FALSE_ACCEPTS else None


@dataclass(frozen=True)
class Verification:
    """The cosines of both kinds of pair, and the accuracy of each fold."""

    genuine: np.ndarray
    impostor: np.ndarray
    folds: np.ndarray

    @property
    def accuracy(self) -> float:
        return float(self.folds.mean())

    def tar(self, far: float) -> float | None:
        threshold = threshold_at_far(self.impostor, far)
        return None if threshold is None else float(np.mean(self.genuine > threshold))

    def roc(self) -> tuple[np.ndarray, np.ndarray]:
        """(FAR, TAR) with the threshold at each impostor's score, then below them all."""
        thresholds = np.append(np.unique(self.impostor)[::-1], -np.inf)
        far, tar = (
            1 - np.searchsorted(np.sort(scores), thresholds, side="right") / len(scores)
            for scores in (self.impostor, self.genuine)
        )
        return far, tar

    def metrics(self) -> dict[str, Any]:
        return {
            "format_version": METRICS_VERSION,
            "pairs": len(self.genuine) + len(self.impostor),
            "accuracy": self.accuracy,
            "std": float(self.folds.std()),
            "folds": self.folds.tolist(),
            "tar_at_far": {f"{far:g}": self.tar(far) for far in REPORTED_FARS},
        }

    def table(self) -> str:
        rows = {
            "pairs": f"{len(self.genuine) + len(self.impostor):,} in {len(self.folds)} folds",
            "accuracy": f"{self.accuracy:.6f}",
            "std": f"{self.folds.std():.6f}",
        }
        for far in REPORTED_FARS:
            tar = self.tar(far)
            too_few = f"not measurable with {len(self.impostor):,} impostor pairs"
            rows[f"TAR at FAR {far:g}"] = too_few if tar is None else f"{tar:.6f}"
        return "\n".join(f"{name:<19}{value}" for name, value in rows.items())


def verify(embeddings: np.ndarray, indices: np.ndarray, same: np.ndarray, folds: int) -> Verification:
    """Scores the pairs of rows that `indices`, of shape (pairs, 2), names."""
    units = normalise(embeddings)
    blocks = np.array_split(indices, -(-len(indices) // 8192))
    distances = np.concatenate([np.square(units[b[:, 0]] - units[b[:, 1]]).sum(axis=1) for b in blocks])
    scores = 1 - distances / 2
    return Verification(scores[same], scores[~same], fold_accuracies(distances, same, folds))
