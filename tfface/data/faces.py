"""Sets of face files for training, with or without identities."""

import collections
import contextlib
import hashlib
import logging
import os
import threading
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfface.data.folders import list_images
from tfface.errors import InputError, first_few
from tfface.options import FACE_SIZE
from tfface.runtime.images import Box, read_face

log = logging.getLogger(__name__)

_CHECKED_UP_FRONT = 2000
_DIGESTED_FILES = 200
_MOST_STAND_INS = 100


def digest_files(names: Sequence[str], paths: Sequence[str]) -> str:
    """Tells sets apart by all their names and a spread of their content, but not by where they lie."""
    digest = hashlib.sha256(os.fsencode("\0".join(names)))
    for path in paths[:: len(paths) // _DIGESTED_FILES + 1]:
        with contextlib.suppress(OSError), open(path, "rb") as file:  # reading it for training names the fault
            digest.update(file.read(2**16))
    return digest.hexdigest()[:12]


class FaceSet:
    """Image files, and for labeled sets each one's index into `people`.

    Files are decoded as they are needed, so a large set starts at once. One that cannot be read is
    named in the log, kept in `unreadable`, and replaced by another face with that face's own label.
    """

    def __init__(
        self,
        roots: Sequence[Path],
        paths: Sequence[str],
        names: Sequence[str],
        identities: Sequence[str] = (),
        size: int = FACE_SIZE,
        boxes: Sequence[Box | None] = (),
    ) -> None:
        self.roots = roots
        self.paths = paths
        self.names = names
        self._size = size
        self._boxes = boxes
        self.people = sorted(set(identities))
        label_of = {person: label for label, person in enumerate(self.people)}
        self.labels = np.array([label_of[person] for person in identities], np.int32)
        self.unreadable: dict[str, str] = {}
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self.paths)

    def subset(self, indices: Sequence[int]) -> "FaceSet":
        """The given faces of a labeled set, sharing its record of unreadable files."""
        chosen = FaceSet(
            self.roots,
            [self.paths[i] for i in indices],
            [self.names[i] for i in indices],
            [self.people[self.labels[i]] for i in indices],
            self._size,
            [self._boxes[i] for i in indices] if self._boxes else (),
        )
        chosen.unreadable = self.unreadable
        return chosen

    def fingerprint(self) -> str:
        return f"{len(self):,} images ({digest_files(self.names, self.paths)})"

    def _decode(self, index: int) -> np.ndarray:
        return read_face(self.paths[index], self._size, self._boxes[index] if self._boxes else None)

    def try_read(self, index: int) -> np.ndarray | None:
        path = self.paths[index]
        try:
            return self._decode(index)
        except InputError as error:
            with self._lock:
                if path not in self.unreadable:
                    self.unreadable[path] = str(error)
                    log.warning("Skipping %s", error)
            return None

    def read(self, index: int) -> tuple[np.ndarray, int]:
        """Returns the pixels, and the index of the file that they really came from."""
        pixels = self.try_read(index)
        if pixels is not None:
            return pixels, index
        for stand_in in np.random.default_rng(index).integers(len(self), size=_MOST_STAND_INS):
            if (pixels := self.try_read(stand_in)) is not None:
                return pixels, int(stand_in)
        raise InputError(f"the training images can no longer be read: {self.unreadable[self.paths[index]]}")

    def check(self) -> None:
        """Reads a spread of the files, and refuses a set that is mostly unusable, such as raw photos."""
        sample = range(0, len(self), -(-len(self) // _CHECKED_UP_FRONT))
        quick, faults = sample[:: -(-len(sample) // 32)], []
        for index in quick:
            try:
                self._decode(index)
            except InputError as error:
                faults.append(error)
        if 2 * len(faults) > len(quick):
            raise InputError(f"{first_few(self.roots)}: {len(faults)} of {len(quick)} tried are unusable. {faults[0]}")
        for index in sample:
            self.try_read(index)


def _files(roots: Sequence[Path]) -> list[tuple[str, str]]:
    return [(os.path.join(root, name), name) for root in roots for name in list_images(root)]


def load_unlabeled(roots: Sequence[Path], size: int = FACE_SIZE) -> FaceSet:
    """Every image under the folders, at any depth."""
    paths, names = zip(*_files(roots), strict=True)
    faces = FaceSet(roots, paths, names, size=size)
    faces.check()
    return faces


def identity_of(name: str) -> str:
    """The first folder of a relative path. macOS stores accents decomposed, so they are composed here."""
    return unicodedata.normalize("NFC", name.partition("/")[0])


def load_labeled(roots: Sequence[Path]) -> FaceSet:
    """Each folder directly inside a root is one person. Equal names in several roots are the same person."""
    source, files = first_few(roots), _files(roots)
    loose = [name for _, name in files if "/" not in name]
    files = [(path, name) for path, name in files if "/" in name]
    faces = FaceSet(roots, [p for p, _ in files], [n for _, n in files], [identity_of(n) for _, n in files])
    if len(faces.people) < 2:
        raise InputError(
            f"{source}: labeled faces go in one folder a person, as in PERSON/1.jpg, "
            f"for at least two people; found {len(faces.people)}"
        )
    homes = collections.Counter(
        person for _, person in {(path.removesuffix(name), identity_of(name)) for path, name in files}
    )
    if shared := sorted(person for person, count in homes.items() if count > 1):
        log.warning("Taking equal names in several --labeled folders for one person: %s", first_few(shared))
    if loose:
        log.warning("%s: ignoring images that are in no person's folder: %s", source, first_few(loose))
    if all(name.count("/") > 1 for name in faces.names):
        log.warning("%s: all images lie deeper than PERSON/; the people are %s", source, first_few(faces.people))
    faces.check()
    return faces
