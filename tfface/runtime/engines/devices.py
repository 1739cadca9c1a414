"""Where a model runs, and why it cannot run where it was asked to."""

from pathlib import Path
from typing import Literal, get_args

from tfface.core.errors import InputError

type Device = Literal["auto", "cpu", "gpu"]

_ONLY_ON = {"tflite": "cpu", "tensorrt": "gpu", None: "auto"}


def check_device(device: str, form: str | None, path: Path) -> None:
    """`form` is None for a run."""
    if device not in get_args(Device.__value__):
        raise InputError(f"device must be auto, cpu or gpu; got {device!r}")
    if device not in ("auto", _ONLY_ON.get(form, device)):
        raise InputError(f"{path}: cannot take --device={device}; export it to .onnx, which runs on either")
