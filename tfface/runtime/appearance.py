"""What an aligned crop's pixels alone say of whether it shows a whole, clear face."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np

from tfface.core.options import FACE_SIZE

#: NumPy's, or a tensor of an app bundle's graph. `xp` is the library that goes with it: NumPy, or `keras.ops`.
type Array = Any
type Blur = Callable[[Array, float], Array]

# Crops are measured at half their size.
_SIDE = FACE_SIZE // 2
_ROWS, _COLUMNS = np.mgrid[:_SIDE, :_SIDE] * 2 + 0.5
_OVAL = np.flatnonzero(((_COLUMNS - 56) / 36) ** 2 + ((_ROWS - 68) / 38) ** 2 < 1).astype(np.int32)
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_EYES_AND_MOUTH = (np.s_[23:29, 14:24], np.s_[23:29, 32:42], np.s_[42:50, 20:36])
# The x, y, width, height and brightness of the eyes, the nose's ridge, the nostrils and the mouth.
_SHADING = [
    (38, 50, 8, 6, -1),
    (74, 50, 8, 6, -1),
    (56, 60, 4, 12, 0.4),
    (56, 78, 7, 2.5, -0.5),
    (56, 92, 13, 3.5, -0.5),
]


def gaussian(pixels: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(pixels, (0, 0), sigma)


def piecewise(x: Array, marks: Sequence[float], values: Sequence[float], xp: Any = np) -> Array:
    """`np.interp`, which a graph lacks."""
    if xp is np:
        return np.interp(x, marks, values)
    steps = itertools.pairwise(zip(marks, values, strict=True))
    return values[0] + sum(xp.clip((x - a) / (b - a), 0, 1) * (high - low) for (a, low), (b, high) in steps)


def _in_oval(grey: Array, xp: Any) -> Array:
    return xp.take(xp.reshape(grey, (-1,)), _OVAL)


def _layout_of(grey: Array, xp: Any = np, blur: Blur = gaussian) -> Array:
    shading = _in_oval(blur(grey, 1) - blur(grey, 5), xp)
    return (shading - xp.mean(shading)) / (xp.std(shading) + 1e-3)


@functools.cache
def _usual_layout() -> np.ndarray:
    blobs = (
        level * np.exp(-(((_COLUMNS - x) / a) ** 2 + ((_ROWS - y) / b) ** 2) / 2) for x, y, a, b, level in _SHADING
    )
    return _layout_of(100 * np.sum(list(blobs), axis=0)).astype(np.float32)


def rate_appearance(crop: Array, xp: Any = np, blur: Blur = gaussian) -> Array:
    """Takes float32 RGB of 112x112. A cue is 0.5 where real faces end, 0.9 where most begin, 1 for a good one."""
    full = xp.reshape(xp.matmul(xp.reshape(crop, (-1, 3)), _LUMA[:, None]), (FACE_SIZE, FACE_SIZE))
    inner, grey = full[36:104, 26:86], (full[::2, ::2] + full[::2, 1::2] + full[1::2, ::2] + full[1::2, 1::2]) / 4
    grain = xp.std(inner - blur(inner, 1)) / (xp.std(inner) + 1e-3)
    steps = [xp.mean(abs(xp.diff(inner, axis=axis)), 1 - axis) for axis in (0, 1)]
    detail = blur(grey, 0.6) - blur(grey, 1.2)
    contrast, amount = (xp.std(_in_oval(some, xp)) + 1e-3 for some in (grey, detail))
    cues = [
        # Shaded like a face: not a thing, nor a face that is turned or out of place.
        (xp.mean(_layout_of(grey, xp, blur) * _usual_layout()), (-0.4, -0.1, 0.3, 0.5)),
        # Neither the eyes nor the mouth is covered.
        (xp.min(xp.stack([xp.std(detail[part]) for part in _EYES_AND_MOUTH])) / amount, (0, 0.3, 0.6, 1)),
        # Textured all over, unlike a drawing or a burnt-out face.
        (xp.median(abs(_in_oval(detail, xp))) / amount, (0, 0.28, 0.42, 0.5)),
        # Neither dark nor stark, and neither blurred nor noise.
        (contrast, (0, 7, 13, 30)),
        (-contrast, (-128, -90, -65, -55)),
        (amount / contrast, (0, 0.06, 0.1, 0.2)),
        (-amount / contrast, (-0.45, -0.32, -0.28, -0.26)),
        (-grain, (-0.6, -0.38, -0.28, -0.22)),
        # Not in blocks.
        (xp.maximum(*(xp.median(step) / (xp.mean(step) + 1e-3) for step in steps)), (0, 0.55, 0.8, 0.9)),
    ]
    return xp.min(xp.stack([piecewise(value, marks, (0, 0.5, 0.9, 1), xp) for value, marks in cues]))
