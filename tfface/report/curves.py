"""Reads the scalars in a run's TensorBoard logs."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tfface.core.quiet import start_tensorflow

log = logging.getLogger(__name__)

# Around each event stand its length and two checksums.
_FRAME_BYTES = 16


def _record_ends(path: Path) -> Iterator[int]:
    """Of the records that fit in the file. One that claims a terabyte would crash TensorFlow's reader."""
    end, size = 0, path.stat().st_size
    with path.open("rb") as file:
        while (end := end + int.from_bytes(file.read(8), "little") + _FRAME_BYTES) <= size:
            yield file.seek(end)


def _scalars(path: Path) -> Iterator[tuple[float, str, int, float]]:
    """Yields (time, tag, step, value)."""
    # The loader would import it, noisily.
    start_tensorflow()
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
    from tensorboard.util.tensor_util import make_ndarray

    read = 0
    for end, event in zip(_record_ends(path), LegacyEventFileLoader(str(path)).Load(), strict=False):
        read = end
        for value in event.summary.value:
            if value.metadata.plugin_data.plugin_name == "scalars":
                yield event.wall_time, value.tag, event.step, make_ndarray(value.tensor).item()
    # The loader stops at a bad checksum without a word.
    if read < path.stat().st_size:
        log.warning("%s: is damaged or cut off, so its curves stop there", path)


def read_curves(logs: Path) -> dict[str, np.ndarray]:
    """For each tag, rows of (step, value). Where a resumed run went over steps again, the later pass counts."""
    files = [scalars for path in logs.glob("events.out.tfevents.*") if (scalars := list(_scalars(path)))]
    curves: dict[str, list[tuple[int, float]]] = {}
    for scalars in sorted(files, key=lambda scalars: scalars[0]):
        for _, tag, step, value in scalars:
            points = curves.setdefault(tag, [])
            while points and points[-1][0] >= step:
                points.pop()
            points.append((step, value))
    return {tag: np.array(points) for tag, points in curves.items()}
