"""Runs TensorRT engines on a GPU, through NVIDIA's `tensorrt` or `tensorrt_rtx` and CUDA's driver API."""

import contextlib
import importlib
import importlib.util
import os
import re
import threading
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfface.core.conventions import UnknownConventionError
from tfface.core.drawn_faces import draw_face
from tfface.core.errors import InputError, MissingExtraError, require_extra
from tfface.core.images import as_face
from tfface.core.metadata import ModelInfo
from tfface.core.options import NOISE_SIZE, STYLE_SIZE
from tfface.core.vectors import cosines
from tfface.runtime.engines.base import Engine

_LEAST_COSINE = 0.95


class NoGpuError(InputError):
    """There is no NVIDIA GPU or driver to run an engine on."""


class OtherGpuError(InputError):
    """The engine is for another kind of GPU."""


def tensorrt_module() -> str:
    """The name of the installed build. Both have the same API, but neither opens the other's engines."""
    for name in ("tensorrt", "tensorrt_rtx"):
        if importlib.util.find_spec(name):
            return name
    raise MissingExtraError(
        'This needs TensorRT. In the tfface checkout, run: pip install ".[tensorrt]" (or ".[tensorrt-rtx]")'
    )


def make_logger(trt: Any, messages: list[str]) -> Any:
    """A TensorRT logger that collects errors, to put in ours."""

    class Collector(trt.ILogger):
        def log(self, severity: Any, message: str) -> None:
            if severity in (trt.ILogger.INTERNAL_ERROR, trt.ILogger.ERROR):
                messages.append(message)

    return Collector()


def _checked(result: tuple[Any, ...]) -> Any:
    """CUDA's bindings return (status, values...)."""
    if int(result[0]):
        raise InputError(f"CUDA reported {result[0].name}")
    return result[-1]


def refusal(path: Path, errors: Sequence[str]) -> InputError:
    """For an engine that TensorRT would not open."""
    said = " ".join(errors)
    if re.search("compute (capability|[0-9])|incompatible device", said, re.IGNORECASE):
        return OtherGpuError(
            f"{path}: was built for another kind of GPU. Build it on this one, or for TensorRT-RTX on an RTX 20 card "
            f"with --turing. TensorRT says: {said}"
        )
    return InputError(
        f"{path}: TensorRT cannot open it. An engine is tied to the TensorRT that built it, and but for TensorRT-RTX's "
        f"to its kind of GPU and system: build it again here. It may also be damaged. TensorRT says: {said}"
    )


def source_of(path: Path) -> Engine:
    """The export that another program, such as trtexec, built an engine from. Only that has the metadata."""
    from tfface.runtime.engines.onnx import OnnxEngine

    if not (source := path.with_suffix(".onnx")).is_file():
        raise InputError(
            f"{path}: was not built by tfface; put the .onnx that it was built from beside it, as {source}"
        )
    try:
        if not (engine := OnnxEngine(source, 1)).foreign:
            return engine
    except UnknownConventionError:
        pass
    raise InputError(f"{source}: is not from `tfface export`; import and export it, and build {path.name} from that")


def check_against(source: Engine, engine: Engine, path: Path) -> None:
    """A file beside an engine may be another model's, whose threshold and model id would then be taken for its."""
    info, rng = source.info, np.random.default_rng(0)
    faces = np.array([as_face(draw_face(person, 0), info.input_size) for person in range(2)], np.float32)
    sizes = {"style": STYLE_SIZE, "view": len(info.views or ()), "noise": NOISE_SIZE}
    for face in faces:
        inputs = [face[None], *(rng.random((1, sizes[name]), np.float32) for name in info.tensor_names[1:-1])]
        expected, actual = source.run(inputs).ravel(), engine.run(inputs).ravel()
        if expected.shape != actual.shape or not cosines(expected, actual) >= _LEAST_COSINE:
            raise InputError(
                f"{path}: does not compute what {path.with_suffix('.onnx')} does; build it from that again"
            )


