import shutil
import unicodedata
import zlib

import cv2
import numpy as np
import pytest

from support import faces
from tfface import InputError
from tfface.core.folders import list_images
from tfface.core.images import write_image
from tfface.core.options import EmbedderOptions, LoopOptions
from tfface.data.batches import transforms
from tfface.data.batches.base import Shuffle
from tfface.data.batches.embedder import EmbedderBatches
from tfface.data.protocols.holdout import choose_as_version_1, without_people
from tfface.data.sources import faces as face_sets
from tfface.data.sources.faces import load_labeled, load_unlabeled
from tfface.evaluation.sharpness import matching_sigmas


def flat_people(root, people=6, shots=5):
    """Every pixel of person p's images is 10 p + 5, so a batch shows whose faces it holds."""
    for person in range(people):
        for shot in range(shots):
            write_image(root / f"p{person}/{shot}.png", np.full((112, 112, 3), 10 * person + 5, np.uint8))
    return root


def test_listing_skips_clutter_and_names_what_it_cannot_use(tmp_path, caplog):
    wanted = ["Zoë/A.JPG", "a/deep/er/b.WebP", "李/1.pgm"]
    for name in [*wanted, ".DS_Store", "a/._b.jpg", ".git/x.png", "__MACOSX/a/b.jpg", "a/Thumbs.db", "a/c.cr2"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert list_images(tmp_path) == wanted
    assert caplog.text.rstrip().endswith(": a/c.cr2")


def test_equal_names_in_two_folders_are_one_person(tmp_path):
    for root, form in (("real", "NFC"), ("generated", "NFD")):
        for name in ("Zoë", root):
            write_image(tmp_path / root / unicodedata.normalize(form, name) / "1.png", faces(1)[0])
    labeled = load_labeled([tmp_path / "real", tmp_path / "generated"])
    assert [labeled.people[label] for label in labeled.labels] == ["Zoë", "real", "Zoë", "generated"]


def test_a_flat_folder_is_not_a_labeled_set(drawn):
    with pytest.raises(InputError, match="one folder a person"):
        load_labeled([drawn / "unlabeled"])


def test_a_folder_of_photos_is_refused_and_points_to_alignment(tmp_path):
    for index in range(3):
        write_image(tmp_path / f"{index}.jpg", np.zeros((480, 640, 3), np.uint8))
    with pytest.raises(InputError, match=r"3 of 3 .*0\.jpg: is 640x480.*align"):
        load_unlabeled([tmp_path])


def test_an_unreadable_face_is_named_once_and_replaced_with_a_true_label(tmp_path, caplog):
    flat_people(tmp_path)
    (tmp_path / "p0/0.png").write_bytes(b"oops")
    labeled = load_labeled([tmp_path])
    (tmp_path / "p3/1.png").unlink()
    batch = EmbedderBatches(labeled, None, False, EmbedderOptions(batch_size=60), LoopOptions(), 1)(0, 0)
    np.testing.assert_array_equal(batch["clean"].mean(axis=(1, 2, 3)), 10 * batch["clean_labels"] + 5)
    assert set(labeled.unreadable) == {str(tmp_path / "p0/0.png"), str(tmp_path / "p3/1.png")}
    assert caplog.text.count("p0/0.png") == caplog.text.count("p3/1.png") == 1


def test_a_set_that_vanishes_is_an_error(tmp_path):
    labeled = load_labeled([flat_people(tmp_path / "set")])
    shutil.rmtree(tmp_path / "set")
    with pytest.raises(InputError, match="can no longer be read"):
        labeled.read(0)


def test_every_epoch_is_a_new_permutation_of_the_whole_set():
    shuffle = Shuffle(1000, 0, 1)
    first, second = np.concatenate([shuffle.take(step, 16) for step in range(125)]).reshape(2, 1000)
    assert sorted(first) == sorted(second) == list(range(1000))
    assert abs(np.corrcoef([first, second, range(1000)])[np.triu_indices(3, 1)]).max() < 0.1


def test_the_papers_batch_and_its_split_over_replicas(drawn):
    sets = load_labeled([drawn / "labeled"]), load_unlabeled([drawn / "unlabeled"])
    options = EmbedderOptions(consistency_weight=0.2, jitter=0.05)
    whole = EmbedderBatches(*sets, True, options, LoopOptions(), 1)(7, 0)
    sizes = {name: len(whole[name]) for name in ("clean", "augmented", "styles", "unlabeled", "perturbed")}
    assert sizes == {"clean": 154, "augmented": 38, "styles": 38, "unlabeled": 64, "perturbed": 64}
    halves = [EmbedderBatches(*sets, True, options, LoopOptions(), 2)(7, replica) for replica in range(2)]
    np.testing.assert_equal({name: np.concatenate([half[name] for half in halves]) for name in whole}, whole)


def test_the_perturbation_covers_half_the_faces_by_5_to_25_percent():
    white, noise = (
        np.full((112, 112, 3), 255, np.uint8),
        np.random.default_rng(0).random((400, transforms.NOISE_SIZE)),
    )
    covered = np.array([np.mean(transforms.perturb(white, row) == 0) for row in noise])
    assert np.mean(covered > 0) == pytest.approx(0.5, abs=0.08)
    assert (covered[covered > 0].min(), covered.max()) == pytest.approx((0.05, 0.25), abs=0.01)
    assert white.min() == 255


def test_the_fitted_blur_recovers_that_of_the_target():
    clean = faces(60)
    dim_and_blurred = np.stack([cv2.GaussianBlur(face, (0, 0), 2.5) // 2 for face in faces(60, 60)])
    low, median, high = matching_sigmas(clean, dim_and_blurred, [-1, 0, 1])
    assert low < median < high
    assert median == pytest.approx(2.5, abs=0.35)
    assert matching_sigmas(clean, faces(60, 60), [0])[0] < 0.6


def test_a_fingerprint_follows_the_content_and_not_the_place(tmp_path):
    first, second = (flat_people(tmp_path / name) for name in "ab")
    assert load_labeled([first]).fingerprint() == load_labeled([second]).fingerprint()
    write_image(second / "p2/2.png", faces(1)[0])
    assert load_labeled([first]).fingerprint() != load_labeled([second]).fingerprint()


def released_set(root):
    """Two folders whose order, accents, depths and generated images all matter, in bytes that no encoder chose."""
    people = ["a", "a b", "a-b", "B", "Zoe\u0308", "10", "9", "李"]
    names = [f"one/{person}/{'deep/' * (shot % 2)}{shot}.pgm" for person in people for shot in range(50)]
    names += ["one/loose.pgm", "two/Zoë/1.pgm", "two/a/1.pgm.style0.png", "two/alone/1.pgm"]
    for number, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(b"P5 2 2 255 " + number.to_bytes(4))
    return [root / "two", root / "one"]


def test_folders_give_the_order_and_fingerprints_that_stored_runs_hold(tmp_path):
    roots = released_set(tmp_path)
    labeled = load_labeled(roots)
    rest = without_people(labeled, choose_as_version_1(labeled, 0.4))
    assert [each.fingerprint() for each in (labeled, load_unlabeled(roots), rest)] == [
        "403 images (cd83588ba3d3)",
        "404 images (121126a4e2cd)",
        "251 images (b8a3c0e8f532)",
    ]
    assert labeled.people == ["10", "9", "B", "Zoë", "a", "a b", "a-b", "alone", "李"]
    orders = [zlib.crc32(str(array.tolist()).encode()) for array in (labeled.labels, rest.labels)]
    assert orders == [2199651308, 2414383244]


def test_only_a_small_set_keeps_its_pixels_and_nobody_can_change_them(tmp_path, monkeypatch):
    monkeypatch.setattr(face_sets, "_MOST_KEPT_PIXELS", 29 * 56**2)
    large = load_unlabeled([flat_people(tmp_path / "set")], 56)
    small = large.subset(range(1, 30))
    for each in (large, small):
        with pytest.raises(ValueError, match="read-only"):
            each.read(4)[0][0] = 0
    shutil.rmtree(tmp_path / "set")
    assert large.try_read(4) is None
    assert small.try_read(4).mean() == 15
