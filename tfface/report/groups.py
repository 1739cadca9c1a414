"""Error rates for each group of people or faces that a user names, at one threshold for all."""

from dataclasses import dataclass

import numpy as np

from tfface.data.protocols.groups import Groups
from tfface.data.protocols.pairs import Pairs
from tfface.evaluation.intervals import Interval, Trials
from tfface.evaluation.verification import threshold_at_far
from tfface.report.scorecard import people_of_faces

DEFAULT_FAR = 0.01


@dataclass(frozen=True)
class Errors:
    count: int
    pairs: int
    rate: Interval


@dataclass(frozen=True)
class GroupRates:
    name: str
    people: int
    #: None where the group has no pair of that kind.
    false_rejects: Errors | None
    false_accepts: Errors | None


def shared_threshold(impostor: np.ndarray, far: float) -> float:
    """The threshold for `far`. If the impostors are too few to allow one false accept, it allows none."""
    threshold = threshold_at_far(impostor, far)
    return float(impostor.max()) if threshold is None else threshold


def group_rates(scores: np.ndarray, pairs: Pairs, groups: Groups, threshold: float) -> list[GroupRates]:
    """A row for each group, over the pairs with both faces in it; then rows for the other pairs, and for all."""
    same, trials = pairs.same, Trials(people_of_faces(pairs)[pairs.indices])
    wrong = (scores > threshold) != same

    def errors(chosen: np.ndarray) -> Errors | None:
        if not chosen.any():
            return None
        return Errors(int(wrong[chosen].sum()), int(chosen.sum()), trials.subset(chosen).rate(wrong[chosen]))

    def row(name: str, chosen: np.ndarray) -> GroupRates:
        return GroupRates(name, len(np.unique(trials.people[chosen])), errors(chosen & same), errors(chosen & ~same))

    first, second = groups.of_face[pairs.indices.T]
    known = (first >= 0) & (second >= 0)
    rows = [row(name, (first == index) & (second == index)) for index, name in enumerate(groups.names)]
    others = {"Across groups": known & (first != second), "No group given": ~known, "All pairs": np.ones_like(same)}
    return rows + [row(name, chosen) for name, chosen in others.items() if chosen.any()]
