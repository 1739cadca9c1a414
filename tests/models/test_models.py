import hashlib
import io
import json
import zipfile

import h5py
import keras
import numpy as np
import pytest

from support import convolve, faces, randomise, run_python, standardise
from tfface import InputError, models
from tfface.core.options import BACKBONES
from tfface.models.storage import load_model, save_model

PIXELS = faces(2).astype(np.float32)
STYLES = np.random.default_rng(0).standard_normal((2, 8), np.float32)
VIEW_INPUTS = [PIXELS[:, ::2, ::2], np.eye(3, dtype=np.float32)[:2], np.tile(STYLES, 16)]

# name: (maker, input). No argument has its default, since Keras loses a model's arguments unless told them.
MODELS = {
    **{
        name: (lambda name=name: models.build_backbone(name, 24, synchronized=True), PIXELS)
        for name in ("edge", "mobilefacenet", "mbf", "iresnet18")
    },
    "generator": (lambda: models.Generator(blurs=True), [PIXELS, STYLES]),
    "generator_a_e": (lambda: models.Generator(multi_mode=False, downsample=True), [PIXELS, STYLES]),
    "view_generator": (lambda: models.ViewGenerator(3, 56, 8, 14, -1, aim=False), VIEW_INPUTS),
    "view_generator_aim": (lambda: models.ViewGenerator(3, 56, 8), VIEW_INPUTS),
    "view_discriminator": (lambda: models.ViewDiscriminator(2, 3, 112, 8), PIXELS),
    "style_encoder": (models.StyleEncoder, PIXELS),
    "style_mlp": (models.StyleMLP, STYLES),
    "image_discriminator": (models.ImageDiscriminator, PIXELS),
    "vector_discriminator": (lambda: models.VectorDiscriminator(12), STYLES),
}

# Where each weight lies in a version 1 run. Keras takes that from attribute and class names, so a
# rename would strand users' runs: migrate them, and do not just update a digest.
STORED_LAYOUTS = {
    "edge": "a6f13060a0ca",
    "mobilefacenet": "ac2f5de3133a",
    "mbf": "39b602cac5ea",
    "iresnet18": "618d590eb6e2",
    "generator": "cee076977212",
    "view_generator": "bc69d1a62890",
    "view_generator_aim": "5fb42b98bf51",
    "generator_a_e": "bc0af2e5b82f",
}


def layout_digest(path):
    shapes = []
    with zipfile.ZipFile(path) as archive, h5py.File(io.BytesIO(archive.read("model.weights.h5"))) as file:
        file.visititems(lambda name, item: shapes.append((name, item.shape)) if hasattr(item, "shape") else None)
    return hashlib.sha256(repr(sorted(shapes)).encode()).hexdigest()[:12]


@pytest.mark.parametrize("name", MODELS)
def test_a_model_saves_and_loads(name, tmp_path):
    make, inputs = MODELS[name]
    model, path = make(), tmp_path / "model.keras"
    model(inputs)
    expected = randomise(model)(inputs)
    model.save(path)
    np.testing.assert_array_equal(keras.saving.load_model(path)(inputs), expected)
    if name in STORED_LAYOUTS:
        np.testing.assert_array_equal(load_model(path)(inputs), expected)
        assert layout_digest(path) == STORED_LAYOUTS[name]


# Counted in InsightFace's arcface_torch, less the 512 batch-norm scales that its IResNets freeze.
@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("mbf", 2_059_520),
        ("iresnet18", 24_025_088),
        ("iresnet34", 34_138_816),
        ("iresnet50", 43_590_336),
        ("iresnet100", 65_155_648),
    ],
)
def test_backbones_have_as_many_weights_as_insightfaces(name, count):
    assert name in BACKBONES
    assert sum(np.prod(weight.shape) for weight in models.build_backbone(name).trainable_weights) == count


def test_the_generator_is_that_of_appendix_d():
    pixels, generator = PIXELS[:, 40:58, 30:44], models.Generator()
    generator([pixels, STYLES])
    randomise(generator)

    def conv(layer, x, size, dilation):
        assert layer.kernel.shape[:2] == (size, size)
        bias = layer.bias.numpy() if layer.use_bias else 0
        return convolve(x, layer.kernel.numpy(), 1, dilation, 2, "reflect") + bias

    def relu(x):
        return np.maximum(x, 0)

    w1, b1, w2, b2, w3, b3 = generator.style_mlp.get_weights()
    assert (w1.shape, w2.shape, w3.shape) == ((8, 128), (128, 128), (128, 64))
    style = (relu(relu(STYLES @ w1 + b1) @ w2 + b2) @ w3 + b3)[:, None, None]
    x = relu(standardise(conv(generator.opening[0], pixels / 127.5 - 1, 5, 1), (1, 2)))
    x = relu(standardise(conv(generator.opening[1], x, 3, 2), (1, 2)))
    x = relu(standardise(conv(generator.styled, x, 3, 2), (1, 2)) * (1 + style[..., :32]) + style[..., 32:])
    for layer, norm in zip(generator.closing, generator.layer_norms, strict=True):
        x = relu(standardise(conv(layer, x, 3, 2), (1, 2, 3)) * norm.scale.numpy() + norm.shift.numpy())
    expected = (np.tanh(conv(generator.to_rgb, x, 5, 1)) + 1) * 127.5
    np.testing.assert_allclose(generator([pixels, STYLES]), expected, atol=0.01)


