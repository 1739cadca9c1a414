"""Unlabeled faces as a model sees them, grouped into the people that it takes them for."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfface.core.images import Encoded, read_face
from tfface.core.options import FACE_SIZE
from tfface.core.threads import ending
from tfface.core.video import is_video
from tfface.evaluation.calibration import find_people_centred
from tfface.runtime.scanner import Scanner
from tfface.runtime.survey import Face, numbered, survey

_MOST_A_TRACK = 12
_RUN = 48
_VIDEO_SURPLUS = 5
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

    def __add__(self, other: "Footage") -> "Footage":
        return Footage(
            *(np.concatenate([getattr(self, f.name), getattr(other, f.name)]) for f in dataclasses.fields(self))
        )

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

    def split(self, share: float, most: int, seed: int, first: np.ndarray | None = None) -> tuple["Footage", "Footage"]:
        """Sets whole people aside, for about that share of the faces, beginning with those of the rows `first`.

        Returns the others, and then those.
        """
        people, sizes = np.unique(self.people, return_counts=True)
        is_first = np.isin(people, self.people[first] if first is not None else [])
        # One who fills the footage has too much to teach.
        order = np.lexsort([np.random.default_rng(seed).random(len(people)), ~is_first, sizes > len(self) / 4])
        faces = np.cumsum(sizes[order].clip(max=_MOST_ASIDE_EACH))
        wanted = max(np.searchsorted(faces, min(share * faces[-1], most)) + 1, is_first.sum())
        chosen = people[order[: max(min(wanted, len(people) // 3), _FEWEST_PEOPLE_ASIDE)]]
        rows = [row for person in chosen for row in np.flatnonzero(self.people == person)[:_MOST_ASIDE_EACH]]
        return self[~np.isin(self.people, chosen)], self[np.array(rows, np.intp)]


def _in_shuffled_runs[ItemT](items: Sequence[ItemT], length: int) -> list[ItemT]:
    """Neighbours are often one person, and a sample of single faces would leave each of them alone."""
    starts = np.random.default_rng(0).permutation(range(0, len(items), length)).tolist()
    return [item for start in starts for item in items[start : start + length]]


def read_footage(scanner: Scanner, files: Sequence[str], most: int, task: str) -> tuple[Footage, int]:
    """Up to `most` usable faces in a random order, and how many others were junk. It reads no further than it must."""
    # One video may hold that many, and the others should be heard too.
    enough, length = (_VIDEO_SURPLUS * most, 1) if any(map(is_video, files)) else (most, _RUN)
    usable: list[Face] = []
    junk, order = 0, _in_shuffled_runs(files, length)
    with ending(
        found := survey(scanner, order, task, pick=lambda track: track.sightings[:: -(-track.count // _MOST_A_TRACK)])
    ):
        for face in found:
            usable += [face] * face.sighting.usable
            junk += not face.sighting.usable
            if len(usable) == enough:
                break
    chosen = _in_shuffled_runs(usable, _RUN)[:most]
    faces = _in_shuffled_runs(chosen, 1)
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
    return footage, junk
