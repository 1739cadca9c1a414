"""Finds the images in a folder."""

import hashlib
import logging
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from tfface.core.errors import InputError, first_few
from tfface.core.images import FIRST_SUFFIXES, FORMAT_NAMES, IMAGE_SUFFIXES, UNREAD_SUFFIXES
from tfface.core.video import VIDEO_SUFFIXES

log = logging.getLogger(__name__)

# What archivers, file servers and Windows leave beside photos.
_CLUTTER = frozenset({"__macosx", "@eadir", "thumbs.db", "desktop.ini"})
_GENERATED = re.compile(r"\.\w+\.(style\d+|view_[^/]+)\.png$")

# What `tfface align --faces=all` adds to a photo's name, or to the digest of one that is too long.
_FURTHER_FACE = re.compile(r"(\.\w+)\.face\d+\1|~[0-9a-f]{16}\.face\d+\.")
_VIDEO_CROP = re.compile(r"\.track(\d+)\.(\d+)ms\.jpg")
# File systems take 255 bytes, and a crop's name adds to its source's.
_LONGEST_NAME, _LONGEST_VIDEO_NAME = 240, 220


def _shortened(name: str, most: int) -> str:
    folder, slash, file = name.rpartition("/")
    if len(os.fsencode(file)) > most:
        file = f"{file[:40]}~{hashlib.sha256(os.fsencode(file)).hexdigest()[:16]}"
    return f"{folder}{slash}{file}"


def further_face_name(photo: str, number: int) -> str:
    return f"{_shortened(photo, _LONGEST_NAME)}.face{number}{os.path.splitext(photo)[1]}"


def video_crop_name(video: str, track: int, seconds: float) -> str:
    return f"{_shortened(video, _LONGEST_VIDEO_NAME)}.track{track}.{round(seconds * 1000):08d}ms.jpg"


def is_video_crop(name: str) -> bool:
    return _VIDEO_CROP.search(name) is not None


def origin_of(name: str) -> tuple[str, str]:
    """The track and the frame that a crop's name tells. Crops of one track are one person; of one frame, two."""
    if match := _VIDEO_CROP.search(name):
        return f"{name[: match.start()]} {match[1]}", f"{name[: match.start()]} {match[2]}"
    return name, _FURTHER_FACE.sub(lambda match: match[1] or match[0], name, count=1)


def is_generated(name: str) -> bool:
    """Whether `tfface generate` gave an image this name."""
    return name.endswith(".png") and _GENERATED.search(name) is not None


def check_folder(path: Path) -> None:
    if not path.is_dir():
        raise InputError(f"{path}: {'is not a folder' if path.exists() else 'no such folder'}")


def _suffix(name: str) -> str:
    return name[name.rfind(".") :].lower()


def is_image(name: str) -> bool:
    return _suffix(name) in IMAGE_SUFFIXES


def _walk(folder: str, prefix: str = "", ancestors: tuple[tuple[int, int], ...] = ()) -> Iterator[list[str]]:
    """Yields the files of each folder, by their relative paths."""
    status = os.stat(folder)
    if (status.st_dev, status.st_ino) in ancestors:  # a link back up the tree
        return
    files, inner = [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            name = entry.name
            if name[0] != "." and name.lower() not in _CLUTTER:
                if entry.is_dir():
                    inner.append(name)
                else:
                    files.append(prefix + name)
    # Nearly in the final order, which makes sorting it all cheap.
    yield sorted(files)
    for name in sorted(inner):
        yield from _walk(os.path.join(folder, name), f"{prefix}{name}/", (*ancestors, (status.st_dev, status.st_ino)))


def holds_images(root: Path) -> bool:
    """Of the usual kinds: a GIF or TIFF beside a .rec does not make its folder one of faces."""
    return any(_suffix(name) in FIRST_SUFFIXES for names in _walk(str(root)) for name in names)


def list_images(root: Path, *, unread: bool = False, videos: bool = False) -> list[str]:
    """Returns the sorted paths of all images under `root`, relative to it, with forward slashes.

    `unread` adds those in formats that are not read, for a caller that lists what it skips. Else they are counted here.
    `videos` adds videos.
    """
    check_folder(root)
    images: list[str] = []
    others: list[str] = []
    wanted = IMAGE_SUFFIXES.union(UNREAD_SUFFIXES if unread else (), VIDEO_SUFFIXES if videos else ())
    for names in _walk(str(root)):
        for name in names:
            (images if _suffix(name) in wanted else others).append(name)
    if pictures := sorted(name for name in others if _suffix(name) in UNREAD_SUFFIXES):
        log.warning(
            "%s: skipping %d image(s) in camera raw or another format that tfface cannot read: %s",
            *(root, len(pictures), first_few(pictures)),
        )
    if rest := sorted(name for name in others if _suffix(name) not in UNREAD_SUFFIXES):
        log.warning("%s: ignoring what is not %s: %s", root, FORMAT_NAMES, first_few(rest))
    if not images:
        raise InputError(f"{root}: holds no {FORMAT_NAMES} images{', and no videos' * videos}")
    images.sort()
    return images


def list_footage(paths: Sequence[Path]) -> list[str]:
    """The files among `paths`, and the photos and videos under its folders, each once."""
    files: list[str] = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        names = list_images(path, unread=True, videos=True) if path.is_dir() else None
        files += [os.path.join(path, name) for name in names] if names else [str(path)]
    return list({os.path.abspath(file): file for file in files}.values())


def without_bystanders(names: Sequence[str], source: object) -> list[str]:
    """Leaves out the further faces of a photo whose main face is there or of a video, and what was made from them."""
    matches = {name: match for name in names if ".face" in name and (match := _FURTHER_FACE.search(name))}
    present = set(names) if matches else set()
    further = {
        name for name, match in matches.items() if not match[1] or _FURTHER_FACE.sub(r"\1", name, count=1) in present
    }
    further |= {name for name in names if ".track" in name and (crop := _VIDEO_CROP.search(name)) and crop[1] != "1"}
    if further:
        log.warning("%s: ignoring the faces beside each photo's main one: %s", source, first_few(sorted(further)))
    return [name for name in names if name not in further]


def list_labeled(root: Path, *, footage: bool = False) -> list[str]:
    """The images that a person's folder vouches for. `footage` adds videos, and images that cannot be read."""
    names = without_bystanders(list_images(root, unread=footage, videos=footage), root)
    if loose := [name for name in names if "/" not in name]:
        log.warning("%s: ignoring images that are in no person's folder: %s", root, first_few(loose))
    return [name for name in names if "/" in name]


def identity_of(name: str) -> str:
    """The first folder of a relative path. macOS stores accents decomposed, so they are composed here."""
    return unicodedata.normalize("NFC", name.partition("/")[0])
