"""Runs a model in the library that its format needs. Each library is imported only when it is used."""

from pathlib import Path

from tfface.core.errors import InputError, require_extra
from tfface.core.metadata import ModelInfo
from tfface.core.runs import Run
from tfface.runtime.engines.base import Engine

FORMAT_OF_SUFFIX = {".tflite": "tflite", ".onnx": "onnx", ".engine": "tensorrt", ".plan": "tensorrt"}


def check_model_path(path: Path) -> None:
    """The checks that need no library."""
    if not path.exists():
        raise InputError(f"{path}: no such model")
    if path.is_dir():
        Run(path).info()
    elif path.suffix.lower() not in FORMAT_OF_SUFFIX:
        raise InputError(f"{path}: a model is a run's folder, or a file ending in {', '.join(FORMAT_OF_SUFFIX)}")
    elif not path.stat().st_size:
        raise InputError(f"{path}: is empty")


def open_engine(path: Path, threads: int) -> Engine:
    """Opens a run's folder or an exported file."""
    check_model_path(path)
    match None if path.is_dir() else FORMAT_OF_SUFFIX[path.suffix.lower()]:
        case "tflite":
            from tfface.runtime.engines.litert import LiteRTEngine

            return LiteRTEngine(path, threads)
        case "onnx":
            require_extra("onnx", "Running an ONNX file")
            from tfface.runtime.engines.onnx import OnnxEngine

            return OnnxEngine(path, threads)
        case "tensorrt":
            from tfface.runtime.engines.tensorrt import TensorRTEngine

            return TensorRTEngine(path)
        case _:
            require_extra("train", "Opening a run (an exported .tflite needs nothing more)")
            from tfface.runtime.engines.keras import KerasEngine

            return KerasEngine(Run(path), threads)


def read_info(path: Path) -> ModelInfo:
    return Run(path).info() if path.is_dir() else open_engine(path, 1).info
