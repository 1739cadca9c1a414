"""Whom and which images a model has been trained on, so that a run which continues it validates on others."""

import hashlib
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tfface.core.errors import InputError
from tfface.core.files import atomic, check_version
from tfface.data.protocols.copies import Thumbnails
from tfface.data.sources.faces import FaceSet

FORMAT_VERSION = 1


def name_digest(person: str) -> int:
    """Uniform below 2**64."""
    return int.from_bytes(hashlib.sha256(person.encode(errors="surrogatepass")).digest()[:8])


@dataclass(frozen=True)
class TrainedOn:
    """Digests of names and of pixels."""

    people: frozenset[int] = frozenset()
    images: frozenset[int] = frozenset()

    def plus(self, faces: FaceSet) -> "TrainedOn":
        images = Thumbnails.survey(faces).digests.values()
        return TrainedOn(self.people.union(map(name_digest, faces.people)), self.images.union(images))

    def among(self, people: Iterable[str]) -> set[str]:
        return {person for person in people if name_digest(person) in self.people}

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
