"""Runs .tflite files in LiteRT, on XNNPACK."""

import collections
import struct
import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from tfface.core.errors import InputError
from tfface.core.metadata import METADATA_KEY, ModelInfo
from tfface.runtime.engines.base import Engine


def _stored_metadata(content: bytes) -> bytes | None:
    model = schema.Model.GetRootAs(content)
    for entry in map(model.Metadata, range(model.MetadataLength())):
        if entry.Name() == METADATA_KEY.encode():
            return model.Buffers(entry.Buffer()).DataAsNumpy().tobytes()
    return None


class Session:
    """One interpreter, for one thread at a time."""

    def __init__(self, content: bytes, threads: int) -> None:
        self.interpreter = Interpreter(model_content=content, num_threads=threads)
        self.interpreter.allocate_tensors()
        self._inputs = [detail["index"] for detail in self.interpreter.get_input_details()]
        self._output = self.interpreter.get_output_details()[0]["index"]

    def run(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        # One image at a time: its maps stay in the cache, and XNNPACK gains nothing from a batch.
        outputs = []
        for row in range(len(inputs[0])):
            for index, batch in zip(self._inputs, inputs, strict=True):
                self.interpreter.set_tensor(index, batch[row : row + 1])
            self.interpreter.invoke()
            outputs.append(self.interpreter.get_tensor(self._output))
        return np.concatenate(outputs)


class LiteRTEngine(Engine):
    """A few images share all threads, for latency. Many are spread over one-thread interpreters."""

    chunk = 8

    def __init__(self, path: Path, threads: int) -> None:
        self.workers = threads
        self._content = path.read_bytes()
        try:
            self._shared = Session(self._content, threads)
            metadata = _stored_metadata(self._content)
        except (ValueError, RuntimeError, struct.error) as error:
            raise InputError(f"{path}: is damaged, or not a TFLite model ({error})") from error
        self.info = ModelInfo.from_json(metadata, path)
        self._lock = threading.Lock()
        self._idle: collections.deque[Session] = collections.deque()

    def run(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        with self._lock:
            return self._shared.run(inputs)

    def run_in_worker(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        if self.workers == 1:
            return self.run(inputs)
        try:
            session = self._idle.pop()
        except IndexError:
            session = Session(self._content, 1)
        outputs = session.run(inputs)
        self._idle.append(session)
        return outputs
