"""Writing files so that a crash leaves the old content or the new, never a part."""

import contextlib
import itertools
import json
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfface.core.errors import InputError, is_out_of_memory

MAX_TEXT_BYTES = 256 * 2**20
MAX_LINE = 2**20
_BLOCK = 2**17
_LONG_NAME = 200


@contextlib.contextmanager
def writing(path: Path, draft: Path | None = None) -> Iterator[None]:
    """Makes the file's folders. A failure of the block removes them if they are empty, and its error names the file."""
    new = list(itertools.takewhile(lambda folder: not folder.exists(), path.parents))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except BaseException as error:
        for folder in new:
            with contextlib.suppress(OSError):
                folder.rmdir()
        # A failed write names no file, and the draft's name means nothing to the user.
        if isinstance(error, OSError) and (error.filename is None or str(error.filename) == str(draft)):
            cause = os.strerror(error.errno) if error.errno else f"cannot be written ({error})"
            raise OSError(error.errno, cause, str(path)) from error
        if (isinstance(error, KeyboardInterrupt) or is_out_of_memory(error)) and not hasattr(error, "__notes__"):
            error.add_note(f"{path} was not written")
        raise


@contextlib.contextmanager
def atomic(path: Path, *, sync: bool = True) -> Iterator[Path]:
    """Yields a hidden path to write to, which becomes `path` if the block succeeds. `sync` outlasts a power cut."""
    # The suffix stays last because Keras, NumPy and the loaders choose a format by it. The stem may fill a name.
    stem = path.stem if len(os.fsencode(path.name)) < _LONG_NAME else f"{zlib.crc32(os.fsencode(path.stem)):x}"
    draft = path.with_name(f".{stem}.{os.getpid()}.draft{path.suffix}")
    with writing(path, draft):
        try:
            yield draft
            if sync:
                with draft.open("rb+") as file:
                    os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


@contextlib.contextmanager
def all_or_none(folder: Path) -> Iterator[list[Path]]:
    """For work that cannot resume: a failure removes the files that the block has listed, and their folders."""
    files: list[Path] = []
    with writing(folder / "*"):
        try:
            yield files
        except BaseException:
            for file in files:
                with contextlib.suppress(OSError):
                    file.unlink()
                    for inner in file.relative_to(folder).parents[:-1]:
                        (folder / inner).rmdir()
            raise


def write_text(path: Path, text: str) -> None:
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")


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
    if not isinstance(found, int):
        raise InputError(f"{path}: is damaged: its format version, {found!r}, is not a whole number")
    if not 1 <= found <= newest:
        raise InputError(f"{path}: has format version {found}, and this tfface reads up to {newest}; upgrade tfface")
