import collections

import numpy as np
import pytest

from tfface.data import transforms
from tfface.data.embedder_batches import EmbedderBatches
from tfface.data.faces import load_labeled
from tfface.layers.warp import warp
from tfface.options import EmbedderOptions, LoopOptions


@pytest.fixture(scope="module")
def labeled(drawn):
    return load_labeled([drawn / "labeled"])


def test_warps_on_the_device_equal_opencv_on_the_host(labeled):
    options = EmbedderOptions(batch_size=16, jitter=0.1)
    host, device = (
        EmbedderBatches(labeled, None, False, options, LoopOptions(), 1, flag)(3, 0) for flag in (False, True)
    )
    warped = np.asarray(warp(device["clean"].astype(np.float32), device["clean_warps"]))
    assert np.abs(device["clean"] - warped).mean() > 5
    assert np.abs(host["clean"] - warped).mean() < 0.4
    assert np.abs(host["clean"] - warped).max() < 6


def test_the_pool_restyles_a_face_once_for_all_its_uses(labeled):
    made = []

    def restyle(pixels, styles):
        made.extend(styles)
        # The style's mark goes in the middle row, and the face's own pixels stay above it.
        pixels[:, 56, :, :] = np.round(styles[:, None, :3] * 40 + 128)
        return pixels

    options = EmbedderOptions(batch_size=16, augmented_share=0.5, reuse=4)
    batches = EmbedderBatches(labeled, None, True, options, LoopOptions(), 1, True, restyle)
    uses = collections.defaultdict(list)
    for step in range(100):
        batch = batches(step, 0)
        for face, label in zip(batch["augmented"], batch["augmented_labels"], strict=True):
            uses[face[56, 0].tobytes()].append(step)
            originals = (labeled.try_read(index) for index in np.flatnonzero(labeled.labels == label))
            assert any(np.array_equal(original[:56], face[:56]) for original in originals)
    assert len(made) == len(uses) == 2 * (100 + 48)
    assert all(steps == list(range(steps[0], steps[0] + 64, 16)) for steps in uses.values() if len(steps) == 4)
    assert sum(len(steps) == 4 for steps in uses.values()) == 2 * 52

    resumed = EmbedderBatches(labeled, None, True, options, LoopOptions(), 2, True, restyle)
    np.testing.assert_array_equal(
        np.concatenate([resumed(99, part)["augmented"] for part in (0, 1)]), batch["augmented"]
    )


def test_the_handwritten_control_perturbs_the_augmented_share(labeled, monkeypatch):
    monkeypatch.setattr(transforms, "perturb", lambda pixels, _noise: pixels * 0)
    options = EmbedderOptions(batch_size=10, handwritten=True)
    batch = EmbedderBatches(labeled, None, True, options, LoopOptions(), 1)(0, 0)
    assert "styles" not in batch
    assert (len(batch["augmented"]), batch["augmented"].any(), batch["clean"].any()) == (2, False, True)
