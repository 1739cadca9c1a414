"""Training batches, as pure functions of (seed, step, replica).

Nothing is carried from one step to the next, so a resumed run sees exactly what it would have seen.
Indices and noise are drawn for the whole step and then cut into each replica's part.
"""

import collections
import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import cv2
import numpy as np

from tfface.data import transforms
from tfface.data.faces import FaceSet
from tfface.data.views import ViewSet
from tfface.errors import InputError
from tfface.options import NOISE_SIZE, STYLE_SIZE, AugmenterOptions, EmbedderOptions, ViewOptions

Batch: TypeAlias = dict[str, np.ndarray]
Batches: TypeAlias = Callable[[int, int], Batch]
Transform: TypeAlias = Callable[[np.ndarray, np.ndarray], np.ndarray]

_NOISE, _LABELED, _UNLABELED = range(3)
_PAIR_CANDIDATES = 6


class Shuffle:
    """An endless order of `count` items: a new permutation of all of them for each epoch."""

    def __init__(self, count: int, seed: int, stream: int) -> None:
        self._count = count
        self._epoch = functools.lru_cache(maxsize=2)(
            lambda epoch: np.random.default_rng([seed, stream, epoch]).permutation(count)
        )

    def take(self, step: int, size: int) -> np.ndarray:
        places = (divmod(position, self._count) for position in range(step * size, (step + 1) * size))
        return np.array([self._epoch(epoch)[offset] for epoch, offset in places])


class _Part:
    """Makes one replica's share of each thing that a step draws."""

    def __init__(self, seed: int, step: int, replica: int, replicas: int) -> None:
        self._rng = np.random.default_rng([seed, _NOISE, step])
        self._replica = replica
        self._replicas = replicas

    def mine(self, rows: np.ndarray) -> np.ndarray:
        return np.split(rows, self._replicas)[self._replica]

    def normal(self, count: int, size: int) -> np.ndarray:
        return self.mine(self._rng.standard_normal((count, size), np.float32))

    def uniform(self, count: int, size: int) -> np.ndarray:
        return self.mine(self._rng.random((count, size)))

    def transform(self, images: list[np.ndarray], transform: Transform) -> np.ndarray:
        noise = self.uniform(len(images) * self._replicas, transforms.NOISE_SIZE)
        return np.stack([transform(image, row) for image, row in zip(images, noise, strict=True)])

    def faces(self, faces: FaceSet, indices: np.ndarray, transform: Transform) -> tuple[np.ndarray, list[int]]:
        loaded = [faces.read(index) for index in self.mine(indices)]
        return self.transform([pixels for pixels, _ in loaded], transform), [index for _, index in loaded]


def _each_replica(batch_size: int, parts: int, reason: str) -> int:
    if batch_size % parts:
        raise InputError(f"batch_size must be a multiple of {parts} ({reason}); got {batch_size}")
    return batch_size // parts


class AugmenterBatches:
    def __init__(
        self, labeled: FaceSet, unlabeled: FaceSet, options: AugmenterOptions, seed: int, replicas: int
    ) -> None:
        self._seed, self._replicas = seed, replicas
        self._count = replicas * _each_replica(options.batch_size, 2 * replicas, "two halves on each replica")
        self._crop = functools.partial(transforms.random_crop, side=options.crop)
        self._sources = {
            "labeled": (labeled, Shuffle(len(labeled), seed, _LABELED)),
            "unlabeled": (unlabeled, Shuffle(len(unlabeled), seed, _UNLABELED)),
        }

    def __call__(self, step: int, replica: int) -> Batch:
        part = _Part(self._seed, step, replica, self._replicas)
        batch = {"styles": part.normal(self._count, STYLE_SIZE), "prior": part.normal(self._count, STYLE_SIZE)}
        for name, (faces, order) in self._sources.items():
            batch[name], _ = part.faces(faces, order.take(step, self._count), self._crop)
        return batch


class EmbedderBatches:
    def __init__(
        self,
        labeled: FaceSet,
        unlabeled: FaceSet | None,
        augments: bool,
        options: EmbedderOptions,
        seed: int,
        replicas: int,
    ) -> None:
        self._labeled, self._unlabeled = labeled, unlabeled
        self._seed, self._replicas = seed, replicas
        self._perturbs = options.consistency_weight > 0
        self._jitter = functools.partial(transforms.jitter, amount=options.jitter)
        self._labeled_order = Shuffle(len(labeled), seed, _LABELED)
        self._unlabeled_order = Shuffle(len(unlabeled or ()), seed, _UNLABELED)

        # Shares become fixed counts on each replica, so that shapes are static. None rounds to nothing.
        each = _each_replica(options.batch_size, replicas, "the number of replicas")
        unlabeled_each = max(round(each * options.unlabeled_share), 1) if unlabeled else 0
        augmented_each = max(round((each - unlabeled_each) * options.augmented_share), 1) if augments else 0
        clean_each = each - unlabeled_each - augmented_each
        if clean_each < 1:
            raise InputError(
                f"a replica's batch of {each} has no room for a labeled face that is not augmented; "
                "raise batch_size, or lower unlabeled_share or augmented_share"
            )
        self._clean_count = clean_each * replicas
        self._augmented_count = augmented_each * replicas
        self._unlabeled_count = unlabeled_each * replicas

    def __call__(self, step: int, replica: int) -> Batch:
        part, batch = _Part(self._seed, step, replica, self._replicas), {}
        indices = self._labeled_order.take(step, self._clean_count + self._augmented_count)
        for name, chosen in zip(("clean", "augmented"), np.split(indices, [self._clean_count]), strict=True):
            if len(chosen):
                batch[name], read = part.faces(self._labeled, chosen, self._jitter)
                batch[f"{name}_labels"] = self._labeled.labels[read]
        if self._augmented_count:
            batch["styles"] = part.normal(self._augmented_count, STYLE_SIZE)
        if self._unlabeled:
            chosen = self._unlabeled_order.take(step, self._unlabeled_count)
            batch["unlabeled"], _ = part.faces(self._unlabeled, chosen, self._jitter)
            if self._perturbs:
                batch["perturbed"] = part.transform(list(batch["unlabeled"]), transforms.perturb)
        return batch


class ViewBatches:
    def __init__(self, data: ViewSet, options: ViewOptions, seed: int, replicas: int) -> None:
        self._data, self._options, self._seed, self._replicas = data, options, seed, replicas
        _each_replica(options.batch_size, replicas, "the number of replicas")
        self._order = Shuffle(len(data.images), seed, _LABELED)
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

    def __call__(self, step: int, replica: int) -> Batch:
        part, data, count = (_Part(self._seed, step, replica, self._replicas), self._data, self._options.batch_size)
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
