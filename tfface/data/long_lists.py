"""Reads lists of millions of lines, a block at a time."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tfface.core.errors import InputError
from tfface.data.tables import SEPARATORS

MAX_LIST_BYTES = 2**29
MAX_LINE = 2**14

_BLOCK = 2**17
_TO_SPACES = str.maketrans(dict.fromkeys(SEPARATORS + '"', " "))
_NUMBER = re.compile(r"[-+\d.eE]+")


def read_blocks(path: Path, most_bytes: int = MAX_LIST_BYTES) -> Iterator[tuple[int, list[str]]]:
    """Yields (the first one's number, lines), with quotes and every kind of separator turned into spaces."""
    if path.stat().st_size > most_bytes:
        raise InputError(f"{path}: is larger than the {most_bytes // 2**20:,} MB that this list may be")
    number = 1
    try:
        with path.open(encoding="utf-8-sig") as file:
            while block := file.read(_BLOCK):
                rest = file.readline(MAX_LINE)
                lines = (block + rest).translate(_TO_SPACES).removesuffix("\n").split("\n")
                if len(rest) == MAX_LINE:
                    raise InputError(f"{path}, line {number + len(lines) - 1}: has over {MAX_LINE:,} characters")
                yield number, lines
                number += len(lines)
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text ({error.reason}); save it as UTF-8") from error


def bad_line(path: Path, number: int, line: str, expected: str) -> InputError:
    return InputError(f"{path}, line {number}: expected {expected}; got {line.strip()[:80]!r}")


def _is_heading(line: str) -> bool:
    """Mostly words. A damaged first row is mostly numbers, and must not pass for a title."""
    cells = line.split()
    return not cells or 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) < len(cells)


def _parse(lines: list[str], row: np.dtype) -> np.ndarray | None:
    if not any(map(str.strip, lines)):
        return np.empty(0, row)
    try:
        return np.loadtxt(lines, row, comments=None, ndmin=1)
    except ValueError:
        return None


def read_rows(path: Path, row: np.dtype, expected: str) -> np.ndarray:
    """One structured `row` a line, below any title or header. `expected` describes a line, for messages."""
    blocks: list[np.ndarray] = []
    for number, lines in read_blocks(path):
        start = 0 if blocks else next((i for i, line in enumerate(lines) if not _is_heading(line)), len(lines))
        rows = _parse(lines[start:], row)
        if rows is None:
            bad = next(i for i in range(start, len(lines)) if _parse([lines[i]], row) is None)
            raise bad_line(path, number + bad, lines[bad], expected)
        if len(rows):
            blocks.append(rows)
    if not blocks:
        raise InputError(f"{path}: has no line with {expected}")
    return np.concatenate(blocks)
