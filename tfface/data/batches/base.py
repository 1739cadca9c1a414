"""Training batches, as pure functions of (seed, step, part).

Nothing is carried from one step to the next, so a resumed run sees exactly what it would have seen.
Indices and noise are drawn for the whole step and then cut into parts: one for each replica, or
with gradient accumulation one for each of its passes.
"""

import collections
import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import cv2
import numpy as np

from tfface.core.errors import InputError
from tfface.core.options import NOISE_SIZE, STYLE_SIZE, AugmenterOptions, ViewOptions
from tfface.data.batches import transforms
from tfface.data.sources.faces import FaceSet
from tfface.data.sources.views import ViewSet

Batch: TypeAlias = dict[str, np.ndarray]
Batches: TypeAlias = Callable[[int, int], Batch]
Transform: TypeAlias = Callable[[np.ndarray, np.ndarray], np.ndarray]

# Independent streams of randomness.
NOISE, LABELED, UNLABELED, AUGMENTED, STYLES, CLASSES = range(6)
_PAIR_CANDIDATES = 6


class Shuffle:
    """An endless order of `count` items: a new permutation of all of them for each epoch."""

    def __init__(self, count: int, seed: int, stream: int) -> None:
        self._count = count
        self._epoch = functools.lru_cache(maxsize=2)(
            lambda epoch: np.random.default_rng([seed, stream, epoch]).permutation(count)
        )

    def take(self, step: int, size: int) -> np.ndarray:
        epochs, offsets = np.divmod(np.arange(step * size, (step + 1) * size), self._count)
        return np.concatenate([self._epoch(int(epoch))[offsets[epochs == epoch]] for epoch in np.unique(epochs)])


class Part:
    """Makes one part of each thing that a step draws."""

    def __init__(self, seed: int, step: int, index: int, parts: int) -> None:
        self._rng = np.random.default_rng([seed, NOISE, step])
        self._index = index
        self._parts = parts

    def mine(self, rows: np.ndarray) -> np.ndarray:
        return np.split(rows, self._parts)[self._index]

    def normal(self, count: int, size: int) -> np.ndarray:
        return self.mine(self._rng.standard_normal((count, size), np.float32))

    def uniform(self, count: int, size: int) -> np.ndarray:
        return self.mine(self._rng.random((count, size)))

    def transform(self, images: list[np.ndarray], transform: Transform) -> np.ndarray:
        noise = self.uniform(len(images) * self._parts, transforms.NOISE_SIZE)
        return np.stack([transform(image, row) for image, row in zip(images, noise, strict=True)])


def each_part(batch_size: int, parts: int, reason: str) -> int:
    if batch_size % parts:
        raise InputError(f"batch_size must be a multiple of {parts} ({reason}); got {batch_size}")
    return batch_size // parts


class AugmenterBatches:
    def __init__(self, labeled: FaceSet, unlabeled: FaceSet, options: AugmenterOptions, seed: int, parts: int) -> None:
        self._seed, self._parts = seed, parts
        self._count = parts * each_part(options.batch_size, 2 * parts, "two halves, times replicas, times accumulate")
        self._crop = functools.partial(transforms.random_crop, side=options.crop)
        self._sources = {
            "labeled": (labeled, Shuffle(len(labeled), seed, LABELED)),
            "unlabeled": (unlabeled, Shuffle(len(unlabeled), seed, UNLABELED)),
        }

    def __call__(self, step: int, index: int) -> Batch:
        part = Part(self._seed, step, index, self._parts)
        batch = {"styles": part.normal(self._count, STYLE_SIZE), "prior": part.normal(self._count, STYLE_SIZE)}
        for name, (faces, order) in self._sources.items():
            chosen = part.mine(order.take(step, self._count))
            batch[name] = part.transform([faces.read(face)[0] for face in chosen], self._crop)
        return batch


class ViewBatches:
    def __init__(self, data: ViewSet, options: ViewOptions, seed: int, parts: int) -> None:
        self._data, self._options, self._seed, self._parts = data, options, seed, parts
        each_part(options.batch_size, parts, "replicas times accumulate")
        self._order = Shuffle(len(data.images), seed, LABELED)
        self._showing = collections.defaultdict(list)
        for index, key in enumerate(zip(data.images.labels.tolist(), data.views.tolist(), strict=True)):
            self._showing[key].append(index)

    def _pair(self, image: np.ndarray, identity: int, view: int, noise: float) -> np.ndarray | None:
        """Of a few images of the identity in that view, the most alike: it differs least in light and tilt."""
        found = self._showing.get((identity, view), [])
        start = int(noise * len(found))
        chosen = (found[(start + offset) % len(found)] for offset in range(min(len(found), _PAIR_CANDIDATES)))
        candidates = [pixels for pixels in map(self._data.images.try_read, chosen) if pixels is not None]
        return min(candidates, key=lambda pixels: cv2.norm(pixels, image, cv2.NORM_L1), default=None)

    def __call__(self, step: int, index: int) -> Batch:
        part, data, count = (Part(self._seed, step, index, self._parts), self._data, self._options.batch_size)
        images, read = zip(*map(data.images.read, part.mine(self._order.take(step, count))), strict=True)
        view_noise, pair_noise = part.uniform(count, 2).T
        changes = part.uniform(count, transforms.NOISE_SIZE)

        def varied(originals: Sequence[np.ndarray]) -> np.ndarray:
            """An image and its pair change alike, so that they still show one subject."""
            return np.stack(
                [transforms.vary(*both, self._options.variation) for both in zip(originals, changes, strict=True)]
            )

        batch = {
            "images": varied(images),
            "identities": data.images.labels[list(read)],
            "views": data.views[list(read)],
            "wanted_views": (view_noise * len(data.view_names)).astype(np.int32),
            "noise": part.normal(count, NOISE_SIZE),
        }
        if self._options.paired_weight:
            pairs = list(map(self._pair, images, batch["identities"], batch["wanted_views"], pair_noise))
            batch["has_pair"] = np.array([pair is not None for pair in pairs], np.float32)
            batch["pairs"] = varied([images[0] if pair is None else pair for pair in pairs])
        return batch
