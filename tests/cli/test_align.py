"""The folder's upkeep is tested with a stand-in detector, which takes each white square for a face."""

import contextlib
import os
import pickle
import shutil
import sqlite3
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from identification_reference import write_projection

from support import run_cli
from tfface import Aligner, Embedder, Embeddings, InputError
from tfface.core.folders import list_images
from tfface.core.images import IMAGE_SUFFIXES, encode_image, read_face
from tfface.data.crops.manifest import open_manifest
from tfface.data.protocols.gallery import read_gallery
from tfface.data.protocols.pairs import load_pairs
from tfface.data.sources.faces import load_labeled, load_unlabeled
from tfface.runtime.alignment import TEMPLATE
from tfface.runtime.detector import Detection
from tfface.workflows.align import align_folder


class Squares:
    def __init__(self, path):
        self.digest = str(path)

    def find(self, pixels, area, min_score, turns):
        lefts = [left for left in range(0, pixels.shape[1], 112) if pixels[56, left + 56].min() > 200]
        return [Detection(np.array([left + 26, 16, 50, 80]), TEMPLATE + np.array([left, 0]), 0.9) for left in lefts], 1

    def look_around(self, *_):
        return []

    glance = look_around

    def confirms(self, *_):
        return True


@pytest.fixture(autouse=True, scope="module")
def _stand_in():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tfface.runtime.aligner.Detector", Squares)
        yield


def add_photo(path, *shades):
    """One face a shade, side by side, or none."""
    pixels = np.repeat(np.array(shades or [0], np.uint8), 112)[None, :, None].repeat(112, 0).repeat(3, 2)
    cv2.rectangle(pixels, (0, 0), (pixels.shape[1], 8), (200, 0, 0), -1)
    for place in range(len(shades)):
        pixels[40:72, place * 112 + 40 : place * 112 + 72] = 255
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_image(pixels, path.suffix))
    return path


def shades(out):
    return {name: round(read_face(out / name, 112)[100, 100, 0], -1) for name in list_images(out)}


def contents(folder):
    return {name: ((folder / name).read_bytes(), (folder / name).stat().st_mtime_ns) for name in list_images(folder)}


@pytest.fixture
def photos(tmp_path):
    add_photo(tmp_path / "photos/ann/a.jpg", 10)
    add_photo(tmp_path / "photos/ann/a.png", 20)
    add_photo(tmp_path / "photos/bob/trip/b.png", 30, 40, 30)
    add_photo(tmp_path / "photos/bob/wall.png")
    return tmp_path / "photos"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def align(photos, out):
    return lambda *flags: run_cli("align", f"--images={photos}", f"--out={out}", *flags)


MAIN = {"ann/a.jpg": 10, "ann/a.png": 20, "bob/trip/b.png": 40}
ALL = MAIN | {"bob/trip/b.png.face2.png": 30, "bob/trip/b.png.face3.png": 30}


def test_crops_take_their_photos_names_and_the_rest_are_listed(align, photos, out, capsys):
    (photos / "broken.jpg").write_bytes(b"<html>")
    assert align() == 0
    printed = capsys.readouterr()
    assert "3 faces from 5 photos" in printed.out
    assert "no_face.txt: bob/wall.png" in printed.out
    assert "broken.jpg: is empty, damaged" in printed.err
    assert (out / ".tfface-align/no_face.txt").read_text() == "bob/wall.png\n"
    assert (out / ".tfface-align/unreadable.txt").read_text() == "broken.jpg\n"
    assert shades(out) == MAIN
    assert "ignoring" not in capsys.readouterr().err


def test_any_name_and_format(align, photos, out):
    names = [f"x{suffix.upper()}" for suffix in IMAGE_SUFFIXES] + [os.fsdecode(b"caf\xe9.png"), "é" * 125 + ".png"]
    for name in names:
        add_photo(photos / "odd" / name, 50, 50)
    assert align("--faces=all") == 0
    assert list(shades(out / "odd").values()) == [50] * 2 * len(names)
    assert set(names) < set(list_images(out / "odd"))


@pytest.mark.parametrize("faces", ["main", "all"])
def test_a_pairs_file_finds_the_crops(align, photos, out, tmp_path, faces):
    for name in ("A/A_0001.jpg", "A/A_0002.png", "B/B_0001.jpg"):
        add_photo(photos / name, 50, 50)
    (tmp_path / "pairs.txt").write_text("A 1 2\nA 1 B 1\n")
    assert align(f"--faces={faces}") == 0
    assert load_pairs(tmp_path / "pairs.txt", out).images[1] == str(out / "A/A_0002.png")


