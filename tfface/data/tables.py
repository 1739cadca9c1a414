"""Reads tables as editors and spreadsheets save them."""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path

from tfface.errors import InputError
from tfface.files import read_lines

SEPARATORS = "\t;,|"


def split_line(path: Path, number: int, line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error as error:
        raise InputError(f"{path}, line {number}: is not a row of a table ({error})") from error


def read_table(
    path: Path, required: Sequence[str], optional: Sequence[str] = ()
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yields (line number, cells) for each row below the header, which is the first line to name the columns."""
    lines = iter(read_lines(path))
    candidates = (
        ([cell.lower() for cell in split_line(path, number, line, separator)], separator)
        for number, line in lines
        for separator in SEPARATORS
    )
    header, separator = next((found for found in candidates if set(required) <= set(found[0])), ([], ""))
    if not header:
        raise InputError(f"{path}: has no header line with the columns {', '.join(required)}")
    columns = {name: header.index(name) for name in (*required, *optional) if name in header}
    if twice := [name for name in columns if header.count(name) > 1]:
        raise InputError(f"{path}: has the column {twice[0]} twice")

    for number, line in lines:
        row = split_line(path, number, line, separator)
        if any(row[len(header) :]):
            raise InputError(f"{path}, line {number}: has {len(row)} cells under {len(header)} columns")
        cells = {name: row[index] if index < len(row) else "" for name, index in columns.items()}
        empty = [name for name, cell in cells.items() if not cell]
        if empty and any(row):
            raise InputError(f"{path}, line {number}: has no {empty[0]}")
        if not empty and [cell.lower() for cell in cells.values()] != list(cells):
            yield number, cells
