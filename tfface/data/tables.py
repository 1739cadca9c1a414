"""Reads tables as editors and spreadsheets save them."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tfface.core.errors import InputError
from tfface.core.files import read_lines

SEPARATORS = "\t;,|"

_NEEDS_PARSER = re.compile(r'["\r\n]')


def tidy_name(cell: str) -> str:
    """So that a doubled or no-break space, or an accent stored apart, makes no new person or group."""
    return unicodedata.normalize("NFC", " ".join(cell.split()))


def split_line(path: Path, number: int, line: str, separator: str) -> list[str]:
    # The same cells, without setting up a parser for each of a million lines.
    if separator != " " and 0 < len(line) < csv.field_size_limit() and not _NEEDS_PARSER.search(line):
        return list(map(str.strip, line.split(separator)))
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error as error:
        raise InputError(f"{path}, line {number}: is not a row of a table ({error})") from error


def read_table(
    path: Path, required: Sequence[str], optional: Sequence[str] = ()
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yields (line number, cells) for each row below the header, which is the first line to name the columns."""
    yield from parse_table(path, read_lines(path), required, optional)


def parse_table(
    path: Path,
    lines: Iterable[tuple[int, str]],
    required: Sequence[str],
    optional: Sequence[str] = (),
    separators: str = SEPARATORS,
) -> Iterator[tuple[int, dict[str, str]]]:
    """`read_table`, on numbered lines."""
    lines = iter(lines)
    candidates = (
        ([cell.lower() for cell in split_line(path, number, line, separator)], separator)
        for number, line in lines
        for separator in separators
    )
    header, separator = next((found for found in candidates if set(required) <= set(found[0])), ([], ""))
    if not header:
        raise InputError(f"{path}: has no header line with the columns {', '.join(required)}")
    columns = {name: header.index(name) for name in (*required, *optional) if name in header}
    if twice := [name for name in columns if header.count(name) > 1]:
        raise InputError(f"{path}: has the column {twice[0]} twice")

    for number, line in lines:
        row = split_line(path, number, line, separator)
        if len(row) != len(header):
            if any(row[len(header) :]):
                raise InputError(f"{path}, line {number}: has {len(row)} cells under {len(header)} columns")
            row += [""] * (len(header) - len(row))
        cells = {name: row[index] for name, index in columns.items()}
        if not all(cells.values()):
            if any(row):
                raise InputError(f"{path}, line {number}: has no {next(name for name in cells if not cells[name])}")
        elif list(map(str.lower, cells.values())) != list(cells):
            yield number, cells
