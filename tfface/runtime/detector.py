"""Finds faces of any size with YuNet."""

import hashlib
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from tfface.core.errors import InputError
from tfface.core.options import FACE_SIZE
from tfface.runtime.alignment import TEMPLATE, cut, move, rescale, similarity
from tfface.runtime.detector_file import NAME, published_detector, read_detector
from tfface.runtime.yunet import YuNet

#: Below this score, a detection is often a hand, a hat or the back of a head.
CONFIDENT = 0.6
# YuNet's landmarks are at their best on faces up to this wide. Wider ones are sought in a smaller copy.
WIDEST = 192
LEVEL_STEP = 4
NARROWEST = 12
_SHORTEST_SIDE = 96
# A second look sees the face upright, at a size that suits YuNet, with some of its surroundings.
LOOK_SIDE = 128
LOOK_TEMPLATE = (TEMPLATE - (FACE_SIZE / 2, 64)) * 0.9 + LOOK_SIDE / 2
MOST_LOOKS = 5
UPRIGHT_DEGREES = 3
# A look around a box, to tell which way up its face is.
_AROUND_SIDE, _AROUND_BOX = 96, 60
# A doubtful detection must show again in an aligned look, and a profile in that look's mirror image too.
_DOUBTFUL, _CONFIRMED, _PROFILE_EYES = 0.8, 0.55, 0.25
_CHECK_TEMPLATE = (TEMPLATE - (FACE_SIZE / 2, 64)) * 0.65 + _AROUND_SIDE / 2
_ROTATIONS = {1: cv2.ROTATE_90_CLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_COUNTERCLOCKWISE}


class Detection(NamedTuple):
    #: Left, top, width and height.
    box: np.ndarray
    #: (5, 2): the eyes, the nose and the mouth's corners.
    landmarks: np.ndarray
    score: float
    #: The clockwise quarter turns that set it upright.
    turns: int = 0

    @property
    def width(self) -> float:
        """From ear to ear."""
        return float(self.box[2 + self.turns % 2])

    @property
    def centre(self) -> np.ndarray:
        return self.box[:2] + self.box[2:] / 2

    @property
    def tilt(self) -> float:
        """In degrees, after its `turns`."""
        cosine, sine = similarity(self.landmarks)[:, 0]
        return abs(math.remainder(math.degrees(math.atan2(sine, cosine)) - 90 * self.turns, 360))

    def scaled(self, scale: float) -> "Detection":
        if scale == 1:
            return self
        return Detection(self.box * scale, rescale(self.landmarks, scale), self.score, self.turns)

    def turned_back(self, turns: int, height: int, width: int) -> "Detection":
        """Its place in an image of that size, if it was found in a copy that had been turned clockwise."""
        (left, top, across, down), (x, y) = self.box, self.landmarks.T
        sides = (width, height) if turns % 2 == 0 else (height, width)
        for step in range(turns):
            side = sides[step % 2]
            left, top, across, down, x, y = top, side - left - across, down, across, y, side - 1 - x
        return Detection(np.array([left, top, across, down]), np.column_stack([x, y]), self.score, turns)

    def hides(self, other: "Detection") -> bool:
        """Whether the other is the same face, or a part of it mistaken for one."""
        inside = (abs(other.centre - self.centre) < self.box[2:] / 2).all()
        return bool(inside) and (other.width > self.width / 2 or other.score < CONFIDENT)


def _resized(pixels: np.ndarray, scale: float) -> np.ndarray:
    # OpenCV averages by two several times faster than by other ratios, and bilinear sampling suffices for the rest.
    while scale <= 0.5:
        pixels, scale = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), scale * 2
    return pixels if scale == 1 else cv2.resize(pixels, None, fx=scale, fy=scale)


def _scale_for(pixels: np.ndarray, area: int) -> float:
    short, long = sorted(pixels.shape[:2])
    # The network pads each side to a multiple of 32, which is most of a thin strip's area.
    return max(min(1, math.sqrt(area / (short * long)), area / (32 * long)), _SHORTEST_SIDE / long)


