"""MXNet's RecordIO files, as dmlc-core frames them and as MXNet packs an image and its labels into one."""

import mmap
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from tfface.core.errors import InputError
from tfface.core.progress import progress_bar
from tfface.data.tables import read_array

MAGIC = 0xCED7230A
MAGIC_BYTES = MAGIC.to_bytes(4, "little")
MAX_RECORD_BYTES = 32 * 2**20

# A frame is the magic number, a word of 3 bits of part and 29 of length, and the data padded to whole words.
_FRAME = struct.Struct("<II")
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
_LENGTH_BITS = 29
_LENGTH_MASK = 2**_LENGTH_BITS - 1
# The data starts with a count of labels, the label to use if that is 0, and two ids. The labels follow.
_HEADER = struct.Struct("<If16x")
# The words of a record's start, up to its second label.
_PART_AND_LENGTH, _LABEL_COUNT, _ONLY_LABEL, _FIRST_LABEL, _SECOND_LABEL = 1, 2, 3, 8, 9

_WINDOW_BYTES = 32 * 2**20
_INDEX_ROW = np.dtype([("key", np.uint64), ("offset", np.uint64)])
_MOST_INDEX_BYTES = 2**32


class DamagedRecordError(InputError):
    """One record cannot be used, though others may be."""


class CutOffError(DamagedRecordError):
    """The file ends before the record does."""


class Record(NamedTuple):
    #: The first two, or the only one.
    labels: tuple[float, ...]
    image: bytes
    #: Where the next record starts.
    end: int


class Heads(NamedTuple):
    """What the starts of many records say. One that is not plain is left to `RecordFile.read` to make sense of."""

    offsets: np.ndarray
    is_plain: np.ndarray
    has_image: np.ndarray
    labels: np.ndarray
    second_labels: np.ndarray


def _joined(pieces: Iterable[Heads]) -> Heads:
    return Heads(*map(np.concatenate, zip(*pieces, strict=True)))


def has_magic(path: Path, offset: int = 0) -> bool:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(len(MAGIC_BYTES)) == MAGIC_BYTES


