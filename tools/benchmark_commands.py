"""Times `compare` from a cold start, and `embed` beside the bare model. For Linux.

python tools/benchmark_commands.py --model=FILE.tflite --images=DIR
"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from tfface.core.folders import list_images
from tfface.core.threads import default_threads
from tfface.runtime.engines.litert import Session

# The child reads its own peak: the figure that wait4 gives would include this process's at the fork.
_MEASURED = """
import re, sys
from tfface.cli.main import main
status = main()
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
sys.exit(status)
"""


def measure(*arguments: object) -> tuple[float, float]:
    """The seconds and peak megabytes of one command."""
    start = time.perf_counter()
    result = subprocess.run([sys.executable, "-c", _MEASURED, *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start, int(result.stdout.split()[-1]) * 1024 / 1e6


def bare_rate(model: Path, seconds: float = 3) -> float:
    """Images a second with nothing to read: the faster of one interpreter on all cores and one on each."""
    cores, image = default_threads(), [np.zeros((8, 112, 112, 3), np.float32)]

    def rate(session: Session) -> float:
        start, count = time.perf_counter(), 0
        while time.perf_counter() - start < seconds:
            count += len(session.run(image))
        return count / (time.perf_counter() - start)

    content = model.read_bytes()
    with ThreadPoolExecutor(cores) as pool:
        return max(rate(Session(content, cores)), sum(pool.map(rate, [Session(content, 1) for _ in range(cores)])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--images", type=Path, required=True)
    parser.add_argument("--counts", type=int, nargs="+", default=[10_000, 100_000])
    flags = parser.parse_args()
    faces = [flags.images.resolve() / name for name in list_images(flags.images)]

    seconds, megabytes = zip(*(measure("compare", f"--model={flags.model}", *faces[:2]) for _ in range(7)), strict=True)
    print(f"compare: {statistics.median(seconds):.2f} s, {max(megabytes):.0f} MB")
    for count in flags.counts:
        with tempfile.TemporaryDirectory() as scratch:
            folder, out = Path(scratch, "faces"), Path(scratch, "out.npz")
            folder.mkdir()
            for index, face in zip(range(count), itertools.cycle(faces)):
                os.symlink(face, folder / f"{index}{face.suffix}")
            bare = bare_rate(flags.model)
            elapsed, peak = measure("embed", f"--model={flags.model}", f"--images={folder}", f"--out={out}")
            print(
                f"embed {count:,}: {count / elapsed:.0f} images/s, {count / elapsed / bare:.0%} of the bare "
                f"model's {bare:.0f}; peak {peak:.0f} MB, output {out.stat().st_size / 1e6:.0f} MB"
            )


if __name__ == "__main__":
    main()
