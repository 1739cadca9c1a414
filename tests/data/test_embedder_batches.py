import collections
from dataclasses import replace

import numpy as np
import pytest

from tfface.core.options import EmbedderOptions, LoopOptions
from tfface.data.batches import transforms
from tfface.data.batches.embedder import EmbedderBatches
from tfface.data.batches.selection import Counts, LabeledFaces
from tfface.data.sources.faces import load_labeled
from tfface.layers.warp import warp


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


def test_the_cache_augments_a_face_once_for_all_its_uses(labeled):
    made = []

    def augment(pixels, styles):
        made.extend(styles)
        # The style's mark goes in the middle row, and the face's own pixels stay above it.
        pixels[:, 56, :, :] = np.round(styles[:, None, :3] * 40 + 128)
        return pixels

    options = EmbedderOptions(batch_size=16, augmented_share=0.5, reuse=4)
    batches = EmbedderBatches(labeled, None, True, options, LoopOptions(), 1, True, augment)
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

    resumed = EmbedderBatches(labeled, None, True, options, LoopOptions(), 2, True, augment)
    np.testing.assert_array_equal(
        np.concatenate([resumed(99, part)["augmented"] for part in (0, 1)]), batch["augmented"]
    )


def test_the_handwritten_control_perturbs_the_augmented_share(labeled, monkeypatch):
    monkeypatch.setattr(transforms, "perturb", lambda pixels, _noise: pixels * 0)
    options = EmbedderOptions(batch_size=10, handwritten=True)
    batch = EmbedderBatches(labeled, None, True, options, LoopOptions(), 1)(0, 0)
    assert "styles" not in batch
    assert (len(batch["augmented"]), batch["augmented"].any(), batch["clean"].any()) == (2, False, True)


@pytest.mark.parametrize("handwritten", [False, True])
def test_faces_stay_clean_until_augment_from(handwritten, labeled, monkeypatch):
    def blacken(pixels, _noise):
        return pixels * 0

    monkeypatch.setattr(transforms, "perturb", blacken)
    options = EmbedderOptions(
        steps=10, batch_size=16, augmented_share=0.5, reuse=4, augment_from=0.7, handwritten=handwritten, jitter=0.04
    )
    late = EmbedderBatches(labeled, None, True, options, LoopOptions(), 1, False, None if handwritten else blacken)
    supervised = EmbedderBatches(labeled, None, False, options, LoopOptions(), 1)
    for step in range(7):
        for kind in ("", "_labels"):
            both = np.concatenate([late(step, 0)[name + kind] for name in ("clean", "augmented")])
            np.testing.assert_array_equal(both, supervised(step, 0)["clean" + kind])
    for step in range(7, 10):
        assert late(step, 0)["clean"].any()
        assert not late(step, 0)["augmented"].any()
    shapes = [{name: (array.shape, array.dtype) for name, array in late(step, 0).items()} for step in (0, 9)]
    assert shapes[0] == shapes[1]


@pytest.mark.parametrize("step", [0, 9])
def test_sampled_centres_cover_the_batch_before_and_after_augment_from(step, labeled):
    options = EmbedderOptions(steps=10, batch_size=8, augmented_share=0.5, reuse=2, augment_from=0.5)
    plain, sampled = (
        EmbedderBatches(
            labeled,
            None,
            True,
            replace(options, class_share=share),
            LoopOptions(),
            1,
            augment=lambda pixels, _: pixels,
        )(step, 0)
        for share in (0, 0.4)
    )
    for name in ("clean_labels", "augmented_labels"):
        np.testing.assert_array_equal(sampled["rows"][sampled[name]], plain[name])


def test_the_shortest_run_still_augments():
    assert EmbedderOptions(steps=1, augment_from=0.7).first_augmented_step == 0


def test_the_clean_faces_go_on_in_their_order_when_augmentation_starts(labeled):
    counts = Counts(EmbedderOptions(batch_size=8, augmented_share=0.5), parts=1, has_unlabeled=False, augments=True)
    faces = LabeledFaces(labeled, counts, seed=0, augment=lambda pixels, _: pixels, start=6)
    clean = [index for step in range(18) for index in faces.indices(step)[: 8 if step < 6 else 4].tolist()]
    assert sorted(clean) == list(range(len(labeled)))
