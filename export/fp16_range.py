"""Checks that a model fits fp16. A CPU computes fp16 files in fp32, so it would never show an overflow."""

import math
from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from tfface.export.checks import ExportError, in_batches
from tfface.models import Generator
from tfface.models.storage import infer
from tfface.models.tracing import signature

# A quarter of fp16's largest number, for faces more extreme than those checked.
CEILING = 65_504 / 4


def largest_activation(model: keras.Model, inputs: Sequence[np.ndarray]) -> tuple[str, float]:
    """The name and magnitude of the largest value that the model computes from the inputs."""

    @tf.function(input_signature=signature(model), autograph=False)
    def peaks(*batch: tf.Tensor) -> dict[str, tf.Tensor]:
        infer(model, *batch)
        tensors = [t for op in tf.compat.v1.get_default_graph().get_operations() for t in op.outputs]
        # Only what flows from the inputs has an open batch axis.
        flowing = [t for t in tensors if t.dtype == tf.float32 and t.shape.rank and t.shape[0] is None]
        return {t.op.name: tf.reduce_max(tf.abs(t)) for t in flowing}

    found = [(name, float(peak)) for batch in in_batches(inputs) for name, peak in peaks(*batch).items()]
    return max(found, key=lambda item: item[1])


def fit_in_fp16(model: keras.Model, inputs: Sequence[np.ndarray]) -> str:
    """Makes room where that leaves the output alone. Returns the margin, or raises ExportError."""
    name, peak = largest_activation(model, inputs)
    if isinstance(model, Generator) and CEILING < peak < math.inf:
        # Training lets these layers grow, since a norm undoes their scale; but the norm squares them first.
        for conv in (model.opening[1], model.styled, *model.closing):
            for weight in conv.weights:
                weight.assign(weight * math.sqrt(CEILING / 2 / peak))
        name, peak = largest_activation(model, inputs)
    if not peak <= CEILING:
        raise ExportError(f"{name} reaches {peak:,.0f}, and fp16 is safe only up to {CEILING:,.0f}. Use fp32")
    return f"largest activation {peak:,.0f} (ceiling {CEILING:,.0f})"
