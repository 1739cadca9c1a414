"""Makes calls as a camera's program does, and checks that no threads or memory build up. It needs glibc.

python tools/check_long_run.py --model=embedder.tflite --photo=face.jpg [--detector=FILE] [--calls=10000]

The calls mix good frames, frames with no face, missing files and streams dropped half-way. Counting starts after a
warm-up, in which the libraries make their pools and buffers.
"""

import argparse
import contextlib
import ctypes
import faulthandler
import gc
import itertools
import os
import random
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

import tfface

# malloc's own ups and downs. Keeping one crop in every tenth call would add over twice as much.
MOST_GROWTH_MB = 16
MOST_NEW_OBJECTS = 200
SECONDS_TO_HANG = 60
_LIBC = ctypes.CDLL(None)


class Usage(NamedTuple):
    threads: int
    files: int
    objects: int
    megabytes: float


def measure() -> Usage:
    """Workers get a moment to end the image at hand."""
    deadline = time.monotonic() + 5
    while threading.active_count() > 1 and time.monotonic() < deadline:
        time.sleep(0.01)
    time.sleep(0.1)
    gc.collect()
    # glibc keeps what was freed, up to the most that has ever been in use.
    _LIBC.malloc_trim(0)
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    threads, files = (len(os.listdir(f"/proc/self/{name}")) for name in ("task", "fd"))
    return Usage(threads, files, len(gc.get_objects()), round(resident / 1e6, 1))


def make_calls(model: Path, photo: Path, detector: Path | None) -> list[Callable[[], None]]:
    aligner, embedder = tfface.Aligner(detector), tfface.Embedder(model)
    frame = np.asarray(Image.open(photo).convert("RGB"))
    blank, missing, crop = np.zeros_like(frame), photo.with_name("no such file.jpg"), aligner.align(frame)[0]
    expected = embedder.embed(crop)

    def good(image: np.ndarray | Path) -> None:
        np.testing.assert_allclose(embedder.embed(aligner.align([image])), expected, atol=1e-3)

    def refused(call: Callable[[list], object], *images: object) -> None:
        with contextlib.suppress(tfface.InputError):
            call(list(images))
            raise SystemExit("a bad image raised no error")

    def dropped(stream: object, in_cycle: bool) -> None:
        next(stream)
        if in_cycle:  # only the collector ends it, wherever it happens to run
            cycle = [stream]
            cycle.append(cycle)

    return [
        lambda: good(frame),
        lambda: good(photo),
        lambda: refused(aligner.align, blank),
        lambda: refused(aligner.align, frame, blank, frame, frame),
        lambda: refused(aligner.align, missing),
        lambda: refused(embedder.embed, missing, *[crop] * 17),
        lambda: refused(lambda images: embedder.embed(aligner.stream(images)), blank, frame),
        lambda: dropped(aligner.stream(itertools.repeat(frame)), in_cycle=False),
        lambda: dropped(aligner.stream([blank, frame, frame]), in_cycle=True),
        lambda: dropped(embedder.stream([crop] * 18), in_cycle=True),
    ]


def check(calls: list[Callable[[], None]], count: int) -> None:
    choices = random.Random(0)

    def run(count: int) -> Usage:
        for _ in range(count):
            faulthandler.dump_traceback_later(SECONDS_TO_HANG, exit=True)
            choices.choice(calls)()
        faulthandler.cancel_dump_traceback_later()
        return measure()

    before = run(max(count // 20, 100))
    after = run(count)
    print(f"before: {before}\nafter {count:,} calls: {after}")
    if threading.active_count() > 1 or after.threads > before.threads or after.files > before.files:
        raise SystemExit("threads or open files are left over")
    if after.objects > before.objects + MOST_NEW_OBJECTS or after.megabytes > before.megabytes + MOST_GROWTH_MB:
        raise SystemExit("memory has grown")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--photo", type=Path, required=True)
    parser.add_argument("--detector", type=Path)
    parser.add_argument("--calls", type=int, default=10_000)
    flags = parser.parse_args()
    check(make_calls(flags.model, flags.photo, flags.detector), flags.calls)
