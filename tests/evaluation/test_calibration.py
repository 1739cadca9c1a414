import json

import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage

from support import unit
from tfface import InputError
from tfface.evaluation.calibration import cluster, find_people, measure
from tfface.runtime.quality import verdict
from tfface.runtime.thresholds import Thresholds


def faces_of(people, seed=0, noise=0.6):
    """Unit vectors around each person's centre, which all share a camera's bias."""
    rng = np.random.default_rng(seed)
    centres = rng.standard_normal((people.max() + 1, 96)) + 0.5
    return unit(centres[people] + noise * rng.standard_normal((len(people), 96))).astype(np.float32)


def together(labels):
    return labels[:, None] == labels


@pytest.mark.parametrize("level", [0.25, 0.4, 0.5])
def test_clusters_are_scipys_average_linkage(level):
    vectors, each = faces_of(np.arange(300) % 40, noise=1.1), np.arange(300)
    expected = fcluster(linkage(vectors, "average", "cosine"), 1 - level, "distance")
    assert 1 < expected.max() < 300
    assert (together(cluster(vectors @ vectors.T, level, each, each)) == together(expected)).all()


def test_a_track_is_one_person_and_a_frame_shows_two():
    vectors = np.float32(np.eye(3)[[0, 0, 1, 2]])
    labels = cluster(vectors @ vectors.T, 0.5, tracks=np.array([0, 1, 2, 2]), frames=np.array([0, 0, 1, 2]))
    assert labels[0] != labels[1]
    assert labels[2] == labels[3]


@pytest.mark.parametrize("people", [np.arange(1500), np.arange(1500) % 60], ids=["seen once", "seen often"])
def test_a_threshold_from_unlabeled_faces_holds_on_other_people(people):
    vectors, each = faces_of(people, noise=1), np.arange(len(people))
    cosines = vectors @ vectors.T
    found = find_people(cosines, each, each)
    thresholds = Thresholds("", measure(cosines, found, ""))
    others = faces_of(np.arange(2000), seed=1, noise=1)
    strangers = others[:1000] @ others[1000:].T
    for far in (1e-2, 1e-3):
        assert far / 2 < np.mean(strangers > thresholds.at(far)) < far * 2
    for size in (20, 600):
        assert 0.01 < np.mean(strangers[:, :size].max(1) > thresholds.for_search(0.05, size)) < 0.1


def test_too_few_people_are_refused():
    people = np.arange(300) % 5
    vectors = faces_of(people)
    with pytest.raises(InputError, match="camera: has 300 usable faces of 5 people"):
        measure(vectors @ vectors.T, people, "camera")


def test_a_single_threshold_reaches_rarer_rates():
    vectors = unit(np.random.default_rng(0).standard_normal((3000, 128)))
    cosines = (vectors[:1500] @ vectors[1500:].T).ravel()
    thresholds = Thresholds("", {0.01: np.quantile(cosines, 0.99)})
    assert 0.5e-4 < np.mean(cosines > thresholds.at(1e-4)) < 2e-4


def test_poor_faces_need_more_than_the_threshold():
    assert [verdict(0.45, 0.4, *qualities) for qualities in [(1, 1), (1, 0.55), (0.55, 0.55)]] == [True, True, None]
    assert [verdict(cosine, 0.4, 0.55, 0.55) for cosine in (0.3, 0.9)] == [False, True]
    assert [verdict(cosine, 0.4, 1, 0.45) for cosine in (0, 1)] == [None, None]


def test_the_file_opens_as_editors_save_it_and_damage_is_named(tmp_path):
    path, thresholds = tmp_path / "t.json", Thresholds("id", {0.01: 0.25, 1e-5: 0.5})
    thresholds.save(path)
    text = path.read_text()
    assert json.loads(text) == {"format_version": 1, "model_id": "id", "threshold_at_far": {"0.01": 0.25, "1e-05": 0.5}}
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
        assert Thresholds.load(path) == thresholds
    for spoiled in ("", "[]", text.replace("0.5", "0.1"), text.replace("0.5", "NaN")):
        path.write_text(spoiled)
        with pytest.raises(InputError, match=r"t\.json: is damaged"):
            Thresholds.load(path)
