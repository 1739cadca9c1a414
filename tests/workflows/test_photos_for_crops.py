"""Photos where crops are expected give the aligned answer or a refusal, and crops of any size stay as they are."""

import shutil

import cv2
import numpy as np
import pytest
from identification_reference import write_projection

import tfface
from support import faces, plan_embedder, run_cli
from tfface import Aligner, Embedder, InputError
from tfface.core.folders import list_images
from tfface.core.images import read_photo, write_image
from tfface.runtime import detector_file
from tfface.runtime.aligner import NoFaceError


@pytest.fixture(autouse=True)
def _offline(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def aligner(real_data, _offline):
    """The detector is then in the cache."""
    detector_file.YUNET.cache_path.parent.mkdir(parents=True)
    shutil.copy(real_data / "models" / detector_file.NAME, detector_file.YUNET.cache_path)
    return Aligner()


@pytest.fixture
def model(tmp_path):
    write_projection(tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def spread(folder, count):
    names = list_images(folder)
    return [folder / name for name in names[:: len(names) // count][:count]]


@pytest.fixture
def photos(real_data, tmp_path):
    """Two square photos of each of six people, and pairs of them."""
    rows = []
    for number, person in enumerate(sorted((real_data / "photos/people").iterdir())[:6]):
        for shot, path in enumerate(sorted(person.iterdir())[:2]):
            write_image(tmp_path / f"photos/p{number}/{shot}.png", read_photo(path))
        rows += [f"p{number}/0.png,p{number}/1.png,1", f"p{number}/0.png,p{(number + 1) % 6}/1.png,0"]
    (tmp_path / "pairs.csv").write_text("\n".join(rows))
    return tmp_path / "photos"


def enlarged(drawn, out):
    for name in list_images(drawn / "labeled"):
        write_image(out / name, cv2.resize(read_photo(drawn / "labeled" / name), (160, 160)))
    return out


def test_photos_of_any_shape_get_the_aligned_embedding(aligner, model, real_data):
    paths = [min(person.iterdir()) for person in sorted((real_data / "photos/people").iterdir())]
    first = read_photo(paths[0])
    photos = [*paths, first, first[:, 40:], first[60:200, 55:195], cv2.resize(first, (1500, 1500))]
    expected = Embedder(model).embed(aligner.align(photos))
    np.testing.assert_allclose(Embedder(model).embed(photos), expected, atol=1e-3)
    np.testing.assert_allclose(Embedder(model, align=True).embed(photos), expected, atol=1e-3)
    assert not np.allclose(Embedder(model, align=False).embed(first), expected[0], atol=1e-1)


@pytest.mark.parametrize(
    ("folder", "side", "spoil", "share"),
    [
        ("lfw/test", 64, np.array, 1),
        ("lfw/test", 160, lambda crop: crop // 16, 1),
        ("lfw/test", 224, lambda crop: cv2.GaussianBlur(crop, (0, 0), 4), 1),
        ("yaleb/test", 160, np.array, 1),
        # A few of these were aligned wrongly, and show a clear face out of place.
        ("wider", 224, np.array, 0.95),
    ],
)
def test_crops_of_another_size_are_only_resized(aligner, model, real_data, folder, side, spoil, share):
    crops = [cv2.resize(spoil(read_photo(path)), (side, side)) for path in spread(real_data / folder, 60)]
    errors = np.abs(Embedder(model).embed(crops) - Embedder(model, align=False).embed(crops)).max(1)
    assert np.mean(errors < 1e-3) >= share


def test_a_mixed_folder_comes_out_right(aligner, model, real_data, tmp_path):
    expected, as_crops = {}, Embedder(model, align=False)
    for number, path in enumerate(spread(real_data / "photos/people", 8)):
        photo = cv2.resize(read_photo(path), (224, 224))
        crop = aligner.align(photo)[0]
        large = cv2.resize(crop, (224, 224))
        for kind, pixels, face in [("photo", photo, crop), ("crop", crop, crop), ("large", large, large)]:
            write_image(tmp_path / f"mixed/{number}{kind}.png", pixels)
            expected[f"{number}{kind}.png"] = as_crops.embed(face)[0]
    things = [read_photo(path) for path in spread(real_data / "views/eth80", 4)] + [np.zeros((224, 224, 3), np.uint8)]
    for number, pixels in enumerate(things):
        write_image(tmp_path / f"mixed/{number}thing.png", pixels)
    result = tfface.embed_images(model=model, images=tmp_path / "mixed", out=tmp_path / "e.npz")
    assert result.skipped == [f"{number}thing.png" for number in range(5)]
    np.testing.assert_allclose(result.embeddings, [expected[name] for name in result.paths], atol=1e-3)
    with pytest.raises(NoFaceError, match=r"no face.*--noalign"):
        Embedder(model).embed(things[0])


def test_crops_need_no_detector_and_other_sizes_name_both_remedies(model, drawn, tmp_path):
    assert len(Embedder(model).embed([*faces(2), *spread(drawn / "labeled", 2)])) == 4
    large = enlarged(drawn, tmp_path / "large")
    with pytest.raises(InputError, match=r"(?s)160x160.*--detector.*--noalign"):
        Embedder(model).embed_folder(large)
    assert run_cli("compare", f"--model={model}", "--noalign", *spread(large, 2)) == 0


def test_a_detector_that_is_passed_counts_without_align(model, real_data, photos):
    pair = {"first": photos / "p0/0.png", "second": photos / "p1/0.png", "model": model}
    detector = real_data / "models" / detector_file.NAME
    assert tfface.compare_faces(**pair, detector=detector) == tfface.compare_faces(
        **pair, detector=detector, align=True
    )


def test_the_evaluations_score_photos_as_their_crops(aligner, model, photos, tmp_path):
    tfface.align_photos(images=photos, out=tmp_path / "crops")
    scores, searches = [], []
    for folder in (photos, tmp_path / "crops"):
        scores.append(tfface.evaluate_pairs(model=model, pairs=tmp_path / "pairs.csv", images=folder))
        sides = [tmp_path / f"{folder.name}{shot}" for shot in range(2)]
        for shot, side in enumerate(sides):
            shutil.copytree(folder, side, ignore=shutil.ignore_patterns(f"{shot}.png", ".*"))
        searches.append(tfface.evaluate_gallery(model=model, gallery=sides[0], probes=sides[1]))
    np.testing.assert_allclose(scores[0].impostor, scores[1].impostor, atol=1e-5)
    np.testing.assert_allclose(searches[0].top_scores, searches[1].top_scores, atol=1e-5)

    write_image(photos / "p0/0.png", np.zeros((250, 250, 3), np.uint8))
    with pytest.raises(InputError, match=r"0\.png: no face.*--noalign.*--align"):
        tfface.evaluate_pairs(model=model, pairs=tmp_path / "pairs.csv", images=photos)


def test_an_augmenter_is_given_the_crops_of_photos(aligner, trained, photos, tmp_path):
    tfface.generate_images(model=trained / "augmenter", images=photos / "p0", styles=1, out=tmp_path / "out")
    expected = tfface.Augmenter(trained / "augmenter").augment(aligner.align(photos / "p0/0.png"), seed=0)[0]
    np.testing.assert_allclose(read_photo(tmp_path / "out/0.png.style0.png"), expected, atol=1)


@pytest.mark.parametrize(
    "command",
    [
        "train embedder --labeled={photos} --out={out}",
        "train embedder --labeled={crops} --labeled={photos} --out={out}",
        "train embedder --labeled={crops} --unlabeled={photos} --out={out}",
        "train embedder --labeled={crops} --pairs={pairs} --images={photos} --out={out}",
        "train augmenter --labeled={crops} --unlabeled={photos} --out={out}",
        "pipeline --labeled={photos} --out={out}",
        "export --model={run} --calibration={photos} --out={out}.tflite",
        "report --model={run} --pairs={pairs} --images={photos} --align --unlabeled={photos} --out={out}.html",
    ],
)
def test_what_cannot_align_refuses_photos(aligner, command, drawn, trained, photos, tmp_path, capsys):
    places = {
        "photos": photos,
        "crops": drawn / "labeled",
        "run": trained / "embedder",
        "pairs": tmp_path / "pairs.csv",
    }
    assert run_cli(*(word.format(**places, out=tmp_path / "out") for word in command.split())) == 2
    message = capsys.readouterr().err
    assert all(part in message for part in (str(photos), "`tfface align`", "--noalign"))
    assert not list(tmp_path.glob("out*"))


def test_training_takes_large_crops_but_no_photos_among_them(aligner, real_data, photos, tmp_path):
    for number, path in enumerate(spread(real_data / "wider", 120)):
        write_image(tmp_path / f"large/p{number % 6}/large{number}.png", cv2.resize(read_photo(path), (160, 160)))
    flags = {"labeled": tmp_path / "large", "holdout": 0, "batch_size": 16, "out": tmp_path / "run"}
    assert len(plan_embedder(**flags).labeled) == 120
    shutil.copytree(photos / "p0", tmp_path / "large/new0")
    shutil.copytree(photos / "p1", tmp_path / "large/new1")
    with pytest.raises(InputError, match="not aligned"):
        plan_embedder(**flags)


def test_a_run_on_crops_of_another_size_resumes_without_the_detector(drawn, tmp_path):
    flags = {"labeled": enlarged(drawn, tmp_path / "large"), "batch_size": 16, "out": tmp_path / "run"}
    with pytest.raises(InputError, match="--noalign"):
        plan_embedder(**flags)
    job = plan_embedder(**flags, align=False)
    with job.run.claim(job.plan()):
        pass
    assert plan_embedder(**flags).plan() == job.plan()
