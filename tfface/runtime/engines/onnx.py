"""Runs .onnx files in onnxruntime, on an NVIDIA GPU where it has one."""

import functools
import logging
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from tfface.core.conventions import parse_input
from tfface.core.errors import InputError
from tfface.core.metadata import METADATA_KEY, ModelInfo
from tfface.core.pretrained import find_by_hash
from tfface.core.quiet import silenced
from tfface.runtime.engines import onnx_file
from tfface.runtime.engines.base import Engine
from tfface.runtime.engines.devices import Device
from tfface.runtime.engines.foreign import ForeignModel, check_input_range, quantise

log = logging.getLogger(__name__)

_CUDA = "CUDAExecutionProvider"
_GPU_CHUNK = 64
_INPUT_TYPES = {
    "float": "f4",
    "float16": "f2",
    "double": "f8",
    "uint8": "u1",
    "int8": "i1",
    "int32": "i4",
    "int64": "i8",
}


def open_session(
    content: bytes,
    threads: int = 0,
    *,
    fold_weights: bool = False,
    optimise: bool = True,
    any_size: bool = False,
    on_gpu: bool = False,
) -> onnxruntime.InferenceSession:
    """`fold_weights` dequantises stored weights once. Otherwise they stay quantised, for int8 kernels."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    # Spinning workers would take the core that decodes the next images.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry("session.disable_quant_qdq", str(int(fold_weights)))
    # Otherwise it keeps a plan for each size that it has seen.
    options.enable_mem_pattern = not any_size
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # TF32 would round float32 products to ten bits.
    providers = [(_CUDA, {"use_tf32": 0})] * on_gpu + ["CPUExecutionProvider"]
    return onnxruntime.InferenceSession(content, options, providers=providers, enable_fallback=0)


def has_gpu_build() -> bool:
    return _CUDA in onnxruntime.get_available_providers()


def _open_on_gpu(open_: Callable[..., Any], device: Device, path: Path) -> onnxruntime.InferenceSession | None:
    """onnxruntime itself falls back to the CPU without a word."""
    if device == "cpu" or not (device == "gpu" or has_gpu_build()):
        return None
    cause = 'it is a build for CPUs. Run: pip uninstall onnxruntime && pip install "onnxruntime-gpu[cuda,cudnn]"'
    if has_gpu_build():
        try:
            with silenced():
                onnxruntime.preload_dlls()
            if _CUDA in (session := open_(1, on_gpu=True)).get_providers():
                return session
            cause = (
                'CUDA\'s libraries or driver are missing. For the first, run: pip install "onnxruntime-gpu[cuda,cudnn]"'
            )
        except Exception as error:  # onnxruntime's errors share no narrower base
            cause = str(error).strip()[-300:]
    if device == "gpu":
        raise InputError(f"{path}: onnxruntime cannot use a GPU: {cause}")
    log.warning("%s: runs on the CPU, as onnxruntime cannot use a GPU: %s", path, cause)
    return None


def run_session(session: onnxruntime.InferenceSession, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    return session.run(None, {spec.name: batch for spec, batch in zip(session.get_inputs(), inputs, strict=True)})


class OnnxEngine(Engine):
    """A few images share all threads, for latency. For many, each worker computes alone, in a second session."""

    chunk = 4

    def __init__(self, path: Path, threads: int, input: str | None = None, device: Device = "cpu") -> None:
        # Sessions are thread-safe, but each caller computes too, which would exceed `threads`.
        self._lock = threading.Lock()
        self.workers, self._device = threads, device
        model, sha256 = onnx_file.read_onnx(path)
        if metadata := next((entry.value for entry in model.metadata_props if entry.key == METADATA_KEY), None):
            self._start(model, path, threads, fold_weights=False)
            self.info = ModelInfo.from_json(metadata, path)
            return

        onnx_file.drop_weight_inputs(model)
        image, is_known = onnx_file.image_input(model, path, parse_input(input).side), find_by_hash(sha256) is not None
        if not is_known:
            onnx_file.check_sizes(model, image, path)
        try:
            normalises = not is_known and image.channels_first and onnx_file.normalises_itself(model)
            onnx_file.restore_length(model)
            onnx_file.speed_up_prelus(model)
        except (IndexError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path}: is damaged: an operator lacks a part ({error})") from error
        self._start(model, path, threads, fold_weights=all(n.op_type != "QuantizeLinear" for n in model.graph.node))
        kind = self._session.get_inputs()[0].type.removeprefix("tensor(").removesuffix(")")
        if kind not in _INPUT_TYPES:
            raise InputError(f"{path}: is not a face embedder: its input is of the type {kind}")
        self.input_type = np.dtype(_INPUT_TYPES[kind])
        self.foreign = ForeignModel(
            path, sha256, image, functools.partial(self._call, self._session), input, normalises
        )
        check_input_range(self.foreign.convention, path, self.input_type)
        self.info, self.chunk = self.foreign.info, image.shape[0] * max(1, self.chunk // image.shape[0])

    def _start(self, model: onnx_file.messages.ModelProto, path: Path, threads: int, fold_weights: bool) -> None:
        open_ = functools.partial(open_session, model.SerializeToString(), fold_weights=fold_weights)
        if on_gpu := _open_on_gpu(open_, self._device, path):
            self.chunk = _GPU_CHUNK
        try:
            self._session = shared = on_gpu or open_(threads)
            self._solo = functools.cache(lambda: open_(1)) if threads > 1 and not on_gpu else lambda: shared
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise InputError(f"{path}: is damaged, or onnxruntime cannot run it ({str(error)[:300]})") from error

    def _call(self, session: onnxruntime.InferenceSession, batch: np.ndarray) -> dict[str, np.ndarray]:
        outputs = run_session(session, [quantise(batch, self.input_type)])
        return {spec.name: np.asarray(values) for spec, values in zip(session.get_outputs(), outputs, strict=True)}

    def _run(self, session: onnxruntime.InferenceSession, inputs: Sequence[np.ndarray]) -> np.ndarray:
        if self.foreign:
            return self.foreign.run(functools.partial(self._call, session), inputs[0])
        return run_session(session, self.info.adapt(inputs))[0]

    def run(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        with self._lock:
            return self._run(self._session, inputs)

    def run_in_worker(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        with self._lock:
            session = self._solo()
        return self._run(session, inputs)
