"""How far a face is turned to the side."""

import math

import cv2
import numpy as np

from tfface.core.images import as_face, to_uint8
from tfface.core.options import FACE_SIZE
from tfface.runtime.alignment import TEMPLATE, move, rescale, similarity
from tfface.runtime.detector import CONFIDENT, Detector

# How far the tip of the nose stands before the eyes and the mouth's corners, in a crop's pixels. Set on Pointing'04.
_NOSE_DEPTH = 19.5
_BORDER = 24
_NEARLY_FRONTAL = 5


def yaw_of(landmarks: np.ndarray) -> float:
    """In degrees, and positive where the nose points to the image's right."""
    x, y = move(landmarks, similarity(landmarks)).T
    eyes, mouth = (complex(x[pair].mean(), y[pair].mean()) for pair in ([0, 1], [3, 4]))
    # A turn leaves the line from the eyes to the mouth as long as it was, and takes the nose away from it.
    aside = -((complex(x[2], y[2]) - eyes) / (mouth - eyes)).imag * (TEMPLATE[3:, 1].mean() - TEMPLATE[:2, 1].mean())
    return math.degrees(math.asin(np.clip(aside / _NOSE_DEPTH, -1, 1)))


def landmarks_in(detector: Detector, image: np.ndarray) -> np.ndarray | None:
    """Of the face that fills a square image, if there is one."""
    padded = np.pad(as_face(image, FACE_SIZE), [(_BORDER, _BORDER), (_BORDER, _BORDER), (0, 0)], "edge")
    face = max(detector.detect(padded, CONFIDENT), key=lambda face: face.width, default=None)
    return face and rescale(face.landmarks - _BORDER, len(image) / FACE_SIZE)


def yaw_in(detector: Detector, image: np.ndarray) -> float:
    """NaN if it shows no face."""
    landmarks = landmarks_in(detector, image)
    return math.nan if landmarks is None else yaw_of(landmarks)


def facing(face: np.ndarray, yaw: float, wanted: float) -> tuple[np.ndarray, float]:
    """The face and its yaw, mirrored if it looks away from the wanted side, which it would then hide."""
    return (cv2.flip(face, 1), -yaw) if yaw * wanted < 0 and abs(yaw) > _NEARLY_FRONTAL else (face, yaw)


def all_facing(detector: Detector, faces: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """`facing` for float32 faces, with a wanted yaw for each."""
    return np.array(
        [facing(face, yaw_in(detector, to_uint8(face)), yaw)[0] for face, yaw in zip(faces, wanted, strict=True)]
    )
