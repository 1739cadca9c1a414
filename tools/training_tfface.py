"""Times tfface's training, input included, on TensorFlow or with KERAS_BACKEND=jax on JAX.

python tools/training_tfface.py embedder --seconds=10 --labeled=DIR ...: the other flags are `tfface train`'s.
"""

import argparse
import atexit
import json
import os
import resource
import tempfile
import time
from collections.abc import Callable
from typing import Any

import tfface
from tfface.cli.flags import parse
from tfface.core.quiet import start_tensorflow
from tfface.core.threads import share_cores_for_augmenter
from tfface.training.jobs import Job

#: Trains for a while, waits for the device, and returns (steps done, seconds that it waited for input).
Burst = Callable[[], tuple[int, float]]


def tensorflow_burst(job: Job) -> Burst:
    start_tensorflow()
    import tensorflow as tf

    from tfface.training.builds import build
    from tfface.training.feed import Feed
    from tfface.training.loop import prepare
    from tfface.training.strategy import TensorFlowDevices

    devices = TensorFlowDevices(job.loop)
    training = build(job, devices)
    stepper, _, done = prepare(training, devices)
    feed = Feed(training.batches, devices.strategy, 0, job.options.steps, job.loop.accumulate)
    atexit.register(feed.close)
    with tf.device("CPU"):
        waited = tf.Variable(0.0, dtype=tf.float64)

    class Timed:
        def __next__(self) -> Any:
            # A graph would otherwise read both clocks at once.
            with tf.control_dependencies([started := tf.timestamp()]):
                batch = next(feed.iterator)
            with tf.control_dependencies(tf.nest.flatten(devices.strategy.experimental_local_results(batch))):
                ended = tf.timestamp()
            waited.assign_add(ended - started)
            # Or the second reading would queue behind the step's own work.
            with tf.control_dependencies([ended]):
                return tf.nest.map_structure(tf.identity, batch, expand_composites=True)

    batches = Timed()

    def burst() -> tuple[int, float]:
        nonlocal done
        # Two steps at least, as the view method's steps alternate.
        count = max(devices.tuning.steps_per_call, 2)
        waited.assign(0.0)
        for _ in range(count // devices.tuning.steps_per_call):
            sums = stepper(batches, done, devices.tuning.steps_per_call)
            done += devices.tuning.steps_per_call
        [loss.numpy() for loss in sums[-1].values()]
        return count, float(waited.numpy())

    return burst


def jax_burst(job: Job) -> Burst:
    import jax
    from jax_devices import JaxDevices, JaxStepper, feed

    from tfface.training.builds import build

    devices = JaxDevices(job.loop, threads=max(min(os.cpu_count() // 2, 8), 1))
    training = build(job, devices)
    stepper, batches = (
        JaxStepper(training.method),
        enumerate(feed(training.batches, job.options.steps, devices.threads)),
    )

    def burst() -> tuple[int, float]:
        count, waited, losses = max(devices.tuning.steps_per_call, 2), 0.0, None
        for _ in range(count):
            started = time.perf_counter()
            done, batch = next(batches)
            # The host runs ahead of the device, so a wait costs nothing while the last step is still under way.
            if losses is None or all(loss.is_ready() for loss in losses.values()):
                waited += time.perf_counter() - started
            losses = stepper(batch, done)
        jax.block_until_ready(losses)
        return count, waited

    return burst


def resident_megabytes() -> float:
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * resource.getpagesize() / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("method", choices=("embedder", "augmenter", "views"))
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--memory_steps", type=int, default=0, help="run this long, and give memory at each tenth")
    flags, others = parser.parse_known_args()
    if flags.method == "augmenter":
        share_cores_for_augmenter()
    with tempfile.TemporaryDirectory() as out:
        train, planned = getattr(tfface, f"train_{flags.method}"), []
        train(**parse(train.interface.keywords, others)[0] | {"steps": 100_000}, out=out, trainer=planned.append)
        (job,) = planned
        burst = (jax_burst if os.environ.get("KERAS_BACKEND") == "jax" else tensorflow_burst)(job)
        warmed = burst()[0]
        # A cache of augmented faces fills during its first steps.
        while getattr(job.options, "reuse", 1) > 1 and warmed < 20:
            warmed += burst()[0]
        steps, waited, memory, started = 0, 0.0, [], time.perf_counter()
        while (seconds := time.perf_counter() - started) < flags.seconds or steps < flags.memory_steps:
            count, wait = burst()
            steps, waited = steps + count, waited + wait
            if flags.memory_steps and 10 * steps // flags.memory_steps > len(memory):
                memory.append(round(resident_megabytes()))
    figures = {"images_per_second": steps * job.options.batch_size / seconds, "waiting": waited / seconds}
    print(json.dumps(figures | ({"megabytes": memory} if memory else {})))


if __name__ == "__main__":
    main()
