"""Runs .tflite files in LiteRT, on XNNPACK."""

import collections
import hashlib
import struct
import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from tfface.core.conventions import parse_input
from tfface.core.errors import InputError
from tfface.core.metadata import METADATA_KEY, ModelInfo
from tfface.runtime.engines.base import Engine
from tfface.runtime.engines.foreign import (
    MAX_VALUES,
    ForeignModel,
    ImageInput,
    check_input_range,
    quantise,
    read_model_file,
)


def _stored_metadata(content: bytes) -> bytes | None:
    model = schema.Model.GetRootAs(content)
    for entry in map(model.Metadata, range(model.MetadataLength())):
        if entry.Name() == METADATA_KEY.encode():
            return model.Buffers(entry.Buffer()).DataAsNumpy().tobytes()
    return None


def _image_input(content: bytes, path: Path, side: int | None) -> ImageInput:
    """Reads a foreign model's input, before any memory is set aside for its tensors."""
    interpreter = Interpreter(model_content=content)
    shapes = []
    for detail in interpreter.get_input_details():
        # A free size is stored as 1, unless the converter was given a usual one.
        sizes = zip(detail["shape"].tolist(), detail["shape_signature"].tolist(), strict=True)
        shapes.append([size if size > 1 else declared for size, declared in sizes])
    if any(detail["shape"].prod(dtype=float) > MAX_VALUES for detail in interpreter.get_tensor_details()):
        raise InputError(f"{path}: has a tensor of over {MAX_VALUES:,} values")
    return ImageInput.among(shapes, path, side)


class Session:
    """One interpreter, for one thread at a time."""

    def __init__(self, content: bytes, threads: int, shape: Sequence[int] = ()) -> None:
        """`shape` settles the sizes that a foreign model's input leaves free."""
        self.interpreter = Interpreter(model_content=content, num_threads=threads)
        self.inputs = self.interpreter.get_input_details()
        if shape:
            self.interpreter.resize_tensor_input(self.inputs[0]["index"], shape)
        self.interpreter.allocate_tensors()
        self._outputs = self.interpreter.get_output_details()

    def call(self, batch: np.ndarray) -> dict[str, np.ndarray]:
        """Runs a foreign model on real values, though its own input and outputs may be integers."""
        (image,), outputs = self.inputs, {}
        self.interpreter.set_tensor(image["index"], quantise(batch, np.dtype(image["dtype"]), *image["quantization"]))
        self.interpreter.invoke()
        for detail in self._outputs:
            values, (scale, zero) = self.interpreter.get_tensor(detail["index"]), detail["quantization"]
            outputs[detail["name"]] = (values.astype(np.float32) - zero) * scale if scale else values
        return outputs

    def run(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        # One image at a time: its maps stay in the cache, and XNNPACK gains nothing from a batch.
        outputs = []
        for row in range(len(inputs[0])):
            for detail, batch in zip(self.inputs, inputs, strict=True):
                self.interpreter.set_tensor(detail["index"], batch[row : row + 1])
            self.interpreter.invoke()
            outputs.append(self.interpreter.get_tensor(self._outputs[0]["index"]))
        return np.concatenate(outputs)


class LiteRTEngine(Engine):
    """A few images share all threads, for latency. Many are spread over one-thread interpreters."""

    chunk = 8

    def __init__(
        self, path: Path, threads: int, input: str | None = None, *, content: bytes = b"", sha256: str = ""
    ) -> None:
        """`content` stands in for the file of that `sha256`, and counts as the same model."""
        self.workers = threads
        self._lock = threading.Lock()
        self._idle: collections.deque[Session] = collections.deque()
        self._content = content or read_model_file(path)
        try:
            if not schema.Model.ModelBufferHasIdentifier(self._content, 0):
                raise ValueError("it does not start as one")
            metadata = _stored_metadata(self._content)
            image = None if metadata else _image_input(self._content, path, parse_input(input).side)
            self._shape = image.shape if image else ()
            self._shared = Session(self._content, threads, self._shape)
        except InputError:
            raise
        except (ValueError, RuntimeError, TypeError, struct.error) as error:
            if "edgetpu" in str(error):
                raise InputError(
                    f"{path}: is compiled for an Edge TPU; give the .tflite that it was made from"
                ) from error
            raise InputError(f"{path}: is damaged, or not a TFLite model ({error})") from error
        if image is None:
            self.info = ModelInfo.from_json(metadata, path)
            return
        sha256 = sha256 or hashlib.sha256(self._content).hexdigest()
        self.foreign = ForeignModel(path, sha256, image, self._shared.call, input)
        detail = self._shared.inputs[0]
        check_input_range(self.foreign.convention, path, np.dtype(detail["dtype"]), *detail["quantization"])
        self.info = self.foreign.info

    def _run(self, session: Session, inputs: Sequence[np.ndarray]) -> np.ndarray:
        return self.foreign.run(session.call, inputs[0]) if self.foreign else session.run(inputs)

    def run(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        with self._lock:
            return self._run(self._shared, inputs)

    def run_in_worker(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        if self.workers == 1:
            return self.run(inputs)
        try:
            session = self._idle.pop()
        except IndexError:
            session = Session(self._content, 1, self._shape)
        outputs = self._run(session, inputs)
        self._idle.append(session)
        return outputs
