"""Writing files so that a crash leaves the old content or the new, never a part."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfface.core.errors import InputError

MAX_TEXT_BYTES = 256 * 2**20
MAX_LINE = 2**20
_BLOCK = 2**17


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a hidden path to write to, which becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # The suffix stays last because Keras, NumPy and the loaders choose a format by it.
    draft = path.with_name(f".{path.stem}.{os.getpid()}.draft{path.suffix}")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, content: dict[str, Any]) -> None:
    with atomic(path) as draft:
        draft.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def iterate_blocks(path: Path, most_bytes: int) -> Iterator[tuple[int, str]]:
    """Yields a text file in runs of whole lines, each with its first line's number."""
    if path.stat().st_size > most_bytes:
        raise InputError(f"{path}: is larger than the {most_bytes // 2**20:,} MB that such a file may be")
    number = 1
    try:
        with path.open(encoding="utf-8-sig") as file:
            while block := file.read(_BLOCK):
                rest, last = file.readline(MAX_LINE), number + block.count("\n")
                if len(rest) == MAX_LINE:
                    raise InputError(f"{path}, line {last}: has over {MAX_LINE:,} characters")
                yield number, block + rest
                number = last + 1
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text ({error.reason}); save it as UTF-8") from error


def iterate_lines(path: Path, most_bytes: int = MAX_TEXT_BYTES) -> Iterator[tuple[int, str]]:
    """Yields a text file's lines that are not blank, each with its line number."""
    for first, block in iterate_blocks(path, most_bytes):
        for number, line in enumerate(block.split("\n"), first):
            if line.strip():
                yield number, line


def check_version(path: Path, found: object, newest: int) -> None:
    """Refuses a stored file that a later release wrote."""
    if not isinstance(found, int) or not 1 <= found <= newest:
        raise InputError(f"{path}: has format version {found}, and this tfface reads up to {newest}; upgrade tfface")
