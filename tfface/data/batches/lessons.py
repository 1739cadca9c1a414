"""What adapting trains on: faces, each with the place in the old model's space where it belongs."""

from dataclasses import dataclass

import numpy as np

from tfface.core.errors import InputError
from tfface.core.options import AdaptOptions
from tfface.core.vectors import normalise
from tfface.data.batches import transforms
from tfface.data.batches.base import AUGMENTED, LABELED, NOISE, UNLABELED, Batch, Shuffle, each_part
from tfface.data.sources.footage import Footage
from tfface.runtime.camera import Camera

# Two faces are too often a wrong link, and their mean is little better than either.
FEWEST_IN_A_CLUSTER = 3


@dataclass(frozen=True)
class Lessons:
    #: Faces that are to stay where they are: the clean ones, or else stand-ins.
    anchors: Footage
    #: The footage's faces that are in a cluster.
    clustered: Footage
    #: Their share of the footage.
    coverage: float
    #: Without clean faces there is none.
    camera: Camera | None

    @classmethod
    def of(cls, footage: Footage, anchors: Footage, camera: Camera | None) -> "Lessons":
        clustered = footage[footage.company >= FEWEST_IN_A_CLUSTER]
        return cls(anchors, clustered, len(clustered) / len(footage), camera)

    def centres(self) -> tuple[np.ndarray, np.ndarray]:
        """Of each cluster, and each clustered face's index into them."""
        clusters, index = np.unique(self.clustered.people, return_inverse=True)
        sums = np.zeros((len(clusters), self.anchors.vectors.shape[1]))
        np.add.at(sums, index, self.clustered.vectors * self.clustered.qualities[:, None] ** 2)
        return normalise(sums, np.float32), index

    def rivals(self) -> np.ndarray:
        """Everyone whom a face could be mistaken for."""
        return np.concatenate([self.anchors.vectors, self.centres()[0]])


class LessonBatches:
    """Each part has `anchors`, and `poor` faces: real ones, and clean ones through the camera. All have targets."""

    def __init__(self, lessons: Lessons, options: AdaptOptions, seed: int, parts: int) -> None:
        self._lessons, self._seed, self._parts = lessons, seed, parts
        each = each_part(options.batch_size, parts, "replicas times accumulate")
        if each < 2:
            raise InputError(f"batch_size must be at least {2 * parts}, two faces a pass; got {options.batch_size}")
        anchors = int(np.clip(round(each * options.anchor_share), 1, each - 1))
        # Where clusters hold little of the footage, they hold its easy faces and its few familiar people.
        real_share = options.footage_share * lessons.coverage**2 if lessons.camera else 1
        real = round((each - anchors) * real_share)
        self._anchors, self._real, self._filmed = (parts * count for count in (anchors, real, each - anchors - real))
        self._orders = {stream: Shuffle(len(lessons.anchors), seed, stream) for stream in (LABELED, AUGMENTED)}
        centres, index = lessons.centres()
        self._targets = centres[index]
        # Faces far from their centre have most to teach, and one who is seen very often must not stand for everyone.
        distances = 1 - np.einsum("ij,ij->i", self._targets, lessons.clustered.vectors.reshape(self._targets.shape))
        weights = (distances.clip(0) + 0.01) / np.sqrt(lessons.clustered.company)
        self._chances = weights / weights.sum()

    def __call__(self, step: int, index: int) -> Batch:
        def mine(rows: np.ndarray) -> list[tuple[int, np.random.Generator]]:
            """Each face has its own noise, so that the parts add up to the same batch however many they are."""
            numbered = np.split(np.c_[np.arange(len(rows)), rows], self._parts)[index].tolist()
            return [(row, np.random.default_rng([self._seed, NOISE, step, place, row])) for place, row in numbered]

        anchors, clustered, camera = self._lessons.anchors, self._lessons.clustered, self._lessons.camera
        kept = [row for row, _ in mine(self._orders[LABELED].take(step, self._anchors))]
        poor = []
        if self._real:
            drawn = np.random.default_rng([self._seed, UNLABELED, step]).choice(
                len(clustered), self._real, p=self._chances
            )
            poor += [
                (transforms.mirror(clustered.read(row), rng.random()), self._targets[row]) for row, rng in mine(drawn)
            ]
        if self._filmed and camera:
            for row, rng in mine(self._orders[AUGMENTED].take(step, self._filmed)):
                poor.append((camera(transforms.mirror(anchors.read(row), rng.random()), rng), anchors.vectors[row]))
        pixels, targets = map(np.array, zip(*poor, strict=True))
        return {
            "anchors": np.array([anchors.read(row) for row in kept]),
            "anchor_targets": anchors.vectors[kept],
            "poor": pixels,
            "poor_targets": targets,
        }
