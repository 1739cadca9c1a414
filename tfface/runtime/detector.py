"""Finds faces of any size with YuNet, through OpenCV."""

import collections
import hashlib
import math
import os
import threading
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from tfface.core.errors import InputError
from tfface.core.forks import PerProcess
from tfface.core.options import FACE_SIZE
from tfface.runtime.alignment import TEMPLATE, cut, move, rescale, similarity
from tfface.runtime.detector_file import NAME, published_detector, read_detector

#: Below this score, a detection is often a hand, a hat or the back of a head.
CONFIDENT = 0.6
_OVERLAP = 0.3
# YuNet's landmarks are at their best on faces up to this wide. Wider ones are sought in a smaller copy.
_WIDEST = 192
_LEVEL_STEP = 4
_NARROWEST = 12
_SHORTEST_SIDE = 96
# A second look sees the face upright, at a size that suits YuNet, with some of its surroundings.
_LOOK_SIDE = 128
_LOOK_TEMPLATE = (TEMPLATE - (FACE_SIZE / 2, 64)) * 0.9 + _LOOK_SIDE / 2
_MOST_LOOKS = 5
_UPRIGHT_DEGREES = 3

_creating = PerProcess(threading.Lock)


class Detection(NamedTuple):
    #: Left, top, width and height.
    box: np.ndarray
    #: (5, 2): the eyes, the nose and the mouth's corners.
    landmarks: np.ndarray
    score: float

    @property
    def width(self) -> float:
        return float(self.box[2])

    @property
    def centre(self) -> np.ndarray:
        return self.box[:2] + self.box[2:] / 2

    def scaled(self, scale: float) -> "Detection":
        return Detection(self.box * scale, rescale(self.landmarks, scale), self.score)

    def hides(self, other: "Detection") -> bool:
        """Whether the other is the same face, or a part of it mistaken for one."""
        inside = (abs(other.centre - self.centre) < self.box[2:] / 2).all()
        return bool(inside) and (other.width > self.width / 2 or other.score < CONFIDENT)


def is_tilted(landmarks: np.ndarray) -> bool:
    cosine, sine = similarity(landmarks)[:, 0]
    return abs(math.degrees(math.atan2(sine, cosine))) > _UPRIGHT_DEGREES


def _resized(pixels: np.ndarray, scale: float) -> np.ndarray:
    # OpenCV averages by two several times faster than by other ratios, and bilinear sampling suffices for the rest.
    while scale <= 0.5:
        pixels, scale = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), scale * 2
    return pixels if scale == 1 else cv2.resize(pixels, None, fx=scale, fy=scale)


class Detector:
    """One instance may be shared between threads."""

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        self._weights = published_detector() if path is None else read_detector(Path(path))
        self.digest = hashlib.sha256(self._weights).hexdigest()
        # A network serves one thread at a time.
        self._idle: collections.deque[cv2.FaceDetectorYN] = collections.deque()
        try:
            self._detect(np.zeros((_SHORTEST_SIDE, _SHORTEST_SIDE, 3), np.uint8), CONFIDENT)
        except (cv2.error, UnicodeDecodeError) as error:  # OpenCV's message may quote the file
            raise InputError(f"{path or NAME}: is damaged, or not a YuNet face detector that OpenCV can run") from error

    def _create(self) -> cv2.FaceDetectorYN:
        # OpenCV 5 warns of a default that it sets itself. OpenCV 4 has these functions at its top level.
        logs = getattr(cv2.utils, "logging", cv2)
        with _creating.get():
            level = logs.getLogLevel()
            logs.setLogLevel(0)
            try:
                weights, config = np.frombuffer(self._weights, np.uint8), np.empty(0, np.uint8)
                return cv2.FaceDetectorYN.create("onnx", weights, config, (32, 32), nms_threshold=_OVERLAP)
            finally:
                logs.setLogLevel(level)

    def _detect(self, pixels: np.ndarray, min_score: float) -> list[Detection]:
        """One pass of the network, the best detection first."""
        try:
            network = self._idle.pop()
        except IndexError:
            network = self._create()
        network.setInputSize(pixels.shape[1::-1])
        network.setScoreThreshold(min_score)
        rows = network.detect(cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))[1]
        self._idle.append(network)
        rows = np.empty((0, 15)) if rows is None else rows[np.isfinite(rows).all(1)].astype(np.float64)
        return [Detection(row[:4], row[4:14].reshape(5, 2), float(row[14])) for row in rows]

    def find(self, pixels: np.ndarray, area: int, min_score: float) -> tuple[list[Detection], float]:
        """Searches a copy of at most about `area` pixels. Returns the faces, placed in `pixels`, and its scale."""
        short, long = sorted(pixels.shape[:2])
        # The network pads each side to a multiple of 32, which is most of a thin strip's area.
        scale = max(min(1, math.sqrt(area / (short * long)), area / (32 * long)), _SHORTEST_SIDE / long)
        if short * scale < _NARROWEST:
            return [], scale
        level, level_scale = _resized(pixels, scale), scale
        faces = [face.scaled(1 / scale) for face in self._detect(level, min_score) if face.width >= _NARROWEST]
        while min(level.shape[:2]) > 1.5 * _WIDEST:
            level, level_scale = _resized(level, 1 / _LEVEL_STEP), level_scale / _LEVEL_STEP
            found = self._detect(level, max(min_score, CONFIDENT))
            large = [face.scaled(1 / level_scale) for face in found if face.width * _LEVEL_STEP > _WIDEST]
            faces = large + [face for face in faces if not any(other.hides(face) for other in large)]
        return faces, scale

    def look_again(self, pixels: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
        """Better landmarks. YuNet sees only part of a face's tilt, so this turns it upright in a few steps."""
        for _ in range(_MOST_LOOKS):
            found = self._detect(cut(pixels, landmarks, _LOOK_TEMPLATE, _LOOK_SIDE), CONFIDENT)
            same = next((face for face in found if math.hypot(*face.centre - _LOOK_SIDE / 2) < _LOOK_SIDE / 6), None)
            if same is None:
                break
            landmarks = move(same.landmarks, cv2.invertAffineTransform(similarity(landmarks, _LOOK_TEMPLATE)))
            if not is_tilted(same.landmarks):
                break
        return landmarks
