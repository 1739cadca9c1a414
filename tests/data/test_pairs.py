import contextlib
import hashlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import set_aside
from tfface import InputError
from tfface.data.protocols.pairs import load_pairs, read_pairs
from tfface.data.sources.faces import load_labeled

FILES = ["Ann/Ann_0001.jpg", "Ann/Ann_0002.PNG", "Zoe\u0308/Zoe\u0308_0001.jpg", "Zoe\u0308/Zoe\u0308_0012.webp"]
CLEAN = "2\t1\nAnn\t1\t2\nAnn\t1\tZoë\t1\nZoë\t1\t12\nZoë\t12\tAnn\t2\n"


def read(tmp_path, text, files=FILES):
    (tmp_path / "pairs.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_pairs(tmp_path / "pairs.txt", files, "the folder")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n  \n"),
        CLEAN.replace("\t", "   "),
        CLEAN.replace("\t", ";").replace("\n", ";;\n;;;\n"),
        CLEAN.replace("\t", ",").replace("Ann", '"Ann"'),
        CLEAN.replace("\t", ", ").rstrip(),
    ],
)
def test_pairs_as_people_save_them(text, tmp_path):
    pairs = read(tmp_path, text)
    assert pairs.images == FILES
    assert pairs.indices.tolist() == [[0, 1], [0, 2], [2, 3], [3, 1]]
    assert (pairs.same.tolist(), pairs.folds) == ([True, False, True, False], 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("My pairs\n" + CLEAN, "line 1: expected 'name i j'"),
        (CLEAN.replace("12\tAnn", "x\tAnn"), "line 5: expected"),
        (CLEAN + "Ann\t1\t2\n", "promises 4 pairs, but it has 5"),
        (CLEAN.replace("Ann\t2", "Ann\t3"), "not in the folder: Ann/Ann_0003"),
        ("Ann\t1\t2\n", "needs pairs of one person, and pairs of two"),
        ("", "needs pairs of one person"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_bad_pairs_name_the_file_and_cause(text, message, tmp_path):
    with pytest.raises(InputError, match=rf"pairs\.txt.*{message}"):
        read(tmp_path, text)


def test_the_fingerprint_that_stored_runs_hold_stays_the_same(tmp_path):
    for name in FILES:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(name[-6:].encode())
    read(tmp_path, CLEAN)
    digest = hashlib.sha256("Ann\0Ann\0Zoë\0Zoë01.jpg02.PNG01.jpg2.webp".encode()).hexdigest()
    assert load_pairs(tmp_path / "pairs.txt", tmp_path).fingerprint() == f"4 pairs ({digest[:12]})"


def test_two_files_for_one_face_are_ambiguous(tmp_path):
    with pytest.raises(InputError, match=r"more than once: Ann/Ann_0001\.jpg, Ann/Ann_0001\.png"):
        read(tmp_path, CLEAN, [*FILES, "Ann/Ann_0001.png"])


@given(st.integers(0, len(CLEAN)), st.integers(0, 5), st.text('0129²-\t\n ,;"\0Aë', max_size=6))
def test_an_edited_file_is_read_or_refused_cleanly(tmp_path_factory, start, length, insert):
    with contextlib.suppress(InputError):
        pairs = read(tmp_path_factory.getbasetemp(), CLEAN[:start] + insert + CLEAN[start + length :])
        assert set(pairs.images) <= set(FILES)
        assert 2 <= pairs.folds <= len(pairs.indices)


def test_people_set_aside_are_not_trained_on(drawn):
    rest, pairs = set_aside(load_labeled([drawn / "labeled"]), 0.25)
    assert (len(rest.people), len(set(pairs.people))) == (19, 5)
    assert not set(rest.people) & set(pairs.people)
    assert all(person in path for person, path in zip(pairs.people, pairs.images, strict=True))
    assert all(rest.people[label] in path for label, path in zip(rest.labels, rest.paths, strict=True))
    assert pairs.same.tolist() == [True, False] * 30
    assert len(np.unique(np.sort(pairs.indices), axis=0)) == 60


def test_generated_images_are_never_validated_on(drawn, tmp_path):
    for real in drawn.glob("labeled/*/*1.jpg"):
        for tag in ("style0", "view_-22.5"):
            (tmp_path / real.parent.name).mkdir(exist_ok=True)
            (tmp_path / real.parent.name / f"{real.name}.{tag}.png").symlink_to(real)
    rest, pairs = set_aside(load_labeled([drawn / "labeled", tmp_path]), 0.25)
    assert [path[-4:] for path in pairs.images] == [".jpg"] * 20
    assert len(rest) == 19 * 6
