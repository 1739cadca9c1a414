"""Runs TensorRT engines on a GPU, through NVIDIA's `tensorrt` or `tensorrt_rtx` and CUDA's driver API."""

import contextlib
import importlib
import importlib.util
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfface.core.errors import InputError, MissingExtraError, require_extra
from tfface.core.metadata import ModelInfo
from tfface.runtime.engines.base import Engine


class NoGpuError(InputError):
    """There is no NVIDIA GPU or driver to run an engine on."""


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


class TensorRTEngine(Engine):
    def __init__(self, path: Path) -> None:
        trt = importlib.import_module(tensorrt_module())
        require_extra("tensorrt", "Running a TensorRT engine")
        from cuda.bindings import driver

        self._cuda = driver
        try:
            _checked(driver.cuInit(0))
            self._gpu = _checked(driver.cuDevicePrimaryCtxRetain(_checked(driver.cuDeviceGet(0))))
        except (InputError, RuntimeError) as error:  # the bindings raise the second if there is no driver
            raise NoGpuError(f"{path}: running a TensorRT engine needs an NVIDIA GPU and its driver") from error

        self._errors: list[str] = []
        self._lock = threading.Lock()
        self._logger = make_logger(trt, self._errors)
        with self._on_gpu():
            self._runtime = trt.Runtime(self._logger)
            self._engine = self._runtime.deserialize_cuda_engine(path.read_bytes())
            if self._engine is None:
                raise InputError(f"{path}: is damaged, or was built by another TensorRT: {' '.join(self._errors)}")
            self._context = self._expect(self._engine.create_execution_context())
            self._stream = _checked(driver.cuStreamCreate(0))
        self.info = ModelInfo.from_json(self._engine.name, path)
        *self._inputs, self._output = self.info.tensor_names
        self.chunk = self._engine.get_tensor_profile_shape(self._inputs[0], 0)[2][0]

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
        cuda = self._cuda
        with self._on_gpu() as stack:
            for name, batch in zip(self._inputs, map(np.ascontiguousarray, self.info.adapt(inputs)), strict=True):
                self._expect(self._context.set_input_shape(name, batch.shape))
                _checked(cuda.cuMemcpyHtoD(self._bind(name, batch, stack), batch.ctypes.data, batch.nbytes))
            output = np.empty(tuple(self._context.get_tensor_shape(self._output)), np.float32)
            address = self._bind(self._output, output, stack)
            self._expect(self._context.execute_async_v3(int(self._stream)))
            _checked(cuda.cuStreamSynchronize(self._stream))
            _checked(cuda.cuMemcpyDtoH(output.ctypes.data, address, output.nbytes))
        return output
