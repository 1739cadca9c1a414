"""Finds the images in a folder."""

import logging
import os
import re
from pathlib import Path

from tfface.errors import InputError, first_few
from tfface.runtime.images import FORMAT_NAMES, IMAGE_SUFFIXES

log = logging.getLogger(__name__)

# What archivers, file servers and Windows leave beside photos.
_CLUTTER = frozenset({"__macosx", "@eadir", "thumbs.db", "desktop.ini"})


def is_generated(name: str) -> bool:
    """Whether `tfface generate` gave an image this name."""
    return re.search(r"\.\w+\.(style\d+|view_[^/]+)\.png$", name) is not None


def check_folder(path: Path) -> None:
    if not path.is_dir():
        raise InputError(f"{path}: {'is not a folder' if path.exists() else 'no such folder'}")


def list_images(root: Path) -> list[str]:
    """Returns the sorted paths of all images under `root`, relative to it, with forward slashes."""
    check_folder(root)
    images: list[str] = []
    others: list[str] = []

    def visit(folder: str, prefix: str, ancestors: tuple[tuple[int, int], ...]) -> None:
        status = os.stat(folder)
        if (status.st_dev, status.st_ino) in ancestors:  # a link back up the tree
            return
        with os.scandir(folder) as entries:
            for entry in entries:
                name = entry.name.lower()
                if name.startswith(".") or name in _CLUTTER:
                    continue
                if entry.is_dir():
                    visit(entry.path, f"{prefix}{entry.name}/", (*ancestors, (status.st_dev, status.st_ino)))
                else:
                    is_image = name[name.rfind(".") :] in IMAGE_SUFFIXES
                    (images if is_image else others).append(prefix + entry.name)

    visit(str(root), "", ())
    if others:
        log.warning("%s: ignoring what is not %s: %s", root, FORMAT_NAMES, first_few(sorted(others)))
    if not images:
        raise InputError(f"{root}: holds no {FORMAT_NAMES} images")
    return sorted(images)
