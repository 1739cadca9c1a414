import numpy as np
import pytest

from support import unit
from tfface.evaluation.calibration import find_people_centred
from tfface.evaluation.gate import Gate, Misses, judge, loyalty, told_apart

RNG = np.random.default_rng(0)
PEOPLE = np.repeat(np.arange(40), 6)
CENTRES = RNG.normal(size=(40, 128))[PEOPLE]
NOISE = RNG.normal(size=CENTRES.shape)


def seen(noise, lean=0.0, other_noise=None):
    return unit(CENTRES + noise * (NOISE if other_noise is None else other_noise) + lean).astype(np.float32)


def gate_of(old, new):
    aside, known, apart = (old[:150], new[:150]), (old[150:], new[150:]), np.arange(150)
    return judge(aside, find_people_centred(aside, apart, apart, 0.52), apart, known, 15, None, 1.0)


def test_a_better_model_passes_and_a_worse_or_equal_one_does_not():
    assert gate_of(seen(1.0), seen(0.8)).objection is None
    for new in (seen(1.2), seen(1.0), seen(1.0, other_noise=np.random.default_rng(1).normal(size=NOISE.shape) * 1.03)):
        assert "did not clearly fall" in gate_of(seen(1.0), new).objection


def test_a_person_whom_the_clusters_split_does_not_count_against_the_better_model():
    rng = np.random.default_rng(0)
    people = np.repeat(np.arange(15), 40)
    centres, noise = rng.normal(size=(15, 128))[people], rng.normal(size=(600, 128))
    both = [unit(centres + amount * noise) for amount in (1.2, 0.9)]
    clusters = np.where(np.arange(120) < 15, 3, people[:120])
    aside, known = ([units[rows] for units in both] for rows in (slice(120), slice(120, None)))
    gate = judge(aside, clusters, np.arange(120), known, 12, None, 1.0)
    assert gate.real.after < gate.real.before / 2
    assert gate.objection is None


def test_faces_that_the_old_model_failed_to_link_count_in_the_new_ones_favour():
    """Each person's last three faces are poor, so that only the first three were set aside."""
    is_poor = np.arange(240) % 6 >= 3
    order = np.r_[np.flatnonzero(~is_poor[:150]), np.flatnonzero(is_poor[:150])]
    both = [seen(np.where(is_poor, poor, 0.9)[:, None]) for poor in (3.0, 1.2)]

    def misses(rows):
        aside, known = [units[rows] for units in both], [units[150:] for units in both]
        return judge(aside, PEOPLE[rows], np.arange(len(rows)), known, 15, None, 1.0, len(rows) - 75).real

    assert not misses(order[:75]).fell
    assert misses(order).fell
    assert misses(order).pairs == 25 * (3 + 9)


def test_a_model_that_merges_people_is_refused_though_its_misses_fall():
    merged = np.where((PEOPLE < 12)[:, None], CENTRES + CENTRES[6 * (PEOPLE ^ 1)], CENTRES)
    gate = gate_of(seen(0.7), unit(merged + 0.5 * NOISE).astype(np.float32))
    assert "wholly unlike" in gate.objection


def test_a_model_that_draws_everyone_together_gains_nothing():
    assert gate_of(seen(1.0), seen(1.05, lean=1.0)).objection


def test_the_imitation_decides_only_where_the_footage_cannot():
    better, worse, silent = Misses(0.3, 0.1, 200), Misses(0.3, 0.4, 200), Misses(0.3, 0.0, 3)
    assert Gate(worse, better, 1).objection
    assert Gate(better, worse, 1).objection
    assert Gate(Misses(0.15, 0.35, 40, 0.07), better, 1).objection
    assert Gate(silent, better, 1).objection is None
    assert "too few" in Gate(silent, None, 1).objection


@pytest.mark.parametrize("cosine", [0.5, float("nan")])
def test_leaving_the_old_space_is_refused_whatever_the_gain(cosine):
    assert "moved too far" in Gate(Misses(0.5, 0.0, 500), None, cosine).objection


def test_loyalty_is_of_people_and_not_of_their_poor_views():
    assert loyalty(seen(0.8), seen(0), PEOPLE) > 0.94
    assert abs(loyalty(seen(0), np.roll(seen(0), 1, axis=1), PEOPLE)) < 0.1


def test_a_cameras_lean_joins_no_strangers_and_one_person_stays_one():
    apart = np.arange(len(PEOPLE))
    found = find_people_centred([seen(0.7, lean=0.6)], apart, apart, 0.52)
    np.testing.assert_array_equal(found[:, None] == found, PEOPLE[:, None] == PEOPLE)
    alone = unit(CENTRES[0] + 0.7 * NOISE).astype(np.float32)
    assert len(set(find_people_centred([alone], apart, apart, 0.52))) == 1


def test_sets_are_told_apart_by_their_look_and_not_by_their_people():
    halves = slice(120), slice(120, None)
    people = [PEOPLE[half] for half in halves]
    assert told_apart([seen(0.5)[half] for half in halves], people) < 0.7
    assert told_apart([seen(0.5)[halves[0]], seen(0.5, lean=0.7)[halves[1]]], people) > 0.95