@pytest.mark.parametrize("multi_mode", [True, False])
def test_only_a_multi_mode_generator_heeds_the_style(multi_mode):
    generator = models.Generator(multi_mode)
    assert np.array_equal(generator([PIXELS, STYLES]), generator([PIXELS, -STYLES])) != multi_mode


def test_a_run_cannot_name_a_foreign_class(tmp_path):
    path = tmp_path / "model.keras"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("config.json", json.dumps({"module": "keras.layers", "class_name": "Lambda", "config": {}}))
    with pytest.raises(InputError, match=r"model\.keras: is damaged, or not a tfface model"):
        load_model(path)


TOY = """
import keras
from tfface.layers.base import serializable
from tfface.models.base import Backbone

@serializable
class Toy(Backbone):
    def __init__(self, gain=1.0, activation="relu", window=(2, 2), graph=None, **kwargs):
        blocks = [keras.layers.AveragePooling2D(window), keras.layers.Rescaling(gain, graph["nodes"][0]["shift"])]
        super().__init__([*blocks, keras.layers.Activation(activation)], **kwargs)
"""


def test_one_row_adds_a_backbone_and_all_its_arguments_are_stored(tmp_path):
    (tmp_path / "toy.py").write_text(TOY)
    code = """
import sys
from pathlib import Path
import numpy as np
from tfface.core.options import BACKBONES, EmbedderOptions
from tfface.core.runs import Run

graph = {"nodes": [{"shift": 0.125, "inputs": [None, "image"]}]}
BACKBONES["other"] = ("toy.Toy", {"gain": 0.5})
BACKBONES["toy"] = ("toy.Toy", {"gain": 0.25, "activation": "tanh", "window": (16, 8), "graph": graph})
EmbedderOptions(backbone="toy")
assert "keras" not in sys.modules

import keras
from tfface.models import build_backbone
from tfface.models.storage import load_model, plain_copy, save_model

run, model = Run(Path("run")), build_backbone("toy", 6)
run.path.mkdir()
run.finish(save_model(model, run.model))
pixels = np.random.default_rng(0).uniform(0, 255, (2, 112, 112, 3))
for copy in (load_model(run.model), plain_copy(model), keras.saving.load_model(run.model)):
    np.testing.assert_array_equal(copy(pixels), model(pixels))
    assert copy.get_config()["graph"] == graph
print(run.backbone(), copy.blocks[1].scale, copy.embedding_size)
"""
    result = run_python(code, cwd=tmp_path)
    assert result.stdout.split() == ["toy", "0.25", "6"], result.stderr


def test_an_argument_that_cannot_be_stored_is_refused_at_once():
    assert models.Generator(blurs=np.True_).get_config()["blurs"] is True
    with pytest.raises(TypeError, match="object"):
        models.Generator(blurs=object())


def test_the_model_id_follows_the_weights(tmp_path):
    model = models.build_backbone("edge", 8)
    first = save_model(model, tmp_path / "a.keras").model_id
    assert save_model(load_model(tmp_path / "a.keras"), tmp_path / "b.keras").model_id == first
    assert save_model(randomise(model), tmp_path / "c.keras").model_id != first


def test_both_methods_run_without_tensorflow():
    code = """
import os, sys
os.environ["KERAS_BACKEND"] = "jax"
sys.modules["tensorflow"] = None
import numpy as np
from tfface.methods.augmenter import AugmenterMethod
from tfface.methods.embedder import EmbedderMethod
from tfface.core.options import AugmenterOptions, EmbedderOptions
x, z, y = np.random.rand(2, 112, 112, 3) * 255, np.ones((2, 8), "float32"), np.arange(2)
first = AugmenterMethod(AugmenterOptions())
second = EmbedderMethod(EmbedderOptions(backbone="edge"), 2, True, first.generator)
batch = dict(labeled=x, clean=x, augmented=x, unlabeled=x, styles=z, prior=z)
batch |= dict(clean_labels=y, augmented_labels=y)
print(np.isfinite([*first.losses(batch).values(), *second.losses(batch).values()]).sum())
"""
    pytest.importorskip("jax")
    result = run_python(code)
    assert result.stdout.strip() == "10", result.stderr
