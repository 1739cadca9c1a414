"""Reads which of a user's groups each person or face of some pairs is in."""

import collections
import logging
import os
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tfface.core.errors import InputError, first_few
from tfface.core.images import IMAGE_SUFFIXES, Encoded
from tfface.data.protocols.pairs import Pairs
from tfface.data.tables import read_table, tidy_name

log = logging.getLogger(__name__)

MOST_GROUPS = 100
_KEY_COLUMNS = ("path", "person", "identity")


@dataclass(frozen=True)
class Groups:
    names: list[str]
    #: For each image of the pairs, its index into `names`, or -1 if it is in no group.
    of_face: np.ndarray


def _path_key(path: str, by_suffix: bool) -> str:
    """Unless `by_suffix`, without the suffix, which copies of one set of faces need not share."""
    path = os.path.normpath(unicodedata.normalize("NFC", path).replace("\\", "/")).replace(os.sep, "/")
    stem, suffix = os.path.splitext(path)
    return stem if suffix.lower() in IMAGE_SUFFIXES and not by_suffix else path


def _read_rows(path: Path, by_suffix: bool) -> tuple[str, dict[str, str]]:
    """Returns the column that names faces, and the group of each of its values."""
    column = ""
    group_of: dict[str, str] = {}
    spellings: dict[str, str] = {}
    for number, cells in read_table(path, ["group"], _KEY_COLUMNS):
        column = next((name for name in _KEY_COLUMNS if name in cells), "")
        if not column:
            raise InputError(f"{path}: needs a column named person or path, beside group")
        key, group = cells[column], tidy_name(cells["group"])
        group = spellings.setdefault(group.casefold(), group)
        earlier = group_of.setdefault(_path_key(key, by_suffix) if column == "path" else tidy_name(key), group)
        if earlier != group:
            raise InputError(f"{path}, line {number}: puts {key} in {group}, and an earlier line in {earlier}")
    if not group_of:
        raise InputError(f"{path}: has no rows below its header")
    return column, group_of


def _match_paths(path: Path, images: list[str], known: dict[str, str], by_suffix: bool) -> list[str]:
    """For each image, the longest ending of its path that is `known`, or an empty string."""

    def endings(image: str) -> Iterator[str]:
        parts = _path_key(os.path.abspath(image), by_suffix).split("/")
        return ("/".join(parts[start:]) for start in range(len(parts)))

    keys = [next((ending for ending in endings(image) if ending in known), "") for image in images]
    for key, count in collections.Counter(keys).items():
        if key and count > 1:
            fitting = [image for image, found in zip(images, keys, strict=True) if found == key]
            raise InputError(f"{path}: {key} fits more than one face ({first_few(fitting)}); add its folders")
    return keys


def read_groups(path: Path, pairs: Pairs) -> Groups:
    """Reads a table of `person` or `path`, and `group`. It may name more people than the pairs have, or fewer."""
    faces = [str(image) for image in pairs.images]
    by_suffix = len({_path_key(face, False) for face in faces}) < len(faces)
    column, group_of = _read_rows(path, by_suffix)
    if all(isinstance(image, Encoded) for image in pairs.images) and (column == "path" or not pairs.people):
        advice = "use the columns person and group" if pairs.people else "leave out --groups"
        raise InputError(f"{path}: faces out of a .bin or .rec have no paths to look up; {advice}")
    if column == "path":
        keys = _match_paths(path, faces, group_of, by_suffix)
    elif pairs.people:
        faces = keys = list(map(tidy_name, pairs.people))
    else:
        raise InputError(f"{path}: names people, and the pairs do not; use the columns path and group")

    names = sorted({group_of[key] for key in keys if key in group_of}, key=str.casefold)
    if not names:
        raise InputError(f"{path}: has {first_few(list(group_of), 1)}, none in the pairs, which have {faces[0]}")
    if len(names) > MOST_GROUPS:
        raise InputError(f"{path}: has {len(names):,} groups, and a report takes up to {MOST_GROUPS}")
    if missing := sorted({face for face, key in zip(faces, keys, strict=True) if key not in group_of}):
        log.warning("%s: gives no group for %s", path, first_few(missing))
    index_of = {name: index for index, name in enumerate(names)}
    return Groups(names, np.array([index_of[group_of[key]] if key in group_of else -1 for key in keys]))
