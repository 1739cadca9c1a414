"""Which faces a step of the embedder takes: how many of each kind, and which labeled ones."""

import functools
import threading
from collections.abc import Callable

import numpy as np

from tfface.core.errors import InputError
from tfface.core.images import to_uint8
from tfface.core.options import STYLE_SIZE, EmbedderOptions
from tfface.data.batches.base import AUGMENTED, LABELED, STYLES, Shuffle, each_part
from tfface.data.sources.faces import FaceSet
from tfface.runtime.camera import Camera

#: The frozen augmenter: float32 pixels and styles to pixels.
type Augment = Callable[[np.ndarray, np.ndarray], np.ndarray]
type Faces = list[tuple[np.ndarray, int]]

# Steps between two uses of an augmented face: long enough for momentum to forget it.
_REUSE_GAP = 16


def with_camera(network: Augment, camera: Camera | None) -> Augment:
    return (lambda faces, styles: camera.after(np.asarray(network(faces, styles)), styles)) if camera else network


class Counts:
    """Over all parts. Shares become fixed counts in each part, so that shapes are static. None rounds to nothing."""

    def __init__(self, options: EmbedderOptions, parts: int, has_unlabeled: bool, augments: bool) -> None:
        each = each_part(options.batch_size, parts, "replicas times accumulate")
        unlabeled = max(round(each * options.unlabeled_share), 1) if has_unlabeled else 0
        wanted = max(round((each - unlabeled) * options.augmented_share), 1)
        # Each use of an augmented face takes an equal group.
        self.parts, self.reuse = parts, min(options.reuse, wanted)
        self.augmented = parts * self.reuse * round(wanted / self.reuse) if augments else 0
        self.labeled, self.unlabeled = parts * (each - unlabeled), parts * unlabeled
        self.clean = self.labeled - self.augmented
        if self.clean < 1:
            raise InputError(
                f"a replica's batch of {each} has no room for a labeled face that is not augmented; "
                "raise batch_size, or lower unlabeled_share, augmented_share or reuse"
            )


class AugmentedCache:
    """Augments one new group of faces a step, and repeats `reuse - 1` groups of earlier steps."""

    def __init__(self, faces: FaceSet, counts: Counts, seed: int, augment: Augment) -> None:
        self._faces, self._seed, self._parts, self._augment = faces, seed, counts.parts, augment
        self._reuse, self._group_size = counts.reuse, counts.augmented // counts.reuse
        self._order = Shuffle(len(faces), seed, AUGMENTED)
        self._augmented = functools.lru_cache(2 * counts.reuse * _REUSE_GAP * counts.parts)(self._augment_group)
        self._lock = threading.Lock()

    def _groups(self, step: int) -> range:
        return range(step, step + self._reuse * _REUSE_GAP, _REUSE_GAP)

    def _augment_group(self, group: int, index: int) -> Faces:
        rng, size = np.random.default_rng([self._seed, STYLES, group]), self._group_size
        drawn = self._order.take(group, size), rng.standard_normal((size, STYLE_SIZE), np.float32)
        chosen, styles = (np.split(rows, self._parts)[index] for rows in drawn)
        pixels, read = zip(*map(self._faces.read, chosen), strict=True)
        return list(zip(to_uint8(np.asarray(self._augment(np.array(pixels, np.float32), styles))), read, strict=True))

    def indices(self, step: int) -> np.ndarray:
        """The faces of all parts."""
        return np.concatenate([self._order.take(group, self._group_size) for group in self._groups(step)])

    def take(self, step: int, index: int) -> Faces:
        with self._lock:
            groups = [self._augmented(group, index) for group in self._groups(step)]
        # Interleaved, so that the parts laid end to end are the same however many there are.
        return [face for faces in zip(*groups, strict=True) for face in faces]


class LabeledFaces:
    """With `augment`, the augmented share comes from a cache from the step `start` on. Otherwise it comes clean."""

    def __init__(self, faces: FaceSet, counts: Counts, seed: int, augment: Augment | None, start: int) -> None:
        self.faces, self.counts, self._start = faces, counts, start
        self._order = Shuffle(len(faces), seed, LABELED)
        self._cache = augment and AugmentedCache(faces, counts, seed, augment)

    def indices(self, step: int) -> np.ndarray:
        """The faces of all parts: the clean ones, and then the augmented."""
        if self._cache and step >= self._start:
            # The earlier steps filled the augmented places from this order too.
            clean = self._order.take(step, self.counts.clean, skipped=self._start * self.counts.augmented)
            return np.concatenate([clean, self._cache.indices(step)])
        return self._order.take(step, self.counts.labeled)

    def take(self, step: int, index: int) -> dict[str, Faces]:
        groups = np.split(self.indices(step), [self.counts.clean])
        clean, augmented = (map(self.faces.read, np.split(group, self.counts.parts)[index]) for group in groups)
        cached = self._cache and step >= self._start and self._cache.take(step, index)
        return {"clean": list(clean)} | ({"augmented": cached or list(augmented)} if self.counts.augmented else {})
