"""Feeds batches to the replicas through tf.data."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfface.data.batches import Batches
from tfface.errors import InputError


class Feed:
    """Prepares the batches of steps `start` to `stop` in background threads, in order."""

    def __init__(self, batches: Batches, strategy: tf.distribute.Strategy, start: int, stop: int) -> None:
        #: TensorFlow wraps a worker's exception beyond recognition, so a user's error is kept here.
        self.failure: InputError | None = None
        replicas = strategy.num_replicas_in_sync
        example = batches(start, 0)

        def make(position: np.ndarray) -> list[np.ndarray]:
            try:
                batch = batches(*divmod(int(position), replicas))
            except InputError as error:
                self.failure = error
                raise
            return [batch[name] for name in example]

        @tf.autograph.experimental.do_not_convert
        def load(position: tf.Tensor) -> dict[str, tf.Tensor]:
            tensors = tf.numpy_function(make, [position], [array.dtype for array in example.values()])
            return {
                name: tf.ensure_shape(tensor, array.shape)
                for (name, array), tensor in zip(example.items(), tensors, strict=True)
            }

        def dataset(_context: Any) -> tf.data.Dataset:
            # Consecutive elements go to consecutive replicas.
            positions = tf.data.Dataset.range(start * replicas, stop * replicas)
            return positions.map(load, num_parallel_calls=tf.data.AUTOTUNE).prefetch(2 * replicas)

        self.iterator = iter(strategy.distribute_datasets_from_function(dataset))
