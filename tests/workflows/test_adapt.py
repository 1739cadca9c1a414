import csv
import json
import os
import shutil
import signal

import numpy as np
import pytest

import tfface
from support import checkpoint_of, run_cli, unit, write_video
from tfface.core.images import read_face, write_image
from tfface.core.metadata import ModelInfo
from tfface.data.camera import fit
from tfface.data.sources.footage import Footage, read_footage
from tfface.runtime.scanner import Scanner
from tfface.runtime.thresholds import Thresholds
from tfface.training.step import Stepper


@pytest.fixture(autouse=True, scope="module")
def _quick_fit():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fit, "SHOTS", 40)
        yield


@pytest.fixture
def own(drawn, trained):
    """Our own model, on drawn faces."""
    sets = {"unlabeled": drawn / "labeled", "clean": drawn / "labeled"}
    return {"model": trained / "embedder", **sets, "steps": 4, "batch_size": 8, "anchor_share": 0.25}


def test_a_run_resumes_to_the_same_weights_and_two_replicas_reach_them(own, tmp_path, monkeypatch):
    own |= {"footage_share": 0, "learning_rate": 1e-3}
    whole = tfface.adapt(**own, out=tmp_path / "whole")
    step = Stepper.__call__

    def interrupted(self, batches, done, count):
        if done == 1:
            os.kill(os.getpid(), signal.SIGINT)
        return step(self, batches, done, count)

    with monkeypatch.context() as patch:
        patch.setattr(Stepper, "__call__", interrupted)
        with pytest.raises(KeyboardInterrupt):
            tfface.adapt(**own, out=tmp_path / "cut")
    half = checkpoint_of(tmp_path / "cut/embedder")
    assert half["step"] == 2
    assert tfface.adapt(**own, out=tmp_path / "cut").review.rows() == whole.review.rows()
    one = checkpoint_of(tmp_path / "whole/embedder")
    np.testing.assert_equal(checkpoint_of(tmp_path / "cut/embedder"), one)

    tfface.adapt(**own, replicas=2, out=tmp_path / "two")
    two = checkpoint_of(tmp_path / "two/embedder")
    for name in (name for name in one if name.startswith("adaptation/0/")):
        assert np.linalg.norm(one[name] - two[name]) < 0.1 * np.linalg.norm(one[name] - half[name])
    with pytest.raises(tfface.InputError, match="steps was 4 and is now 5"):
        tfface.adapt(**own | {"steps": 5}, out=tmp_path / "whole")


@pytest.mark.parametrize(("rate", "reason"), [(3, "moved too far"), (1e30, "diverged")])
def test_a_ruinous_rate_leaves_the_old_model(rate, reason, own, tmp_path):
    result = tfface.adapt(**own, learning_rate=rate, out=tmp_path)
    assert not result.improved
    assert reason in result.review.objection
    assert reason in result.report.read_text()
    assert rate > 3 or tfface.Embedder(tmp_path / "embedder").info.space is None
    assert tfface.Embedder(result.model).info == result.run.info() == tfface.Embedder(own["model"]).info


def test_footage_of_no_faces_leaves_the_old_model(own, tmp_path, capsys):
    for level in range(60):
        write_image(tmp_path / f"walls/{level}.png", np.full((112, 112, 3), 4 * level, np.uint8))
    flags = [f"--model={own['model']}", f"--unlabeled={tmp_path / 'walls'}", f"--out={tmp_path / 'out'}"]
    assert run_cli("adapt", *flags) == 0
    assert "Kept the old model: the footage has 0 usable faces" in capsys.readouterr().out
    assert tfface.Embedder(tmp_path / "out/embedder.tflite").info == tfface.Embedder(own["model"]).info


def test_a_users_file_is_not_replaced(own, tmp_path):
    (tmp_path / "embedder.tflite").write_text("mine")
    with pytest.raises(tfface.InputError, match="did not write that"):
        tfface.adapt(**own, out=tmp_path)
    assert (tmp_path / "embedder.tflite").read_text() == "mine"


@pytest.mark.parametrize("sizes", [[400] * 9, [1000] + [5] * 10, [3000] + [10] * 30, [1] * 500, [7] * 8])
def test_most_people_are_left_to_train_on_and_none_is_on_both_sides(sizes):
    people = np.repeat(np.arange(len(sizes)), sizes)
    footage = Footage(*[np.arange(len(people))] * 5, people)
    for seed in range(5):
        trained, aside = footage.split(0.15, 600, seed, first=people == 2)
        assert not set(trained.people) & set(aside.people)
        assert 3 <= len(set(aside.people)) <= max(len(sizes) / 3, 3)
        assert 2 in aside.people
        assert len(trained) > 0.6 * len(footage)


def test_a_large_footage_is_read_only_in_part_and_its_people_stay_together(own, drawn, monkeypatch):
    files, opened = sorted(map(str, drawn.glob("labeled/*/*"))) * 1000, []
    scanner = Scanner(tfface.Embedder(own["model"]), keep=True)
    prepare = scanner.prepare
    monkeypatch.setattr(scanner, "prepare", lambda file, *a, **k: opened.append(file) or prepare(file, *a, **k))
    footage, _ = read_footage(scanner, files, 48, "faces")
    assert len(footage) == 48 <= len(opened) < 100
    assert len({os.path.dirname(file) for file in opened[:48]}) == 12