class Detector:
    """One instance may be shared between threads."""

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        weights = published_detector() if path is None else read_detector(Path(path))
        self.weights, self.digest = weights, hashlib.sha256(weights).hexdigest()
        try:
            self._network = YuNet(weights)
            self.detect(np.zeros((_SHORTEST_SIDE, _SHORTEST_SIDE, 3), np.uint8), CONFIDENT)
        except Exception as error:  # protobuf's and onnxruntime's errors share no narrower base
            raise InputError(f"{path or NAME}: is damaged, or not a YuNet face detector") from error

    def detect(self, pixels: np.ndarray, min_score: float, turns: int = 0) -> list[Detection]:
        """One pass of the network over the image, turned clockwise. The best detection is first."""
        if turns:
            found = self.detect(cv2.rotate(pixels, _ROTATIONS[turns]), min_score)
            return [face.turned_back(turns, *pixels.shape[:2]) for face in found]
        rows = self._network(pixels, min_score)
        return [Detection(row[:4], row[4:14].reshape(5, 2), float(row[14])) for row in rows]

    def find(self, pixels: np.ndarray, area: int, min_score: float, turns: int = 0) -> tuple[list[Detection], float]:
        """Searches a copy of at most about `area` pixels. Returns the faces, placed in `pixels`, and its scale."""
        scale = _scale_for(pixels, area)
        if min(pixels.shape[:2]) * scale < NARROWEST:
            return [], scale
        level, level_scale = _resized(pixels, scale), scale
        faces = [face.scaled(1 / scale) for face in self.detect(level, min_score, turns) if face.width >= NARROWEST]
        while min(level.shape[:2]) > 1.5 * WIDEST:
            level, level_scale = _resized(level, 1 / LEVEL_STEP), level_scale / LEVEL_STEP
            found = self.detect(level, max(min_score, CONFIDENT), turns)
            large = [face.scaled(1 / level_scale) for face in found if face.width * LEVEL_STEP > WIDEST]
            faces = large + [face for face in faces if not any(other.hides(face) for other in large)]
        return faces, scale

    def glance(self, pixels: np.ndarray, area: int, min_score: float, turns: Sequence[int]) -> list[Detection]:
        """What a single copy of about `area` pixels shows, at any of the turns."""
        scale = _scale_for(pixels, area)
        if min(pixels.shape[:2]) * scale < NARROWEST:
            return []
        level = _resized(pixels, scale)
        return [face.scaled(1 / scale) for turn in turns for face in self.detect(level, min_score, turn)]

    def look_around(self, pixels: np.ndarray, face: Detection, angles: Iterable[int]) -> Iterator[Detection]:
        """The faces that show in this one's place, with the photo turned clockwise by each angle in degrees."""
        scale, middle = _AROUND_BOX / math.sqrt(face.box[2] * face.box[3]), _AROUND_SIDE / 2
        spread = TEMPLATE - TEMPLATE.mean(0)
        for angle in angles:
            source = face.centre + move(spread, cv2.getRotationMatrix2D((0, 0), angle, 1 / scale))
            back = similarity(middle + spread, source)
            for seen in self.detect(cut(pixels, source, middle + spread, _AROUND_SIDE), CONFIDENT):
                if math.hypot(*seen.centre - middle) < _AROUND_SIDE / 4:
                    turns = round(angle / 90) % 4
                    size = np.roll(seen.box[2:], turns) / scale
                    box = np.r_[move(seen.centre, back) - size / 2, size]
                    yield Detection(box, move(seen.landmarks, back), seen.score, turns)

    def confirms(self, pixels: np.ndarray, face: Detection) -> bool:
        """A hand or the back of a head has random landmarks, so aligning it leaves nothing like a face."""
        if face.score >= _DOUBTFUL:
            return True
        look = cut(pixels, face.landmarks, _CHECK_TEMPLATE, _AROUND_SIDE)
        is_profile = math.dist(*face.landmarks[:2]) < _PROFILE_EYES * face.width
        return all(
            any(
                math.hypot(*seen.centre - _AROUND_SIDE / 2) < _AROUND_SIDE / 6 for seen in self.detect(view, _CONFIRMED)
            )
            for view in ([look, cv2.flip(look, 1)] if is_profile else [look])
        )

    def look_again(self, pixels: np.ndarray, face: Detection) -> Detection:
        """The face with better landmarks. YuNet sees only part of a tilt, so this undoes it in a few steps."""
        for _ in range(MOST_LOOKS):
            found = self.detect(cut(pixels, face.landmarks, LOOK_TEMPLATE, LOOK_SIDE), CONFIDENT)
            same = next((seen for seen in found if math.hypot(*seen.centre - LOOK_SIDE / 2) < LOOK_SIDE / 6), None)
            if same is None:
                break
            back = cv2.invertAffineTransform(similarity(face.landmarks, LOOK_TEMPLATE))
            face = face._replace(landmarks=move(same.landmarks, back))
            if same.tilt <= UPRIGHT_DEGREES:
                break
        return face
