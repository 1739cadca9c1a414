"""Reads tables as editors and spreadsheets save them: with any separator, below titles, and with empty rows."""

import csv
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from tfface.core.errors import InputError
from tfface.core.files import MAX_TEXT_BYTES, iterate_blocks, iterate_lines
from tfface.core.folders import is_image

#: Likeliest first, as a comma or a space may well be part of a name.
SEPARATORS = "\t;,| "
# So that a long file with no table in it is refused at once.
_MOST_TITLE_LINES = 100
_PUNCTUATION = SEPARATORS + '"'
_TO_SPACES = str.maketrans(dict.fromkeys(_PUNCTUATION, " "))
_NUMBER = re.compile(r"[-+\d.eE]+")


def tidy_name(cell: str) -> str:
    """So that a doubled or no-break space, or an accent stored apart, makes no new person or group."""
    return unicodedata.normalize("NFC", " ".join(cell.split()))


def bad_row(path: Path, number: int, expected: str, cells: list[str]) -> InputError:
    return InputError(f"{path}, line {number}: expected {expected}; got {' '.join(cells)[:80]!r}")


def _split(path: Path, number: int, line: str, separator: str, below: Iterable[tuple[int, str]] | None) -> list[str]:
    """The cells of the row that starts on `line`. A quoted cell may go on into the lines `below`."""
    # The same cells, without setting up a parser for each of a million lines.
    if '"' not in line and separator != " ":
        return list(map(str.strip, line.split(separator)))
    try:
        cells = next(csv.reader([line + "\n"], delimiter=separator, skipinitialspace=True))
        if below is not None and cells[-1].endswith("\n"):
            # Strictly, or a stray quote would take in every row up to the next quote.
            lines = (text + "\n" for _, text in itertools.chain([(number, line)], below))
            cells = next(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise InputError(f"{path}, line {number}: has a quote that is not closed, or a huge cell ({error})") from error
    return list(map(str.strip, cells))


def read_rows(
    path: Path, start: int = 1, separator: str = "", most_bytes: int = MAX_TEXT_BYTES
) -> Iterator[tuple[int, list[str]]]:
    """Yields (line number, cells) from the line `start` on. With no `separator`, each row has its own."""
    lines = iterate_lines(path, most_bytes)
    for number, line in lines:
        if number >= start:
            mark = separator or next((mark for mark in SEPARATORS if mark in line), " ")
            if any(cells := _split(path, number, line, mark, lines)):
                yield number, cells


def opening_rows(path: Path, most_bytes: int = MAX_TEXT_BYTES) -> Iterator[tuple[int, str, list[str]]]:
    """Yields (line number, separator, cells in lower case) for each way to part each line that may start a table."""
    lines = ((number, line) for number, line in iterate_lines(path, most_bytes) if line.strip(_PUNCTUATION))
    for number, line in itertools.islice(lines, _MOST_TITLE_LINES):
        readings = [(number, mark, _split(path, number, line.lower(), mark, None)) for mark in SEPARATORS]
        # The last is as one column.
        yield from [reading for reading in readings if len(reading[2]) > 1] + readings[:1]


def _below_header(
    path: Path, required: Sequence[str], implied: Sequence[str]
) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    top = 0
    for number, separator, cells in opening_rows(path):
        top = top or number
        if set(required) & set(cells):
            rows = read_rows(path, number, separator)
            header = [name.lower() for name in next(rows)[1]]
            # A title may well have the columns' names among its words.
            if header == list(implied) or (separator != " " and set(required) <= set(header)):
                return header, rows
        if implied and number == top and is_image(cells[0]) and len(cells) >= len(required):
            return list(implied), read_rows(path, number, separator)
    advice = ", nor does its first line have them in that order" if implied else ""
    raise InputError(f"{path}: has no header line with the columns {', '.join(required)}{advice}")


def read_table(
    path: Path, required: Sequence[str], optional: Sequence[str] = (), implied: Sequence[str] = ()
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yields (line number, cells by column) for each row below the header, the first line to name the columns.

    A table that starts with an image's path needs no header, if there are `implied` columns.
    """
    header, rows = _below_header(path, required, implied)
    columns = {name: header.index(name) for name in (*required, *optional) if name in header}
    if twice := [name for name in columns if header.count(name) > 1]:
        raise InputError(f"{path}: has the column {twice[0]} twice")

    for number, row in rows:
        if len(row) != len(header):
            if any(row[len(header) :]):
                raise InputError(f"{path}, line {number}: has {len(row)} cells under {len(header)} columns")
            row += [""] * (len(header) - len(row))
        cells = {name: row[index] for name, index in columns.items()}
        if not all(cells.values()):
            raise InputError(f"{path}, line {number}: has no {next(name for name in cells if not cells[name])}")
        # Tables that were joined repeat their header.
        if list(map(str.lower, cells.values())) != list(cells):
            yield number, cells


def _is_mostly_numbers(cells: list[str]) -> bool:
    """As is a damaged first row, which must not pass for a title."""
    words = " ".join(cells).translate(_TO_SPACES).split()
    return 2 * sum(bool(_NUMBER.fullmatch(word)) for word in words) >= len(words) > 0


def _parse(lines: list[str], row: np.dtype) -> np.ndarray | None:
    try:
        return np.loadtxt(lines, row, comments=None, ndmin=1) if any(map(str.strip, lines)) else np.empty(0, row)
    except ValueError:
        return None


def read_array(path: Path, row: np.dtype, expected: str, most_bytes: int) -> np.ndarray:
    """Millions of lines that are mostly numbers, each as a structured `row`. `expected` describes one, for messages."""
    start = next((number for number, _, cells in opening_rows(path, most_bytes) if _is_mostly_numbers(cells)), None)
    if start is None:
        raise InputError(f"{path}: has no line with {expected}")
    blocks = []
    for first, text in iterate_blocks(path, most_bytes):
        lines = text.translate(_TO_SPACES).split("\n")[max(start - first, 0) :]
        if (rows := _parse(lines, row)) is None:
            bad = next(place for place, line in enumerate(lines) if _parse([line], row) is None)
            raise bad_row(path, max(start, first) + bad, expected, lines[bad].split())
        blocks.append(rows)
    return np.concatenate(blocks)
