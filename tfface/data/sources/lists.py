"""Lists of faces: a table of paths and, for a labeled set, identities."""

import itertools
import logging
from collections.abc import Iterator
from pathlib import Path

from tfface.core.errors import InputError, first_few
from tfface.core.files import iterate_lines
from tfface.core.folders import is_image
from tfface.data.tables import SEPARATORS, parse_table, split_line, tidy_name

log = logging.getLogger(__name__)

LIST_SUFFIXES = (".csv", ".tsv", ".txt")

_COLUMNS = ("path", "identity")
# The header is looked for this far, so that a long file without one is refused at once.
_MOST_TITLE_LINES = 100


def _readings(path: Path, number: int, line: str) -> list[tuple[str, list[str]]]:
    """The ways to part a line, likeliest first: (separator, cells in lower case). The last is as one column."""
    splits = [(mark, split_line(path, number, line.lower(), mark)) for mark in SEPARATORS + " "]
    return [split for split in splits if len(split[1]) > 1] + splits[:1]


def _rows(path: Path, labeled: bool) -> Iterator[tuple[int, dict[str, str]]]:
    required = _COLUMNS[: 1 + labeled]
    lines = itertools.dropwhile(lambda numbered: not numbered[1].strip(SEPARATORS + ' "'), iterate_lines(path))
    for place, (number, line) in enumerate(itertools.islice(lines, _MOST_TITLE_LINES)):
        for separator, cells in _readings(path, number, line):
            # A title may well have these words in it.
            is_header = cells == list(_COLUMNS) if separator == " " else set(required) <= set(cells)
            if is_header or (place == 0 and is_image(cells[0]) and len(cells) >= len(required)):
                header = [] if is_header else [(0, separator.join(_COLUMNS))]
                return parse_table(path, itertools.chain(header, [(number, line)], lines), required, (), separator)
    raise InputError(
        f"{path}: needs a header line with the column{'s' * labeled} {', '.join(required)}, "
        f"or a first line such as Ada/1.jpg{',Ada' * labeled}"
    )


def read_list(path: Path, labeled: bool) -> tuple[list[str], list[str]]:
    """Returns the paths, with forward slashes, and if `labeled` their identities. An image counts once."""
    identity_of: dict[str, str] = {}
    people: dict[str, str] = {}
    repeated = []
    for number, cells in _rows(path, labeled):
        name, written = cells["path"].replace("\\", "/"), cells.get("identity", "")
        if written not in people:
            people[written] = tidy_name(written)
        if name not in identity_of:
            identity_of[name] = people[written]
        elif identity_of[name] == people[written]:
            repeated.append(name)
        else:
            raise InputError(f"{path}, line {number}: gives {name} to {written}, and earlier to {identity_of[name]}")
    if not identity_of:
        raise InputError(f"{path}: lists no images")
    if repeated:
        log.warning("%s: using once the images that it lists again: %s", path, first_few(repeated))
    return list(identity_of), list(identity_of.values()) if labeled else []
