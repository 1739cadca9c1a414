"""No validation figure or threshold comes from people or images that were trained on."""

import json
import shutil
import struct

import numpy as np
import pytest
from PIL import Image

import tfface
from support import plan_embedder, set_aside, store_as_version_1
from tfface.core.images import read_face, write_image
from tfface.data.protocols import copies
from tfface.data.protocols.trained_on import TrainedOn
from tfface.data.sources.faces import load_labeled


def draw_people(root, numbers, shots=3):
    """Smooth noise, which a JPEG keeps and no two of which are alike."""
    for number in numbers:
        for shot in range(1, shots + 1):
            noise = np.random.default_rng([number, shot]).integers(256, size=(8, 8, 3), dtype=np.uint8)
            write_image(
                root / f"p{number}/p{number}_{shot:04d}.png", np.asarray(Image.fromarray(noise).resize((112, 112)))
            )
    return root


@pytest.fixture
def people(tmp_path):
    return draw_people(tmp_path / "people", range(40))


def train(people, out, **options):
    return tfface.train_embedder(labeled=people, out=out, steps=1, batch_size=8, reports=1, **options)


def test_who_is_set_aside_depends_on_the_person_alone(people):
    before = set(set_aside(load_labeled([people]), 0.3)[1].people)
    assert 6 <= len(before) <= 18
    for gone in ("p0", min(before)):
        shutil.rmtree(people / gone, ignore_errors=True)
    draw_people(people, range(40, 45))
    after = set(set_aside(load_labeled([people]), 0.3)[1].people)
    assert after - {f"p{number}" for number in range(40, 45)} == before - {"p0", min(before)}


def test_fine_tuning_validates_on_nobody_whom_any_earlier_run_trained_on(people, tmp_path):
    first = train(people, tmp_path / "first", holdout=0.2)
    never = set(plan_embedder(labeled=people, out=first).validation.people)
    second = train(draw_people(tmp_path / "others", range(100, 104)), tmp_path / "second", holdout=0, init=first)
    trained = sorted({folder.name for folder in people.iterdir()} - never)
    for name in trained[:15]:
        (people / name).rename(people / f"renamed_{name}")
    job = plan_embedder(labeled=people, init=second, holdout=0.5, out=tmp_path / "third")
    assert set(job.validation.people) == never

    (tmp_path / "pairs.txt").write_text(f"{trained[-1]} 1 2\n{trained[-1]} 1 {min(never)} 1\n")
    with pytest.raises(tfface.InputError, match=f"second: was trained on some of --pairs \\({trained[-1]}\\)"):
        plan_embedder(labeled=people, init=second, pairs=tmp_path / "pairs.txt", images=people, out=tmp_path / "third")


def test_a_run_of_version_1_tells_whom_it_trained_on_by_its_folders(people, trained, tmp_path, caplog):
    old = shutil.copytree(trained / "embedder", tmp_path / "old")
    never = store_as_version_1(old, people, holdout=0.25)
    changed = shutil.copytree(people, tmp_path / "changed", ignore=shutil.ignore_patterns("p7"))
    for labeled in (people, changed):
        chosen = set(plan_embedder(labeled=labeled, init=old, holdout=0.25, out=tmp_path / "new").validation.people)
        assert len(chosen) >= 4
        assert chosen <= never
    shutil.rmtree(people / "p7")
    assert plan_embedder(labeled=people, init=old, holdout=0.25, out=tmp_path / "new").validation is None
    assert "are new to --init" in caplog.text
    shutil.rmtree(people)
    assert plan_embedder(labeled=changed, init=old, holdout=0.25, out=tmp_path / "new").validation is None


@pytest.mark.parametrize("resaved", [False, True])
def test_people_under_two_names_are_named_and_not_validated_on(resaved, people, caplog):
    for face in people.glob("p?/*"):
        (people / f"again{face.parent.name}").mkdir(exist_ok=True)
        Image.open(face).save(people / f"again{face.parent.name}/{face.stem}.{'jpg' if resaved else 'png'}")
    for folder in people.glob("p??"):
        shutil.copy(min(folder.iterdir()), folder / "twice.png")
    _, pairs = set_aside(load_labeled([people]), 0.5)
    assert len(set(pairs.people)) > 5
    assert all(len(person) == 3 for person in pairs.people)
    assert len({read_face(image, 112).tobytes() for image in pairs.images}) == len(pairs.images)
    assert sum(f"againp{number} and p{number}" in caplog.text for number in range(10)) >= (5 if resaved else 10)


def test_doubled_people_leave_the_threshold_sound(real_data, tmp_path):
    folders = [folder for folder in sorted((real_data / "lfw/test").iterdir()) if len(list(folder.iterdir())) >= 4]
    for number, folder in enumerate(folders[:80]):
        for name in [f"p{number}"] + [f"again{number}"] * (number < 20):
            (tmp_path / "faces" / name).mkdir(parents=True)
            for face in sorted(folder.iterdir())[:4]:
                shutil.copy(face, tmp_path / "faces" / name)
    job = plan_embedder(labeled=tmp_path / "faces", holdout=0.5, out=tmp_path / "run")
    pixels = np.array([read_face(image, 28).ravel() for image in job.validation.images], float)
    assert job.validation.impostor_cosines(pixels - pixels.mean(axis=0)).max() < 0.95


