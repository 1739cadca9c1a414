"""The camera that follows an augmenter's network, from its fit to everything that uses it."""

import json
import shutil

import numpy as np
import pytest

import tfface
from support import faces, plan_embedder
from tfface.core.images import write_image
from tfface.core.options import LoopOptions
from tfface.core.runs import Run
from tfface.data.camera import fit
from tfface.runtime.camera import Camera
from tfface.training.builds import build
from tfface.training.strategy import TensorFlowDevices

GRAIN = 14


def grain(pixels):
    """The noise's standard deviation, as drawn faces are flat almost everywhere."""
    return np.median(abs(np.diff(np.asarray(pixels, float)[:, 40:100, 24:88, 1], axis=2))) / 0.954


def test_an_augmenter_learns_grain_and_gives_it_wherever_it_runs(drawn, tmp_path, monkeypatch):
    monkeypatch.setattr(fit, "SHOTS", 250)
    noise = np.random.default_rng(0).normal(0, GRAIN, (40, 112, 112, 1))
    for number, face in enumerate((faces(40, first=50) + noise).clip(0, 255).astype(np.uint8)):
        write_image(tmp_path / f"grainy/{number}.png", face)
    data = {"labeled": drawn / "labeled", "unlabeled": tmp_path / "grainy"}
    run = tfface.train_augmenter(**data, steps=2, crop=24, reports=1, out=tmp_path / "run")
    assert json.loads(run.info().to_json())["format_version"] == 4
    # What a TensorRT engine can hold.
    assert len(run.info().to_json()) < 4096

    augmenter = tfface.Augmenter(run)
    augmented = augmenter.augment(faces(20), seed=1)
    assert grain(augmented) == pytest.approx(GRAIN, rel=0.3)
    np.testing.assert_array_equal(augmenter.augment(faces(3), seed=1), augmented[:3])

    options = {"batch_size": 32, "augment_from": 0, "reuse": 1, "jitter": 0, "holdout": 0}
    job = plan_embedder(**data, augmenter=run, out=tmp_path / "embedder", **options)
    batch = build(job, TensorFlowDevices(LoopOptions())).batches(0, 0)
    assert grain(batch["augmented"]) > 0.6 * GRAIN > 3 * grain(batch["clean"])


def test_an_augmenter_stored_without_a_camera_has_none(trained, tmp_path):
    run = shutil.copytree(trained / "augmenter", tmp_path / "run")
    stored = json.loads((run / "run.json").read_text())
    del stored["settings"]["fit_camera"]
    (run / "run.json").write_text(json.dumps(stored))
    assert Run(run).settings()["fit_camera"] is False
    assert json.loads((run / "model.json").read_text())["format_version"] == 1


@pytest.mark.parametrize("text", ["not base64!", "AAAA", 7])
def test_a_damaged_camera_is_named(text):
    with pytest.raises(tfface.InputError, match=r"a\.tflite: its camera is damaged"):
        Camera.from_text(text, "a.tflite")


def test_a_camera_survives_its_text():
    camera = Camera(np.random.default_rng(0).random((50, 28)))
    np.testing.assert_allclose(Camera.from_text(camera.to_text(), "").shots, camera.shots, atol=0.004)
