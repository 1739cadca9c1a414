"""Runs a RUN's own Keras model in TensorFlow."""

import contextlib
from collections.abc import Sequence

import numpy as np

from tfface.core.quiet import start_tensorflow
from tfface.core.runs import Run
from tfface.runtime.engines.base import Engine


class KerasEngine(Engine):
    def __init__(self, run: Run, threads: int) -> None:
        start_tensorflow()
        import tensorflow as tf

        from tfface.models.storage import load_model
        from tfface.models.tracing import trace

        # TensorFlow has one pool for the process, which is fixed once anything has run.
        with contextlib.suppress(RuntimeError):
            tf.config.threading.set_intra_op_parallelism_threads(threads)
        self.info = run.info()
        self._forward = trace(load_model(run.model))

    def run(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        from tfface.layers.kernels import SMALLEST_FAST_BATCH

        count = len(inputs[0])
        filled = (np.resize(batch, (max(count, SMALLEST_FAST_BATCH), *batch.shape[1:])) for batch in inputs)
        return self._forward(*filled).numpy()[:count]