def test_the_cameras_threshold_is_only_for_two_of_its_faces():
    sets = {"thresholds": {"0.001": 0.6}, "portrait_thresholds": {"0.001": 0.4}, "lean": [2.0, 0.0]}
    thresholds = Thresholds.of(ModelInfo("embedder", "new", 112, 2, **sets))
    camera, portrait, between = np.array([0.8, 0.6]), np.array([-0.1, 1.0]), np.array([0.25, 0.97])
    found = [thresholds.beside(camera, other).at(0.001) for other in (camera, portrait, between)]
    assert found == pytest.approx([0.6, 0.4, 0.5])


def test_only_an_adapted_models_metadata_is_of_version_3(tmp_path):
    plain = ModelInfo("embedder", "old", 112, 128)
    adapted = ModelInfo("embedder", "new", 112, 128, space="old", thresholds={"0.01": 0.3, "0.001": 0.4})
    assert [json.loads(info.to_json())["format_version"] for info in (plain, adapted)] == [1, 3]
    assert "space" not in plain.to_json()
    assert ModelInfo.from_json(adapted.to_json(), tmp_path) == adapted
    assert Thresholds.of(adapted).at(0.01) == pytest.approx(0.3)


@pytest.fixture(scope="module")
def yale(real_data, tmp_path_factory):
    """Twelve people's footage with no labels, and seven others' with them."""
    if not (listing := real_data / "yaleb/footage_people.csv").exists():
        pytest.skip("needs yaleb in TFFACE_TEST_DATA")
    root, rows = tmp_path_factory.mktemp("yale"), list(csv.reader(listing.read_text().splitlines()))[1:]
    for place, person in enumerate(sorted({person for _, person in rows})):
        folder = root / ("footage" if place % 3 else f"test/{person}")
        folder.mkdir(parents=True, exist_ok=True)
        for path in [path for path, owner in rows if owner == person][:24]:
            shutil.copy(real_data / "yaleb" / path, folder)
    return root


def test_sface_gains_on_unseen_people_and_old_galleries_still_work(cache, yale, real_data, tmp_path):
    people = sorted((real_data / "photos/people").iterdir())[:3]
    for person in people:
        shutil.copytree(person, tmp_path / "people" / person.name, ignore=lambda _, names: sorted(names)[1:])
    tfface.enroll(images=tmp_path / "people", gallery=(gallery := tmp_path / "old.gallery"))
    with tfface.Gallery.editing(gallery) as stored:
        stored.thresholds = Thresholds(stored.model_id, {0.001: 0.98})
    clean = sorted(real_data.glob("lfw/train/B*/*0001.jpg"))[:60]

    result = tfface.adapt(
        unlabeled=yale / "footage", clean=clean, steps=45, batch_size=16, learning_rate=0.02, out=tmp_path / "out"
    )
    assert result.improved
    old, new = tfface.Embedder(), tfface.Embedder(result.model)
    before, after = (model.embed_folder(yale / "test") for model in (old, new))
    names = np.array([path.partition("/")[0] for path in before.paths])
    same = names[:, None] == names

    def misses(found):
        scores = unit(found.embeddings) @ unit(found.embeddings).T
        return np.mean(scores[same] <= np.quantile(scores[~same], 0.999))

    assert misses(after) < 0.8 * misses(before)
    assert new.info.model_id != old.info.model_id == new.info.space
    assert np.mean(names[after.cosines(before).argmax(axis=1)] == names) > 0.99
    probes = [sorted(person.iterdir())[1] for person in people]
    named = tfface.identify(probes, gallery=gallery, model=result.model).appearances
    assert [face.person for face in named if face.person] == [person.name for person in people]
    strangers = [yale / "test" / before.paths[place] for place in (0, -1)]
    assert new.judge(*strangers).threshold > new.judge(strangers[0], probes[0]).threshold + 0.03
    dark = np.random.default_rng(0).integers(0, 12, (2, 112, 112, 3), np.uint8)
    assert new.compare(*dark).same_person is None


def test_one_person_under_many_lights_is_too_few(cache, yale):
    files = sorted(map(str, next((yale / "test").iterdir()).iterdir()))
    footage, _ = read_footage(Scanner(tfface.Embedder(), keep=True), files, 100, "faces")
    assert footage.count_people() <= 3 < 20 < len(footage)


def test_a_track_is_one_person_and_a_frame_holds_two(cache, real_data, tmp_path):
    photo = read_face(sorted(real_data.glob("photos/people/*/*"))[0], 250)
    # Twins, whom only their sharing a frame tells apart.
    frames = [np.roll(np.hstack([photo, photo]), 2 * step, axis=0) for step in range(12)]
    video = write_video(tmp_path / "twins.mp4", frames)
    footage, _ = read_footage(Scanner(tfface.Embedder(), keep=True), [str(video)], 100, "faces")
    assert len(set(footage.people)) == 2
    assert footage.company.min() >= 4
