"""What an aligned crop's pixels alone say of whether it shows a whole, clear face."""

import functools

import cv2
import numpy as np

from tfface.core.options import FACE_SIZE

# Crops are measured at half their size.
_SIDE = FACE_SIZE // 2
_ROWS, _COLUMNS = np.mgrid[:_SIDE, :_SIDE] * 2 + 0.5
_OVAL = ((_COLUMNS - 56) / 36) ** 2 + ((_ROWS - 68) / 38) ** 2 < 1
_EYES_AND_MOUTH = (np.s_[23:29, 14:24], np.s_[23:29, 32:42], np.s_[42:50, 20:36])
# The x, y, width, height and brightness of the eyes, the nose's ridge, the nostrils and the mouth.
_SHADING = [
    (38, 50, 8, 6, -1),
    (74, 50, 8, 6, -1),
    (56, 60, 4, 12, 0.4),
    (56, 78, 7, 2.5, -0.5),
    (56, 92, 13, 3.5, -0.5),
]


def _band(grey: np.ndarray, fine: float, coarse: float) -> np.ndarray:
    return cv2.GaussianBlur(grey, (0, 0), fine) - cv2.GaussianBlur(grey, (0, 0), coarse)


def _layout_of(grey: np.ndarray) -> np.ndarray:
    shading = _band(grey, 1, 5)[_OVAL]
    return (shading - shading.mean()) / (shading.std() + 1e-3)


@functools.cache
def _usual_layout() -> np.ndarray:
    blobs = (
        level * np.exp(-(((_COLUMNS - x) / a) ** 2 + ((_ROWS - y) / b) ** 2) / 2) for x, y, a, b, level in _SHADING
    )
    return _layout_of(100 * np.sum(list(blobs), axis=0))


def rate_appearance(crop: np.ndarray) -> float:
    """Takes float32 RGB. Each cue gives 0.5 where real faces end, 0.9 where most begin, and 1 for a good one."""
    full = cv2.resize(cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY), (FACE_SIZE, FACE_SIZE))
    inner, grey = full[36:104, 26:86], cv2.resize(full, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    grain = (inner - cv2.GaussianBlur(inner, (0, 0), 1)).std() / (inner.std() + 1e-3)
    steps = [abs(np.diff(inner, axis=axis)).mean(1 - axis) for axis in (0, 1)]
    detail = _band(grey, 0.6, 1.2)
    contrast, amount = grey[_OVAL].std() + 1e-3, detail[_OVAL].std() + 1e-3
    cues = [
        # Shaded like a face: not a thing, nor a face that is turned or out of place.
        (np.mean(_layout_of(grey) * _usual_layout()), (-0.4, -0.1, 0.3, 0.5)),
        # Neither the eyes nor the mouth is covered.
        (min(detail[part].std() for part in _EYES_AND_MOUTH) / amount, (0, 0.3, 0.6, 1)),
        # Textured all over, unlike a drawing or a burnt-out face.
        (np.median(abs(detail[_OVAL])) / amount, (0, 0.28, 0.42, 0.5)),
        # Neither dark nor stark, and neither blurred nor noise.
        (contrast, (0, 7, 13, 30)),
        (-contrast, (-128, -90, -65, -55)),
        (amount / contrast, (0, 0.06, 0.1, 0.2)),
        (-amount / contrast, (-0.45, -0.32, -0.28, -0.26)),
        (-grain, (-0.6, -0.38, -0.28, -0.22)),
        # Not in blocks.
        (max(np.median(step) / (step.mean() + 1e-3) for step in steps), (0, 0.55, 0.8, 0.9)),
    ]
    return min(float(np.interp(value, marks, (0, 0.5, 0.9, 1))) for value, marks in cues)
