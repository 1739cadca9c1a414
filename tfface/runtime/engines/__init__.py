"""Runs a model in the library that its format needs. Each library is imported only when it is used."""

from pathlib import Path

from tfface.core.conventions import parse_input
from tfface.core.errors import InputError, first_few, require_extra
from tfface.core.metadata import ModelInfo
from tfface.core.options import FACE_SIZE
from tfface.core.pretrained import find_by_file
from tfface.core.runs import Run
from tfface.runtime.engines.base import Engine
from tfface.runtime.engines.devices import Device, check_device

FORMAT_OF_SUFFIX = {".tflite": "tflite", ".onnx": "onnx", ".engine": "tensorrt", ".plan": "tensorrt"}


def check_model_path(path: Path) -> None:
    """The checks that need no library."""
    if not path.exists():
        raise InputError(f"{path}: no such model")
    if path.is_dir():
        if not Run(path).is_started and (files := sorted(file.name for file in path.glob("*.onnx"))):
            raise InputError(f"{path}: is not a tfface run; give the embedder among its files: {first_few(files, 6)}")
        Run(path).info()
    elif path.suffix.lower() not in FORMAT_OF_SUFFIX:
        raise InputError(f"{path}: a model is a run's folder, or a file ending in {', '.join(FORMAT_OF_SUFFIX)}")
    elif not path.stat().st_size:
        raise InputError(f"{path}: is empty")


def _format_of(path: Path) -> str | None:
    return None if path.is_dir() else FORMAT_OF_SUFFIX[path.suffix.lower()]


def _open(path: Path, threads: int, input: str | None, device: Device = "cpu") -> Engine:
    match _format_of(path):
        case "tflite":
            from tfface.runtime.engines.litert import LiteRTEngine

            return LiteRTEngine(path, threads, input)
        case "onnx":
            from tfface.runtime.engines.onnx import OnnxEngine

            return OnnxEngine(path, threads, input, device)
        case "tensorrt":
            from tfface.runtime.engines.tensorrt import TensorRTEngine

            return TensorRTEngine(path)
        case _:
            require_extra("train", "Opening a run (an exported .tflite needs nothing more)")
            from tfface.runtime.engines.keras import KerasEngine

            return KerasEngine(Run(path), threads)


def _open_in_int8(path: Path, threads: int, input: str | None, device: Device) -> Engine | None:
    """None unless it is a pretrained model's file, for the CPU."""
    from importlib.metadata import distributions

    is_for_gpu = device == "gpu" or (device == "auto" and any(distributions(name="onnxruntime-gpu")))
    if is_for_gpu or not (known := find_by_file(path)):
        return None
    from tfface.runtime.engines.int8_chain import to_int8_tflite
    from tfface.runtime.engines.litert import LiteRTEngine

    return LiteRTEngine(path, threads, input, content=to_int8_tflite(path, FACE_SIZE), sha256=known.file.sha256)


def open_engine(
    path: Path, threads: int, input: str | None = None, int8: bool = False, device: Device | None = None
) -> Engine:
    """Opens a run's folder, an exported file, or someone else's embedder with `input` as its preprocessing.

    Without a `device`, only what cannot run on the CPU goes elsewhere.
    """
    check_model_path(path)
    parse_input(input)
    check_device(device or "auto", _format_of(path), path)
    arguments = path, threads, input, device or "cpu"
    engine = (_open_in_int8(*arguments) if int8 else None) or _open(*arguments)
    if input and not engine.foreign:
        raise InputError(f"{path}: records its own preprocessing; leave out --input")
    return engine


def read_info(path: Path, input: str | None = None) -> ModelInfo:
    check_model_path(path)
    return Run(path).info() if path.is_dir() else _open(path, 1, input).info
