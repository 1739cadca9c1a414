"""Builds the Keras model of an imported network and, for an ONNX file, checks it against onnxruntime."""

from pathlib import Path

import numpy as np
import tensorflow as tf

from tfface.core.errors import InputError
from tfface.core.images import as_face
from tfface.core.vectors import cosines
from tfface.data.sources.synthetic import draw_face, draw_poor_face
from tfface.importers.steps import Step, flatten
from tfface.models.imported import ImportedNet
from tfface.models.storage import build_weights
from tfface.runtime.engines.base import Engine

LEAST_COSINE = 0.9999
_MOST_LENGTH_CHANGE = 0.01
_PEOPLE = 4


def build_imported(output: Step, input_size: int, embedding_size: int) -> ImportedNet:
    graph, weights = flatten(output)
    model = build_weights(ImportedNet(graph, input_size, embedding_size))
    model.set_weights(weights)
    return model


def build_checked(output: Step, original: Engine, path: Path) -> ImportedNet:
    side = original.info.input_size
    drawn = [face for person in range(_PEOPLE) for face in (draw_face(person, 0), draw_poor_face(person))]
    faces = np.array([as_face(face, side) for face in drawn], np.float32)
    refusal = f"{path}: was not imported, though it still runs as it is, with --model"
    try:
        # On a GPU, TensorFlow would round to TF32.
        with tf.device("CPU"):
            model = build_imported(output, side, original.info.embedding_size or 0)
            actual = np.asarray(model(faces))
        expected = original.run([faces])
        worst = cosines(expected, actual).min()
    except (ValueError, tf.errors.OpError) as error:
        raise InputError(f"{refusal}. Keras cannot compute it: {str(error)[:300]}") from error
    change = np.abs(np.linalg.norm(actual, axis=1) / np.linalg.norm(expected, axis=1) - 1).max()
    if not (worst >= LEAST_COSINE and change <= _MOST_LENGTH_CHANGE):
        raise InputError(
            f"{refusal}. It strays from onnxruntime: cosine {worst:.6f} (floor {LEAST_COSINE}), length by {change:.2%}"
        )
    return model
