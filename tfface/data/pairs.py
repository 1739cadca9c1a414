"""Pairs of faces to verify."""

import os
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tfface.data.faces import digest_files
from tfface.data.folders import list_images
from tfface.data.tables import SEPARATORS, split_line
from tfface.errors import InputError, first_few
from tfface.files import read_lines

DEFAULT_FOLDS = 10


@dataclass(frozen=True)
class Pairs:
    """`indices` is (pairs, 2), into `images` and `people`. The folds are contiguous runs of pairs."""

    images: list[str]
    people: list[str]
    indices: np.ndarray
    folds: int

    @property
    def labels(self) -> np.ndarray:
        """A number for each image's person."""
        return np.unique(self.people, return_inverse=True)[1]

    @property
    def same(self) -> np.ndarray:
        first, second = self.labels[self.indices.T]
        return first == second

    def fingerprint(self) -> str:
        return f"{len(self.indices):,} pairs ({digest_files(self.people, self.images)})"


def _fields(path: Path, number: int, line: str) -> list[str]:
    # LFW uses tabs; editors turn them into spaces, and spreadsheets into commas or semicolons.
    cells = split_line(path, number, line, next((mark for mark in SEPARATORS if mark in line), " "))
    return [unicodedata.normalize("NFC", cell) for cell in cells if cell]


def _is_count(field: str) -> bool:
    return field.isdecimal() and len(field) < 10


def _parse_pair(path: Path, number: int, fields: list[str]) -> list[tuple[str, int]]:
    if len(fields) == 3:
        fields = [*fields[:2], fields[0], fields[2]]
    if len(fields) != 4 or not (_is_count(fields[1]) and _is_count(fields[3])):
        raise InputError(
            f"{path}, line {number}: expected 'name i j' or 'name i name j'; got {' '.join(fields)[:80]!r}"
        )
    return [(fields[0], int(fields[1])), (fields[2], int(fields[3]))]


def read_pairs(path: Path, available: Sequence[str], source: object) -> Pairs:
    """Reads LFW's pairs.txt. `name 4` is whichever of `available` is name/name_0004, with any suffix."""
    rows = [(number, fields) for number, line in read_lines(path) if (fields := _fields(path, number, line))]
    folds, promised = DEFAULT_FOLDS, None
    if rows and len(rows[0][1]) <= 2 and all(map(_is_count, rows[0][1])):
        *declared, each_kind = map(int, rows.pop(0)[1])
        promised = 2 * each_kind * (declared[0] if declared else 1)
        folds = declared[0] if declared and declared[0] > 1 else DEFAULT_FOLDS
    faces = [face for number, fields in rows for face in _parse_pair(path, number, fields)]
    if promised not in (None, len(rows)):
        raise InputError(f"{path}: its header promises {promised:,} pairs, but it has {len(rows):,}")

    index_of = {face: index for index, face in enumerate(dict.fromkeys(faces))}
    stems = [f"{person}/{person}_{number:04d}" for person, number in index_of]
    pairs = Pairs(
        _locate(stems, available, f"{path}: names images", source),
        [person for person, _ in index_of],
        np.array([index_of[face] for face in faces], int).reshape(-1, 2),
        min(folds, len(rows)),
    )
    if pairs.same.all() or not pairs.same.any():
        raise InputError(f"{path}: needs pairs of one person, and pairs of two people")
    return pairs


def _locate(stems: list[str], available: Sequence[str], subject: str, source: object) -> list[str]:
    matches: dict[str, list[str]] = {stem: [] for stem in stems}
    for name in available:
        matches.get(unicodedata.normalize("NFC", os.path.splitext(name)[0]), []).append(name)
    if missing := [stem for stem in stems if not matches[stem]]:
        raise InputError(f"{subject} that are not in {source}: {first_few(missing)}")
    if twins := next((found for found in matches.values() if len(found) > 1), None):
        raise InputError(f"{subject} that {source} has more than once: {first_few(twins)}")
    return [matches[stem][0] for stem in stems]


def read_pairs_in_folder(path: Path, folder: Path) -> Pairs:
    """Like `read_pairs`, with `images` as paths that can be opened."""
    pairs = read_pairs(path, list_images(folder), folder)
    return Pairs([os.path.join(folder, name) for name in pairs.images], pairs.people, pairs.indices, pairs.folds)
