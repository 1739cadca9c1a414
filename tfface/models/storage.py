"""Stores and opens the model that a run keeps."""

import hashlib
import json
import zipfile
from pathlib import Path

import keras
import numpy as np

from tfface.errors import InputError
from tfface.files import atomic
from tfface.models import EdgeNet, Generator, IResNet, MobileFaceNet
from tfface.options import FACE_SIZE, STYLE_SIZE
from tfface.runtime.metadata import ModelInfo

_PRODUCTS = {cls.__name__: cls for cls in (EdgeNet, Generator, IResNet, MobileFaceNet)}


def input_shapes(model: keras.Model) -> dict[str, tuple[int, ...]]:
    """The name and one sample's shape of each input, in order."""
    shapes: dict[str, tuple[int, ...]] = {"image": (FACE_SIZE, FACE_SIZE, 3)}
    return shapes | {"style": (STYLE_SIZE,)} if isinstance(model, Generator) else shapes


def infer(model: keras.Model, *inputs: object) -> object:
    """Calls a backbone or a generator with its inputs side by side."""
    return model(list(inputs) if len(inputs) > 1 else inputs[0])


def load_product(path: Path) -> keras.Model:
    """Opens a run's model in float32, whatever it was trained in.

    `keras.saving.load_model` opens these files too, but builds any class that a file names. This
    builds only our own, from plain values.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            stored = json.loads(archive.read("config.json"))
        config = {key: value for key, value in stored["config"].items() if isinstance(value, int)}
        model = _PRODUCTS[stored["class_name"]](**config)
        infer(model, *(np.zeros((1, *shape), np.float32) for shape in input_shapes(model).values()))
        model.load_weights(path)
    except (zipfile.BadZipFile, KeyError, TypeError, ValueError, OSError) as error:
        raise InputError(f"{path}: is damaged, or not a tfface model ({str(error)[:200]})") from error
    return model


def save_product(model: keras.Model, path: Path) -> ModelInfo:
    """Writes a trained backbone or generator as .keras, and describes it."""
    with atomic(path) as draft:
        model.save(draft)
    digest = hashlib.sha256()
    for weights in model.get_weights():
        digest.update(weights.tobytes())
    if isinstance(model, Generator):
        return ModelInfo("augmenter", digest.hexdigest()[:16], FACE_SIZE)
    return ModelInfo("embedder", digest.hexdigest()[:16], FACE_SIZE, model.embedding_size)
