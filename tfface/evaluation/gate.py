"""Says, without labels, whether an adapted model is better than the one that it came from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfface.core.metadata import DEFAULT_FAR
from tfface.core.vectors import cosines

#: Below this mean cosine between people's old and new embeddings, old galleries would suffer.
LEAST_LOYALTY = 0.9
#: The share of the misses that must go.
LEAST_GAIN = 0.1
#: An imitation that the old model tells from the footage more often than this is no evidence about the footage.
MOST_TOLD_APART = 0.75
_FEWEST_MISSES = 5
# Clusters hold the easier pairs, and a few people have few look-alikes. So the bar rises until this share misses.
_TELLING_SHARE = 0.15
_FOLDS = 4


class Misses(NamedTuple):
    """Shares of the pairs of one person that fall below an equally strict threshold."""

    before: float
    after: float
    pairs: int

    @property
    def is_telling(self) -> bool:
        return max(self.before, self.after) * self.pairs >= _FEWEST_MISSES


@dataclass(frozen=True)
class Gate:
    #: On the people of the footage that were set aside.
    real: Misses
    #: On set-aside clean faces through the camera, if that is a fair imitation.
    imitated: Misses | None
    loyalty: float

    @property
    def objection(self) -> str | None:
        """Why the old model is to be kept."""
        if not self.loyalty >= LEAST_LOYALTY:
            return (
                f"clear faces moved too far from the old embeddings (cosine {self.loyalty:.2f}, floor {LEAST_LOYALTY})"
            )
        telling = [misses for misses in (self.real, self.imitated) if misses and misses.is_telling]
        if not telling:
            return "the set-aside faces show too few misses to tell the two models apart"
        # The real footage decides, where it can.
        before, after, _ = telling[0]
        if after > (1 - LEAST_GAIN) * before:
            return f"its misses on the set-aside faces did not clearly fall: {before:.1%} before, and {after:.1%} after"
        return None


def compare(
    footage: Sequence[np.ndarray], people: np.ndarray, filmed: Sequence[np.ndarray] | None
) -> tuple[Misses, Misses | None]:
    """Each sequence has the old model's unit embeddings, then the new one's. `filmed` has a pair in each two rows."""
    first, second = np.triu_indices(len(people), 1)
    same = people[first] == people[second]
    scores = [(vectors @ vectors.T)[first, second] for vectors in footage]
    if same.all():
        return Misses(0, 0, 0), None
    # Each model's scale, from its typical stranger at 0 to its threshold at 1.
    middles, tails = np.array([np.quantile(some[~same], [0.5, 1 - DEFAULT_FAR]) for some in scores]).T
    strictness = 1.0
    if same.any():
        strictness = max(
            (np.quantile(scores[0][same], _TELLING_SHARE) - middles[0]) / max(tails[0] - middles[0], 1e-6), 1
        )
    thresholds = middles + strictness * (tails - middles)

    def misses(genuine: Sequence[np.ndarray], weights: np.ndarray) -> Misses:
        before, after = (float((some <= level) @ weights) for some, level in zip(genuine, thresholds, strict=True))
        return Misses(before / max(weights.sum(), 1), after / max(weights.sum(), 1), len(weights))

    # Each face counts equally, where pairs would let the most seen person decide.
    real = misses([some[same] for some in scores], 1 / (np.bincount(people)[people[first[same]]] - 1))
    if filmed is None:
        return real, None
    return real, misses([cosines(vectors[::2], vectors[1::2]) for vectors in filmed], np.ones(len(filmed[0]) // 2))


def loyalty(old: np.ndarray, new: np.ndarray, people: np.ndarray) -> float:
    """The mean cosine between a person's old and new places. Their faces may well move towards that."""
    members = (np.unique(people)[:, None] == people).astype(np.float32)
    return float(cosines(members @ normalise(old), members @ normalise(new)).mean())


def told_apart(features: Sequence[np.ndarray], people: Sequence[np.ndarray]) -> float:
    """How often a linear classifier tells two sets apart, on people whom it has not seen. Chance is 0.5."""
    from sklearn.linear_model import RidgeClassifier
    from sklearn.metrics import balanced_accuracy_score
    from sklearn.model_selection import PredefinedSplit, cross_val_predict
    from sklearn.preprocessing import scale

    labels = np.repeat([0, 1], [len(some) for some in features])
    folds = np.concatenate([np.unique(some, return_inverse=True)[1] % _FOLDS for some in people])
    classifier = RidgeClassifier(len(labels), class_weight="balanced")
    guesses = cross_val_predict(
        classifier, scale(np.concatenate(features, dtype=float)), labels, cv=PredefinedSplit(folds)
    )
    return float(balanced_accuracy_score(labels, guesses))
