"""Errors that a user can fix, which the command line shows without a traceback."""

import importlib.util
from collections.abc import Sequence


class InputError(ValueError):
    """A wrong file, folder or option. The message names it and gives the cause."""


class MissingExtraError(ImportError):
    """The job needs libraries that the base install leaves out."""


def detached(error: InputError) -> InputError:
    """The same error without its traceback, whose frames hold images and streams."""
    return type(error)(*error.args)


_EXTRA_MODULES = {
    "train": (
        "tensorflow",
        "keras",
        "tensorboard",
        "matplotlib",
        "jinja2",
        "filelock",
        "safetensors",
        "scipy",
        "sklearn",
    ),
    "export": ("tensorflow", "keras", "tf2onnx", "onnx", "onnxruntime"),
    "onnx": ("onnxruntime",),
    "tensorrt": ("cuda",),
}


def require_extra(extra: str, job: str) -> None:
    """Raises, with the install line, unless the extra is there. Imports nothing, so it is quick."""
    missing = [name for name in _EXTRA_MODULES[extra] if importlib.util.find_spec(name) is None]
    if missing:
        raise MissingExtraError(
            f'{job} needs {", ".join(missing)}. In the tfface checkout, run: pip install ".[{extra}]"'
        )


def first_few(names: Sequence[object], most: int = 3) -> str:
    """Lists a few names for a message, and counts the rest."""
    shown = ", ".join(str(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
