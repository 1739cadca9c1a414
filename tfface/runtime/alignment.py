"""The five-point transform that takes a face in a photo to the crop that models expect."""

import math

import cv2
import numpy as np

from tfface.core.errors import InputError
from tfface.core.options import FACE_SIZE

#: Where the eyes, the nose and the mouth's corners lie in a crop, as (x, y), the image's left first.
TEMPLATE = np.array(
    [(38.2946, 51.6963), (73.5318, 51.5014), (56.0252, 71.7366), (41.5493, 92.3655), (70.7299, 92.2041)]
)
# Bilinear sampling skips detail, which shows as aliasing, once a crop's pixel spans more of the photo's than this.
WIDEST_STEP = 1.25


def similarity(landmarks: np.ndarray, template: np.ndarray = TEMPLATE) -> np.ndarray:
    """The (2, 3) turn, scale and shift that takes five landmarks closest to the template, by least squares."""
    points = np.asarray(landmarks, np.float64)
    if points.shape != TEMPLATE.shape or not np.isfinite(points).all() or not np.ptp(points, axis=0).any():
        raise InputError(f"landmarks must be five finite (x, y) points, not all alike; got {points.tolist()}")
    # With points as complex numbers, a similarity is the line target = factor * source + shift.
    source, target = points @ (1, 1j), template @ (1, 1j)
    centred = source - source.mean()
    factor = np.vdot(centred, target) / np.vdot(centred, centred)
    shift = target.mean() - factor * source.mean()
    return np.array([(factor.real, -factor.imag, shift.real), (factor.imag, factor.real, shift.imag)])


def align_face(pixels: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """InsightFace's crop: (112, 112, 3) uint8, sampled bilinearly, and black where the photo ends."""
    return cv2.warpAffine(pixels, similarity(landmarks), (FACE_SIZE, FACE_SIZE))


def scale_of(matrix: np.ndarray) -> float:
    return math.hypot(*matrix[0, :2])


def move(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return points @ matrix[:, :2].T + matrix[:, 2]


def rescale(points: np.ndarray, scale: float | np.ndarray) -> np.ndarray:
    """Where points lie once their image is resized. Whole numbers are the centres of pixels."""
    return (points + 0.5) * scale - 0.5


def cut(pixels: np.ndarray, landmarks: np.ndarray, target: np.ndarray, side: int, extend: bool = False) -> np.ndarray:
    """Like `align_face` for any target points and side, but a large face is averaged down first.

    With `extend`, the photo's edge goes on where it ends. To a model, faces with the same black border look alike.
    """
    matrix = similarity(landmarks, target)
    scale = scale_of(matrix) * WIDEST_STEP
    if scale < 1:
        reach = (-2, side + 1)
        corners = move(np.array([(x, y) for x in reach for y in reach]), cv2.invertAffineTransform(matrix))
        start, end = np.clip([corners.min(0), corners.max(0) + 1], 0, pixels.shape[1::-1]).astype(int)
        size = np.ceil((end - start) * scale).astype(int)
        if size.all():
            region = pixels[start[1] : end[1], start[0] : end[0]]
            pixels = cv2.resize(region, size.tolist(), interpolation=cv2.INTER_AREA)
            matrix = similarity(rescale(landmarks - start, size / (end - start)), target)
    return cv2.warpAffine(
        pixels, matrix, (side, side), borderMode=cv2.BORDER_REPLICATE if extend else cv2.BORDER_CONSTANT
    )
