"""One model's figures on one set of pairs, each with its confidence interval."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from tfface.data.protocols.pairs import Pairs
from tfface.evaluation.identification import Identification, identify
from tfface.evaluation.intervals import Estimate, Interval, Trials
from tfface.evaluation.verification import REPORTED_FARS, Verification, judged_right, threshold_at_far, verify

ACCURACY = "Accuracy"
_RANKS = (1, 5)


def percent(rate: float) -> str:
    return np.format_float_positional(100 * rate, precision=6, fractional=False, trim="-") + "%"


def people_of_faces(pairs: Pairs) -> np.ndarray:
    """A number for each image's person. Where nobody is named, faces that genuine pairs link are one person."""
    from scipy.sparse import coo_array, csgraph

    if pairs.people:
        return pairs.labels
    first, second = pairs.indices[pairs.same].T
    links = coo_array((np.ones(len(first)), (first, second)), shape=(len(pairs.images),) * 2)
    return csgraph.connected_components(links, directed=False)[1]


@dataclass(frozen=True)
class Metric:
    estimate: Estimate
    trials: Trials

    def gain_over(self, before: "Metric") -> Interval:
        return self.trials.difference(self.estimate, before.estimate)


@dataclass(frozen=True)
class Scorecard:
    #: The cosine of each pair.
    scores: np.ndarray
    verification: Verification
    #: None if the pairs name nobody.
    identification: Identification | None
    #: Only those that the pairs are enough to measure.
    metrics: dict[str, Metric]


def score(embeddings: np.ndarray, pairs: Pairs) -> Scorecard:
    """For identification, each person's first face is the gallery, and all other faces are probes."""
    same, people = pairs.same, people_of_faces(pairs)
    trials, verification = Trials(people[pairs.indices]), verify(embeddings, pairs.indices, same, pairs.folds)
    scores = np.empty(len(same))
    scores[same], scores[~same] = verification.genuine, verification.impostor

    # Where folds differ in size, their mean is not quite the mean over pairs.
    rate, accuracy = trials.rate(judged_right(2 - 2 * scores, same, pairs.folds)), verification.accuracy
    rate = dataclasses.replace(rate, value=accuracy, low=min(rate.low, accuracy), high=max(rate.high, accuracy))
    metrics = {ACCURACY: Metric(rate, trials)}
    for far in REPORTED_FARS:
        if (threshold := threshold_at_far(verification.impostor, far)) is not None:
            metrics[f"TAR at FAR {percent(far)}"] = Metric(trials.true_accepts(scores, same, threshold, far), trials)

    enrolled = np.unique(people, return_index=True)[1]
    probes = np.delete(np.arange(len(people)), enrolled)
    if not (pairs.people and len(probes)):
        return Scorecard(scores, verification, None, metrics)
    found = identify(embeddings[probes], people[probes], embeddings[enrolled], people[enrolled])
    searches = Trials(np.c_[people[probes], people[probes]])
    for rank in _RANKS:
        if rank < found.people:
            metrics[f"Rank {rank}"] = Metric(searches.rate(found.ranks <= rank), searches)
    return Scorecard(scores, verification, found, metrics)
