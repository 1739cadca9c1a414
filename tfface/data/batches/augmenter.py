"""The augmenter's batches: crops of labeled and unlabeled faces, and style codes."""

import functools

from tfface.core.options import STYLE_SIZE, AugmenterOptions
from tfface.data.batches import transforms
from tfface.data.batches.base import LABELED, UNLABELED, Batch, Part, Shuffle, each_part
from tfface.data.sources.faces import FaceSet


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
