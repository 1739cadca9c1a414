"""Sets of faces for training, with or without identities."""

import bisect
import collections
import contextlib
import copy
import hashlib
import itertools
import logging
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from tfface.core.errors import InputError, first_few
from tfface.core.folders import is_generated, is_video_crop
from tfface.core.images import FIRST_SUFFIXES, Encoded, Source, pixel_digest, read_face
from tfface.core.options import FACE_SIZE
from tfface.data.crops.videos import VideoCutter
from tfface.data.sources.files import Files, open_source
from tfface.data.sources.records import Records, renumber
from tfface.runtime.aligner import Aligner
from tfface.runtime.embedder import Embedder

log = logging.getLogger(__name__)

_CHECKED_UP_FRONT = 2000
_CHECKED_FIRST = 32
_DIGESTED_FILES = 200
_DIGESTED_BYTES = 2**16
_MOST_STAND_INS = 100
_MOST_KEPT_PIXELS = 20_000 * FACE_SIZE**2


def _digested(count: int) -> range:
    return range(0, count, count // _DIGESTED_FILES + 1)


def _digest(names: Sequence[str], images: Iterable[Source]) -> str:
    digest = hashlib.sha256(os.fsencode("\0".join(names)))
    for image in images:
        if isinstance(image, Encoded):
            digest.update(image.data[:_DIGESTED_BYTES])
        else:
            # Reading it for training names the fault.
            with contextlib.suppress(OSError, ValueError), open(image, "rb") as file:
                digest.update(file.read(_DIGESTED_BYTES))
    return digest.hexdigest()[:12]


def digest_files(names: Sequence[str], paths: Sequence[Source]) -> str:
    """Tells sets apart by all their names and a spread of their content, but not by where they lie."""
    return _digest(names, (paths[index] for index in _digested(len(paths))))


def _spread(indices: range, most: int) -> range:
    return indices[:: -(-len(indices) // most)]


def _is_folder(root: Path, part: Files | Records) -> bool:
    return isinstance(part, Files) and root.is_dir()


def _label(parts: Sequence[Files | Records]) -> tuple[list[str], np.ndarray]:
    """The people, and each face's index into them. A name holds everywhere, but a number only in its own .rec."""
    people = sorted({person for part in parts if isinstance(part, Files) for person in part.identities})
    label_of = {person: label for label, person in enumerate(people)}
    labels = [np.zeros(0, np.int32)]
    recs = 0
    for part in parts:
        if isinstance(part, Files):
            labels.append(np.fromiter(map(label_of.__getitem__, part.identities), np.int32, len(part.identities)))
        elif part.numbers is not None:
            numbers, own = part.people()
            labels.append(own + len(people))
            recs += 1
            people += [f"rec{recs}/{number:.0f}" for number in numbers.tolist()]
    return people, np.concatenate(labels)


class FaceSet:
    """The faces of `parts`, one for each root, and for labeled sets each one's index into `people`.

    Faces are decoded as they are needed, so a large set starts at once; a small one keeps their pixels.
    One that cannot be read is named in the log, kept in `unreadable`, and replaced by another face with
    that face's own label.
    """

    def __init__(self, roots: Sequence[Path], parts: Sequence[Files | Records], size: int = FACE_SIZE) -> None:
        self.roots = roots
        self.people, self.labels = _label(parts)
        self.unreadable: dict[str, str] = {}
        #: Digests of the pixels that count as unusable.
        self.withheld: frozenset[int] = frozenset()
        self._parts = parts
        self._size = size
        self._starts = [0, *itertools.accumulate(map(len, parts))]
        #: Each face's place among those of all the parts.
        self._places = np.arange(self._starts[-1], dtype=np.int32)
        self._pixels: dict[int, np.ndarray] = {}
        self._fingerprint = ""
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._places)

    def _locate(self, index: int) -> tuple[Files | Records, int]:
        place = self._places.item(index)
        which = bisect.bisect_right(self._starts, place) - 1
        return self._parts[which], place - self._starts[which]

    def name(self, index: int) -> str:
        """The face's path, or its place in a .rec."""
        part, row = self._locate(index)
        return part.name(row)

    @property
    def paths(self) -> list[str]:
        """The `name` of every face, made anew each time."""
        return [self.name(index) for index in range(len(self))]

    def source(self, index: int) -> str | Encoded:
        """What `read_face` takes: a path, or the bytes out of a .rec."""
        part, row = self._locate(index)
        return part.source(row)

    def samples(self, most: int) -> Iterator[list[Source]]:
        """For each root, a spread of its images, less those that a box is cut from and those that were generated."""
        for part in filter(len, self._parts):
            images: list[Source] = []
            for row in _spread(range(len(part)), most):
                with contextlib.suppress(InputError):
                    images += [] if part.box(row) or is_generated(part.name(row)) else [part.source(row)]
            yield images

    def generated(self) -> np.ndarray:
        """Which faces `tfface generate` made."""
        return np.concatenate([part.generated() for part in self._parts])[self._places]

    def subset(self, indices: Sequence[int] | np.ndarray) -> "FaceSet":
        """The given faces, with only their people, sharing this set's record of unreadable files."""
        chosen, indices = copy.copy(self), np.asarray(indices, np.intp)
        chosen._places, chosen._pixels, chosen._fingerprint = self._places[indices], {}, ""
        if self.people:
            present, chosen.labels = renumber(self.labels[indices])
            chosen.people = [self.people[label] for label in present.tolist()]
        return chosen

    def as_version_1_listed(self) -> "FaceSet":
        """Without the folders' images in formats that were not read then, which a run of that version never had."""
        kept = np.ones(self._starts[-1], bool)
        for root, part, start in zip(self.roots, self._parts, self._starts, strict=False):
            for row in range(len(part) if _is_folder(root, part) else 0):
                name = part.name(row)
                kept[start + row] = os.path.splitext(name)[1].lower() in FIRST_SUFFIXES and not is_video_crop(name)
        return self if kept.all() else self.subset(np.flatnonzero(kept[self._places]))

    def _signature(self) -> list[str]:
        owners = np.digitize(self._places, self._starts[1:]) if len(self._parts) > 1 else np.zeros(len(self), np.int8)
        changes = [*np.flatnonzero(owners[1:] != owners[:-1]) + 1, len(self)] if len(self) else []
        names = []
        for start, stop in itertools.pairwise([0, *changes]):
            names += self._parts[owners[start]].signature(self._places[start:stop] - self._starts[owners[start]])
        return names

    def fingerprint(self) -> str:
        if not self._fingerprint:
            images = []
            for index in _digested(len(self)):
                with contextlib.suppress(InputError):
                    images.append(self.source(index))
            self._fingerprint = f"{len(self):,} images ({_digest(self._signature(), images)})"
        return self._fingerprint

    def _decode(self, index: int) -> np.ndarray:
        part, row = self._locate(index)
        pixels = read_face(part.source(row), self._size, part.box(row))
        if self.withheld and pixel_digest(pixels) in self.withheld:
            raise InputError(f"{part.name(row)}: is a copy of an image that is validated on")
        return pixels

    def _try_decode(self, index: int) -> np.ndarray | None:
        try:
            return self._decode(index)
        except InputError as error:
            name = self.name(index)
            with self._lock:
                if name not in self.unreadable:
                    self.unreadable[name] = str(error)
                    log.warning("Skipping %s", error)
            return None

    def try_read(self, index: int) -> np.ndarray | None:
        """The pixels, which are read-only, or None. Any thread may call this."""
        pixels = self._pixels.get(index)
        if pixels is None and (pixels := self._try_decode(index)) is not None:
            pixels.flags.writeable = False
            if len(self) * self._size**2 <= _MOST_KEPT_PIXELS:
                self._pixels[index] = pixels
        return pixels

    def read(self, index: int) -> tuple[np.ndarray, int]:
        """Returns the pixels, and the index of the face that they really came from."""
        pixels = self.try_read(index)
        if pixels is not None:
            return pixels, index
        for stand_in in np.random.default_rng(index).integers(len(self), size=_MOST_STAND_INS):
            if (pixels := self.try_read(stand_in)) is not None:
                return pixels, int(stand_in)
        raise InputError(f"the training images can no longer be read: {self.unreadable[self.name(index)]}")

    def _check_mostly_usable(self, indices: range, source: object) -> None:
        quick, faults = _spread(_spread(indices, _CHECKED_UP_FRONT), _CHECKED_FIRST), []
        for index in quick:
            try:
                self._decode(index)
            except InputError as error:
                faults.append(error)
        if 2 * len(faults) > len(quick):
            raise InputError(f"{source}: {len(faults)} of {len(quick)} tried are unusable. {faults[0]}")

    def check(self) -> None:
        """Reads a spread of the faces, and refuses a set, list or .rec that is mostly unusable, such as raw photos."""
        for root, part, span in zip(self.roots, self._parts, itertools.pairwise(self._starts), strict=True):
            if not _is_folder(root, part):
                self._check_mostly_usable(range(*span), root)
            if isinstance(part, Records) and part.damaged:
                self.unreadable.update(part.damaged)
                log.warning("Skipping %s", first_few(list(part.damaged.values())))
        self._check_mostly_usable(range(len(self)), first_few(self.roots))
        for index in _spread(range(len(self)), _CHECKED_UP_FRONT):
            self._try_decode(index)


def load_unlabeled(
    roots: Sequence[Path], size: int = FACE_SIZE, *, videos: bool = True, detector: Path | None = None
) -> FaceSet:
    """Every image of the folders (at any depth), lists and .rec files, and the faces in any videos."""
    cutter = VideoCutter(lambda: Aligner(detector), lambda: Embedder(int8=True)) if videos else None
    faces = FaceSet(roots, [open_source(root, False, cutter) for root in roots], size)
    faces.check()
    return faces


def _check_overlap(roots: Sequence[Path], parts: Sequence[Files | Records]) -> None:
    recs = [part.file.path for part in parts if isinstance(part, Records)]
    if twice := [second for first, second in itertools.combinations(recs, 2) if first.samefile(second)]:
        raise InputError(f"{twice[0]}: is given twice, which would make two people of each")
    if recs and len(parts) > 1:
        log.warning("Taking the people of %s for others than those of any other --labeled", first_few(recs))
    named = {root: part.identities for root, part in zip(roots, parts, strict=True) if isinstance(part, Files)}
    homes = collections.Counter(person for identities in named.values() for person in set(identities))
    if shared := sorted(person for person, count in homes.items() if count > 1):
        log.warning("Taking equal names in several --labeled folders or lists for one person: %s", first_few(shared))


def load_labeled(roots: Sequence[Path]) -> FaceSet:
    """Faces with identities. Each folder directly inside a root is one person, as is each identity of a list or .rec.

    Equal names in several folders or lists are the same person.
    """
    parts = [open_source(root, labeled=True) for root in roots]
    faces = FaceSet(roots, parts)
    if len(faces.people) < 2:
        has_folder = any(map(_is_folder, roots, parts))
        rule = "go in one folder a person, as in PERSON/1.jpg," if has_folder else "are needed"
        raise InputError(f"{first_few(roots)}: labeled faces {rule} for at least two people; found {len(faces.people)}")
    _check_overlap(roots, parts)
    faces.check()
    return faces
