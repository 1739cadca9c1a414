"""Where training faces come from: a folder, a list or a .rec."""

import itertools
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from tfface.core.errors import InputError, first_few
from tfface.core.folders import holds_images, identity_of, is_generated, list_images, list_labeled
from tfface.core.images import Box, Encoded
from tfface.core.progress import counted
from tfface.core.video import is_video
from tfface.data.crops.videos import VideoCutter
from tfface.data.sources.lists import LIST_SUFFIXES, read_list
from tfface.data.sources.recordio import has_magic
from tfface.data.sources.records import Records, check_records, open_records

log = logging.getLogger(__name__)

_USUAL_REC = "train.rec"


class Files:
    """Image files, with `paths` from `folder`. `names` stand for them in a fingerprint.

    Those in `held` were cut from videos, and are only in memory.
    """

    def __init__(
        self,
        folder: Path,
        paths: Sequence[str],
        names: Sequence[str],
        identities: Sequence[str] = (),
        boxes: Sequence[Box | None] = (),
        held: Mapping[str, bytes] | None = None,
    ) -> None:
        self._held = held or {}
        self._folder = str(folder)
        self._paths = paths
        self._names = names
        self._boxes = boxes
        self.identities = identities

    def __len__(self) -> int:
        return len(self._paths)

    def name(self, row: int) -> str:
        return os.path.join(self._folder, self._paths[row])

    def source(self, row: int) -> str | Encoded:
        content = self._held.get(self._paths[row])
        return Encoded(self.name(row), content) if content else self.name(row)

    def box(self, row: int) -> Box | None:
        return self._boxes[row] if self._boxes else None

    def signature(self, rows: np.ndarray) -> list[str]:
        return [self._names[row] for row in rows.tolist()]

    def generated(self) -> np.ndarray:
        return np.fromiter(map(is_generated, self._names), bool, len(self))


def _is_rec(path: Path) -> bool:
    return path.suffix.lower() == ".rec" or has_magic(path)


def check_source(path: Path) -> None:
    """Raises at once, whatever the size of the data, if `path` is nothing that faces can be loaded from."""
    if not path.exists():
        raise InputError(f"{path}: no such folder or file")
    if path.is_dir() or is_video(path):
        return
    if path.is_file() and _is_rec(path):
        check_records(path)
    elif not (path.is_file() and path.suffix.lower() in LIST_SUFFIXES):
        hint = "; give the .rec beside it" if path.suffix.lower() in (".idx", ".lst") else ""
        raise InputError(f"{path}: is not a folder, a video, a .rec, or a list ({', '.join(LIST_SUFFIXES)}){hint}")


def _open_footage(root: Path, names: list[str], cutter: VideoCutter | None) -> Files:
    held: dict[str, bytes] = {}
    if cutter and (videos := list(filter(is_video, names))):
        for video in counted(videos, "finding faces", "video"):
            crops, error = cutter.crops(root, video, "all")
            held |= crops
            if error:
                log.warning("Could not read %s", error)
        if not (names := sorted({*names, *held} - {*videos})):
            raise InputError(f"{first_few([root / video for video in videos])}: no face was found")
    return Files(root, names, names, held=held)


def _open_people(root: Path) -> Files:
    names = list_labeled(root)
    identities: list[str] = []
    for folder, run in itertools.groupby(name.partition("/")[0] for name in names):
        identities += [identity_of(folder)] * len(list(run))
    if names and all(name.count("/") > 1 for name in names):
        people = first_few(sorted(set(identities)))
        log.warning("%s: all images lie deeper than PERSON/; the people are %s", root, people)
    return Files(root, names, names, identities)


def _open_list(path: Path, labeled: bool) -> Files:
    paths, identities = read_list(path, labeled)
    # Without their folders, so that a run resumes after the images have moved.
    stems = (name.rpartition("/")[2] for name in paths)
    names = list(map("/".join, zip(identities, stems, strict=True)) if labeled else stems)
    return Files(path.parent, paths, names, identities)


def is_image_folder(path: Path) -> bool:
    return path.is_dir() and (not (path / _USUAL_REC).is_file() or holds_images(path))


def open_source(path: Path, labeled: bool, cutter: VideoCutter | None = None) -> Files | Records:
    """Unlabeled videos are read if there is a `cutter`."""
    check_source(path)
    if is_video(path) and not path.is_dir():
        if labeled or not cutter:
            raise InputError(f"{path}: only --unlabeled takes a video; cut its faces out with `tfface align`")
        return _open_footage(path.parent, [path.name], cutter)
    if not path.is_dir():
        return open_records(path, labeled) if _is_rec(path) else _open_list(path, labeled)
    if not is_image_folder(path):
        return open_records(path / _USUAL_REC, labeled)
    if (rec := path / _USUAL_REC).is_file():
        log.warning("%s: using the image files in this folder; to use the .rec instead, give %s", path, rec)
    return _open_people(path) if labeled else _open_footage(path, list_images(path, videos=bool(cutter)), cutter)
