"""Reads the pair protocols that name their images: LFW's, CPLFW's, CFP's, and a plain table."""

import itertools
import logging
import posixpath
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tfface.core.errors import InputError
from tfface.core.files import iterate_lines
from tfface.core.folders import identity_of
from tfface.core.images import IMAGE_SUFFIXES
from tfface.data.protocols.folds import DEFAULT_FOLDS
from tfface.data.tables import SEPARATORS, bad_row, opening_rows, read_rows, read_table

log = logging.getLogger(__name__)

#: How many of a path's last parts name an image, where it may lie at any depth. CFP's are PERSON/frontal/NUMBER.
NAME_DEPTHS = {"cfp": 3, "cplfw": 1}

_COLUMNS = ("path1", "path2", "same")
_VERDICTS = dict.fromkeys(("1", "1.0", "true", "yes"), True) | dict.fromkeys(("0", "0.0", "false", "no"), False)
_NAMES_AN_IMAGE = re.compile(rf"({'|'.join(map(re.escape, IMAGE_SUFFIXES))})(?![^\s\"{SEPARATORS}])", re.IGNORECASE)
_PERSON_AND_NUMBER = re.compile(r"[^/\\]+_\d+\.\w+")
_OPENING_LINES = 20


@dataclass(frozen=True)
class PairList:
    """`names` has two entries for each of `same`. Only a table's have suffixes, and only it has no `person_of`."""

    protocol: Literal["lfw", "cplfw", "cfp", "table"]
    names: list[str]
    same: list[bool]
    person_of: dict[str, str] = field(default_factory=dict)
    #: None unless the file gives them.
    folds: int | None = None


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    # Editors line fields up with more tabs, and spreadsheets fill short rows with empty cells.
    return ((number, [cell for cell in cells if cell]) for number, cells in read_rows(path))


def _is_count(text: str) -> bool:
    return text.isdecimal() and len(text) < 10


def _lfw_faces(path: Path, number: int, fields: list[str]) -> list[tuple[str, int]]:
    faces = [*fields[:2], fields[0], fields[2]] if len(fields) == 3 else fields
    if len(faces) != 4 or not (_is_count(faces[1]) and _is_count(faces[3])):
        raise bad_row(path, number, "'name i j' or 'name i name j'", fields)
    return [(unicodedata.normalize("NFC", faces[at]), int(faces[at + 1])) for at in (0, 2)]


def _read_lfw(path: Path, rows: list[tuple[int, list[str]]]) -> PairList:
    folds, promised = 1, None
    if rows and len(rows[0][1]) <= 2 and all(map(_is_count, rows[0][1])):
        folds, each_kind = [1, *map(int, rows.pop(0)[1])][-2:]
        promised = 2 * each_kind * folds
    faces = [face for number, fields in rows for face in _lfw_faces(path, number, fields)]
    if promised not in (None, len(rows)):
        raise InputError(f"{path}: its header promises {promised:,} pairs, but it has {len(rows):,}")
    names = [f"{person}/{person}_{number:04d}" for person, number in faces]
    people = [person for person, _ in faces]
    same = [first == second for first, second in zip(people[::2], people[1::2], strict=True)]
    return PairList("lfw", names, same, dict(zip(names, people, strict=True)), folds if folds > 1 else None)


def _read_cplfw(path: Path) -> PairList:
    """Two lines a pair, each an image and 0 for two people. For one person CPLFW has 1, and CALFW 1 to 10."""
    rows = list(itertools.dropwhile(lambda row: not _NAMES_AN_IMAGE.search(" ".join(row[1])), _rows(path)))
    for place, (number, fields) in enumerate(rows):
        if len(fields) != 2 or not _is_count(fields[1]) or not _PERSON_AND_NUMBER.fullmatch(fields[0]):
            raise bad_row(path, number, "an image such as Ada_1.jpg, then 1 for one person or 0 for two", fields)
        if place % 2 and int(fields[1]) != int(rows[place - 1][1][1]):
            raise InputError(f"{path}, line {number}: ends a pair, but its number is not that of the line before")
    if len(rows) % 2:
        raise InputError(f"{path}, line {rows[-1][0]}: starts a pair that has no second line")
    stems = [unicodedata.normalize("NFC", fields[0].rpartition(".")[0]) for _, fields in rows]
    names = [f"{stem.rpartition('_')[0]}/{stem}" for stem in stems]
    same = [int(fields[1]) > 0 for _, fields in rows[::2]]
    # Lost lines shift every later pair. A few odd ones may be one person's name in two spellings.
    odd = [
        rows[2 * pair][0]
        for pair, one in enumerate(same)
        if one != (identity_of(names[2 * pair]) == identity_of(names[2 * pair + 1]))
    ]
    if len(odd) > len(same) / 100:
        raise InputError(f"{path}: in {len(odd):,} pairs, from line {odd[0]} on, the names contradict the number")
    return PairList("cplfw", names, same, {name: identity_of(name) for name in names})


