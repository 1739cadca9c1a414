import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from identification_reference import nearest_point_by_sklearn

from support import run_cli, unit
from tfface.data.protocols.pairs import Pairs
from tfface.evaluation import verification
from tfface.evaluation.verification import (
    Scores,
    Verification,
    measure_threshold,
    pair_cosines,
    threshold_at_far,
    verify,
)


@pytest.mark.parametrize("seed", range(4))
def test_fold_accuracy_equals_a_plain_search(seed):
    rng = np.random.default_rng(seed)
    same = rng.random(103) < 0.5
    first = rng.normal(size=(103, 6))
    second = first * same[:, None] + rng.normal(size=(103, 6))
    distances, expected = np.sum((unit(first) - unit(second)) ** 2, axis=1), []
    for test in np.array_split(np.arange(103), 10):
        rest = np.setdiff1d(np.arange(103), test)
        best = max(np.arange(0, 4, 0.01), key=lambda t, rest=rest: np.sum((distances[rest] < t) == same[rest]))
        expected.append(np.mean((distances[test] < best) == same[test]))
    result = verify(np.concatenate([first, 5 * second]), np.arange(206).reshape(2, 103).T, same, 10)
    assert result.folds.tolist() == expected


@given(st.lists(st.integers(0, 20), min_size=1, max_size=60), st.floats(0.01, 0.9))
def test_a_threshold_is_the_lowest_that_keeps_its_far(scores, far):
    impostor = np.array(scores, float)
    threshold = threshold_at_far(impostor, far)
    if threshold is None:
        assert far * len(impostor) < 1
    else:
        assert np.mean(impostor > threshold) <= far + 1e-9 < np.mean(impostor >= threshold) + 1e-9


def test_tar_and_roc_by_hand():
    result = Verification(np.array([0.9, 0.6, 0.5, 0.1]), np.array([0.7, 0.5, 0.2, 0.0]), np.array([1.0]))
    assert (result.tar(0.25), result.tar(0.5), result.tar(0.2)) == (0.5, 0.75, None)
    assert np.array(result.roc()).T.tolist() == [[0, 0.25], [0.25, 0.5], [0.5, 0.75], [0.75, 1], [1, 1]]
    assert "not measurable with 4 impostor pairs" in result.table()


SCORES = st.lists(st.integers(0, 8) | st.integers(0, 300), min_size=1, max_size=40)


@given(SCORES, SCORES)
def test_the_nearest_point_is_that_of_scikit_learns_curve(genuine, impostor):
    scores = Scores(np.array(genuine, float), np.array(impostor, float))
    for far in (0.001, 0.1, 0.25, 0.5, 0.7, 0.99):
        assert scores.nearest_point(far) == nearest_point_by_sklearn(genuine, impostor, far)


@given(SCORES, SCORES)
def test_the_roc_passes_through_every_threshold(genuine, impostor):
    genuine, impostor = np.array(genuine, float), np.array(impostor, float)
    far, tar = Scores(genuine, impostor).roc()
    for threshold in impostor:
        assert np.interp(np.mean(impostor > threshold), far, tar) == pytest.approx(np.mean(genuine > threshold))


def test_the_nearest_point_may_exceed_the_far_and_stands_beside_ours():
    result = Verification(np.array([9.5, 8.5, 7.5]), np.arange(-9.0, 10), np.array([1.0]))
    assert (result.metrics()["tar_at_far"]["0.1"], result.metrics()["nearest_tar_at_far"]["0.1"]) == (2 / 3, 1)
    assert "TAR at FAR 0.1     0.666667\n  threshold        8.0000\n" in result.table()
    assert "\n  nearest point    1.000000 at FAR 0.1053\n" in result.table()


@pytest.mark.parametrize("pairs", [30, 3000], ids=["sparse", "dense"])
def test_pair_cosines_in_any_order(pairs, monkeypatch):
    monkeypatch.setattr(verification, "SCORES_AT_ONCE", 500)
    rng = np.random.default_rng(0)
    units, indices = unit(rng.normal(size=(100, 5))), rng.integers((10, 0), (100, 60), (pairs, 2))
    np.testing.assert_allclose(pair_cosines(units, indices), [units[i] @ units[j] for i, j in indices])


def test_the_stored_threshold_counts_only_impostors_and_needs_enough_of_them():
    labels = np.arange(60) // 3
    embeddings = np.random.default_rng(0).normal(size=(20, 8))[labels] + np.random.default_rng(1).normal(
        0, 0.1, (60, 8)
    )
    scores = unit(embeddings) @ unit(embeddings).T
    impostor = np.array([scores[i, j] for i in range(60) for j in range(i) if labels[i] != labels[j]])
    measured = Pairs([], [str(label) for label in labels], np.zeros((0, 2), int), 1).impostor_cosines(embeddings)
    assert np.sum(impostor > measure_threshold(measured, 0.1) + 1e-12) == 171
    assert measure_threshold(measured, 1e-3) is None


def test_the_reference_embeddings_score_as_in_insightface(real_data, tmp_path, capsys):
    flags = [f"--embeddings={real_data}/lfw/reference_embeddings.npz", f"--pairs={real_data}/lfw/pairs.txt"]
    assert run_cli("evaluate", "pairs", *flags, f"--out={tmp_path}") == 0
    assert {"0.985833", "0.004958"} <= set(capsys.readouterr().out.split())
    folds = [0.9750, 0.9900, 0.9867, 0.9833, 0.9833, 0.9883, 0.9867, 0.9833, 0.9950, 0.9867]
    assert json.loads((tmp_path / "metrics.json").read_text())["folds"] == pytest.approx(folds, abs=5e-5)
