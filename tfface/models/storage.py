"""Stores and opens the model that a run keeps."""

import hashlib
import json
import pkgutil
import zipfile
from pathlib import Path

import keras
import numpy as np

from tfface.core.errors import InputError
from tfface.core.files import atomic
from tfface.core.metadata import ModelInfo
from tfface.core.options import BACKBONES
from tfface.layers.kernels import SMALLEST_FAST_BATCH
from tfface.models.augmenter import Generator
from tfface.models.base import own_arguments
from tfface.models.imported import ImportedNet
from tfface.models.views import ViewGenerator

_BACKBONES = [pkgutil.resolve_name(path) for path, _ in BACKBONES.values()]
_MODELS = {cls.__name__: cls for cls in (*_BACKBONES, Generator, ImportedNet, ViewGenerator)}


def infer(model: keras.Model, *inputs: object) -> object:
    """Calls a backbone or a generator with its inputs side by side."""
    return model(list(inputs) if len(inputs) > 1 else inputs[0])


def build_weights(model: keras.Model) -> keras.Model:
    """Creates the weights of a model that declares its `input_shapes`."""
    infer(model, *(np.zeros((SMALLEST_FAST_BATCH, *shape), np.float32) for shape in model.input_shapes.values()))
    return model


def _build(class_name: str, config: dict[str, object]) -> keras.Model:
    return build_weights(_MODELS[class_name](**own_arguments(config)))


def load_model(path: Path) -> keras.Model:
    """Opens a run's model, under the current precision policy.

    `keras.saving.load_model` opens these files too, but builds any class that a file names. This
    builds only our own, from plain values.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            stored = json.loads(archive.read("config.json"))
        model = _build(stored["class_name"], stored["config"])
        model.load_weights(path)
    except (zipfile.BadZipFile, KeyError, TypeError, ValueError, OSError) as error:
        raise InputError(f"{path}: is damaged, or not a tfface model ({str(error)[:200]})") from error
    return model


def plain_copy(model: keras.Model) -> keras.Model:
    """A backbone or generator in float32 on one device, whatever it was trained in and on."""
    copy = _build(type(model).__name__, model.get_config())
    copy.set_weights(model.get_weights())
    return copy


def save_model(model: keras.Model, path: Path) -> ModelInfo:
    """Writes a trained backbone or generator as .keras, and describes it."""
    with atomic(path) as draft:
        model.save(draft)
    # An imported graph holds the preprocessing, in which two models of equal weights may differ.
    digest = hashlib.sha256(model.get_config()["graph"].encode() if isinstance(model, ImportedNet) else b"")
    for weights in model.get_weights():
        digest.update(weights.tobytes())
    kind = {Generator: "augmenter", ViewGenerator: "view generator"}.get(type(model), "embedder")
    embedding_size = model.embedding_size if kind == "embedder" else None
    return ModelInfo(kind, digest.hexdigest()[:16], model.input_shapes["image"][0], embedding_size)
