"""What the training baselines share: their flags, their list of images and their clock. Needs only Python."""

import argparse
import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path

FACE_SIZE = 112
# CosFace and SGD, as in the paper.
SCALE, MARGIN = 30.0, 0.5
RATE, MOMENTUM, WEIGHT_DECAY = 0.1, 0.9, 5e-4

IRESNET_WIDTHS = (64, 128, 256, 512)
IRESNET_DEPTHS = {
    "iresnet18": (2, 2, 2, 2),
    "iresnet34": (3, 4, 6, 3),
    "iresnet50": (3, 4, 14, 3),
    "iresnet100": (3, 13, 30, 3),
}
# Each stage: its width over the stem's, the hidden width of its stride-2 block, and those of its residual ones.
MOBILE_STAGES = ((1, 128, [128] * 4), (2, 256, [256] * 6), (2, 512, [256] * 2))
MOBILE_STEMS = {"mobilefacenet": 64, "mbf": 128}


def make_parser(description: str, networks: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--network", choices=networks, required=True)
    parser.add_argument("--images", type=Path, required=True, help="JPEGs, in one folder a person")
    parser.add_argument("--batch_size", type=int, default=32)
    parser.add_argument("--classes", type=int, default=1000)
    parser.add_argument("--embedding_size", type=int, default=512)
    parser.add_argument("--seconds", type=float, default=10, help="how long to time, after the warm-up")
    parser.add_argument("--warmup_steps", type=int, default=3)
    return parser


def list_images(root: Path, classes: int) -> tuple[list[str], list[int]]:
    """Paths and their labels. With more people than classes, people share a label."""
    paths = sorted(path for path in root.glob("*/*") if path.suffix.lower() in (".jpg", ".jpeg"))
    if not paths:
        raise SystemExit(f"{root}: has no JPEGs in its subfolders")
    people = {folder: index % classes for index, folder in enumerate(dict.fromkeys(path.parent for path in paths))}
    return [str(path) for path in paths], [people[path.parent] for path in paths]


class Stopwatch:
    """Times the steps after the warm-up. `wait` returns once the device has done all that it was given."""

    def __init__(self, flags: argparse.Namespace, wait: Callable[[], None] = lambda: None) -> None:
        self._flags, self._wait = flags, wait
        self._steps, self._start = -flags.warmup_steps, time.perf_counter()

    def count_step(self) -> bool:
        """Returns whether time is up, and if so prints the rate."""
        self._steps += 1
        if self._steps == 0:
            self._wait()
            self._start = time.perf_counter()
        if self._steps <= 0 or time.perf_counter() - self._start < self._flags.seconds:
            return False
        self._wait()
        rate = self._steps * self._flags.batch_size / (time.perf_counter() - self._start)
        print(json.dumps({"images_per_second": rate}), flush=True)
        return True
