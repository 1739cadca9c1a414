"""What several workflows open or check."""

import contextlib
import os
from pathlib import Path
from typing import Any

from tfface.core.errors import InputError
from tfface.core.pretrained import locate_model, names_pretrained
from tfface.core.quiet import silenced
from tfface.runtime.aligner import Aligner
from tfface.runtime.model import Model


def open_model[ModelT: Model](cls: type[ModelT], path: Path | None, threads: int = 0, **options: Any) -> ModelT:
    # LiteRT announces its delegate from C++. onnxruntime is quiet, and a download or a warning should be seen.
    is_quiet = path is None or names_pretrained(path) or path.suffix.lower() == ".onnx"
    if options.get("int8") and names_pretrained(path) and not options.get("input"):
        path, is_quiet = locate_model(path), False
    with contextlib.nullcontext() if is_quiet else silenced():
        opener: Any = cls  # only an embedder has a default
        return opener(path, threads or None, **options)


def open_aligner(detector: Path | None) -> Aligner | None:
    """A detector that the user names is checked at once. The published one waits until a photo needs it."""
    return Aligner(detector) if detector else None


def check_output(path: Path, *suffixes: str, flag: str = "--out") -> None:
    """Fails now what would otherwise fail after the work. With `suffixes` it is a file, of any kind for ""."""
    if any(suffixes) and path.suffix.lower() not in suffixes:
        raise InputError(f"{path}: {flag} must end in {' or '.join(suffixes)}")
    if path.exists() and path.is_dir() == bool(suffixes):
        raise InputError(f"{path}: {flag} must be a {'file' if suffixes else 'folder'}")
    home = next(folder for folder in (path, *path.absolute().parents)[bool(suffixes) :] if folder.exists())
    if not (home.is_dir() and os.access(home, os.W_OK)):
        raise InputError(f"{path}: cannot be written, as {home} is not a folder that you may write in")


def check_outside(out: Path, folder: Path, flag: str = "--out") -> None:
    """Images written inside an input folder would be read as input next time."""
    if out.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{out}: {flag} must be outside the input folder {folder}")
