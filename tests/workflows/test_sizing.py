"""Defaults that follow the machine and the data."""

import pytest
import tensorflow as tf

from support import plan_embedder
from tfface.core import hardware
from tfface.core.options import EmbedderOptions, LoopOptions
from tfface.core.runs import Run
from tfface.training.strategy import TensorFlowDevices
from tfface.training.tuning import Tuning
from tfface.workflows import sizing
from tfface.workflows.recipes import Recipe


@pytest.mark.parametrize(
    ("faces", "on_gpu", "config", "given", "expected"),
    [
        (9502, True, None, {}, ("edge", 3500)),
        (96_000, False, None, {}, ("edge", 5000)),
        (192_000, True, None, {}, ("mbf", 20_000)),
        (960_000, True, None, {}, ("iresnet50", 100_000)),
        (960_000, True, None, {"batch_size": 512, "backbone": "mbf"}, ("mbf", 50_000)),
        (960_000, True, None, {"steps": 7}, ("iresnet50", 7)),
        (960_000, True, "cpu", {}, ("edge", 3500)),
    ],
)
def test_the_default_recipe_fits(faces, on_gpu, config, given, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(sizing, "_trains_on_gpu", lambda: on_gpu)
    recipe = sizing.fitted_recipe(Recipe(EmbedderOptions, config, given), config, given, Run(tmp_path), faces)
    options = recipe.read(EmbedderOptions)
    assert (options.backbone, options.steps) == expected


def test_a_run_keeps_its_recipe_when_it_resumes_without_the_gpu(drawn, tmp_path, monkeypatch):
    monkeypatch.setattr(sizing, "_GPU_RECIPES", {"gpu": 50})
    monkeypatch.setattr(sizing, "_trains_on_gpu", lambda: True)
    first = plan_embedder(labeled=drawn / "labeled", out=tmp_path)
    with first.run.claim(first.plan()):
        monkeypatch.setattr(sizing, "_trains_on_gpu", lambda: False)
    assert first.options.backbone == "mbf"
    assert plan_embedder(labeled=drawn / "labeled", out=tmp_path).options == first.options


@pytest.mark.parametrize(
    ("flags", "cap", "expected"),
    [
        ("avx2 avx512_bf16 sha_ni", "ALL", "bf16"),
        ("amx_bf16", "avx512_core_amx", "bf16"),
        ("avx2 avx512_bf16", "AVX2", "fp32"),
        ("avx2 avx512_vnni", "ALL", "fp32"),
    ],
)
def test_a_cpu_with_bf16_uses_it_unasked(flags, cap, expected, tmp_path, monkeypatch):
    (tmp_path / "cpuinfo").write_text(f"flags\t: {flags}\n")
    monkeypatch.setattr(hardware, "_CPU_FEATURES", tmp_path / "cpuinfo")
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", cap)
    assert Tuning.choose(LoopOptions(), None, False).precision == expected
    assert Tuning.choose(LoopOptions(precision="fp32"), None, False).precision == "fp32"


def test_a_gpu_that_tensorflow_does_not_see_is_named_with_the_remedy(tmp_path, monkeypatch, caplog):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho NVIDIA RTX 4090\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if TensorFlowDevices(LoopOptions()).tuning.on_gpu:
        pytest.skip("TensorFlow has a GPU here")
    assert "The GPU (NVIDIA RTX 4090) is not used" in caplog.text
    assert '".[gpu]"' in caplog.text


def test_cpu_replicas_sum_as_gpus_do():
    extended = TensorFlowDevices(LoopOptions(replicas=2)).strategy.extended
    assert type(extended._get_cross_device_ops(tf.constant(0.0))).__name__ == "CollectiveAllReduce"