def read_index(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Returns an .idx file's keys and offsets, in the order of the offsets, each of which comes once."""
    try:
        rows = read_array(path, _INDEX_ROW, "a key, a tab and an offset", _MOST_INDEX_BYTES)
    except InputError as error:
        raise InputError(f"{error}. Delete the file, and the records are found without it") from error
    keys, offsets = (rows[column].clip(max=2**62).astype(np.int64) for column in ("key", "offset"))
    del rows
    if (offsets[1:] > offsets[:-1]).all():
        return keys, offsets
    offsets, first = np.unique(offsets, return_index=True)
    return keys[first], offsets


class RecordFile:
    """A .rec file. Its records are known by their byte offsets, since only the .idx has their keys."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = path.stat().st_size

    def name(self, offset: int) -> str:
        return f"{self.path}, record at byte {offset}"

    def _read_frames(self, file: BinaryIO, offset: int) -> tuple[bytes, int]:
        parts: list[bytes] = []
        position = offset
        while True:
            file.seek(position)
            frame = file.read(_FRAME.size)
            if len(frame) < _FRAME.size:
                raise CutOffError(f"{self.name(offset)}: is cut off by the end of the file")
            magic, word = _FRAME.unpack(frame)
            part, length = word >> _LENGTH_BITS, word & _LENGTH_MASK
            if magic != MAGIC or part not in ((_MIDDLE, _LAST) if parts else (_WHOLE, _FIRST)):
                raise DamagedRecordError(f"{self.name(offset)}: is damaged, or no record starts there")
            position += _FRAME.size + length
            if position > self.size:
                raise CutOffError(f"{self.name(offset)}: claims {length:,} bytes, which is past the end of the file")
            if position - offset > MAX_RECORD_BYTES:
                raise DamagedRecordError(
                    f"{self.name(offset)}: claims more than the {MAX_RECORD_BYTES // 2**20} MB that a record may have"
                )
            parts.append(file.read(length))
            position += -length % 4
            if part in (_WHOLE, _LAST):
                # The writer cut the data wherever it held the magic number.
                return MAGIC_BYTES.join(parts), position

    def read(self, offset: int) -> Record:
        """Safe in any thread or process, as it shares no file position."""
        try:
            with open(self.path, "rb", buffering=0) as file:
                data, end = self._read_frames(file, offset)
        except OSError as error:
            raise DamagedRecordError(f"{self.name(offset)}: cannot be read ({error.strerror})") from error
        count, label = _HEADER.unpack_from(data) if len(data) >= _HEADER.size else (0, 0)
        start = _HEADER.size + 4 * count
        if start > len(data):
            raise DamagedRecordError(f"{self.name(offset)}: has {len(data):,} bytes, too few for its header and labels")
        if start == len(data) and count < 2:
            raise DamagedRecordError(f"{self.name(offset)}: holds no image")
        labels = struct.unpack_from(f"<{min(count, 2)}f", data, _HEADER.size) if count else (label,)
        return Record(labels, data[start:], end)

    def _windows(self, starts: range) -> Iterator[tuple[int, np.ndarray]]:
        """Yields each start with the words from there on: a window's worth, and enough for one more record's start.

        A window at a time keeps both the address space and the resident memory small.
        """
        with self.path.open("rb") as file:
            for start in progress_bar(f"opening {self.path.name}", len(starts), "part", iterable=starts, delay=3):
                length = min(_WINDOW_BYTES + 4 * _SECOND_LABEL, self.size - start)
                window = mmap.mmap(file.fileno(), length, offset=start, access=mmap.ACCESS_READ)
                yield start, np.frombuffer(window, "<u4", length // 4)

    def _heads(self, start: int, words: np.ndarray, offsets: np.ndarray) -> Heads:
        head = words.take((offsets - start)[:, None] // 4 + np.arange(_SECOND_LABEL + 1), mode="clip").T
        word, count = head[[_PART_AND_LENGTH, _LABEL_COUNT]].astype(np.int64)
        part, length, numbers = word >> _LENGTH_BITS, word & _LENGTH_MASK, head.view("<f4")
        image_bytes = length - _HEADER.size - 4 * count
        is_plain = (
            (offsets >= start)
            & (offsets % 4 == 0)
            & (head[0] == MAGIC)
            & (_FRAME.size + length <= np.minimum(self.size - offsets, MAX_RECORD_BYTES))
            & np.where(image_bytes > 0, part <= _FIRST, (image_bytes == 0) & (part == _WHOLE) & (count >= 2))
        )
        labels = np.where(count > 0, numbers[_FIRST_LABEL], numbers[_ONLY_LABEL])
        return Heads(offsets, is_plain, image_bytes > 0, labels, numbers[_SECOND_LABEL].copy())

    def read_heads(self, offsets: np.ndarray) -> Heads:
        """Reads the starts of the records at ascending `offsets`, which lie within the file."""
        first, last = (int(offset) // _WINDOW_BYTES * _WINDOW_BYTES for offset in offsets[[0, -1]])
        return _joined(
            self._heads(start, words, offsets[slice(*np.searchsorted(offsets, [start, start + _WINDOW_BYTES]))])
            for start, words in self._windows(range(first, last + 1, _WINDOW_BYTES))
        )

    def find_heads(self) -> Heads:
        """Finds the starts of all records, damaged ones included, in a file that has no index.

        The data never holds the magic number as a whole word, so a search finds the frames, even those after damage.
        """
        found, covered = [], 0
        for start, words in self._windows(range(0, self.size, _WINDOW_BYTES)):
            hits = np.flatnonzero(words[: _WINDOW_BYTES // 4] == MAGIC)
            second_words = words.take(hits + _PART_AND_LENGTH, mode="clip").astype(np.int64)
            frames = start + 4 * hits
            ends = np.append(covered, frames + _FRAME.size + ((second_words & _LENGTH_MASK) + 3) // 4 * 4)
            without_magic = ends[:-1][ends[:-1] < frames]
            firsts = frames[~np.isin(second_words >> _LENGTH_BITS, (_MIDDLE, _LAST))]
            found.append(self._heads(start, words, np.union1d(firsts, without_magic)))
            covered = ends[-1]
        if covered < self.size:
            found.append(self._heads(covered, np.zeros(1, "<u4"), np.array([covered])))
        return _joined(found)
