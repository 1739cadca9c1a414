"""The record of which crops in a folder were cut from which photos, so that no other file is ever touched."""

import contextlib
import hashlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tfface.core.errors import InputError
from tfface.core.files import check_version, writing

FORMAT_VERSION = 1
#: Hidden, so that the folder around it holds nothing but images.
FOLDER = ".tfface-align"
_MOST_CROP_BYTES = 2**17

# Names are bytes, as a file's need not be UTF-8.
_SCHEMA = f"""
BEGIN;
CREATE TABLE source (folder BLOB NOT NULL);
CREATE TABLE photos (name BLOB NOT NULL PRIMARY KEY, size INTEGER, modified INTEGER, settings TEXT);
CREATE TABLE crops (photo BLOB, name BLOB NOT NULL, size INTEGER NOT NULL, digest BLOB, PRIMARY KEY (photo, name));
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class Stamp(NamedTuple):
    """All that a photo's crops depend on."""

    size: int
    modified: int
    settings: str


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:16]


def _read_crop(path: Path) -> bytes | None:
    """Enough of a file to tell whether it is a crop. None for a link, a folder or nothing at all."""
    if os.path.islink(path) or not os.path.isfile(path):
        return None
    with path.open("rb") as file:
        return file.read(_MOST_CROP_BYTES)


def _check_free(path: Path, crop: bytes) -> None:
    """A file that is the crop, or the start of it as a power cut leaves one, holds nothing to lose."""
    if os.path.lexists(path) and ((old := _read_crop(path)) is None or not crop.startswith(old)):
        raise InputError(
            f"{path}: is in the way of a crop, and is not as tfface wrote it; move it, or choose another --out"
        )


class Manifest:
    def __init__(self, out: Path, database: sqlite3.Connection) -> None:
        self._out, self._database = out, database

    @property
    def source(self) -> Path | None:
        row = self._database.execute("SELECT CAST(folder AS BLOB) FROM source").fetchone()
        return Path(os.fsdecode(row[0])) if row else None

    @source.setter
    def source(self, folder: Path) -> None:
        with self._database:
            self._database.execute("REPLACE INTO source (rowid, folder) VALUES (1, ?)", [os.fsencode(folder)])

    def photos(self) -> dict[str, Stamp]:
        rows = self._database.execute("SELECT name, size, modified, settings FROM photos")
        return {os.fsdecode(name): Stamp(*stamp) for name, *stamp in rows}

    def _crops(self, photo: str) -> list[tuple[str, int, bytes]]:
        rows = self._database.execute("SELECT name, size, digest FROM crops WHERE photo = ?", [os.fsencode(photo)])
        return [(os.fsdecode(name), size, digest) for name, size, digest in rows]

    def crop_names(self, photo: str) -> list[str] | None:
        """None unless all of them are there, and of their full size."""
        crops = self._crops(photo)
        try:
            whole = all(os.path.getsize(os.path.join(self._out, name)) == size for name, size, _ in crops)
        except OSError:
            return None
        return [name for name, _, _ in crops] if whole else None

    def remove(self, photo: str) -> None:
        """Forgets a photo, and deletes those of its crops that are still exactly as they were written."""
        for name, _, digest in self._crops(photo):
            path = self._out / name
            inside = path.is_relative_to(self._out) and ".." not in Path(name).parts
            if inside and (content := _read_crop(path)) and _digest(content) == digest:
                path.unlink()
                with contextlib.suppress(OSError):  # it holds something else
                    for folder in Path(name).parents[:-1]:
                        (self._out / folder).rmdir()
        with self._database:
            self._database.execute("DELETE FROM crops WHERE photo = ?", [os.fsencode(photo)])
            self._database.execute("DELETE FROM photos WHERE name = ?", [os.fsencode(photo)])

    def add(self, photo: str, stamp: Stamp, crops: dict[str, bytes]) -> None:
        """Records the crops and then writes them, so that a crash leaves none unrecorded."""
        for name, content in crops.items():
            _check_free(self._out / name, content)
        key = os.fsencode(photo)
        with self._database:
            self._database.execute("INSERT INTO photos VALUES (?, ?, ?, ?)", [key, *stamp])
            rows = [(key, os.fsencode(name), len(content), _digest(content)) for name, content in crops.items()]
            self._database.executemany("INSERT INTO crops VALUES (?, ?, ?, ?)", rows)
        # Not `atomic`, whose wait for the disk would outlast the alignment: the recorded size shows a crop cut short.
        draft = self._out / FOLDER / "draft"
        for name, content in crops.items():
            with writing(self._out / name, draft):
                try:
                    draft.write_bytes(content)
                    draft.replace(self._out / name)
                finally:
                    draft.unlink(missing_ok=True)


@contextlib.contextmanager
def open_manifest(out: Path) -> Iterator[Manifest]:
    """Opens or starts a folder's manifest, and keeps other processes out meanwhile."""
    path = out / FOLDER / "ledger.sqlite"
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with contextlib.closing(sqlite3.connect(path, timeout=0)) as database:
            database.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
            )
            if version := database.execute("PRAGMA user_version").fetchone()[0]:
                check_version(path, version, FORMAT_VERSION)
            else:
                database.executescript(_SCHEMA)
            if database.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
                raise sqlite3.DatabaseError("it fails SQLite's integrity check")
            yield Manifest(out, database)
    except (sqlite3.Error, UnicodeDecodeError) as error:
        code = getattr(error, "sqlite_errorname", "")
        if code.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
            raise InputError(f"{path}: cannot be written ({error}); free some space, and run this again") from error
        if code.startswith("SQLITE_BUSY"):
            raise InputError(f"{out}: another `tfface align` is writing there") from error
        raise InputError(f"{path}: cannot be used ({error}); if it is damaged, align into a new folder") from error
