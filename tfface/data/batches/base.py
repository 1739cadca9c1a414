"""Training batches, as pure functions of (seed, step, part).

Nothing is carried from one step to the next, so a resumed run sees exactly what it would have seen.
Indices and noise are drawn for the whole step and then cut into parts: one for each replica, or
with gradient accumulation one for each of its passes.
"""

import functools
from collections.abc import Callable

import numpy as np

from tfface.core.errors import InputError
from tfface.data.batches import transforms

type Batch = dict[str, np.ndarray]
type Batches = Callable[[int, int], Batch]
type Transform = Callable[[np.ndarray, np.ndarray], np.ndarray]

# Independent streams of randomness.
NOISE, LABELED, UNLABELED, AUGMENTED, STYLES, CLASSES = range(6)


class Shuffle:
    """An endless order of `count` items: a new permutation of all of them for each epoch."""

    def __init__(self, count: int, seed: int, stream: int) -> None:
        self._count = count
        self._epoch = functools.lru_cache(maxsize=2)(
            lambda epoch: np.random.default_rng([seed, stream, epoch]).permutation(count)
        )

    def take(self, step: int, size: int, skipped: int = 0) -> np.ndarray:
        """The items of a step, if all steps take `size` of them and `skipped` others have gone before."""
        epochs, offsets = np.divmod(np.arange(step * size, (step + 1) * size) + skipped, self._count)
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
