"""95% confidence intervals for rates over trials that share people, and so are not independent.

The variance is the one for dyadic data: any two trials with a person in common may be correlated. Its ratio to the
variance of independent trials shrinks the sample size in Wilson's interval, which holds up near 0 and 1.
"""

import math
from dataclasses import dataclass

import numpy as np

_TAIL = 0.025


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Estimate(Interval):
    #: What each trial adds to the value's error. It says how two models' errors go together.
    influence: np.ndarray


class Trials:
    """Pairs or probes, each with the numbers of its two people. A trial of one person has that number twice."""

    def __init__(self, people: np.ndarray) -> None:
        self.people = people
        found, compact = np.unique(people, return_inverse=True)
        self.headcount = len(found)
        self._first, second = np.sort(compact.reshape(people.shape), axis=1).T
        self._has_two = self._first != second
        self._second = second[self._has_two]
        # A cast is the one or two people of a trial.
        casts, cast_of = np.unique(self._first * len(found) + second, return_inverse=True)
        self._couples, self._trials_a_cast = cast_of[self._has_two], len(people) / len(casts)
        self._loads = self._by_person(np.ones(len(people)))

    def __len__(self) -> int:
        return len(self.people)

    def subset(self, chosen: np.ndarray) -> "Trials":
        return Trials(self.people[chosen])

    def _by_person(self, terms: np.ndarray) -> np.ndarray:
        as_second = np.bincount(self._second, terms[self._has_two], self.headcount)
        return np.bincount(self._first, terms, self.headcount) + as_second

    @property
    def _is_one_persons(self) -> bool:
        """If someone is in every trial, nothing shows how people differ."""
        return bool(self._loads.max() == len(self))

    def _quantile(self) -> float:
        """Student's t, for as many people as would weigh the same if they shared the trials equally."""
        from scipy.stats import t

        return float(t.isf(_TAIL, max(self._loads.sum() ** 2 / (self._loads @ self._loads) - 1, 1)))

    def _variance(self, terms: np.ndarray) -> float:
        """The variance of a sum of centred terms, one a trial; at least what independent trials would give."""
        # A person with many trials pulls the mean their way. As in the jackknife, that is undone.
        by_person = self._by_person(terms) * len(self) / np.maximum(len(self) - self._loads, 1)
        # Trials of two people were counted under both.
        by_couple = np.bincount(self._couples, terms[self._has_two])
        return float(max(by_person @ by_person - by_couple @ by_couple, terms @ terms))

    def _effective_size(self, outcomes: np.ndarray) -> float:
        """How many independent trials would say as much."""
        residuals = outcomes - outcomes.mean()
        # Few errors cannot show how errors cluster, so one is added that takes every trial of its cast with it.
        return len(self) * float(residuals @ residuals + 1) / (self._variance(residuals) + self._trials_a_cast)

    def rate(self, outcomes: np.ndarray) -> Estimate:
        """The share of the trials whose outcome is true."""
        value = float(outcomes.mean())
        influence = (outcomes - value) / len(self)
        if self._is_one_persons:
            return Estimate(value, 0, 1, influence)
        pull = self._quantile() ** 2 / self._effective_size(outcomes)
        centre, reach = value + pull / 2, math.sqrt(pull * value * (1 - value) + pull**2 / 4)
        low, high = np.clip([(centre - reach) / (1 + pull), (centre + reach) / (1 + pull)], [0, value], [value, 1])
        return Estimate(value, float(low), float(high), influence)

    def true_accepts(self, scores: np.ndarray, same: np.ndarray, threshold: float, far: float) -> Estimate:
        """The TAR at a `threshold` that these same impostors set for `far`, with that threshold's own error."""
        from scipy.stats import binom

        genuine, impostor = scores[same], scores[~same]
        fixed = self.subset(same).rate(genuine > threshold)

        # Woodruff's interval: the places, from the highest impostor down, between which the true threshold lies.
        size = max(round(self.subset(~same)._effective_size(impostor > threshold)), 1)
        above = binom.ppf([_TAIL, 1 - _TAIL], size, far) * len(impostor) / size
        places = np.rint(above).astype(int) + np.array([0, 1])
        strict, lenient = np.concatenate([[np.inf], np.sort(impostor)[::-1], [-np.inf]])[places]
        lowest, highest = float(np.mean(genuine > strict)), float(np.mean(genuine > lenient))

        influence = np.empty(len(scores))
        influence[same] = fixed.influence
        slope = (highest - lowest) / (places[1] - places[0])
        influence[~same] = -slope * ((impostor > threshold) - np.mean(impostor > threshold))
        low = fixed.value - math.hypot(fixed.value - fixed.low, fixed.value - lowest)
        high = fixed.value + math.hypot(fixed.high - fixed.value, highest - fixed.value)
        return Estimate(fixed.value, max(low, 0), min(high, 1), influence)

    def difference(self, after: Estimate, before: Estimate) -> Interval:
        """`after` less `before`, both from these trials. What the two get wrong alike cancels."""
        value = after.value - before.value
        if self._is_one_persons:
            return Interval(value, -1, 1)
        # As Bonett and Price do, add a disagreement each way: a handful that all point one way prove little.
        step = max(np.ptp(after.influence), np.ptp(before.influence), 1 / len(self))
        reach = self._quantile() * math.sqrt(self._variance(after.influence - before.influence) + 2 * step**2)
        return Interval(value, max(value - reach, -1), min(value + reach, 1))
