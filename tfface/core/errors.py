"""Errors that a user can fix, which the command line shows without a traceback."""

import errno
import importlib.util
import re
from collections.abc import Sequence


class InputError(ValueError):
    """A wrong file, folder or option. The message names it and gives the cause."""


class DivergedError(InputError):
    """A run's losses or weights stopped being finite."""


class MissingExtraError(ImportError):
    """The job needs libraries that the base install leaves out."""


def detached(error: InputError) -> InputError:
    """The same error without its traceback, whose frames hold images and streams."""
    return type(error)(*error.args)


# How OpenCV, libjpeg, TensorFlow, LiteRT, onnxruntime and the loader of libraries say it.
_NO_MEMORY = re.compile(
    r"insufficient memory|out of memory|\bOOM when|bad_alloc|(failed to|cannot) allocate|failed to map segment",
    re.IGNORECASE,
)


def is_out_of_memory(error: BaseException) -> bool:
    """Libraries report it as errors of many types."""
    if isinstance(error, OSError) and error.errno:
        return error.errno == errno.ENOMEM
    return isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)) is not None


_EXTRA_MODULES = {
    "train": (
        "tensorflow",
        "keras",
        "tensorboard",
        "matplotlib",
        "jinja2",
        "safetensors",
        "scipy",
        "sklearn",
    ),
    "export": ("tensorflow", "keras", "tf2onnx"),
    "heic": ("pillow_heif",),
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
