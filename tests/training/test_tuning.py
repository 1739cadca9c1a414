"""The GPU's path, forced on a CPU, against the plain one. None of it shows anything about a GPU."""

import json
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf

from support import checkpoint_of, run_cli, stepper
from tfface.core.options import LoopOptions
from tfface.methods.base import MomentumSGD, Objective
from tfface.models.augmenter import _doubled
from tfface.training import loss_scale
from tfface.training.loss_scale import LossScale
from tfface.training.step import Stepper
from tfface.training.strategy import TensorFlowDevices
from tfface.training.tuning import Tuning


@pytest.mark.parametrize(
    ("options", "capability", "synchronized", "expected"),
    [
        (LoopOptions(), None, False, Tuning("fp32", False, 1, False)),
        (LoopOptions(), 9, False, Tuning("bf16", True, 20, True)),
        (LoopOptions(), 7, False, Tuning("fp16", True, 20, True)),
        (LoopOptions(), 6, True, Tuning("fp32", False, 20, True)),
        (LoopOptions(precision="fp32", xla="off", steps_per_call=3), 9, False, Tuning("fp32", False, 3, True)),
    ],
)
def test_the_device_chooses_the_path(options, capability, synchronized, expected):
    assert Tuning.choose(options, capability, synchronized) == expected


class Line:
    """The loss is `gain` times the mean of x . w, so its gradient is known."""

    frozen = ()

    def __init__(self):
        self.layer = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
        self.layer.build((None, 2))
        self.objectives = {"loss": Objective((self.layer,), MomentumSGD(1.0, momentum=0.5))}

    def losses(self, batch):
        return {"loss": keras.ops.mean(keras.ops.cast(self.layer(batch["x"]), "float32")) * batch["gain"]}


def test_the_loss_scale_saves_a_gradient_that_fp16_would_lose():
    with Tuning("fp16").policy():
        scaled, unscaled = Line(), Line()
    batch = {"x": np.float32([[1, 2]]), "gain": np.float32(1e-8)}
    stepper(scaled, batch, precision="fp16")(0)
    stepper(unscaled, batch)(0)
    np.testing.assert_allclose(scaled.layer.kernel.numpy()[:, 0], [-1e-8, -2e-8], rtol=2e-3)
    assert not unscaled.layer.kernel.numpy().any()


def test_an_overflow_on_one_replica_halves_the_scale_on_all(monkeypatch):
    monkeypatch.setattr(loss_scale, "STEPS_TO_GROW", 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"], tf.distribute.ReductionToOneDevice())
    scale, first = LossScale(strategy), loss_scale.FIRST_SCALE
    unscale = tf.function(lambda gradients: strategy.run(scale.unscale, (gradients,)))

    def step(*values):
        mine = strategy.experimental_distribute_values_from_function(
            lambda context: tf.constant(values[context.replica_id_in_sync_group])
        )
        local = strategy.experimental_local_results
        return [float(g) for g in local(unscale(mine))], [float(s) for s in local(scale.value)]

    assert step(first, np.inf) == ([0, 0], [first / 2] * 2)
    assert step(first, first / 2) == ([2, 1], [first / 2] * 2)
    assert step(first, first) == ([2, 2], [first] * 2)


def _train(command, out, *flags):
    assert run_cli(*command, *flags, f"--out={out}") == 0
    return out


def test_xla_with_several_steps_a_call_and_warps_on_the_device_equals_the_plain_step(commands, tmp_path, monkeypatch):
    command = [*commands["embedder"], "--steps=3", "--learning_rate=1e-6", "--jitter=0", "--consistency_weight=0"]
    # The cache rounds its faces to whole levels, which two kinds of kernel do differently.
    command += ["--reuse=1", "--augment_from=0"]
    plain = _train(command, tmp_path / "plain", "--replicas=2")
    monkeypatch.setattr(Tuning, "choose", lambda *_: Tuning("fp32", True, 2, True))
    tuned = _train(command, tmp_path / "tuned", "--replicas=2")
    first, second = checkpoint_of(plain), checkpoint_of(tuned)
    last_slot = sum(name.startswith("embedder/optimizer") for name in first) - 1
    # The momentum of the first layer and of the centres, and a moving mean.
    for name in ("embedder/optimizer/1", f"embedder/optimizer/{last_slot}", "embedder/0/3"):
        assert np.linalg.norm(first[name] - second[name]) < 0.02 * np.linalg.norm(first[name]), name


def test_accumulation_equals_replicas(commands, tmp_path):
    """Both normalise each part of the batch by its own statistics."""
    command = [*commands["embedder"], "--steps=2", "--learning_rate=1e-3", "--class_share=1"]
    split = checkpoint_of(_train(command, tmp_path / "split", "--replicas=2"))
    passes = checkpoint_of(_train(command, tmp_path / "passes", "--accumulate=2", "--steps_per_call=2"))
    for name in split:
        if "optimizer" in name or "centres" in name:
            assert np.linalg.norm(split[name] - passes[name]) <= 0.01 * np.linalg.norm(split[name]) + 1e-7, name


@pytest.mark.parametrize(
    ("network", "precision"),
    [("embedder", "fp16"), pytest.param("augmenter", "bf16", marks=pytest.mark.thorough), ("views", "bf16")],
)
def test_mixed_precision_trains_and_leaves_a_float32_model(network, precision, commands, tmp_path):
    run = _train(commands[network], tmp_path, "--steps=2", f"--precision={precision}")
    assert all(array.dtype.name in ("float32", "int32", "int64") for array in checkpoint_of(run).values())
    with zipfile.ZipFile(run / "model.keras") as archive:
        assert "mixed" not in json.dumps(json.loads(archive.read("config.json")))
    assert keras.config.dtype_policy().name == "float32"


def test_synchronised_batch_norm_refuses_accumulation(commands, tmp_path, capsys):
    assert run_cli(*commands["embedder"], "--sync_batch_norm", "--accumulate=2", f"--out={tmp_path}") == 2
    assert "neither --accumulate" in capsys.readouterr().err


def test_jobs_in_one_process_share_their_strategy():
    assert TensorFlowDevices(LoopOptions(replicas=2)).strategy is TensorFlowDevices(LoopOptions(replicas=2)).strategy


def test_the_downsampling_generator_repeats_pixels_and_compiles():
    x = np.random.default_rng(0).random((2, 3, 4, 5), np.float32)

    @tf.function(jit_compile=True)
    def both_ways(x):
        doubled = _doubled(x)
        return doubled, tf.gradients(doubled, x)[0]

    doubled, gradient = both_ways(x)
    np.testing.assert_array_equal(doubled, x.repeat(2, 1).repeat(2, 2))
    np.testing.assert_array_equal(gradient, np.full_like(x, 4))


@pytest.mark.parametrize(
    ("message", "advice"),
    [("OOM when allocating tensor", "try --accumulate=2"), ("logs/events; No space left on device", "No space left")],
)
def test_exhausted_memory_and_a_full_disk_are_told_apart(message, advice, commands, tmp_path, monkeypatch, capsys):
    def fail(*_):
        raise tf.errors.ResourceExhaustedError(None, None, message)

    monkeypatch.setattr(Stepper, "__call__", fail)
    assert run_cli(*commands["augmenter"], f"--out={tmp_path}") == 2
    assert advice in capsys.readouterr().err
