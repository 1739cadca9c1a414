"""A protocol's score does not depend on the order of its lines, unless the file gives the folds."""

import pickle
import random

import numpy as np
import pytest

import tfface
from tfface.data.protocols.pairs import load_pairs
from tfface.evaluation.verification import verify

PEOPLE = [f"P_{person}" for person in range(100)]
GENUINE = [(name, 1, name, 2) for name in PEOPLE]
IMPOSTOR = [(name, 1, other, 2) for name, other in zip(PEOPLE, PEOPLE[1:] + PEOPLE[:1], strict=True)]
ORDERS = {
    "interleaved": [pair for both in zip(GENUINE, IMPOSTOR, strict=True) for pair in both],
    "genuine first": GENUINE + IMPOSTOR,
    "shuffled": [(c, d, a, b) for a, b, c, d in random.Random(0).sample(GENUINE + IMPOSTOR, 200)],
}
FORMS = {
    "lfw": ("100\n", lambda a, i, b, j: f"{a}\t{i}\t{j}" if a == b else f"{a}\t{i}\t{b}\t{j}"),
    "cplfw": ("", lambda a, i, b, j: f"{a}_{i:04d}.jpg {a == b:d}\n{b}_{j:04d}.jpg {a == b:d}"),
    "calfw": ("name,fold\n", lambda a, i, b, j: f"{a}_{i:04d}.jpg,{7 * (a == b)}\n{b}_{j:04d}.jpg,{7 * (a == b)}"),
    "table": ("", lambda a, i, b, j: f"{a}/{a}_{i:04d}.jpg,{b}/{b}_{j:04d}.jpg,{a == b}"),
}


@pytest.fixture
def score(tmp_path):
    rng = np.random.default_rng(0)
    vectors = np.repeat(rng.normal(size=(100, 16)), 2, axis=0) + rng.normal(size=(200, 16))
    paths = [f"{name}/{name}_{number:04d}.jpg" for name in PEOPLE for number in (1, 2)]

    def score(header, line, pairs, zeros=()):
        (tmp_path / "pairs.txt").write_text(header + "\n".join(line(*pair) for pair in pairs))
        np.savez(tmp_path / "faces.npz", paths=paths, embeddings=vectors * ~np.isin(range(200), zeros)[:, None])
        return tfface.evaluate_pairs(embeddings=tmp_path / "faces.npz", pairs=tmp_path / "pairs.txt")

    return score


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_and_order_of_the_same_pairs_scores_alike(score, form, order):
    expected = score(*FORMS["lfw"], ORDERS["interleaved"])
    assert score(*FORMS[form], ORDERS[order]).folds.tolist() == expected.folds.tolist()
    scores = np.concatenate([expected.genuine, expected.impostor])
    best = max(np.mean((scores > threshold) == (np.arange(200) < 100)) for threshold in scores)
    assert best - 0.03 < expected.accuracy <= best


def test_a_header_gives_the_folds_only_while_the_lines_are_in_them(score):
    line = FORMS["lfw"][1]
    given = score("10 10\n", line, ORDERS["interleaved"][::-1])
    assert given.genuine.tolist() == score("10 10\n", line, ORDERS["interleaved"]).genuine.tolist()[::-1]
    for order in ("genuine first", "shuffled"):
        assert score("10 10\n", line, ORDERS[order]).folds.tolist() == score("", line, ORDERS[order]).folds.tolist()


def test_a_bin_that_is_sorted_by_verdict_has_both_kinds_in_every_fold(tmp_path):
    images = [f"{name} {number}".encode() for pair in ORDERS["genuine first"] for name, number in (pair[:2], pair[2:])]
    (tmp_path / "pairs.bin").write_bytes(pickle.dumps((images, [True] * 100 + [False] * 100)))
    pairs = load_pairs(tmp_path / "pairs.bin")
    assert pairs.same.reshape(10, 20).sum(axis=1).tolist() == [10] * 10
    people = np.array([image.data.split()[0] for image in pairs.images])[pairs.indices]
    np.testing.assert_array_equal(people[:, 0] == people[:, 1], pairs.same)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("A_1.jpg 1\nA_2.jpg 1\nB_1.jpg 0", "line 3: starts a pair"),
        ("A_1.jpg 1\nB_1.jpg 0\nA_2.jpg 0\nB_2.jpg 0", "line 2: ends a pair"),
        ("A_2.jpg 1\nB_1.jpg 1\nA_1.jpg 0\nB_1.jpg 0", "from line 1 on, the names contradict"),
        ("A_1.jpg 1\nA_2.jpg", "line 2: expected an image such as"),
    ],
)
def test_a_list_of_two_lines_a_pair_that_lost_one_is_refused(text, cause, tmp_path):
    (tmp_path / "pairs.txt").write_text(text)
    with pytest.raises(tfface.InputError, match=cause):
        load_pairs(tmp_path / "pairs.txt", tmp_path)


def test_an_embedding_of_zeros_is_named_and_matches_nobody(score, caplog):
    whole, holed = (score(*FORMS["lfw"], ORDERS["interleaved"], zeros) for zeros in ((), (0, 50, 51)))
    assert "3 embedding(s) are all zeros, and match nobody: P_0/P_0_0001.jpg" in caplog.text
    assert (np.sum(holed.genuine == -1), np.sum(holed.impostor == -1)) == (2, 3)
    assert holed.tar(0.02) >= whole.tar(0.02) - 0.02
    assert verify(np.zeros((2, 4)), np.array([[0, 1]] * 2), np.array([True, False]), 2).genuine.tolist() == [-1]


def test_lfws_development_order_scores_as_the_interleaved_one(real_data, tmp_path):
    rows = (real_data / "lfw/pairs_test.txt").read_text().splitlines()[1:]
    same, different = ([row for row in rows if row.count("\t") == tabs][:500] for tabs in (2, 3))
    found = []
    for lines in (same + different, [row for both in zip(same, different, strict=True) for row in both]):
        (tmp_path / "pairs.txt").write_text("\n".join(["500", *lines]))
        embeddings = real_data / "lfw/reference_embeddings.npz"
        found.append(tfface.evaluate_pairs(embeddings=embeddings, pairs=tmp_path / "pairs.txt").folds.tolist())
    assert found[0] == found[1]
    assert np.mean(found[0]) > 0.98
