import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import checkpoint_of, run_cli
from tfface.core.options import EmbedderOptions, LoopOptions
from tfface.data.batches.class_sample import ClassSample
from tfface.data.batches.embedder import EmbedderBatches
from tfface.data.sources.faces import load_labeled
from tfface.data.sources.synthetic import write_sample_set

# An odd number, so that two shards differ in length.
PEOPLE = 41


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    return write_sample_set(tmp_path_factory.mktemp("people"), people=PEOPLE, shots=1, unlabeled=0)[0]


def train(people, out, *flags):
    fixed = ["--batch_size=4", "--holdout=0", "--learning_rate=1e-5", "--reports=1", "--warmup=0"]
    assert run_cli("train", "embedder", f"--labeled={people}", *fixed, *flags, f"--out={out}") == 0
    return checkpoint_of(out)


@given(st.integers(2, 300), st.integers(1, 8), st.floats(0.01, 1), st.integers(1, 20), st.integers(0, 99))
def test_a_sample_holds_every_label_and_no_class_twice(classes, shards, share, count, seed):
    rng, sample = np.random.default_rng(seed), ClassSample(classes, shards, share, count)
    labels = rng.integers(classes, size=count)
    rows = sample.draw(labels, rng)
    interleaved = (rows * shards + np.arange(shards)[:, None]).T.ravel()[:classes]
    assert len(set(interleaved)) == len(interleaved) >= share * classes
    assert interleaved.max() < classes
    np.testing.assert_array_equal(interleaved[sample.places(rows, labels)], labels)


@pytest.mark.parametrize("replicas", [1, 2])
def test_sampling_every_class_equals_the_full_head(replicas, people, tmp_path):
    flags = ["--steps=3", f"--replicas={replicas}"]
    full, sampled = train(people, tmp_path / "full", *flags), train(people, tmp_path / "all", *flags, "--class_share=1")
    velocity = full[f"embedder/optimizer/{sum('optimizer' in name for name in full) - 1}"]
    assert np.abs(velocity).max() > 1e-5
    np.testing.assert_allclose(sampled["centres/velocity"], velocity, atol=1e-3 * np.abs(velocity).max())
    np.testing.assert_allclose(sampled["centres/values"], full["embedder/1/0"], atol=1e-7)
    np.testing.assert_allclose(sampled["embedder/0/0"], full["embedder/0/0"], atol=1e-7)


def test_only_sampled_centres_move_and_another_number_of_replicas_resumes(people, tmp_path):
    first = train(people, tmp_path, "--steps=1", "--class_share=0.25", "--replicas=2")
    moved = np.flatnonzero(first["centres/velocity"].any(axis=1))
    options = EmbedderOptions(batch_size=4, class_share=0.25)
    batches = EmbedderBatches(load_labeled([people]), None, False, options, LoopOptions(), 2)
    assert moved.tolist() == sorted(2 * row + shard for shard in (0, 1) for row in batches(0, shard)["rows"])
    assert len(moved) == 12

    (tmp_path / "model.json").unlink()
    settings = tmp_path / "run.json"
    settings.write_text(settings.read_text().replace('"steps": 1,', '"steps": 2,'))
    second = train(people, tmp_path, "--steps=2", "--class_share=0.25", "--replicas=1")
    unchanged = (second["centres/values"] == first["centres/values"]).all(axis=1)
    assert unchanged.sum() == PEOPLE - 11


def test_an_unreadable_face_never_takes_another_class(tmp_path):
    folder = write_sample_set(tmp_path, people=PEOPLE, shots=1, unlabeled=0)[0]
    next(folder.glob("drawn_007/*")).write_bytes(b"")
    faces = load_labeled([folder])
    options = EmbedderOptions(batch_size=4, class_share=0.1)
    batches = EmbedderBatches(faces, None, False, options, LoopOptions(), 1, on_device=True)
    for batch in (batches(step, 0) for step in range(30)):
        for pixels, person in zip(batch["clean"], batch["rows"][batch["clean_labels"]], strict=True):
            np.testing.assert_array_equal(pixels, faces.try_read(person))
