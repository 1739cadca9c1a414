"""Runs a model in the library that its format needs. Each library is imported only when it is used."""

from pathlib import Path

from tfface.core.conventions import parse_input
from tfface.core.errors import InputError, first_few, require_extra
from tfface.core.metadata import ModelInfo
from tfface.core.options import FACE_SIZE
from tfface.core.pretrained import find_by_file
from tfface.core.runs import Run
from tfface.runtime.engines.base import Engine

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


def _open(path: Path, threads: int, input: str | None) -> Engine:
    match None if path.is_dir() else FORMAT_OF_SUFFIX[path.suffix.lower()]:
        case "tflite":
            from tfface.runtime.engines.litert import LiteRTEngine

            return LiteRTEngine(path, threads, input)
        case "onnx":
            from tfface.runtime.engines.onnx import OnnxEngine

            return OnnxEngine(path, threads, input)
        case "tensorrt":
            from tfface.runtime.engines.tensorrt import TensorRTEngine

            return TensorRTEngine(path)
        case _:
            require_extra("train", "Opening a run (an exported .tflite needs nothing more)")
            from tfface.runtime.engines.keras import KerasEngine

            return KerasEngine(Run(path), threads)


def _open_in_int8(path: Path, threads: int, input: str | None) -> Engine | None:
    """None unless it is a pretrained model's file."""
    if not (known := find_by_file(path)):
        return None
    from tfface.runtime.engines.int8_chain import to_int8_tflite
    from tfface.runtime.engines.litert import LiteRTEngine

    return LiteRTEngine(path, threads, input, content=to_int8_tflite(path, FACE_SIZE), sha256=known.file.sha256)


def open_engine(path: Path, threads: int, input: str | None = None, int8: bool = False) -> Engine:
    """Opens a run's folder, an exported file, or someone else's embedder with `input` as its preprocessing."""
    check_model_path(path)
    parse_input(input)
    engine = (_open_in_int8(path, threads, input) if int8 else None) or _open(path, threads, input)
    if input and not engine.foreign:
        raise InputError(f"{path}: records its own preprocessing; leave out --input")
    return engine


def read_info(path: Path, input: str | None = None) -> ModelInfo:
    check_model_path(path)
    return Run(path).info() if path.is_dir() else _open(path, 1, input).info
