import tracemalloc

import numpy as np
import pytest
from identification_reference import ranks_by_loops, tpir_by_loops

from support import unit
from tfface import InputError
from tfface.evaluation import identification
from tfface.evaluation.identification import Identification, Search, identify, pool


@pytest.mark.parametrize("kind", [int, str])
@pytest.mark.parametrize("shots", [1, 3])
def test_ranks_cmc_and_tpir_equal_plain_loops(kind, shots, monkeypatch):
    monkeypatch.setattr(identification, "SCORES_AT_ONCE", 1)
    rng = np.random.default_rng(0)
    centres, enrolled, sought = rng.normal(size=(30, 8)), rng.permutation(20 * shots) % 20, rng.integers(30, size=200)
    probes, gallery = (centres[labels] + rng.normal(0, 0.6, (len(labels), 8)) for labels in (sought, enrolled))
    arguments = probes, sought.astype(kind), 7 * gallery, enrolled.astype(kind)
    result, ranks = identify(*arguments), ranks_by_loops(*arguments)
    assert result.ranks.tolist() == ranks
    assert result.cmc() == pytest.approx([np.mean([r <= k for r in ranks if r]) for k in range(1, 21)])
    assert 0.3 < result.rate(1) == result.cmc()[0] < 0.95
    for fpir in (0.02, 0.1, 0.5, 1):
        assert result.tpir(fpir) == pytest.approx(tpir_by_loops(*arguments, fpir))
    assert result.tpir(0.01) is None


@pytest.mark.parametrize("value", [0, 1, np.nan])
def test_a_collapsed_model_identifies_nobody(value):
    result = identify(np.full((6, 4), value), np.arange(6), np.full((3, 4), value), np.arange(3))
    assert (result.ranks.tolist(), result.rate(1), result.tpir(1)) == ([3, 3, 3, 0, 0, 0], 0, 0)


def test_a_hit_needs_rank_one_and_a_score_above_the_threshold():
    result = Identification(np.array([1, 1, 2, 1, 0, 0, 0, 0]), np.array([0.9, 0.5, 0.8, 0.4, 0.7, 0.5, 0.3, 0]), 2)
    assert [result.tpir(fpir) for fpir in (0.2, 0.25, 0.5, 0.75)] == [None, 0.25, 0.25, 0.75]
    closed = Identification(np.array([1, 2]), np.array([0.9, 0.8]), 2)
    assert Search([result, closed], [result, closed]).tpir(0.5) is None


def test_labels_that_cannot_be_scored_are_refused():
    with pytest.raises(InputError, match="none of the probes"):
        identify(np.eye(2), ["a", "b"], np.eye(2), ["c", "d"])
    with pytest.raises(InputError, match="one label for each"):
        identify(np.eye(2), ["a"], np.eye(2), ["a", "b"])


def test_memory_is_far_below_the_whole_score_matrix():
    vectors, labels = np.random.default_rng(0).normal(size=(12_000, 4)), np.arange(12_000)
    tracemalloc.start()
    identify(vectors, labels, vectors, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12_000**2 * 4 / 5


def test_pooling_weights_rows_and_leaves_an_empty_group_zero():
    embeddings = np.array([[1, 0], [0, 2], [3, 4]], np.float32)
    pooled = pool(embeddings, np.array([2, 0, 1, 0]), np.array([2, 0, 0, 2]), 3, np.array([1, 1, 0.25, 2]))
    np.testing.assert_allclose(pooled, [unit([1, 0.5]), [0, 0], unit([5, 4])], atol=1e-7)
