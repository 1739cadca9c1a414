"""Turns an aligned face by draping it over an average head: a pair for every photo, with all its detail in place."""

import functools
import math

import cv2
import numpy as np

from tfface.core.options import FACE_SIZE
from tfface.runtime.alignment import TEMPLATE, move, similarity

_MIDDLE = FACE_SIZE / 2
# The head is modelled well beyond the crop, in a frontal crop's pixels.
_ACROSS, _DOWN = np.arange(-112.0, 112), np.arange(-32.0, 144)
_DEGREES_APART = 3
# With its shading unchanged, a face looks less turned than it is.
_OVERSHOOT = 1.2


def _depth(across: np.ndarray, down: np.ndarray) -> np.ndarray:
    """Towards the camera from the backdrop: a dome, and a nose."""
    dome = 50 * np.sqrt((1 - (across / 50) ** 2 - ((down - 58) / 72) ** 4).clip(0))
    length = np.where(down < TEMPLATE[2, 1], 22, 10)
    return dome + 20 * np.exp(-((across / 12) ** 2) - ((down - TEMPLATE[2, 1]) / length) ** 2)


def _seen_at(across: np.ndarray, down: np.ndarray, yaw: float) -> np.ndarray:
    return across * math.cos(math.radians(yaw)) + _depth(across, down) * math.sin(math.radians(yaw))


@functools.cache
def _view(yaw: float) -> tuple[np.ndarray, np.ndarray]:
    """Where each point of the head shows, with hidden ones at the edge that hides them; and that view's alignment."""
    places, order = _seen_at(_ACROSS, _DOWN[:, None], yaw), 1 if yaw >= 0 else -1
    places = order * np.maximum.accumulate(order * places[:, ::order], axis=1)[:, ::order] + 1e-3 * _ACROSS
    landmarks = np.column_stack([_seen_at(TEMPLATE[:, 0] - _MIDDLE, TEMPLATE[:, 1], yaw), TEMPLATE[:, 1]])
    return places, similarity(landmarks)


@functools.cache
def _sources(yaw: float, wanted: float) -> np.ndarray:
    (real, aligned), (turned, realigned) = _view(yaw), _view(wanted)
    x, y = move(np.indices((FACE_SIZE,) * 2)[::-1].reshape(2, -1).T, cv2.invertAffineTransform(realigned)).T
    rows = np.rint(y - _DOWN[0]).astype(int).clip(0, len(_DOWN) - 1)
    for row in np.unique(rows):
        x[rows == row] = np.interp(x[rows == row], turned[row], real[row])
    return move(np.column_stack([x, y]), aligned).reshape(FACE_SIZE, FACE_SIZE, 2).astype(np.float32)


def sources_of(yaw: float, wanted: float) -> np.ndarray:
    """For each pixel of the turned crop, its (x, y) in the real one."""
    start = _DEGREES_APART * round(yaw / _DEGREES_APART)
    return _sources(start, start + _OVERSHOOT * (wanted - start))


def turn(face: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Takes and gives an aligned 112x112 crop. What was hidden is smeared, and nothing is lit anew."""
    return cv2.remap(face, sources, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def offsets_of(sources: np.ndarray, side: int) -> np.ndarray:
    """On a map of that side, the rows and columns from each cell to its source."""
    moves = sources.clip(0, FACE_SIZE - 1)[..., ::-1] - np.moveaxis(np.indices(sources.shape[:2], np.float32), 0, -1)
    return cv2.resize(np.ascontiguousarray(moves), (side, side), interpolation=cv2.INTER_AREA) * (side / FACE_SIZE)
