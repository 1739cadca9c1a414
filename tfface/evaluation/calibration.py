"""Measures the cosines that different people exceed, with labels or without."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from tfface.core.errors import InputError
from tfface.core.vectors import normalise
from tfface.evaluation.verification import FEWEST_FALSE_ACCEPTS, allowed_errors
from tfface.runtime.thresholds import SURE_FAR

#: All their pairs take 100 MB.
MOST_FACES = 5000
FEWEST_PEOPLE = 10
_RATES = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)
_MOST_PASSES = 3
_HIGHEST_LINK = 0.75
# Wrong links among clusters to train on: teaching that two people are one is worse than splitting one.
_RARELY = 0.1


def _level(cosines: np.ndarray, far: float) -> float:
    """What that share of strangers exceed, going by the lower half of the cosines, which hardly has other pairs."""
    step = -(-len(cosines) // 1000)
    sample = cosines[::step, ::step]
    low, middle = np.arctanh(np.quantile(sample[np.triu_indices(len(sample), 1)], [0.1587, 0.5]).clip(-0.99, 0.99))
    return min(float(np.tanh(middle - NormalDist().inv_cdf(far) * (middle - low))), _HIGHEST_LINK)


def cluster(cosines: np.ndarray, level: float, tracks: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """Average linkage down to `level`. Faces with equal `tracks` are joined, and with equal `frames` kept apart.

    Returns each face's cluster. It follows chains of nearest neighbours, which takes quadratic time.
    """
    links = np.where(frames[:, None] == frames, np.float32(-np.inf), cosines)
    labels, sizes = np.arange(len(links)), np.ones(len(links), np.float32)

    def join(kept: int, gone: int) -> None:
        share = sizes[gone] / (sizes[kept] + sizes[gone])
        links[kept] = links[:, kept] = (1 - share) * links[kept] + share * links[gone]
        links[gone] = links[:, gone] = -np.inf
        sizes[kept] += sizes[gone]
        labels[labels == gone] = kept

    _, firsts, track_of = np.unique(tracks, return_index=True, return_inverse=True)
    for face in np.flatnonzero(firsts[track_of] != labels).tolist():
        join(firsts[track_of[face]], face)
    for start in firsts.tolist():
        chain = [start]
        while chain:
            top = chain[-1]
            other = int(links[top].argmax())
            if links[top, other] <= level:
                chain.pop()
            elif len(chain) > 1 and links[top, chain[-2]] >= links[top, other]:
                join(chain[-2], top)
                chain = chain[:-2] or [start]
            else:
                chain.append(other)
    return labels


def find_people(
    cosines: np.ndarray,
    tracks: np.ndarray,
    frames: np.ndarray,
    highest: float = 1.0,
    labeled: bool = False,
    wrong_links: float = 1.0,
) -> np.ndarray:
    """Clusters at the level that about `wrong_links` pairs of strangers would reach, which is lower the fewer they are.

    If `labeled`, the tracks are people, and only those who clearly have two names are joined.
    """
    far = SURE_FAR
    for _ in range(1 if labeled else _MOST_PASSES):
        people = cluster(cosines, min(_level(cosines, far), highest), tracks, frames)
        earlier, far = far, 2 * wrong_links / max(len(np.unique(people)), 2 * FEWEST_PEOPLE) ** 2
        if far < 2 * earlier:
            break
    return people


def _mean_cosines(views: Sequence[np.ndarray]) -> np.ndarray:
    joined = np.hstack(views)
    return joined @ joined.T / len(views)


def find_people_centred(
    views: Sequence[np.ndarray], tracks: np.ndarray, frames: np.ndarray, highest: float = 1.0
) -> np.ndarray:
    """`find_people` in one camera's faces, whose unit embeddings all lean one way. `views` has those of each model.

    The lean is the mean over a first guess at the people. With only a few of them, it would hold who they are.
    """
    people = find_people(_mean_cosines(views), tracks, frames, highest, wrong_links=_RARELY)
    weights = 1 / np.sqrt(np.bincount(people)[people], dtype=np.float32)
    if np.bincount(people, weights).max() > weights.sum() / FEWEST_PEOPLE:
        return people
    centred = [normalise(vectors - np.average(vectors, 0, weights), np.float32) for vectors in views]
    return find_people(_mean_cosines(centred), tracks, frames, highest, wrong_links=_RARELY)


def measure(cosines: np.ndarray, people: np.ndarray, source: object) -> dict[float, float]:
    """The threshold for each false-accept rate that these faces are enough to show."""
    count = len(np.unique(people))
    rows = (cosines[row, :row][people[:row] != people[row]] for row in range(len(people)))
    impostor = np.sort(np.concatenate([np.empty(0, np.float32), *rows]))
    # Many pairs of the same few people say little of the rare two who look alike.
    rates = [far for far in _RATES if far * len(impostor) >= FEWEST_FALSE_ACCEPTS and far * count**2 >= 1]
    if count < FEWEST_PEOPLE or len(rates) < 2:
        raise InputError(
            f"{source}: has {len(people):,} usable faces of {count:,} people, and calibrating takes about 50 or more, "
            f"of at least {FEWEST_PEOPLE} people"
        )
    measured = {far: float(impostor[-1 - allowed_errors(len(impostor), far)]) for far in rates}
    if measured[rates[1]] > 0.99:
        raise InputError(f"{source}: many of its different people have the very same face; look for copied folders")
    return {far: round(cosine, 4) for far, cosine in measured.items() if cosine <= 0.99}
