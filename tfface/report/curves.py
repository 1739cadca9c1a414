"""Reads the scalars in a run's TensorBoard logs. TensorBoard's own readers would import TensorFlow."""

import logging
import os
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np

log = logging.getLogger(__name__)

# A record is its length, the length's checksum, the event, and the event's checksum.
_HEADER = struct.Struct("<QI")
_CHECKSUM = struct.Struct("<I")
# Anything longer is a picture.
_LONGEST_SCALAR_EVENT = 1024


def _short_records(path: Path) -> Iterator[bytes]:
    """Stops quietly at a last record that is cut off, as a killed or running job leaves one."""
    from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c

    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        while len(header := file.read(_HEADER.size)) == _HEADER.size:
            length, checksum = _HEADER.unpack(header)
            if masked_crc32c(header[:8]) != checksum:
                raise ValueError("a length fails its checksum")
            if file.tell() + length + _CHECKSUM.size > size:
                return
            if length > _LONGEST_SCALAR_EVENT:
                file.seek(length + _CHECKSUM.size, os.SEEK_CUR)
                continue
            record = file.read(length)
            if _CHECKSUM.pack(masked_crc32c(record)) != file.read(_CHECKSUM.size):
                raise ValueError("an event fails its checksum")
            yield record


def _scalars(path: Path) -> Iterator[tuple[float, str, int, float]]:
    """Yields (time, tag, step, value)."""
    from google.protobuf.message import DecodeError
    from tensorboard.compat.proto.event_pb2 import Event

    try:
        for event in map(Event.FromString, _short_records(path)):
            for value in event.summary.value:
                if value.metadata.plugin_data.plugin_name == "scalars":
                    # tf.summary.scalar always writes one float32.
                    yield event.wall_time, value.tag, event.step, *struct.unpack("<f", value.tensor.tensor_content)
    except (ValueError, DecodeError, struct.error) as error:
        log.warning("%s: is damaged (%s), so its curves stop there", path, error)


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