def _release(cuda: Any, device: Any, context: Any, stream: Any, held: list[Any], owner: int) -> None:
    """TensorRT's objects go first, newest first, while their CUDA context is still there. A child process has none."""
    if os.getpid() == owner:
        cuda.cuCtxPushCurrent(context)
        while held:
            held.pop()
        cuda.cuStreamDestroy(stream)
        cuda.cuCtxPopCurrent()
        cuda.cuDevicePrimaryCtxRelease(device)


class TensorRTEngine(Engine):
    def __init__(self, path: Path) -> None:
        trt = importlib.import_module(tensorrt_module())
        require_extra("tensorrt", "Running a TensorRT engine")
        from cuda.bindings import driver

        self._cuda = driver
        try:
            _checked(driver.cuInit(0))
            self._gpu = _checked(driver.cuDevicePrimaryCtxRetain(device := _checked(driver.cuDeviceGet(0))))
        except (InputError, RuntimeError) as error:  # the bindings raise the second if there is no driver
            raise NoGpuError(f"{path}: running a TensorRT engine needs an NVIDIA GPU and its driver") from error

        self._errors: list[str] = []
        self._lock = threading.Lock()
        #: The logger, the runtime, the engine and its execution context. Nothing else may hold them.
        self._held = held = [make_logger(trt, self._errors)]
        with self._on_gpu():
            self._stream = _checked(driver.cuStreamCreate(0))
            weakref.finalize(self, _release, driver, device, self._gpu, self._stream, held, os.getpid())
            held.append(trt.Runtime(held[-1]))
            if (engine := held[-1].deserialize_cuda_engine(path.read_bytes())) is None:
                raise refusal(path, self._errors)
            held += engine, self._expect(engine.create_execution_context())
        source = None if engine.name.startswith("{") else source_of(path)
        self.info = source.info if source else ModelInfo.from_json(engine.name, path)
        *self._inputs, self._output = names = self.info.tensor_names
        if any(engine.get_tensor_dtype(name) != trt.float32 for name in names):
            raise InputError(f"{path}: must have float32 tensors named {', '.join(names)}")
        # Unless it is given shapes, trtexec fixes the batch at one.
        self._fewest, _, self.chunk = (shape[0] for shape in engine.get_tensor_profile_shape(self._inputs[0], 0))
        if source:
            check_against(source, self, path)

    @property
    def _context(self) -> Any:
        return self._held[-1]

    def _expect(self, outcome: Any) -> Any:
        """TensorRT reports failure by returning False or None, and logs the cause."""
        if not outcome:
            raise InputError(f"TensorRT could not run the engine: {' '.join(self._errors)}")
        return outcome

    @contextlib.contextmanager
    def _on_gpu(self) -> Iterator[contextlib.ExitStack]:
        """One thread at a time, with the GPU's context current. The stack frees what the block allocates."""
        with self._lock, contextlib.ExitStack() as stack:
            _checked(self._cuda.cuCtxPushCurrent(self._gpu))
            stack.callback(self._cuda.cuCtxPopCurrent)
            yield stack

    def _bind(self, name: str, array: np.ndarray, stack: contextlib.ExitStack) -> Any:
        address = _checked(self._cuda.cuMemAlloc(array.nbytes))
        stack.callback(self._cuda.cuMemFree, address)
        self._expect(self._context.set_tensor_address(name, int(address)))
        return address

    def run(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        cuda, count = self._cuda, len(inputs[0])
        inputs = [np.resize(batch, (max(count, self._fewest), *batch.shape[1:])) for batch in inputs]
        with self._on_gpu() as stack:
            for name, batch in zip(self._inputs, map(np.ascontiguousarray, self.info.adapt(inputs)), strict=True):
                self._expect(self._context.set_input_shape(name, batch.shape))
                _checked(cuda.cuMemcpyHtoD(self._bind(name, batch, stack), batch.ctypes.data, batch.nbytes))
            output = np.empty(tuple(self._context.get_tensor_shape(self._output)), np.float32)
            address = self._bind(self._output, output, stack)
            self._expect(self._context.execute_async_v3(int(self._stream)))
            _checked(cuda.cuStreamSynchronize(self._stream))
            _checked(cuda.cuMemcpyDtoH(output.ctypes.data, address, output.nbytes))
        return output[:count]
