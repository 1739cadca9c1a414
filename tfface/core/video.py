"""The one reader of videos."""

import contextlib
import os
from collections.abc import Generator
from typing import Any, NamedTuple

import numpy as np

from tfface.core.errors import InputError, is_out_of_memory
from tfface.core.images import MAX_PHOTO_PIXELS

_ENDINGS = "3gp avi flv h264 h265 hevc m2ts m4v mkv mov mp4 mpeg mpg mts ts webm wmv"
VIDEO_SUFFIXES = frozenset(f".{ending}" for ending in _ENDINGS.split())
#: Frames a second. Those between show little that is new.
DEFAULT_RATE = 4.0
# Playlists and the like would make FFmpeg open other files.
_CONTAINERS = "asf,avi,flv,h264,hevc,matroska,mov,mpeg,mpegts"
# Timestamps are rounded, often to milliseconds.
_ROUNDING = 0.002
_MOST_SECONDS_SHORT = _MOST_SHUFFLE = 1


class Frame(NamedTuple):
    #: Seconds since the first frame.
    time: float
    #: RGB uint8, as a player shows it.
    pixels: np.ndarray


def is_video(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and os.path.splitext(source)[1].lower() in VIDEO_SUFFIXES


def _as_shown(frame: Any, stream: Any) -> np.ndarray:
    """Phones store their frames turned, and many security cameras theirs squeezed."""
    stretch = min(max(stream.sample_aspect_ratio or 1, 1 / 4), 4)
    pixels = frame.to_ndarray(format="rgb24", width=round(frame.width * stretch), height=frame.height)
    return np.ascontiguousarray(np.rot90(pixels, round(frame.rotation / 90)))


def _decode(container: Any, path: object, rate: float) -> Generator[Frame, None, None]:
    import av

    stills = av.stream.Disposition.attached_pic
    stream = next((stream for stream in container.streams.video if not stream.disposition & stills), None)
    if stream is None or stream.codec_context is None:
        raise InputError(f"{path}: has no video that can be decoded")
    stream.codec_context.options = {"max_pixels": str(MAX_PHOTO_PIXELS)}
    stream.codec_context.thread_type = "AUTO"
    step = 1 / float(stream.guessed_rate or 25)
    time, offset, last_slot, damaged, end = -step, None, -1, 0, 0.0
    # All streams, as the stated length may be the sound's.
    for packet in container.demux():
        if packet.pts is not None:
            end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        try:
            frames = packet.decode() if packet.stream is stream else []
        except av.InvalidDataError:  # the next key frame mends it
            damaged += 1
            continue
        for frame in frames:
            # Raw streams have no timestamps, joined recordings start theirs again, and AVI shuffles them a little.
            if offset is None or frame.time is None or frame.time + offset < time - _MOST_SHUFFLE:
                offset = time + step - (frame.time or 0)
            time = max(time, (frame.time or 0) + offset)
            if (slot := int((time + _ROUNDING) * rate)) > last_slot:
                last_slot = slot
                yield Frame(round(time, 3), _as_shown(frame, stream))
    stated = (container.duration or 0) / av.time_base
    if last_slot < 0:
        raise InputError(f"{path}: is damaged: none of its frames can be decoded")
    if damaged:
        raise InputError(f"{path}: is damaged: {damaged:,} of its frames cannot be decoded")
    if max(end, time + step) < stated - max(_MOST_SECONDS_SHORT, stated / 100):
        raise InputError(f"{path}: is cut short: it ends after {time:.1f} of its {stated:.1f} seconds")


def read_frames(path: str | os.PathLike[str], rate: float = DEFAULT_RATE) -> Generator[Frame, None, None]:
    """Yields up to `rate` frames for each second. Damage raises InputError, after all that could be decoded."""
    import av  # here, as photos never need it

    try:
        with open(path, "rb") as file:
            if not file.peek(1):
                raise InputError(f"{path}: is empty")
            container = av.open(file, "r", container_options={"format_whitelist": _CONTAINERS})
            with contextlib.closing(container):
                yield from _decode(container, path, rate)
    except (av.FFmpegError, OSError) as error:
        if is_out_of_memory(error):
            raise MemoryError(f"reading {path}") from error
        cause = "is damaged, or not a video" if isinstance(error, av.FFmpegError) else "cannot be read"
        raise InputError(f"{path}: {cause} ({error.strerror})") from error
