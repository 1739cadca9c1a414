"""A table of weights split over the replicas, of which a step uses and moves a sample, as in Partial FC (An et al.).

The replicas exchange the sampled rows and their gradients, and not embeddings and softmax sums. The
forward and backward pass then has no exchange inside it, so it compiles and accumulates like any other.
"""

import numpy as np
import tensorflow as tf

from tfface.methods.base import Method
from tfface.training.devices import Table

#: One replica's handles to its rows of the table, and of their momentum.
type Shards = tuple[tf.Tensor, tf.Tensor]

# Saving passes the table through a device, this many rows of each shard at a time.
_CHUNK = 2**15


def _read(shard: tf.Tensor, rows: tf.Tensor, width: int) -> tf.Tensor:
    found = tf.raw_ops.ResourceGather(resource=shard, indices=rows, dtype=tf.float32)
    return tf.ensure_shape(found, (rows.shape[0], width))


class SplitRows:
    """A matrix whose row i lies on replica i % replicas. Every worker must call `numpy` together."""

    def __init__(self, strategy: tf.distribute.Strategy, shape: tuple[int, int]) -> None:
        self.shape = shape
        self._strategy = strategy
        self._rows = -(-shape[0] // strategy.num_replicas_in_sync)
        self._local: dict[int, tf.Variable] = {}
        devices = iter(strategy.extended.worker_devices)

        def make_shard(context: tf.distribute.experimental.ValueContext) -> tf.Tensor:
            with tf.device(next(devices)):
                shard = tf.Variable(tf.zeros((self._rows, shape[1])), trainable=False)
            self._local[context.replica_id_in_sync_group] = shard
            return shard.handle

        #: For `strategy.run`, which hands each replica its own.
        self.shards = strategy.experimental_distribute_values_from_function(make_shard)

    def assign(self, matrix: np.ndarray) -> None:
        for replica, shard in self._local.items():
            rows = matrix[replica :: self._strategy.num_replicas_in_sync]
            shard.assign(np.pad(rows, ((0, self._rows - len(rows)), (0, 0))))

    def _chunk(self, start: int) -> np.ndarray:
        def read(shard: tf.Tensor) -> tf.Tensor:
            return _read(shard, tf.range(start, min(start + _CHUNK, self._rows)), self.shape[1])[:, None]

        return self._strategy.gather(self._strategy.run(read, (self.shards,)), axis=1).numpy()

    def numpy(self) -> np.ndarray:
        interleaved = np.concatenate([self._chunk(start) for start in range(0, self._rows, _CHUNK)])
        return interleaved.reshape(-1, self.shape[1])[: self.shape[0]]


class SampledTable:
    """A table and its momentum, moved as its objective moves weights. Unsampled rows stay as they are."""

    def __init__(self, strategy: tf.distribute.Strategy, table: Table, method: Method) -> None:
        self.name, self.objective, (self._length, self._size) = table.name, table.objective, table.shape
        self.values, velocity = SplitRows(strategy, table.shape), SplitRows(strategy, table.shape)
        self.state = {f"{table.name}/values": self.values, f"{table.name}/velocity": velocity}
        self.shards = (self.values.shards, velocity.shards)
        self._objective, self._replicas = method.objectives[table.objective], strategy.num_replicas_in_sync

    def gather(self, shards: Shards, batches: dict[str, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        """On a replica: its own sampled rows, which its passes share, and those of all replicas interleaved."""
        rows = batches["rows"][0]
        mine = _read(shards[0], rows, self._size)
        if self._replicas == 1:
            return mine, mine
        every = tf.distribute.get_replica_context().all_gather(mine[:, None], axis=1)
        return mine, tf.reshape(every, (rows.shape[0] * self._replicas, self._size))[: self._length]

    def _my_mean(self, gradient: tf.Tensor, count: int) -> tf.Tensor:
        context = tf.distribute.get_replica_context()
        mean = tf.pad(context.all_reduce("MEAN", gradient), ((0, count * self._replicas - gradient.shape[0]), (0, 0)))
        return tf.gather(tf.reshape(mean, (count, self._replicas, -1)), context.replica_id_in_sync_group, axis=1)

    def update(self, shards: Shards, batches: dict[str, tf.Tensor], mine: tf.Tensor, gradient: tf.Tensor) -> None:
        """On a replica, before the optimizer counts the step: moves its rows by the replicas' mean gradient."""
        rows = batches["rows"][0]
        if self._replicas > 1:
            gradient = self._my_mean(gradient, rows.shape[0])
        (gradient,), optimizer = self._objective.decayed([gradient], [mine]), self._objective.optimizer
        # Twice as fast as TensorFlow's sparse momentum kernel, which goes a row at a time.
        velocity = optimizer.momentum * _read(shards[1], rows, self._size) - optimizer.learning_rate * gradient
        for shard, updated in zip(shards, (mine + velocity, velocity), strict=True):
            tf.raw_ops.ResourceScatterUpdate(resource=shard, indices=rows, updates=updated)
