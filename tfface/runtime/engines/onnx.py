"""Runs .onnx files in onnxruntime, on the CPU."""

import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime

from tfface.core.errors import InputError
from tfface.core.metadata import METADATA_KEY, ModelInfo
from tfface.runtime.engines.base import Engine


def open_session(content: bytes, threads: int = 0) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Spinning workers would take the core that decodes the next images.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def run_session(session: onnxruntime.InferenceSession, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    return session.run(None, {spec.name: batch for spec, batch in zip(session.get_inputs(), inputs, strict=True)})


class OnnxEngine(Engine):
    chunk = 4

    def __init__(self, path: Path, threads: int) -> None:
        content = path.read_bytes()
        try:
            self._session = open_session(content, threads)
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise InputError(f"{path}: is damaged, or not an ONNX model ({error})") from error
        self.info = ModelInfo.from_json(self._session.get_modelmeta().custom_metadata_map.get(METADATA_KEY), path)
        # Sessions are thread-safe, but each caller computes too, which would exceed `threads`.
        self._lock = threading.Lock()

    def run(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        adapted = self.info.adapt(inputs)
        with self._lock:
            return run_session(self._session, adapted)[0]
