"""The five-point transform that takes a face in a photo to the crop that models expect."""

import cv2
import numpy as np

from tfface.errors import InputError
from tfface.options import FACE_SIZE

#: Where the eyes, the nose and the mouth's corners lie in a crop, as (x, y), the image's left first.
TEMPLATE = np.array(
    [(38.2946, 51.6963), (73.5318, 51.5014), (56.0252, 71.7366), (41.5493, 92.3655), (70.7299, 92.2041)]
)


def similarity(landmarks: np.ndarray) -> np.ndarray:
    """The (2, 3) turn, scale and shift that takes five landmarks closest to the template, by least squares."""
    points = np.asarray(landmarks, np.float64)
    if points.shape != TEMPLATE.shape or not np.isfinite(points).all() or not np.ptp(points, axis=0).any():
        raise InputError(f"landmarks must be five finite (x, y) points, not all alike; got {points.tolist()}")
    # With points as complex numbers, a similarity is the line target = factor * source + shift.
    source, target = points @ (1, 1j), TEMPLATE @ (1, 1j)
    centred = source - source.mean()
    factor = np.vdot(centred, target) / np.vdot(centred, centred)
    shift = target.mean() - factor * source.mean()
    return np.array([(factor.real, -factor.imag, shift.real), (factor.imag, factor.real, shift.imag)])


def align_face(pixels: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """InsightFace's crop: (112, 112, 3) uint8, sampled bilinearly, and black where the photo ends."""
    return cv2.warpAffine(pixels, similarity(landmarks), (FACE_SIZE, FACE_SIZE))
