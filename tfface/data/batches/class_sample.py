"""Partial FC's choice of class centres for a step. Class c is row c // shards of shard c % shards."""

import functools
import math
import threading

import numpy as np

from tfface.core.errors import InputError
from tfface.data.batches.base import CLASSES
from tfface.data.batches.selection import Faces, LabeledFaces


class ClassSample:
    """Each shard gives the same number of rows: all that the step's labels need, and random others."""

    def __init__(self, classes: int, shards: int, share: float, labels_a_step: int) -> None:
        self._classes, self._shards = classes, shards
        self._most = -(-classes // shards)
        self._count = min(max(math.ceil(share * self._most), labels_a_step), self._most)

    def _shard_rows(self, shard: int, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        needed = np.unique(labels[labels % self._shards == shard] // self._shards)
        others = rng.choice(len(range(shard, self._classes, self._shards)), self._count, replace=False)
        return np.concatenate([needed, others[~np.isin(others, needed)]])[: self._count]

    def draw(self, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Returns (shards, count) sorted rows. If all are taken, the shorter shards end in a row of no class."""
        if self._count == self._most:
            return np.tile(np.arange(self._most, dtype=np.int32), (self._shards, 1))
        return np.sort([self._shard_rows(shard, labels, rng) for shard in range(self._shards)]).astype(np.int32)

    def places(self, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Where each label's centre lies once the shards' rows are interleaved."""
        wanted, shards = np.divmod(labels, self._shards)
        found = list(map(np.searchsorted, (rows[shard] for shard in shards), wanted.astype(rows.dtype)))
        return (np.array(found) * self._shards + shards).astype(np.int32)


class StepSample(ClassSample):
    """Each step's sample, which holds the classes of all its labeled faces."""

    def __init__(self, labeled: LabeledFaces, shards: int, share: float, seed: int) -> None:
        super().__init__(len(labeled.faces.people), shards, share, labeled.counts.labeled)
        self._labeled, self._seed = labeled, seed
        # All parts of a step share one draw.
        self._rows, self._drawing = functools.lru_cache(maxsize=4)(self._draw_rows), threading.Lock()

    def _draw_rows(self, step: int) -> np.ndarray:
        labels = self._labeled.faces.labels[self._labeled.indices(step)]
        return self.draw(labels, np.random.default_rng([self._seed, CLASSES, step]))

    def within(self, step: int, faces: dict[str, Faces]) -> tuple[dict[str, Faces], np.ndarray]:
        """Returns the faces and the sample's rows.

        An unreadable file's stand-in has no sampled centre, so another of the step's faces replaces it in turn.
        """
        drawn = set(self._labeled.indices(step).tolist())
        spare = next((face for group in faces.values() for face in group if face[1] in drawn), None)
        if spare is None:
            raise InputError(f"a whole batch cannot be read: {next(iter(self._labeled.faces.unreadable.values()))}")
        faces = {name: [face if face[1] in drawn else spare for face in group] for name, group in faces.items()}
        with self._drawing:
            return faces, self._rows(step)
