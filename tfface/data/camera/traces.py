"""Measures of one crop in which a camera's faults show more than the person does."""

import cv2
import numpy as np

# The inner face of a 112x112 crop, since backgrounds differ between any two sets.
_INNER = np.s_[36:100, 24:88]
_SIDE = 64
_WINDOW = np.outer(*[np.hanning(_SIDE + 2)[1:-1]] * 2).astype(np.float32)
_RINGS = (0.5, 2.5, 4.5, 6.5, 9, 12, 16, 21, 27, 34)
_DIRECTIONS = 8
_LEVELS = np.array([0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 0.998])


def _bands() -> tuple[np.ndarray, np.ndarray]:
    """Rows that average a flattened spectrum: by ring, and by ring and direction or along an axis."""
    down, across = np.meshgrid(np.fft.fftfreq(_SIDE), np.fft.rfftfreq(_SIDE), indexing="ij")
    ring = np.digitize(np.hypot(down, across) * _SIDE, _RINGS).ravel()
    direction = np.rint(np.arctan2(down, across).ravel() / np.pi * _DIRECTIONS) % _DIRECTIONS
    rings = [ring == number for number in range(1, len(_RINGS) + 1)]
    sectors = [direction == number for number in range(_DIRECTIONS)]
    axes = [abs(frequency).ravel() * _SIDE < 1.5 for frequency in (down, across)]
    parts = [cells for whole in rings[1:] for part in sectors + axes if (cells := whole & part).any()]
    by_ring, by_part = (np.array([cells / cells.sum() for cells in some], np.float32) for some in (rings, parts))
    return by_ring, by_part


_BY_RING, _BY_PART = _bands()


def _power(plane: np.ndarray) -> np.ndarray:
    return (abs(np.fft.rfft2((plane - plane.mean()) * _WINDOW)).ravel() / _SIDE) ** 2


def _quantiles(values: np.ndarray) -> np.ndarray:
    return np.sort(values, axis=None)[(_LEVELS * values.size).astype(int)]


def traces(face: np.ndarray) -> np.ndarray:
    grey, red, blue = cv2.split(cv2.cvtColor(face[_INNER].astype(np.float32), cv2.COLOR_RGB2YCrCb))
    power, levels = _power(grey), _quantiles(grey)
    bends = [abs(np.diff(grey, 2, axis=axis)) for axis in (0, 1)]
    speckle, is_bright = abs(grey - cv2.medianBlur(grey, 3)), grey >= levels[3]
    by_line = [bend.mean(1 - axis) for axis, bend in enumerate(bends)]
    seams = [abs(np.diff(grey, axis=axis)).mean(1 - axis) for axis in (0, 1)]
    histogram = np.bincount(face[_INNER][..., 1].ravel(), minlength=256)
    amounts = [
        _BY_PART @ power,
        *(_BY_RING @ some for some in (power, _power(red), _power(blue))),
        *(_quantiles(values)[2:] for values in (*bends, speckle)),
        [(speckle * is_bright).mean(), (speckle * ~is_bright).mean()],
        *(_quantiles(lines)[[1, 3, 5]] for lines in by_line),
        # A codec's blocks, which lie on the crop's own grid if it was compressed last.
        [seams[0][3::8].mean(), seams[1][7::8].mean(), seams[0].mean(), seams[1].mean()],
        levels + 4,
        cv2.resize(grey, (4, 4), interpolation=cv2.INTER_AREA).ravel() + 4,
        face[_INNER].mean((0, 1)) + 4,
        [grey.std(), red.std(), blue.std(), np.count_nonzero(histogram), abs(np.diff(histogram)).sum()],
    ]
    return np.concatenate([np.log(np.concatenate(amounts) + 0.02), levels / 64, histogram[[0, 255]] / grey.size])
