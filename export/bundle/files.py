"""Converts a bundle's graphs, and runs the files as an app would."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from tfface.export.options import BUNDLE_DETECTOR, BUNDLE_RECOGNIZER, ExportOptions
from tfface.export.tflite import convert, name_ends, quantise_weights
from tfface.runtime.engines.tflite_file import pack


def to_file(
    function: Callable[..., Any],
    inputs: Sequence[tf.TensorSpec],
    outputs: Sequence[str],
    options: ExportOptions,
    int8_layers: int = 0,
) -> bytes:
    graph = tf.function(function, inputs, autograph=False).get_concrete_function()
    model = schema.ModelT.InitFromPackedBuf(convert(graph, options))
    quantise_weights(model, int8_layers)
    name_ends(model, [*(spec.name for spec in inputs), *outputs])
    return pack(model)


class App:
    def __init__(self, folder: Path) -> None:
        self._detector, self._recognizer = (
            Interpreter(model_content=(folder / name).read_bytes(), num_threads=1).get_signature_runner()
            for name in (BUNDLE_DETECTOR, BUNDLE_RECOGNIZER)
        )
        self._buffer = np.zeros(self._detector.get_input_details()["frame"]["shape"], np.uint8)

    def _frame(self, pixels: np.ndarray) -> dict[str, np.ndarray]:
        self._buffer[: pixels[..., 0].size, :3] = pixels.reshape(-1, 3)
        return {"frame": self._buffer, "size": np.array(pixels.shape[1::-1], np.int32)}

    def detect(self, pixels: np.ndarray) -> dict[str, np.ndarray]:
        return self._detector(**self._frame(pixels))

    def recognize(self, pixels: np.ndarray, landmarks: np.ndarray) -> dict[str, np.ndarray]:
        return self._recognizer(**self._frame(pixels), landmarks=landmarks.astype(np.float32))
