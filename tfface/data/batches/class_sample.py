"""Partial FC's choice of class centres for a step. Class c is row c // shards of shard c % shards."""

import math

import numpy as np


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
        found = [
            np.searchsorted(rows[shard], row) for row, shard in zip(wanted.astype(rows.dtype), shards, strict=True)
        ]
        return (np.array(found) * self._shards + shards).astype(np.int32)
