import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tfface.evaluation.intervals import Trials
from tfface.evaluation.verification import threshold_at_far

REPEATS = 300
SEPARATIONS = (3.0, 3.2)


def strangers(count):
    return Trials(np.c_[np.arange(count), np.arange(count)])


def simulate(rng, people, each_kind, own_share, uneven):
    """Two related models' scores: normal with unit variance, of which `own_share` comes from the pair's people."""
    weights = rng.lognormal(0, uneven, people)
    genuine, first = rng.choice(people, (2, each_kind), p=weights / weights.sum())
    second = (first + rng.integers(1, people, each_kind)) % people
    same = np.arange(2 * each_kind) < each_kind

    def noise():
        goat, lamb = rng.normal(size=(2, people))
        own = np.r_[goat[genuine], (lamb[first] + lamb[second]) / np.sqrt(2)]
        return np.sqrt(own_share) * own + np.sqrt(1 - own_share) * rng.normal(size=len(same))

    shared = noise()
    scores = shared + SEPARATIONS[0] * same, 0.9 * shared + np.sqrt(0.19) * noise() + SEPARATIONS[1] * same
    return Trials(np.r_[np.c_[genuine, genuine], np.c_[first, second]]), same, scores


@pytest.mark.parametrize(
    ("people", "each_kind", "own_share", "uneven"),
    [(1000, 900, 0, 0), (100, 1500, 0.5, 0), (100, 1500, 0.5, 1)],
    ids=["independent", "shared people", "some people in many pairs"],
)
def test_intervals_cover_the_truth_and_are_no_wider_than_needed(people, each_kind, own_share, uneven):
    rng, normal, far = np.random.default_rng(0), stats.norm, 0.05
    accuracies = [(normal.cdf(1.5) + normal.cdf(separation - 1.5)) / 2 for separation in SEPARATIONS]
    tars = [normal.cdf(separation - normal.isf(far)) for separation in SEPARATIONS]
    truths = [accuracies[0], accuracies[1] - accuracies[0], tars[0], tars[1] - tars[0], normal.sf(1.5)]
    found, naive = [], []
    for _ in range(REPEATS):
        trials, same, scores = simulate(rng, people, each_kind, own_share, uneven)
        right = [trials.rate((each > 1.5) == same) for each in scores]
        tar = [trials.true_accepts(each, same, threshold_at_far(each[~same], far), far) for each in scores]
        accepted = trials.subset(~same).rate(scores[0][~same] > 1.5)
        intervals = [
            right[0],
            trials.difference(right[1], right[0]),
            tar[0],
            trials.difference(tar[1], tar[0]),
            accepted,
        ]
        found.append([(interval.low, interval.value, interval.high) for interval in intervals])
        naive.append(abs(right[0].value - truths[0]) < 1.96 * np.sqrt(truths[0] * (1 - truths[0]) / len(same)))

    low, value, high = np.transpose(found, (2, 0, 1))
    assert ((low <= truths) & (truths <= high)).mean(axis=0).min() >= 0.9
    assert ((high - low).mean(axis=0) / (2 * 1.96 * value.std(axis=0))).max() < 1.4
    # The simulation would expose an interval that took the pairs for independent.
    assert np.mean(naive) < 0.8 if own_share else np.mean(naive) > 0.9


@pytest.mark.parametrize("errors", [0, 1, 40, 2000])
def test_independent_trials_get_wilsons_interval(errors):
    rate = strangers(2000).rate(np.arange(2000) < errors)
    expected = stats.binomtest(errors, 2000).proportion_ci(method="wilson")
    assert (rate.low, rate.high) == pytest.approx((expected.low, expected.high), rel=0.005)


@pytest.mark.parametrize("errors", [0, 30])
def test_repeating_every_trial_adds_no_confidence(errors):
    couples, outcomes = np.arange(600).reshape(-1, 2), np.arange(300) < errors
    once = Trials(couples).rate(outcomes)
    repeated = Trials(np.r_[couples, couples[:, ::-1], couples]).rate(np.tile(outcomes, 3))
    assert (repeated.low, repeated.high) == pytest.approx((once.low, once.high), abs=0.001)


@pytest.mark.parametrize(("won", "lost"), [(0, 0), (4, 0), (10, 0), (30, 20), (40, 15), (15, 40)])
def test_a_gain_is_clear_when_mcnemars_exact_test_says_so(won, lost):
    before = np.arange(1000) >= 200
    after = before.copy()
    after[:won], after[200 : 200 + lost] = True, False
    trials = strangers(1000)
    gain = trials.difference(trials.rate(after), trials.rate(before))
    assert gain.value == pytest.approx((won - lost) / 1000)
    assert (gain.low > 0 or gain.high < 0) == (won > 0 and stats.binomtest(won, won + lost).pvalue < 0.05)


def test_one_persons_trials_say_nothing_about_people():
    trials = Trials(np.c_[np.zeros(50, int), np.arange(50)])
    right, wrong = trials.rate(np.ones(50, bool)), trials.rate(np.zeros(50, bool))
    assert (right.low, right.high) == (0, 1)
    assert trials.difference(right, wrong).low == -1


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5), st.booleans(), st.booleans()), min_size=1))
def test_any_trials_give_ordered_intervals(rows):
    table = np.array(rows)
    trials = Trials(table[:, :2])
    first, second = (trials.rate(table[:, column] > 0) for column in (2, 3))
    gain = trials.difference(second, first)
    assert 0 <= first.low <= first.value <= first.high <= 1
    assert -1 <= gain.low <= gain.value <= gain.high <= 1
    assert gain.low < gain.high
