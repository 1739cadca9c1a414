import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import tfface
from support import run_python, unit
from tfface import Embeddings, Gallery, InputError
from tfface.runtime.thresholds import Thresholds

NAMES = ["Ada", "Zoë", "=1+1", "line\nbreak", "Ada", "\udcff"]


def vectors(count, seed=0):
    return np.random.default_rng(seed).standard_normal((count, 64), np.float32)


@pytest.fixture
def path(tmp_path):
    gallery = Gallery("id", 64, "sface")
    gallery.add(NAMES, vectors(6), np.arange(6) / 4, [2**64 - 1, 1, 2, 3, 4, 5])
    gallery.thresholds = Thresholds("id", {0.01: 0.2, 0.001: 0.3})
    gallery.save(tmp_path / "a.gallery")
    return tmp_path / "a.gallery"


def test_it_opens_whole_and_only_its_owner_may_read_it(path):
    gallery = Gallery.load(path)
    assert [gallery.person_at(row) for row in range(6)] == NAMES
    np.testing.assert_allclose(gallery.vectors, unit(vectors(6)), atol=1e-6)
    assert (gallery.faces["quality"][5], gallery.faces["digest"][0]) == (1.25, 2**64 - 1)
    assert (gallery.model_id, gallery.model, gallery.thresholds.measured) == ("id", "sface", {0.01: 0.2, 0.001: 0.3})
    assert path.stat().st_mode & 0o077 == 0


def test_version_1_as_the_manual_lays_it_out(tmp_path):
    header = b'{"format_version": 1, "model_id": "m", "model": "", "faces": 2, "size": 2, "name_bytes": 3, '
    rows = np.array([(1, 0.5, 7), (0, 1, 8)], "<u4,<f4,<u8").tobytes() + np.float32([[1, 0], [0, 1]]).tobytes()
    (tmp_path / "g").write_bytes(b"tfface gallery\n" + header + b'"thresholds": null}\nA\0B' + rows)
    gallery = Gallery.load(tmp_path / "g")
    assert [gallery.person_at(row) for row in gallery.nearest([[0, 2], [3, 0]])[0]] == ["A", "B"]


def test_erasing_leaves_no_trace_even_in_a_killed_writers_draft(path):
    code = "import os, sys, tfface; os.fsync = lambda _: os._exit(9); tfface.Gallery.load(p := sys.argv[1]).save(p)"
    before, stored = path.read_bytes(), Gallery.load(path).vectors
    assert run_python(code, path).returncode == 9
    assert path.read_bytes() == before
    assert len(list(path.parent.glob(".*draft*"))) == 1

    with Gallery.editing(path) as gallery:
        assert gallery.remove("Ada") == 2
    everything = b"".join(file.read_bytes() for file in path.parent.iterdir())
    assert b"Ada" not in everything
    assert [row.tobytes() in everything for row in stored] == [name != "Ada" for name in NAMES]
    assert [Gallery.load(path).person_at(row) for row in range(4)] == [name for name in NAMES if name != "Ada"]


def test_two_writers_lose_nothing(path):
    code = """import sys, numpy, tfface
for number in range(25):
    with tfface.Gallery.editing(sys.argv[1]) as gallery:
        gallery.add([f"{sys.argv[2]}{number}"], numpy.ones((1, 64)))"""
    writers = [subprocess.Popen([sys.executable, "-c", code, path, name]) for name in "ab"]
    assert [writer.wait() for writer in writers] == [0, 0]
    assert len(Gallery.load(path).people) == 5 + 50


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda content: b"", "is not a gallery"),
        (lambda content: content[:-1], "is damaged"),
        (lambda content: content[:-4] + np.float32(9).tobytes(), "not of unit length"),
        (lambda content: content.replace(b'"faces": 6', b'"faces": 6000000000000'), "is damaged"),
        (lambda content: content.replace(b'"format_version": 1', b'"format_version": 2'), "upgrade tfface"),
    ],
)
def test_a_spoiled_file_is_named_and_left_alone(spoil, cause, path):
    path.write_bytes(content := spoil(path.read_bytes()))
    with pytest.raises(InputError, match=f"a.gallery: .*{cause}"), Gallery.editing(path, Gallery("id", 64)):
        pass
    assert path.read_bytes() == content


def test_a_search_is_exact_and_copies_no_vectors(tmp_path):
    enrolled, queries, gallery = vectors(100_000), vectors(40, 1), Gallery("id", 64)
    gallery.add(["someone"] * len(enrolled), enrolled)
    gallery.save(tmp_path / "g")
    expected = unit(queries) @ unit(enrolled).T
    stored = Embeddings([""] * len(enrolled), enrolled, "id")

    tracemalloc.start()
    cosines = Embeddings([""], queries[:1], "id").cosines(stored)
    assert tracemalloc.get_traced_memory()[1] < 0.15 * enrolled.nbytes
    rows, scores = Gallery.load(tmp_path / "g").nearest(queries)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * enrolled.nbytes
    assert rows.tolist() == expected.argmax(1).tolist()
    np.testing.assert_allclose(scores, expected.max(1), atol=1e-6)
    np.testing.assert_allclose(cosines, expected[:1], atol=1e-6)


def test_the_demos_model_enrols_and_identifies_its_cartoons(drawn, trained, tmp_path):
    model, photo = trained / "embedder.tflite", min(drawn.glob("labeled/*/*"))
    assert tfface.enroll(images=drawn / "labeled", gallery=tmp_path / "g", model=model).faces == 96
    same, flat = tfface.Identifier(tmp_path / "g", model).identify([photo, np.zeros((112, 112, 3), np.uint8)])
    assert (same.person, same.score, flat.status) == (photo.parent.name, pytest.approx(1), "unusable")