def _cfp_images(path: Path) -> dict[int, str]:
    names: dict[int, str] = {}
    for number, fields in _rows(path):
        parts = posixpath.splitext(fields[-1].replace("\\", "/"))[0].split("/")
        if len(fields) != 2 or not _is_count(fields[0]) or len(parts) < NAME_DEPTHS["cfp"]:
            raise bad_row(path, number, "a number and a path, as in '1 ../Data/Images/001/frontal/01.jpg'", fields)
        name = "/".join(parts[-NAME_DEPTHS["cfp"] :])
        if names.setdefault(int(fields[0]), name) != name:
            raise InputError(f"{path}, line {number}: gives the number {fields[0]} to a second image")
    return names


def _cfp_pairs(path: Path, sides: list[dict[int, str]], same: bool) -> Iterator[list[str]]:
    for number, fields in _rows(path):
        if len(fields) != 2 or not all(map(_is_count, fields)):
            raise bad_row(path, number, "'i,j'", fields)
        pair = [side.get(int(text), "") for side, text in zip(sides, fields, strict=True)]
        if not all(pair):
            raise InputError(f"{path}, line {number}: names image {fields[pair.index('')]}, which its Pair_list lacks")
        if (identity_of(pair[0]) == identity_of(pair[1])) != same:
            raise InputError(
                f"{path}, line {number}: {' and '.join(pair)} are {'two people' if same else 'one person'}"
            )
        yield pair


def _read_cfp(split: Path) -> PairList:
    poses = split.resolve().name.upper()
    folds = sorted(folder for folder in split.iterdir() if folder.name.isdecimal())
    if poses not in ("FF", "FP") or len(folds) < 2:
        raise InputError(
            f"{split}: a folder of pairs must be CFP's Protocol/Split/FF or Protocol/Split/FP, with its numbered folds"
        )
    sides = [_cfp_images(split.resolve().parent.parent / f"Pair_list_{pose}.txt") for pose in poses]
    names: list[str] = []
    same: list[bool] = []
    for done, fold in enumerate(folds):
        before = len(same)
        for file, verdict in (("same.txt", True), ("diff.txt", False)):
            for pair in _cfp_pairs(fold / file, sides, verdict):
                names += pair
                same.append(verdict)
        if done * (len(same) - before) != before:
            raise InputError(f"{fold}: has {len(same) - before:,} pairs, and {folds[0]} has {before // done:,}")
    if len(folds) != DEFAULT_FOLDS:
        log.warning("%s: has %d folds, and CFP has %d", split, len(folds), DEFAULT_FOLDS)
    return PairList("cfp", names, same, {name: identity_of(name) for name in names}, len(folds))


def _read_table(path: Path, rows: Iterator[tuple[int, list[str]]]) -> PairList:
    pairs, same = [], []
    for number, fields in rows:
        if len(fields) != len(_COLUMNS) or fields[2].lower() not in _VERDICTS:
            raise bad_row(path, number, "two paths, then 1 for one person or 0 for two", fields)
        pairs.append([posixpath.normpath(name.replace("\\", "/")) for name in fields[:2]])
        same.append(_VERDICTS[fields[2].lower()])
    return PairList("table", [name for pair in pairs for name in pair], same)


def read_pair_list(path: Path) -> PairList:
    """A folder is CFP's. A file is LFW's if it names no image file, CPLFW's if one a line, and otherwise a table."""
    if path.is_dir():
        return _read_cfp(path)
    opening = [line for _, line in itertools.islice(iterate_lines(path), _OPENING_LINES)]
    if not any(_COLUMNS[0] in line.lower() for line in opening):
        most_images = max((len(_NAMES_AN_IMAGE.findall(line)) for line in opening), default=0)
        if most_images < 2:
            return _read_cplfw(path) if most_images else _read_lfw(path, list(_rows(path)))
    if len(_NAMES_AN_IMAGE.findall(" ".join(next(opening_rows(path))[2]))) > 1:
        return _read_table(path, _rows(path))
    table = read_table(path, _COLUMNS)
    return _read_table(path, ((number, [cells[name] for name in _COLUMNS]) for number, cells in table))
