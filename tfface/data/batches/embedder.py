"""Puts the embedder's batches together."""

import functools

import numpy as np

from tfface.core.options import FACE_SIZE, STYLE_SIZE, EmbedderOptions, LoopOptions
from tfface.data.batches import transforms
from tfface.data.batches.base import UNLABELED, Batch, Part, Shuffle
from tfface.data.batches.class_sample import StepSample
from tfface.data.batches.selection import Augment, Counts, LabeledFaces
from tfface.data.sources.faces import FaceSet


class EmbedderBatches:
    """With `on_device`, faces come as they are stored, with the warps that the method is to apply.

    With `augment`, the augmented faces come augmented from a cache; otherwise with the styles to give them.
    Until `augment_from`, clean faces fill their places, so that shapes stay the same.
    """

    def __init__(
        self,
        labeled: FaceSet,
        unlabeled: FaceSet | None,
        augments: bool,
        options: EmbedderOptions,
        loop: LoopOptions,
        replicas: int,
        on_device: bool = False,
        augment: Augment | None = None,
    ) -> None:
        self._unlabeled, self._options, self._loop = unlabeled, options, loop
        self._on_device, self._cached = on_device, augment is not None
        self._counts = Counts(options, replicas * loop.accumulate, bool(unlabeled), augments)
        self._labeled = LabeledFaces(labeled, self._counts, loop.seed, augment, options.first_augmented_step)
        self._unlabeled_order = Shuffle(len(unlabeled or ()), loop.seed, UNLABELED)
        self._sample = StepSample(self._labeled, replicas, options.class_share, loop.seed)

    def _jittered(self, part: Part, name: str, images: list[np.ndarray]) -> Batch:
        amount = self._options.jitter
        if not self._on_device:
            return {name: part.transform(images, functools.partial(transforms.jitter, amount=amount))}
        warps = part.transform(images, lambda _, noise: transforms.jitter_matrix(FACE_SIZE, noise, amount))
        return {name: np.stack(images), f"{name}_warps": warps}

    def __call__(self, step: int, index: int) -> Batch:
        part, options = Part(self._loop.seed, step, index, self._counts.parts), self._options
        faces, batch = self._labeled.take(step, index), {}
        if options.class_share:
            faces, rows = self._sample.within(step, faces)
            batch["rows"] = rows[index // self._loop.accumulate]
        for name, group in faces.items():
            batch |= self._jittered(part, name, [pixels for pixels, _ in group])
            labels = self._labeled.faces.labels[[read for _, read in group]]
            batch[f"{name}_labels"] = self._sample.places(rows, labels) if options.class_share else labels
        if "augmented" in faces and options.handwritten:
            if step >= options.first_augmented_step:
                batch["augmented"] = part.transform(list(batch["augmented"]), transforms.perturb)
        elif "augmented" in faces and not self._cached:
            batch["styles"] = part.normal(self._counts.augmented, STYLE_SIZE)
        if self._unlabeled:
            chosen = part.mine(self._unlabeled_order.take(step, self._counts.unlabeled))
            batch |= self._jittered(part, "unlabeled", [self._unlabeled.read(face)[0] for face in chosen])
            if options.consistency_weight:
                batch["perturbed"] = part.transform(list(batch["unlabeled"]), transforms.perturb)
                if self._on_device:
                    batch["perturbed_warps"] = batch["unlabeled_warps"]
        return batch
