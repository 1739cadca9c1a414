"""Draws boxes and names on the pictures that faces were identified in."""

import collections
from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from tfface.core.folders import is_image
from tfface.core.images import read_photo
from tfface.core.threads import ending
from tfface.core.video import is_video, read_frames
from tfface.runtime.identifier import Appearance

_COLOURS = {"match": (0, 130, 60), "unknown": (200, 70, 0), "unusable": (105, 105, 105)}
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def draw(pixels: np.ndarray, appearances: Sequence[Appearance]) -> np.ndarray:
    """A copy of an RGB uint8 image, with each face's box, and its name or status."""
    canvas = pixels.copy()
    # Names last, so that nothing covers them.
    for face in sorted(appearances, key=lambda face: face.person is not None):
        (left, top, width, height), colour = face.box, _COLOURS[face.status]
        scale = max(width / 140, 0.4 if face.person else 0.25)
        stroke = max(round(1.5 * scale), 1)
        cv2.rectangle(canvas, (left, top), (left + width, top + height), colour, 1 + stroke)
        label = (f"{face.person} {face.score:.2f}" if face.person else face.status).encode(errors="replace").decode()
        (across, up), down = cv2.getTextSize(label, _FONT, scale, stroke)
        x, y = max(min(left, canvas.shape[1] - across), 0), max(top - down, up + stroke)
        cv2.rectangle(canvas, (x - stroke, y - up - stroke), (x + across + stroke, y + down), colour, cv2.FILLED)
        cv2.putText(canvas, label, (x, y), _FONT, scale, (255, 255, 255), stroke, cv2.LINE_AA)
    return canvas


def _photo_suffix(source: str) -> str:
    return "" if is_image(source) else ".jpg"


def _suffix_at(time: float | None) -> str:
    return f".{time:08.3f}s.jpg"


def suffixes_of(source: str, appearances: Sequence[Appearance]) -> set[str]:
    """What each of `pictures_of` adds to the file's name."""
    return {_suffix_at(appearance.time) for appearance in appearances} if is_video(source) else {_photo_suffix(source)}


def pictures_of(source: str, appearances: Sequence[Appearance], rate: float) -> Iterator[tuple[str, np.ndarray]]:
    """A photo, or the best frame of each track of a video, drawn on, with its suffix."""
    if not is_video(source):
        yield _photo_suffix(source), draw(read_photo(source), appearances)
        return
    wanted = collections.defaultdict(list)
    for appearance in appearances:
        wanted[appearance.time].append(appearance)
    # Decoding it again is cheaper than holding every track's best frame.
    with ending(frames := read_frames(source, rate)):
        while wanted:
            time, pixels = next(frames)
            if time in wanted:
                yield _suffix_at(time), draw(pixels, wanted.pop(time))
