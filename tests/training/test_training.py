import os
import signal
import time

import filelock
import numpy as np
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from support import checkpoint_of, run_cli
from tfface import InputError
from tfface.data.batches.augmenter import AugmenterBatches
from tfface.data.batches.embedder import EmbedderBatches
from tfface.training.feed import Feed
from tfface.training.step import Stepper


def interrupt_at(monkeypatch, stop, number=signal.SIGINT):
    """Sends this process Ctrl-C's signal, or another, during the given step."""
    step = Stepper.__call__

    def interrupted(self, batches, done, count):
        if done + count == stop:
            os.kill(os.getpid(), number)
        return step(self, batches, done, count)

    monkeypatch.setattr(Stepper, "__call__", interrupted)


@pytest.mark.parametrize(
    ("network", "flags"),
    [
        pytest.param("augmenter", ["--learning_rate=1e-4"], marks=pytest.mark.thorough),
        pytest.param("views", ["--sync_batch_norm", "--learning_rate=1e-5"], marks=pytest.mark.thorough),
        # At a higher rate, one ReLU that rounding flips grows into several per cent within three steps.
        ("embedder", ["--sync_batch_norm", "--learning_rate=1e-5"]),
    ],
)
def test_two_replicas_reach_the_weights_of_one(network, flags, commands, tmp_path):
    runs = {"start": ["--learning_rate=0"], "one": ["--replicas=1"], "two": ["--replicas=2"]}
    for name, extra in runs.items():
        assert run_cli(*commands[network], *flags, *extra, "--steps=3", f"--out={tmp_path / name}") == 0
    start, one, two = (checkpoint_of(tmp_path / name) for name in runs)
    for owner in {name.rpartition("/")[0] for name in one if "/" in name}:
        names = [name for name in one if name.startswith(f"{owner}/")]
        # Against the distance travelled: after three small steps any two runs are close in absolute terms.
        apart, travelled = (np.sqrt(sum(np.sum((one[n] - other[n]) ** 2.0) for n in names)) for other in (two, start))
        size = np.sqrt(sum(np.sum(one[name] ** 2.0) for name in names if one[name].ndim))
        assert apart < 0.02 * (size if owner.endswith("optimizer") else travelled), owner


def test_two_replicas_train_with_their_own_batch_statistics(commands, tmp_path):
    assert run_cli(*commands["embedder"], "--replicas=2", "--steps=2", f"--out={tmp_path / 'run'}") == 0
    assert run_cli("export", f"--model={tmp_path / 'run'}", f"--out={tmp_path / 'model.tflite'}") == 0


@pytest.mark.parametrize("network", [pytest.param("augmenter", marks=pytest.mark.thorough), "embedder", "views"])
def test_an_interrupted_run_resumes_to_the_same_weights(network, commands, tmp_path, monkeypatch, capsys):
    command = [*commands[network], "--steps=5"]
    assert run_cli(*command, f"--out={tmp_path / 'whole'}") == 0
    with monkeypatch.context() as patch:
        interrupt_at(patch, 3, signal.SIGTERM if network == "views" else signal.SIGINT)
        assert run_cli(*command, f"--out={tmp_path / 'cut'}") == 130
    assert checkpoint_of(tmp_path / "cut")["step"] == 3
    assert run_cli("export", f"--model={tmp_path / 'cut'}", f"--out={tmp_path / 'early.tflite'}") == 2
    assert "has not finished training" in capsys.readouterr().err

    assert run_cli(*command, f"--out={tmp_path / 'cut'}") == 0
    assert "at step 3 of 5" in capsys.readouterr().err
    np.testing.assert_equal(checkpoint_of(tmp_path / "cut"), checkpoint_of(tmp_path / "whole"))


def test_a_failed_save_leaves_the_last_checkpoint(commands, tmp_path, monkeypatch, capsys):
    savez = np.savez

    def fill_the_disk(path, **arrays):
        if arrays["step"] < 3:
            return savez(path, **arrays)
        path.write_bytes(b"half a file")
        raise OSError(28, "No space left on device", str(path))

    monkeypatch.setattr(np, "savez", fill_the_disk)
    assert run_cli(*commands["augmenter"], "--steps=5", "--checkpoint_seconds=0", f"--out={tmp_path}") == 2
    assert "No space left" in capsys.readouterr().err
    assert checkpoint_of(tmp_path)["step"] == 2
    assert not list(tmp_path.glob(".*draft*"))


def test_a_diverged_run_stops_and_saves_nothing_broken(commands, tmp_path, capsys):
    flags = ["--steps=9", "--learning_rate=1e30", "--checkpoint_seconds=0", f"--out={tmp_path}"]
    assert run_cli(*commands["embedder"], *flags) == 2
    assert "stopped being finite" in capsys.readouterr().err
    assert not (tmp_path / "model.keras").exists()
    assert all(np.isfinite(array).all() for array in checkpoint_of(tmp_path).values())


@pytest.mark.parametrize(("network", "batches"), [("augmenter", AugmenterBatches), ("embedder", EmbedderBatches)])
def test_an_input_error_in_a_worker_reaches_the_user(network, batches, commands, tmp_path, monkeypatch, capsys):
    make = batches.__call__

    def vanish(self, step, replica):
        if step:
            raise InputError("the disk is gone")
        return make(self, step, replica)

    monkeypatch.setattr(batches, "__call__", vanish)
    assert run_cli(*commands[network], "--steps=3", f"--out={tmp_path}") == 2
    assert capsys.readouterr().err.endswith("tfface: the disk is gone\n")


def test_two_processes_cannot_share_a_folder(commands, tmp_path, capsys):
    with filelock.FileLock(tmp_path / ".lock"):
        assert run_cli(*commands["augmenter"], "--steps=1", f"--out={tmp_path}") == 2
    assert "another process" in capsys.readouterr().err


def test_a_run_logs_losses_validation_and_grids(trained):
    tags = {
        name: EventAccumulator(str(trained / name / "logs")).Reload().Tags()["tensors"]
        for name in ("augmenter", "embedder")
    }
    assert {"loss/identity", "loss/adversarial", "validation/accuracy"} <= set(tags["embedder"])
    assert {"loss/reconstruction", "sheet"} <= set(tags["augmenter"])
    assert sorted(path.name for path in (trained / "augmenter/sheets").iterdir()) == [
        "step-0000015.png",
        "step-0000030.png",
    ]


@pytest.mark.thorough
@pytest.mark.parametrize("recipe", ["compcars", "multipie"])
def test_the_full_size_view_recipes_train_on_two_replicas(recipe, turned, tmp_path):
    flags = [f"--config={recipe}", "--steps=2", "--batch_size=4", "--replicas=2", "--reports=1"]
    assert run_cli("train", "views", f"--data={turned}", *flags, f"--out={tmp_path}") == 0
    stored = checkpoint_of(tmp_path)
    assert (stored["generator/optimizer/0"], stored["discriminator/optimizer/0"]) == (2, 1)
    assert np.abs(stored["generator/optimizer/2"]).max() > 0


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="counts threads in /proc")
def test_a_closed_feed_has_no_threads_though_it_is_kept():
    def fed():
        feed = Feed(lambda step, part: {"step": np.array([step])}, tf.distribute.get_strategy(), 0, 99)
        next(feed.iterator)
        feed.close()
        return feed, set(os.listdir("/proc/self/task"))

    (_first, before), (_second, after) = fed(), fed()
    time.sleep(0.2)
    assert not (after - before) & set(os.listdir("/proc/self/task"))
