"""Partial FC (An et al.): class centres split over the replicas, of which a step uses and moves a sample.

The replicas exchange the sampled centres and their gradients, and not embeddings and softmax sums. The
forward and backward pass then has no exchange inside it, so it compiles and accumulates like any other.
"""

import numpy as np
import tensorflow as tf

from tfface.methods.base import Objective

# Saving passes the table through a device, this many rows of each shard at a time.
_CHUNK = 2**15


class SplitRows:
    """A matrix whose row i lies on replica i % replicas. Every worker must call each method together."""

    def __init__(self, strategy: tf.distribute.Strategy, shape: tuple[int, int]) -> None:
        self.shape = shape
        self._strategy = strategy
        self._rows = -(-shape[0] // strategy.num_replicas_in_sync)
        self._ids: list[int] = []
        strategy.experimental_distribute_values_from_function(self._note_replica)
        self._shards = []
        for device in strategy.extended.worker_devices:
            with tf.device(device):
                self._shards.append(tf.Variable(tf.zeros((self._rows, shape[1])), trainable=False))
        #: For `strategy.run`, which hands each replica its own.
        self.shards = strategy.experimental_distribute_values_from_function(
            lambda context: self._shards[self._ids.index(context.replica_id_in_sync_group)].handle
        )

    def _note_replica(self, context: tf.distribute.experimental.ValueContext) -> int:
        self._ids.append(context.replica_id_in_sync_group)
        return 0

    def assign(self, matrix: np.ndarray) -> None:
        for replica, shard in zip(self._ids, self._shards, strict=True):
            rows = matrix[replica :: self._strategy.num_replicas_in_sync]
            shard.assign(np.pad(rows, ((0, self._rows - len(rows)), (0, 0))))

    def _chunk(self, start: int) -> np.ndarray:
        def read(shard: tf.Tensor) -> tf.Tensor:
            rows = tf.range(start, min(start + _CHUNK, self._rows))
            return tf.raw_ops.ResourceGather(resource=shard, indices=rows, dtype=tf.float32)[:, None]

        return self._strategy.gather(self._strategy.run(read, (self.shards,)), axis=1).numpy()

    def numpy(self) -> np.ndarray:
        interleaved = np.concatenate([self._chunk(start) for start in range(0, self._rows, _CHUNK)])
        return interleaved.reshape(-1, self.shape[1])[: self.shape[0]]


class SampledCentres:
    """The centres and their momentum, moved as `objective` moves its weights. Unsampled rows stay as they are."""

    def __init__(self, strategy: tf.distribute.Strategy, shape: tuple[int, int], objective: Objective) -> None:
        self.values, self.velocity = SplitRows(strategy, shape), SplitRows(strategy, shape)
        self.shards = (self.values.shards, self.velocity.shards)
        self._objective = objective
        self._replicas = strategy.num_replicas_in_sync

    def gather(self, shards: tuple[tf.Tensor, tf.Tensor], rows: tf.Tensor) -> tf.Tensor:
        """On a replica: the sampled centres of all replicas, interleaved."""
        classes, size = self.values.shape
        mine = tf.raw_ops.ResourceGather(resource=shards[0], indices=rows, dtype=tf.float32)
        mine = tf.ensure_shape(mine, (rows.shape[0], size))
        if self._replicas == 1:
            return mine
        every = tf.distribute.get_replica_context().all_gather(mine[:, None], axis=1)
        return tf.reshape(every, (rows.shape[0] * self._replicas, size))[:classes]

    def update(
        self, shards: tuple[tf.Tensor, tf.Tensor], rows: tf.Tensor, centres: tf.Tensor, gradient: tf.Tensor
    ) -> None:
        """On a replica, before the optimizer counts the step: moves its rows by the replicas' mean gradient."""
        (gradient,) = self._objective.decayed([gradient], [centres])
        if self._replicas > 1:
            context = tf.distribute.get_replica_context()
            padding = rows.shape[0] * self._replicas - gradient.shape[0]
            mean = tf.pad(context.all_reduce("MEAN", gradient), ((0, padding), (0, 0)))
            gradient = tf.gather(
                tf.reshape(mean, (rows.shape[0], self._replicas, -1)), context.replica_id_in_sync_group, axis=1
            )
        optimizer = self._objective.optimizer
        tf.raw_ops.ResourceSparseApplyKerasMomentum(
            var=shards[0],
            accum=shards[1],
            lr=optimizer.learning_rate,
            grad=gradient,
            indices=rows,
            momentum=optimizer.momentum,
        )