@pytest.mark.parametrize("form", ["names", "copies", "folders"])
def test_the_people_of_the_pairs_are_not_trained_on(form, people, tmp_path, caplog):
    test = draw_people(tmp_path / "test", (1, 2, 77), shots=5)
    lines = {
        "names": "p1 1 2\np2 1 p77 1",
        "copies": "p1/p1_0001.png p1/p1_0002.png 1\np2/p2_0001.png p77/p77_0001.png 0",
    }
    lines["folders"] = "p1/p1_0004.png p1/p1_0005.png 1\np2/p2_0004.png p77/p77_0001.png 0"
    (tmp_path / "pairs.txt").write_text(lines[form])
    footage = draw_people(tmp_path / "footage", (77, 78), shots=1)
    job = plan_embedder(
        labeled=people, unlabeled=footage, pairs=tmp_path / "pairs.txt", images=test, out=tmp_path / "run"
    )
    assert set(job.labeled.people) == {f"p{number}" for number in range(40)} - {"p1", "p2"}
    assert job.unlabeled.paths == [str(footage / "p78/p78_0001.png")]
    assert "Not training on the 2 people whose names or photos are in --pairs: p1, p2" in caplog.text
    with pytest.raises(tfface.InputError, match="--pairs has most of the people of --labeled"):
        plan_embedder(labeled=test, pairs=tmp_path / "pairs.txt", images=test, out=tmp_path / "run")


def test_a_copy_that_the_sample_of_a_large_set_missed_is_never_read(people, tmp_path, monkeypatch):
    monkeypatch.setattr(copies, "MOST_SURVEYED", 1)
    for name in ("p5_0002.png", "p5_0003.png", "p6_0002.png"):
        shutil.copy(people / name[:2] / name, tmp_path)
    (tmp_path / "pairs.csv").write_text("p5_0002.png,p5_0003.png,1\np5_0002.png,p6_0002.png,0")
    labeled = plan_embedder(labeled=people, pairs=tmp_path / "pairs.csv", out=tmp_path / "run").labeled
    read = {labeled.name(labeled.read(index)[1]) for index in range(len(labeled))}
    assert {path[-11:] for path in set(labeled.paths) - read} == {"p5_0002.png", "p5_0003.png", "p6_0002.png"}


def test_the_people_of_a_rec_are_known_by_their_images_and_not_by_their_numbers(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(copies, "MOST_SURVEYED", 1)
    for name, first in {"a": 0, "b": 100, "c": 200}.items():
        faces = sorted(draw_people(tmp_path / f"{name}_faces", range(first, first + 20)).glob("*/*"))
        write_rec(tmp_path / f"{name}.rec", [(place // 3, face.read_bytes()) for place, face in enumerate(faces)])
    first = plan_embedder(labeled=[tmp_path / "a.rec", tmp_path / "b.rec"], holdout=0.2, out=tmp_path / "run")
    init = shutil.copytree(trained / "embedder", tmp_path / "init")
    TrainedOn().plus(first.labeled).save(init / "trained_on.npz")
    again, other = (
        plan_embedder(labeled=tmp_path / name, init=init, holdout=0.5, out=tmp_path / "run")
        for name in ("b.rec", "c.rec")
    )
    never = {person.replace("rec2", "rec1") for person in first.validation.people if person.startswith("rec2")}
    assert set(again.validation.people) == never
    assert len(set(other.validation.people)) > len(never) > 1


def test_faces_that_were_trained_on_without_labels_are_not_validated_on_later(drawn, trained, tmp_path):
    for place, face in enumerate(sorted(drawn.glob("unlabeled/*"))):
        (tmp_path / f"faces/new{place // 2}").mkdir(parents=True, exist_ok=True)
        shutil.copy(face, tmp_path / f"faces/new{place // 2}")
    keywords = {"labeled": tmp_path / "faces", "holdout": 0.5, "out": tmp_path / "run"}
    assert plan_embedder(**keywords).validation
    assert plan_embedder(**keywords, init=trained / "embedder").validation is None


def write_rec(path, records):
    bodies = [struct.pack("<IfQQ", 0, label, 0, 0) + image for label, image in records]
    path.write_bytes(b"".join(struct.pack("<II", 0xCED7230A, len(b)) + b + bytes(-len(b) % 4) for b in bodies))


def test_a_damaged_or_later_record_is_named(trained, people, tmp_path):
    init = shutil.copytree(trained / "embedder", tmp_path / "init")
    assert json.loads((init / "run.json").read_text())["format_version"] == 2
    np.savez(init / "trained_on.npz", format_version=2, people=[], images=[])
    with pytest.raises(tfface.InputError, match=r"trained_on\.npz: has format version 2"):
        plan_embedder(labeled=people, init=init, out=tmp_path / "run")
    (init / "trained_on.npz").write_bytes(b"PK")
    with pytest.raises(tfface.InputError, match=r"trained_on\.npz: is damaged"):
        plan_embedder(labeled=people, init=init, out=tmp_path / "run")
