"""The faces of an InsightFace train.rec, and who they are, found without decoding any."""

import contextlib
import hashlib
import logging
from pathlib import Path

import numpy as np

from tfface.core.errors import InputError
from tfface.core.images import Encoded
from tfface.data.sources.recordio import CutOffError, DamagedRecordError, Heads, RecordFile, has_magic, read_index

log = logging.getLogger(__name__)

MAX_DAMAGED = 100_000

# Labels are float32, which holds every whole number up to here.
_EXACT = 2**24
_SAMPLED = 500


class Records:
    """The images of one .rec, in the file's order. Where labels are wanted, `numbers` has each one's identity."""

    def __init__(
        self, file: RecordFile, offsets: np.ndarray, numbers: np.ndarray | None, damaged: dict[str, str]
    ) -> None:
        self.file = file
        self.offsets = offsets
        self.numbers = numbers
        #: The records that were left out, each with its message.
        self.damaged = damaged

    def __len__(self) -> int:
        return len(self.offsets)

    def name(self, row: int) -> str:
        return self.file.name(self.offsets.item(row))

    def source(self, row: int) -> Encoded:
        record = self.file.read(self.offsets.item(row))
        if self.numbers is not None and record.labels[0] != self.numbers.item(row):
            raise InputError(
                f"{self.name(row)}: is labeled {record.labels[0]:.10g}, "
                f"but the file lists it under identity {self.numbers[row]:.0f}"
            )
        return Encoded(self.name(row), record.image)

    def box(self, row: int) -> None:
        return None

    def signature(self, rows: np.ndarray) -> list[str]:
        digest = hashlib.sha256(self.offsets[rows].astype("<i8", copy=False).data)
        if self.numbers is not None:
            digest.update(self.numbers[rows].astype("<f4", copy=False).data)
        return [digest.hexdigest()]

    def generated(self) -> np.ndarray:
        return np.zeros(len(self), bool)

    def people(self) -> tuple[np.ndarray, np.ndarray]:
        """The identity numbers in ascending order, and each face's index into them."""
        assert self.numbers is not None
        if self.numbers.max() < _EXACT:  # counting takes a fraction of the time and memory of sorting
            return renumber(self.numbers.astype(np.int32))
        numbers, labels = np.unique(self.numbers, return_inverse=True)
        crowded = numbers[:-1][(numbers[:-1] >= _EXACT) & (np.nextafter(numbers[1:], 0) == numbers[:-1])]
        if len(crowded):
            raise InputError(
                f"{self.file.path}: its identity numbers near {crowded[0]:,.0f} lie too close for float32 labels to "
                f"keep people apart; write it again with numbers below {_EXACT:,}"
            )
        return numbers, labels.astype(np.int32)


def renumber(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The labels that occur, in ascending order, and each item's index into them."""
    occurs = np.zeros(labels.max(initial=0) + 1, bool)
    occurs[labels] = True
    return np.flatnonzero(occurs), (np.cumsum(occurs, dtype=np.int32) - 1)[labels]


def index_of(path: Path) -> Path:
    return path.with_suffix(".IDX" if path.suffix == ".REC" else ".idx")


def check_records(path: Path) -> None:
    if not path.stat().st_size or not (has_magic(path) or index_of(path).is_file()):
        raise InputError(f"{path}: is empty, damaged at its start, or not a RecordIO file")


def _spread(count: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, _SAMPLED), dtype=int)


def _check_whole(file: RecordFile, offsets: np.ndarray) -> None:
    """Refuses an unfinished copy of the file or its index, which would train on a part of the people."""
    index = index_of(file.path)
    if not len(offsets):
        raise InputError(f"{file.path}: holds no whole record")
    if offsets[-1] >= file.size:
        raise InputError(
            f"{file.path}: is cut off, or {index.name} belongs to another file: "
            f"it has {file.size:,} bytes, and a record is listed at byte {offsets[-1]:,}"
        )
    try:
        end = file.read(offsets.item(-1)).end
    except CutOffError as error:
        raise InputError(f"{error}; the file is cut off or damaged") from error
    except DamagedRecordError:
        return
    if index.is_file() and has_magic(file.path, end):
        raise InputError(
            f"{index}: is cut off, or belongs to another file: it lists no record from byte {end:,} on. "
            "Delete it, and the records are found without it"
        )


def _warn_of_gaps(file: RecordFile, offsets: np.ndarray) -> None:
    for row in _spread(len(offsets) - 1):
        with contextlib.suppress(DamagedRecordError):
            end = file.read(offsets.item(row)).end
            if end < offsets[row + 1] and has_magic(file.path, end):
                log.warning("%s: leaves out records, such as the one at byte %d", index_of(file.path), end)
                return


