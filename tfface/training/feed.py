"""Feeds batches to the replicas through tf.data."""

import threading

import numpy as np
import tensorflow as tf

from tfface.core.errors import InputError
from tfface.core.threads import count_cores
from tfface.data.batches.base import Batches

_MOST_THREADS = 8


class Feed:
    """Prepares the batches of steps `start` to `stop` in background threads, in order.

    A replica gets its `passes` batches stacked. A worker reads only its own replicas' faces.
    """

    def __init__(
        self, batches: Batches, strategy: tf.distribute.Strategy, start: int, stop: int, passes: int = 1
    ) -> None:
        #: TensorFlow wraps a worker's exception beyond recognition, so a user's error is kept here.
        self.failure: InputError | None = None
        self._batches, self._steps, self._passes = batches, (start, stop), passes
        self._threads = min(max(count_cores() // 2, 1), _MOST_THREADS)
        self._at_work, self._closed = threading.Semaphore(self._threads), False
        self.iterator = iter(strategy.distribute_datasets_from_function(self._dataset))

    def close(self) -> None:
        """Waits for the batches under way. A thread that is still in Python when the process ends aborts it."""
        self._closed = True
        for _ in range(self._threads):
            self._at_work.acquire()
        self._at_work.release(self._threads)
        # Its threads end with it. That waits for them, so it must not be left to the collector.
        del self.iterator

    def _dataset(self, context: tf.distribute.InputContext) -> tf.data.Dataset:
        parts = self._passes * context.num_replicas_in_sync // context.num_input_pipelines
        first = context.input_pipeline_id * parts
        example = self._batches(self._steps[0], first)

        def make(position: np.ndarray) -> list[np.ndarray]:
            step, part = divmod(int(position), parts)
            try:
                with self._at_work:
                    batch = example if self._closed else self._batches(step, first + part)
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

        options = tf.data.Options()
        # Threads of its own: a batch may run the augmenter, which needs the shared ones.
        options.threading.private_threadpool_size = self._threads + 1
        options.autotune.enabled = False
        # Consecutive elements go to consecutive replicas.
        positions = tf.data.Dataset.range(*(step * parts for step in self._steps))
        loaded = positions.map(load, num_parallel_calls=self._threads).batch(self._passes, drop_remainder=True)
        return loaded.prefetch(2 * parts // self._passes).with_options(options)
