"""The margin head's step alone, full against Partial FC: python tools/benchmark_head.py [--classes=N]

A step is the sampling, the forward and backward pass down to the embeddings, and the update.
"""

import argparse
import time

import numpy as np

from tfface.core.quiet import start_tensorflow

start_tensorflow()

import keras
import tensorflow as tf

from tfface.core.options import LoopOptions
from tfface.data.batches.class_sample import ClassSample
from tfface.layers import MarginHead
from tfface.methods.base import MomentumSGD, Objective, cross_entropy
from tfface.training.devices import Table
from tfface.training.sampled_table import SampledTable
from tfface.training.step import Stepper
from tfface.training.strategy import TensorFlowDevices


class HeadAlone:
    """A table of embeddings stands in for the backbone."""

    frozen = ()

    def __init__(self, classes: int, size: int, batch_size: int) -> None:
        self.head, self.backbone = MarginHead(classes), keras.layers.Dense(size, use_bias=False)
        self.head.build((None, size))
        self.backbone.build((None, batch_size))
        self.objectives = {"embedder": Objective((self.backbone, self.head), MomentumSGD(0.1, momentum=0.9), 5e-4)}

    def losses(self, batch: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        logits = self.head(self.backbone.kernel.value, batch["labels"], centres=batch.get("centres"))
        return {"embedder": cross_entropy(logits, batch["labels"])}


def seconds_a_step(flags: argparse.Namespace, share: float) -> float:
    devices, rng = TensorFlowDevices(LoopOptions(replicas=1, steps_per_call=1)), np.random.default_rng(0)
    with devices.strategy.scope():
        method = HeadAlone(0 if share else flags.classes, flags.size, flags.batch_size)
    centres, sample = None, ClassSample(flags.classes, 1, share, flags.batch_size)
    if share:
        shape = (flags.classes, flags.size)
        table = Table("centres", "embedder", shape, lambda: rng.standard_normal(shape, np.float32) * 0.01)
        centres = SampledTable(devices.strategy, table, method)
        centres.values.assign(table.first_values())

    def draw() -> dict[str, np.ndarray]:
        labels = rng.integers(flags.classes, size=flags.batch_size, dtype=np.int32)
        if not share:
            return {"labels": labels[None]}
        rows = sample.draw(labels, rng)
        return {"labels": sample.places(rows, labels)[None], "rows": rows}

    signature = {name: tf.TensorSpec(array.shape, tf.int32) for name, array in draw().items()}
    batches = iter(tf.data.Dataset.from_generator(lambda: iter(draw, None), output_signature=signature))
    stepper, times = Stepper(method, devices.strategy, devices.tuning, centres), []
    while len(times) < 4 or sum(times[1:]) < flags.seconds:
        started = time.perf_counter()
        stepper(batches, len(times))[0]["embedder"].numpy()
        times.append(time.perf_counter() - started)
    return float(np.median(times[1:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classes", type=int, default=1_000_000)
    parser.add_argument("--size", type=int, default=128)
    parser.add_argument("--batch_size", type=int, default=128)
    parser.add_argument("--share", type=float, default=0.1)
    parser.add_argument("--seconds", type=float, default=5)
    flags = parser.parse_args()
    sampled, full = seconds_a_step(flags, flags.share), seconds_a_step(flags, 0)
    print(f"full head {1000 * full:.0f} ms; sampled at {flags.share:g}, {1000 * sampled:.0f} ms: {full / sampled:.1f}x")


if __name__ == "__main__":
    main()