def _skip(file: RecordFile, damaged: dict[str, str], offset: int, message: str) -> None:
    damaged[file.name(offset)] = message
    if len(damaged) > MAX_DAMAGED:
        raise InputError(f"{file.path}: over {MAX_DAMAGED:,} records are unusable. {next(iter(damaged.values()))}")


def _settle(file: RecordFile, heads: Heads, damaged: dict[str, str]) -> Heads:
    """Reads the records that are not plain. Afterwards only the damaged ones are not, and those have no image."""
    offsets = heads.offsets
    for row in np.flatnonzero(~heads.is_plain):
        try:
            labels, image, _ = file.read(offsets.item(row))
        except DamagedRecordError as error:
            heads.has_image[row] = False
            _skip(file, damaged, offsets[row], str(error))
        else:
            heads.is_plain[row], heads.has_image[row] = True, bool(image)
            heads.labels[row], heads.second_labels[row] = labels[0], labels[-1]
    return heads


def _from_ranges(
    file: RecordFile, keys: np.ndarray, offsets: np.ndarray, images_end: float, damaged: dict[str, str]
) -> tuple[np.ndarray, np.ndarray] | None:
    """Which records are images, and their identities, from the ranges of keys that follow the images.

    That spares reading the whole file. Returns None unless the ranges agree with a spread of the images' own labels.
    Keys that float32 has rounded are not trusted: the records there are read.
    """
    if not 1 < images_end <= keys.max():
        return None
    trusted = min(int(images_end), _EXACT)
    in_tail, in_ranges = keys >= trusted, (keys > 0) & (keys < trusted)
    if not in_tail.any() or np.count_nonzero(in_ranges) != trusted - 1:
        return None
    tail = _settle(file, file.read_heads(offsets[in_tail]), damaged)
    is_range = tail.is_plain & ~tail.has_image & (tail.labels < trusted)
    order = np.argsort(keys[in_tail][is_range])
    bounds = np.append(tail.labels[is_range][order], trusted)
    ends = np.minimum(tail.second_labels[is_range][order], trusted)
    if bounds[0] != 1 or not (np.diff(bounds) >= 0).all() or (bounds[1:] != ends).any():
        return None

    numbers = np.zeros(len(keys), np.float32)
    by_key = np.repeat(np.arange(len(ends), dtype=np.float32), np.ediff1d(bounds.astype(np.int64)))
    numbers[in_ranges] = by_key[keys[in_ranges] - 1]
    shifts = set()
    for row in np.flatnonzero(in_ranges)[_spread(trusted - 1)]:
        with contextlib.suppress(DamagedRecordError):
            shifts.add(file.read(offsets.item(row)).labels[0] - numbers.item(row))
    if shifts not in ({0}, {1}):
        return None
    numbers += shifts.pop()
    numbers[in_tail], in_ranges[in_tail] = tail.labels, tail.has_image
    return in_ranges, numbers


def _find_images(file: RecordFile, labeled: bool, damaged: dict[str, str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The records' offsets, which are images, and their identities, by the quickest way that the layout allows."""
    if index_of(file.path).is_file():
        keys, offsets = read_index(index_of(file.path))
        _check_whole(file, offsets)
        _warn_of_gaps(file, offsets)
        with contextlib.suppress(DamagedRecordError):
            first = file.read(offsets.item(keys.argmin())) if keys.min() == 0 else None
            if first and first.image and not labeled:
                return offsets, np.ones(len(offsets), bool), np.zeros(len(offsets), np.float32)
            if first and not first.image and (found := _from_ranges(file, keys, offsets, first.labels[0], damaged)):
                return offsets, *found
        heads = file.read_heads(offsets)
    else:
        heads = file.find_heads()
        _check_whole(file, heads.offsets)
    heads = _settle(file, heads, damaged)
    return heads.offsets, heads.has_image, heads.labels


@np.errstate(invalid="ignore")  # a damaged label may be a NaN
def open_records(path: Path, labeled: bool) -> Records:
    """Opens a .rec, with the .idx of the same name if there is one."""
    check_records(path)
    file = RecordFile(path)
    damaged: dict[str, str] = {}
    offsets, is_face, numbers = _find_images(file, labeled, damaged)
    if labeled:
        is_whole = np.isfinite(numbers) & (numbers >= 0) & (numbers == np.floor(numbers))
        for row in np.flatnonzero(is_face & ~is_whole):
            message = f"{file.name(offsets[row])}: its label {numbers[row]:g} is not an identity's number"
            _skip(file, damaged, offsets[row], message)
        is_face &= is_whole
    count = np.count_nonzero(is_face)
    if len(damaged) > count:
        raise InputError(
            f"{path}: {len(damaged):,} of {len(damaged) + count:,} records are unusable. {next(iter(damaged.values()))}"
        )
    if not count:
        raise InputError(f"{path}: holds no images")
    return Records(file, offsets[is_face], numbers[is_face] if labeled else None, damaged)
