"""Whom and which images a model has been trained on, so that a run which continues it validates on others."""

import hashlib
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tfface.core.errors import InputError
from tfface.core.files import atomic, check_version
from tfface.core.images import pixel_digest, read_face
from tfface.core.options import FACE_SIZE
from tfface.core.threads import default_threads, in_threads
from tfface.data.protocols.copies import surveyed
from tfface.data.protocols.pairs import Pairs
from tfface.data.sources.faces import FaceSet

FORMAT_VERSION = 1


# A .rec's people have numbers, which mean nothing in another file. They are known by their images alone.
_NUMBERED = re.compile(r"^rec\d+/(?=\d+$)")


def name_digest(person: str) -> int:
    """Uniform below 2**64, and the same wherever a .rec stands among the sources."""
    return int.from_bytes(hashlib.sha256(_NUMBERED.sub("rec/", person).encode(errors="surrogatepass")).digest()[:8])


def _image_digests(faces: FaceSet) -> set[int]:
    """Of the faces that a survey covers, and of each person's first."""
    indices = np.union1d(surveyed(faces), np.unique(faces.labels, return_index=True)[1]).tolist()
    return {pixel_digest(face) for face in in_threads(faces.try_read, indices, default_threads()) if face is not None}


@dataclass(frozen=True)
class TrainedOn:
    """Digests of names and of pixels."""

    people: frozenset[int] = frozenset()
    images: frozenset[int] = frozenset()

    def plus(self, *sets: FaceSet) -> "TrainedOn":
        people = {name_digest(person) for faces in sets for person in faces.people if not _NUMBERED.match(person)}
        return TrainedOn(self.people | people, self.images.union(*map(_image_digests, sets)))

    def seen_in(self, pairs: Pairs) -> list[str]:
        """The pairs' people that were trained on or, if there are none, their images that were."""
        return sorted(person for person in pairs.names() if name_digest(person) in self.people) or [
            str(image)
            for image in pairs.images
            if self.images and pixel_digest(read_face(image, FACE_SIZE)) in self.images
        ]

    def save(self, path: Path) -> None:
        people, images = (np.array(sorted(digests), np.uint64) for digests in (self.people, self.images))
        with atomic(path) as draft:
            np.savez(draft, format_version=FORMAT_VERSION, people=people, images=images)

    @classmethod
    def load(cls, path: Path) -> "TrainedOn":
        try:
            with path.open("rb") as file, np.load(file) as stored:
                version = stored["format_version"].item()
                record = cls(frozenset(stored["people"].tolist()), frozenset(stored["images"].tolist()))
        except (zipfile.BadZipFile, ValueError, KeyError, EOFError, TypeError) as error:
            raise InputError(f"{path}: is damaged ({error})") from error
        check_version(path, version, FORMAT_VERSION)
        return record
