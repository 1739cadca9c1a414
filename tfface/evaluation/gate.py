"""Says, without labels, whether an adapted model is better than the one that it came from."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from tfface.core.metadata import DEFAULT_FAR
from tfface.core.vectors import cosines, normalise

#: Below this mean cosine between people's old and new embeddings, old galleries would suffer.
LEAST_LOYALTY = 0.9
#: The share of the misses that must go. So must more than one standard error.
LEAST_GAIN = 0.1
#: An imitation that the old model tells from the footage more often than this is no evidence about the footage.
MOST_TOLD_APART = 0.75
MOST_CONFUSION = 0.08
# In standard deviations of strangers' cosines.
_UNLIKE, _SURE = 1.0, 4.5
_FEWEST_MISSES = 15
# Clusters hold the easier pairs, and a few people have few look-alikes. So the bar rises until this share misses.
_TELLING_SHARE = 0.15
_FOLDS = 4

#: Some faces' unit embeddings by the old model, and by the new one.
type Both = Sequence[np.ndarray]


class Misses(NamedTuple):
    """Shares of the pairs of one person that fall below an equally strict threshold."""

    before: float
    after: float
    pairs: int
    #: The standard error of the change.
    error: float = 0.0

    @property
    def is_telling(self) -> bool:
        return max(self.before, self.after) * self.pairs >= _FEWEST_MISSES

    @property
    def fell(self) -> bool:
        return self.before - self.after > max(LEAST_GAIN * self.before, self.error)

    @property
    def rose(self) -> bool:
        return self.after - self.before > max(LEAST_GAIN * self.before, 2 * self.error)


@dataclass(frozen=True)
class Gate:
    #: On the people of the footage that were set aside.
    real: Misses
    #: On set-aside clean faces through the camera, if that is a fair imitation.
    imitated: Misses | None
    #: Over all the times that the model has been adapted.
    loyalty: float
    #: The share of the new model's sure matches that the old one takes for plain strangers.
    confusion: float = 0.0

    @property
    def objection(self) -> str | None:
        """Why the old model is to be kept."""
        if not self.loyalty >= LEAST_LOYALTY:
            return (
                f"clear faces moved too far from the old embeddings (cosine {self.loyalty:.2f}, floor {LEAST_LOYALTY})"
            )
        if self.confusion > MOST_CONFUSION:
            return f"{self.confusion:.0%} of its surest matches are faces that the old model finds wholly unlike"
        estimates = [misses for misses in (self.real, self.imitated) if misses]
        telling = [misses for misses in estimates if misses.is_telling]
        # The real footage decides where it can, but clear harm anywhere is enough.
        failed = [misses for misses in telling[:1] if not misses.fell] + [misses for misses in estimates if misses.rose]
        if failed:
            change = f"{failed[0].before:.1%} before, and {failed[0].after:.1%} after"
            return f"its misses on the set-aside faces did not clearly fall: {change}"
        return None if telling else "the set-aside faces show too few misses to tell the two models apart"


def _strangers(aside: np.ndarray, known: np.ndarray, differ: np.ndarray, people: int) -> tuple[float, float]:
    """The median and standard deviation of strangers' cosines, going by as high a quantile as is safe.

    The top has pairs of one person whom the clusters split, more so the fewer the people and the better the model.
    """
    level = float(np.clip(1 - 2 / people, 0.75, 0.995))
    middle, upper = np.quantile(np.r_[(aside @ aside.T)[differ], (aside @ known.T).ravel()], [0.5, level])
    return middle, max(upper - middle, 1e-6) / NormalDist().inv_cdf(level)


def judge(
    aside: Both,
    people: np.ndarray,
    tracks: np.ndarray,
    known: Both,
    known_people: int,
    filmed: Both | None,
    kept: float,
    bystanders: int = 0,
) -> Gate:
    """`known` faces, of the people who were trained on, add strangers. `filmed` has a pair in each two rows.

    `kept` is the new model's `loyalty`. The last `bystanders` of `aside` were not set aside, nor trained on. Among them
    are those faces of the set-aside people that the old model missed; without them it would seem to miss few.
    """
    differ, count = np.triu(people[:, None] != people), len(np.unique(people)) + known_people
    scales = [_strangers(*faces, differ, count) for faces in zip(aside, known, strict=True)]

    def misses(both: Both, first: np.ndarray, second: np.ndarray) -> Misses:
        if not len(first):
            return Misses(0, 0, 0)
        models = zip(both, scales, strict=True)
        scores = np.array(
            [(cosines(units[first], units[second]) - middle) / spread for units, (middle, spread) in models]
        )
        # Each face counts equally, where pairs would let the most seen person decide.
        _, faces, counts = np.unique(np.r_[first, second], return_inverse=True, return_counts=True)
        scores, weights = np.tile(scores, 2), 1 / counts[faces]
        telling = np.quantile(scores[0], _TELLING_SHARE, weights=weights, method="inverted_cdf")
        bar = max(-NormalDist().inv_cdf(DEFAULT_FAR), telling)
        before, after = (np.bincount(faces, weights * (some < bar)) for some in scores)
        # A pair counts for both its faces.
        error = 2 * np.std(before - after) / np.sqrt(len(counts))
        return Misses(float(before.mean()), float(after.mean()), len(first), float(error))

    same = np.triu(people[:, None] == people, 1)
    same[len(people) - bystanders :] = False
    # A track's frames share their light and background, which a worse model might key on.
    apart = same & (tracks[:, None] != tracks)
    real = misses(aside, *np.nonzero(apart if apart.sum() * _TELLING_SHARE >= _FEWEST_MISSES else same))
    imitated = misses(filmed, *np.arange(len(filmed[0])).reshape(-1, 2).T) if filmed else None
    # Two people whom the new model merges would pass for one whom the old model split.
    old, new = ((units @ units.T - middle) / spread for units, (middle, spread) in zip(aside, scales, strict=True))
    sure = np.triu(new > _SURE, 1)
    return Gate(real, imitated, kept, float(np.sum(sure & (old < _UNLIKE)) / max(sure.sum(), 1 / MOST_CONFUSION)))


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