def test_bystanders_take_nobodys_name(align, photos, out, tmp_path):
    long = "ann/" + "é" * 125 + ".png"
    add_photo(photos / long, 50, 50)
    align("--faces=all")
    # A further face counts once its main one is gone, as it is then no bystander of anyone there.
    mine = ["bob/trip/b.png.style0.png", "bob/kept.png.face2.png", "bob/trip/b.png.face2.jpg"]
    for name in [*mine, "bob/trip/b.png.face2.png.style0.png"]:
        add_photo(out / name, 60)
    expected = sorted(str(out / name) for name in [*MAIN, *mine, long])
    assert load_labeled([out]).paths == expected
    assert len(load_unlabeled([out])) == len(expected) + 4
    add_photo(tmp_path / "probes/ann/1.png", 250)
    assert read_gallery(out, tmp_path / "probes")[0].paths == expected


def test_pairs_of_a_faceless_photo_reach_a_report_only_by_align(align, photos, out, tmp_path, capsys):
    write_projection(tmp_path / "model.onnx")
    (tmp_path / "pairs.csv").write_text("ann/a.jpg,ann/a.png,1\nann/a.png,bob/wall.png,0\nann/a.png,bob/trip/b.png,0")
    (tmp_path / "groups.csv").write_text("path,group\nann/a.jpg,porch\nann/a.png,porch")
    crop = encode_image(np.zeros((112, 112, 3), np.uint8), ".png")
    (tmp_path / "set.bin").write_bytes(pickle.dumps(([crop] * 4, [True, False])))
    report = ["report", f"--model={tmp_path}/model.onnx", f"--pairs={tmp_path}/pairs.csv", f"--out={tmp_path}/r.html"]
    align()
    assert run_cli(*report, f"--images={out}") == 2
    assert "bob/wall.png. `tfface align` skips a photo with no face" in capsys.readouterr().err

    assert run_cli(*report, f"--images={photos}", "--align", f"--groups={tmp_path}/groups.csv") == 0
    assert "porch" in (tmp_path / "r.html").read_text(encoding="utf-8")
    capsys.readouterr()
    assert run_cli(*report, f"--pairs={tmp_path}/set.bin", f"--images={photos}", "--align") == 0
    printed = capsys.readouterr()
    assert [line.partition(",")[0] for line in printed.out.splitlines()[:2]] == ["On pairs.csv", "On set.bin"]
    assert printed.err.count("embedded whole") == 1


def test_crops_outlast_the_loss_of_most_photos(align, photos, out, capsys):
    align()
    shutil.rmtree(photos)
    add_photo(photos / "cy/c.png", 50)
    assert align() == 2
    assert "most of its crops are of photos that are no longer in" in capsys.readouterr().err
    assert shades(out) == MAIN


def test_a_second_run_rewrites_nothing_and_still_lists_the_faceless(align, out, capsys):
    align()
    before = contents(out)
    assert align() == 0
    assert contents(out) == before
    assert "(4 done earlier)\nNo face in 1" in capsys.readouterr().out


def test_changed_photos_and_settings_leave_nothing_stale(align, photos, out, capsys):
    align("--faces=all")
    assert shades(out) == ALL
    align()
    assert shades(out) == MAIN
    for flag in ("--detector=other.onnx", "--min_score=0.7"):
        align()
        capsys.readouterr()
        align(flag)
        assert "earlier" not in capsys.readouterr().out

    align()
    add_photo(photos / "ann/a.png")
    add_photo(photos / "bob/wall.png", 60)
    shutil.rmtree(photos / "bob/trip")
    align()
    assert shades(out) == {"ann/a.jpg": 10, "bob/wall.png": 60}
    assert not (out / "bob/trip").exists()
    assert (out / ".tfface-align/no_face.txt").read_text() == "ann/a.png\n"


def test_a_new_photo_may_have_the_name_of_a_further_face(align, photos, out):
    align("--faces=all")
    add_photo(photos / "bob/trip/b.png.face2.png", 70)
    assert align("--faces=all") == 0
    assert shades(out) == ALL | {"bob/trip/b.png.face2.png": 70, "bob/trip/b.png.face4.png": 30}


@pytest.mark.parametrize("writes", range(5))
@pytest.mark.parametrize(("faces", "expected"), [("all", ALL), ("main", MAIN)])
def test_an_interrupted_run_leaves_whole_crops_and_resumes(align, out, monkeypatch, writes, faces, expected):
    write, allowed = Path.write_bytes, iter(range(writes))

    def stop_halfway(path, content):
        if next(allowed, None) is None:
            write(path, content[:99])
            raise KeyboardInterrupt
        write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", stop_halfway)
        assert align("--faces=all") == 130
    assert not writes or len(shades(out)) == writes
    assert align(f"--faces={faces}") == 0
    assert shades(out) == expected


def test_crops_that_a_power_cut_lost_or_shortened_are_written_again(align, out):
    align()
    (out / "ann/a.jpg").unlink()
    os.truncate(out / "ann/a.png", 0)
    os.truncate(out / "bob/trip/b.png", 100)
    assert align() == 0
    assert shades(out) == MAIN


