"""The embedder's batches. Like all batches, they are pure functions of (seed, step, part)."""

import functools
import threading
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from tfface.core.errors import InputError
from tfface.core.images import to_uint8
from tfface.core.options import FACE_SIZE, STYLE_SIZE, EmbedderOptions, LoopOptions
from tfface.data.batches import transforms
from tfface.data.batches.base import AUGMENTED, CLASSES, LABELED, STYLES, UNLABELED, Batch, Part, Shuffle, each_part
from tfface.data.batches.class_sample import ClassSample
from tfface.data.sources.faces import FaceSet

#: The frozen augmenter: float32 pixels and styles to pixels.
Augment: TypeAlias = Callable[[np.ndarray, np.ndarray], np.ndarray]
Faces: TypeAlias = list[tuple[np.ndarray, int]]

# Steps between two uses of an augmented face: long enough for momentum to forget it.
_REUSE_GAP = 16


class AugmentedCache:
    """Augments one new group of faces a step, and repeats `reuse - 1` groups of earlier steps."""

    def __init__(self, faces: FaceSet, count: int, reuse: int, seed: int, parts: int, augment: Augment) -> None:
        self._faces, self._seed, self._parts, self._augment = faces, seed, parts, augment
        self._reuse, self._group_size = reuse, count // reuse
        self._order = Shuffle(len(faces), seed, AUGMENTED)
        self._augmented = functools.lru_cache(2 * reuse * _REUSE_GAP * parts)(self._augment_group)
        self._lock = threading.Lock()

    def _groups(self, step: int) -> range:
        return range(step, step + self._reuse * _REUSE_GAP, _REUSE_GAP)

    def _augment_group(self, group: int, index: int) -> Faces:
        styles = np.random.default_rng([self._seed, STYLES, group]).standard_normal(
            (self._group_size, STYLE_SIZE), np.float32
        )
        chosen, styles = (
            np.split(rows, self._parts)[index] for rows in (self._order.take(group, self._group_size), styles)
        )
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
        self._labeled, self._unlabeled, self._options, self._on_device = labeled, unlabeled, options, on_device
        self._seed, self._passes = loop.seed, loop.accumulate
        self._parts = parts = replicas * loop.accumulate
        self._labeled_order = Shuffle(len(labeled), loop.seed, LABELED)
        self._unlabeled_order = Shuffle(len(unlabeled or ()), loop.seed, UNLABELED)

        # Shares become fixed counts in each part, so that shapes are static. None rounds to nothing.
        each = each_part(options.batch_size, parts, "replicas times accumulate")
        unlabeled_each = max(round(each * options.unlabeled_share), 1) if unlabeled else 0
        wanted = max(round((each - unlabeled_each) * options.augmented_share), 1)
        # Each use of an augmented face takes an equal group.
        reuse = min(options.reuse, wanted)
        augmented_each = reuse * round(wanted / reuse) if augments else 0
        clean_each = each - unlabeled_each - augmented_each
        if clean_each < 1:
            raise InputError(
                f"a replica's batch of {each} has no room for a labeled face that is not augmented; "
                "raise batch_size, or lower unlabeled_share, augmented_share or reuse"
            )
        self._clean_count, self._augmented_count = clean_each * parts, augmented_each * parts
        self._unlabeled_count = unlabeled_each * parts
        self._labeled_count = self._clean_count + self._augmented_count
        self._cache = augment and AugmentedCache(labeled, self._augmented_count, reuse, loop.seed, parts, augment)
        self._sample = ClassSample(len(labeled.people), replicas, options.class_share, self._labeled_count)
        # All parts of a step share one draw.
        self._rows, self._drawing = functools.lru_cache(maxsize=4)(self._draw_rows), threading.Lock()

    def _jittered(self, part: Part, name: str, images: list[np.ndarray]) -> Batch:
        amount = self._options.jitter
        if not self._on_device:
            return {name: part.transform(images, functools.partial(transforms.jitter, amount=amount))}
        warps = part.transform(images, lambda _, noise: transforms.jitter_matrix(FACE_SIZE, noise, amount))
        return {name: np.stack(images), f"{name}_warps": warps}

    def _augments_at(self, step: int) -> bool:
        return step >= self._options.first_augmented_step

    def _indices(self, step: int) -> np.ndarray:
        """The labeled faces of all parts: the clean ones, and then the augmented."""
        if self._cache and self._augments_at(step):
            return np.concatenate([self._labeled_order.take(step, self._clean_count), self._cache.indices(step)])
        return self._labeled_order.take(step, self._labeled_count)

    def _labeled_faces(self, part: Part, step: int, index: int) -> dict[str, Faces]:
        clean, augmented = np.split(self._indices(step), [self._clean_count])
        faces = {"clean": [self._labeled.read(face) for face in part.mine(clean)]}
        if self._cache and self._augments_at(step):
            faces["augmented"] = self._cache.take(step, index)
        elif len(augmented):
            faces["augmented"] = [self._labeled.read(face) for face in part.mine(augmented)]
        return self._within_sample(step, faces) if self._options.class_share else faces

    def _within_sample(self, step: int, faces: dict[str, Faces]) -> dict[str, Faces]:
        """An unreadable file's stand-in has no sampled centre, so another of the step's faces replaces it in turn."""
        drawn = set(self._indices(step).tolist())
        spare = next((face for group in faces.values() for face in group if face[1] in drawn), None)
        if spare is None:
            raise InputError(f"a whole batch cannot be read: {next(iter(self._labeled.unreadable.values()))}")
        return {name: [face if face[1] in drawn else spare for face in group] for name, group in faces.items()}

    def _draw_rows(self, step: int) -> np.ndarray:
        rng = np.random.default_rng([self._seed, CLASSES, step])
        return self._sample.draw(self._labeled.labels[self._indices(step)], rng)

    def __call__(self, step: int, index: int) -> Batch:
        part, options = Part(self._seed, step, index, self._parts), self._options
        faces = self._labeled_faces(part, step, index)
        with self._drawing:
            rows = self._rows(step) if options.class_share else None
        batch: Batch = {} if rows is None else {"rows": rows[index // self._passes]}
        for name, group in faces.items():
            batch |= self._jittered(part, name, [pixels for pixels, _ in group])
            labels = self._labeled.labels[[read for _, read in group]]
            batch[f"{name}_labels"] = labels if rows is None else self._sample.places(rows, labels)
        if "augmented" in faces and options.handwritten:
            if self._augments_at(step):
                batch["augmented"] = part.transform(list(batch["augmented"]), transforms.perturb)
        elif "augmented" in faces and not self._cache:
            batch["styles"] = part.normal(self._augmented_count, STYLE_SIZE)
        if self._unlabeled:
            chosen = part.mine(self._unlabeled_order.take(step, self._unlabeled_count))
            batch |= self._jittered(part, "unlabeled", [self._unlabeled.read(face)[0] for face in chosen])
            if options.consistency_weight:
                batch["perturbed"] = part.transform(list(batch["unlabeled"]), transforms.perturb)
                if self._on_device:
                    batch["perturbed_warps"] = batch["unlabeled_warps"]
        return batch
