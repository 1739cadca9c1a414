"""Times CNC's attention, forward and backward, beside two other ways to compute it. For Linux.

python tools/benchmark_cnc.py
"""

import argparse
import multiprocessing
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tfface.core.quiet import start_tensorflow

start_tensorflow()

import tensorflow as tf

from tfface.layers.cnc import windowed_attention

# (side, radius, batch), with the paper's 128 channels. Unfolding a larger batch at 56 would not fit in memory.
CASES = ((28, 7, 8), (56, 14, 2))
CHANNELS = 128


def unfolded(queries: tf.Tensor, keys: tf.Tensor, values: tf.Tensor, radius: int) -> tf.Tensor:
    """Copies out each position's window. A gather has a far cheaper gradient than `extract_patches`."""
    batch, side = queries.shape[:2]
    lines = np.arange(side)[:, None] + np.arange(-radius, radius + 1)
    inside, lines = (lines >= 0) & (lines < side), lines.clip(0, side - 1)
    places = (lines[:, None, :, None] * side + lines[None, :, None, :]).reshape(side**2, -1)
    places = places + side**2 * np.arange(batch)[:, None, None]
    mask = np.where(inside[:, None, :, None] & inside[None, :, None, :], 0, -1e9).reshape(side**2, 1, -1)
    key_windows, value_windows = (tf.gather(tf.reshape(x, (-1, x.shape[-1])), places) for x in (keys, values))
    logits = tf.matmul(tf.reshape(queries, (batch, side**2, 1, -1)), key_windows, transpose_b=True)
    return tf.reshape(tf.nn.softmax(logits + mask.astype(np.float32)) @ value_windows, values.shape)


def dense(queries: tf.Tensor, keys: tf.Tensor, values: tf.Tensor, radius: int) -> tf.Tensor:
    """Scores every key, and masks those out of reach."""
    batch, side = queries.shape[:2]
    near = np.abs(np.arange(side)[:, None] - np.arange(side)) <= radius
    q, k, v = (tf.reshape(x, (batch, side**2, -1)) for x in (queries, keys, values))
    logits = tf.matmul(q, k, transpose_b=True) + np.where(np.kron(near, near), 0, -1e9).astype(np.float32)
    return tf.reshape(tf.nn.softmax(logits) @ v, values.shape)


FORMS = {"tfface": windowed_attention, "dense masked": dense, "unfolded": unfolded}


def make_pass(form: str, side: int, radius: int, batch: int) -> Callable[[], list[np.ndarray]]:
    rng = np.random.default_rng(0)
    widths = (CHANNELS // 4, CHANNELS // 4, CHANNELS)
    inputs = [tf.constant(rng.normal(0, 0.5, (batch, side, side, width)), tf.float32) for width in widths]

    @tf.function(autograph=False)
    def both_passes(maps: list[tf.Tensor]) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(maps)
            output = FORMS[form](*maps, radius)
            loss = tf.nn.l2_loss(output)
        return [output, *map(tf.convert_to_tensor, tape.gradient(loss, maps))]

    return lambda: [result.numpy() for result in both_passes(inputs)]


def peak_megabytes(*case: object) -> float:
    """What building and running the pass adds to a fresh process's peak."""

    def peak() -> int:
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    make_pass("dense masked", 2, 1, 1)()
    before = peak()
    make_pass(*case)()
    return (peak() - before) * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    for case in CASES:
        passes = {form: make_pass(form, *case) for form in FORMS}
        expected, times = passes["tfface"](), {form: [] for form in FORMS}
        for form, run in passes.items():
            for actual, wanted in zip(run(), expected, strict=True):
                np.testing.assert_allclose(actual, wanted, atol=1e-4, err_msg=form)
        for _ in range(rounds):
            for form, run in passes.items():
                for _ in range(1 if form == "unfolded" else 5):
                    start = time.perf_counter()
                    run()
                    times[form].append(1000 * (time.perf_counter() - start))
        print("{0}x{0}, r={1}, batch {2}".format(*case))
        for form in FORMS:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                memory = pool.apply(peak_megabytes, (form, *case))
            ours, theirs = statistics.median(times["tfface"]), statistics.median(times[form])
            print(f"  {form:<14}{theirs:9.1f} ms{theirs / ours:8.2f}x our time{memory:8.0f} MB", flush=True)


if __name__ == "__main__":
    main()