def test_the_users_files_are_neither_overwritten_nor_deleted(align, photos, out, capsys):
    add_photo(out / "ann/a.png", 90)
    add_photo(out / "bob/trip/mine.png", 90)
    assert align("--faces=all") == 2
    assert "a.png: is in the way of a crop" in capsys.readouterr().err
    (out / "ann/a.png").rename(out / "ann/moved.png")
    assert align("--faces=all") == 0
    add_photo(out / "bob/trip/b.png.face2.png", 90)
    shutil.rmtree(photos / "bob")
    assert align() == 0
    mine = dict.fromkeys(["ann/moved.png", "bob/trip/mine.png", "bob/trip/b.png.face2.png"], 90)
    assert shades(out) == {"ann/a.jpg": 10, "ann/a.png": 20} | mine


def test_swapped_or_nested_folders_are_refused(align, photos, out, tmp_path):
    align()
    before = contents(tmp_path)
    for images, target in [(out, photos), (photos, photos), (photos, photos / "crops"), (photos, tmp_path)]:
        assert run_cli("align", f"--images={images}", f"--out={target}") == 2
    assert contents(tmp_path) == before


def test_the_photos_may_move_but_another_folder_may_not_take_their_place(align, photos, out, tmp_path, capsys):
    align()
    assert run_cli("align", f"--images={photos.rename(tmp_path / 'moved')}", f"--out={out}") == 0
    assert "4 done earlier" in capsys.readouterr().out
    add_photo(photos / "cy/c.png", 50)
    assert align() == 2
    assert "holds the crops of another folder" in capsys.readouterr().err
    assert shades(out) == MAIN


def test_one_run_at_a_time_and_no_manifest_from_a_later_release(align, out, capsys):
    align()
    with open_manifest(out):
        assert align() == 2
    assert "another `tfface align`" in capsys.readouterr().err
    with contextlib.closing(sqlite3.connect(out / ".tfface-align/ledger.sqlite")) as database:
        database.execute("PRAGMA user_version = 2")
    assert align() == 2
    assert "format version 2" in capsys.readouterr().err


@pytest.fixture(scope="module")
def aligned_once(tmp_path_factory):
    root = tmp_path_factory.mktemp("aligned_once")
    align_folder(Aligner(), add_photo(root / "photos/a.png", 10, 10).parent, root / "out", "all")
    return root, (root / "out/.tfface-align/ledger.sqlite").read_bytes()


@given(st.data())
def test_a_corrupt_manifest_is_used_or_refused_cleanly(aligned_once, data):
    root, content = aligned_once
    place = data.draw(st.sampled_from([place for place, byte in enumerate(content) if byte]))
    damaged = content[:place] + data.draw(st.binary(min_size=1, max_size=1)) + content[place + 1 :]
    (root / "out/.tfface-align/ledger.sqlite").write_bytes(data.draw(st.sampled_from([damaged, content[:place]])))
    with contextlib.suppress(InputError):
        align_folder(Aligner(), root / "photos", root / "out", "all")
        assert shades(root / "out") == {"a.png": 10, "a.png.face2.png": 10}


@pytest.mark.parametrize(
    ("flag", "cause"),
    [("--min_score=50", "min_score"), ("--faces=some", "one of main, all"), ("--threads=999", "threads")],
)
def test_a_wrong_flag_writes_nothing(align, out, capsys, flag, cause):
    assert align(flag) == 2
    assert cause in capsys.readouterr().err
    assert not out.exists()


def test_a_folder_without_any_face_is_an_error(tmp_path, out, capsys):
    assert run_cli("align", f"--images={add_photo(tmp_path / 'walls/a.png').parent}", f"--out={out}") == 2
    assert "no face was found" in capsys.readouterr().err


def test_embed_and_compare_align_as_align_does(trained, align, photos, out, tmp_path, capsys):
    model = trained / "embedder.tflite"
    align()
    assert run_cli("embed", f"--model={model}", f"--images={photos}", "--align", f"--out={tmp_path / 'e.npz'}") == 0
    direct = Embeddings.load(tmp_path / "e.npz")
    assert (direct.paths, direct.skipped) == (list(MAIN), ["bob/wall.png"])
    np.testing.assert_allclose(direct.embeddings[1:], Embedder(model).embed_folder(out).embeddings[1:], atol=1e-4)

    def compare(folder, second, *flags):
        capsys.readouterr()
        return run_cli(
            "compare", f"--model={model}", *flags, folder / "ann/a.png", folder / second
        ), capsys.readouterr()

    assert compare(photos, "bob/trip/b.png", "--align") == compare(out, "bob/trip/b.png")
    for second, flags, cause in [
        ("bob/wall.png", ["--align"], "wall.png: no face"),
        ("bob/trip/b.png", ["--noalign"], "--align"),
        ("ann/a.jpg", ["--noalign", "--detector=x"], "no effect with --noalign"),
    ]:
        status, printed = compare(photos, second, *flags)
        assert status == 2
        assert cause in printed.err
