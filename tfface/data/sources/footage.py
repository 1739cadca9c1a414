"""Unlabeled faces as a model sees them, grouped into the people that it takes them for."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfface.core.images import Encoded, read_face
from tfface.core.options import FACE_SIZE
from tfface.core.video import is_video
from tfface.evaluation.calibration import find_people_centred
from tfface.runtime.quality import FLOOR
from tfface.runtime.scanner import Scanner
from tfface.runtime.survey import numbered, sample, survey

_MOST_A_TRACK = 12
_MOST_ASIDE_EACH = 64
_FEWEST_PEOPLE_ASIDE = 3


@dataclass(frozen=True)
class Footage:
    """Each array has a row a face."""

    crops: np.ndarray
    #: Unit embeddings.
    vectors: np.ndarray
    qualities: np.ndarray
    #: Faces of one track are one person, and those of one frame are not.
    tracks: np.ndarray
    frames: np.ndarray
    #: Clusters.
    people: np.ndarray

    def __len__(self) -> int:
        return len(self.crops)

    def __getitem__(self, rows: np.ndarray | slice) -> "Footage":
        return Footage(*(getattr(self, field.name)[rows] for field in dataclasses.fields(self)))

    def read(self, row: int) -> np.ndarray:
        return read_face(Encoded("a face of the footage", self.crops[row]), FACE_SIZE)

    def pixels(self) -> np.ndarray:
        return np.array([self.read(row) for row in range(len(self))], np.uint8).reshape(-1, FACE_SIZE, FACE_SIZE, 3)

    @functools.cached_property
    def company(self) -> np.ndarray:
        """For each face, how many its person has."""
        return np.bincount(self.people)[self.people]

    def best(self, share: float) -> "Footage":
        return self[self.qualities >= np.quantile(self.qualities, 1 - share)]

    def count_people(self) -> int:
        """Where nearly all faces have company, the few without are more likely poor views than further people."""
        alone = int(np.sum(self.company == 1))
        return len(np.unique(self.people)) - (alone if alone < len(self) / 5 else 0)

    def split(self, count: int, seed: int) -> tuple["Footage", "Footage"]:
        """Sets whole people aside, up to about `count` faces. Returns the others, and then those."""
        order = np.random.default_rng(seed).permutation(np.unique(self.people))
        faces = np.bincount(self.people)[order].clip(max=_MOST_ASIDE_EACH)
        chosen = order[: max(np.searchsorted(np.cumsum(faces), count) + 1, _FEWEST_PEOPLE_ASIDE)]
        rows = [row for person in chosen for row in np.flatnonzero(self.people == person)[:_MOST_ASIDE_EACH]]
        return self[~np.isin(self.people, chosen)], self[np.array(rows, np.intp)]


def read_footage(scanner: Scanner, files: Sequence[str], most: int, task: str) -> tuple[Footage, int]:
    """Up to `most` usable faces in a random order, and how many others were junk.

    Stills past that number are not opened, and a video gives each track's faces at even intervals.
    """
    videos, stills = list(filter(is_video, files)), list(itertools.filterfalse(is_video, files))
    chosen = sample(stills, most) + videos
    found = list(survey(scanner, chosen, task, pick=lambda track: track.sightings[:: -(-track.count // _MOST_A_TRACK)]))
    usable = [face for face in found if face.sighting.quality >= FLOOR]
    faces = [usable[place] for place in np.random.default_rng(0).permutation(len(usable))[:most]]
    vectors = np.array([face.sighting.vector for face in faces], np.float32)
    tracks, frames = numbered([face.track for face in faces]), numbered([face.frame for face in faces])
    footage = Footage(
        np.array([face.sighting.crop for face in faces], object),
        vectors,
        np.array([face.sighting.quality for face in faces], np.float32),
        tracks,
        frames,
        find_people_centred([vectors], tracks, frames, scanner.same_person[1]) if len(faces) > 1 else tracks,
    )
    return footage, len(found) - len(usable)
