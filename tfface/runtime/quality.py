"""How well a model can tell a face from others, and what that does to a verdict.

A decoy is the face with its detail inverted: nobody's face, with the same light, blur and cover. A model that embeds
the two alike has seen the conditions and not the person, and will match any stranger who shares them.
"""

from collections.abc import Callable

import cv2
import numpy as np

from tfface.core.options import FACE_SIZE
from tfface.core.vectors import cosines, lengths

#: A good portrait has a quality of about 1. Below this, a face gets no verdict.
FLOOR = 0.5
GOOD = 0.9
# The cosine that two faces at the floor may owe to their poorness alone.
_SHARED = 0.35
# In pixels of a 112x112 crop: anything finer is detail.
_DETAIL = 4
# The cosine distance from a good face to its decoy.
_APART = 0.6
# An embedding of this share of the usual length is of a face, which saves the decoy's time.
_SURE = 0.92


def decoys_of(pixels: np.ndarray) -> np.ndarray:
    sigma = _DETAIL * pixels.shape[1] / FACE_SIZE
    return np.array([2 * cv2.GaussianBlur(face, (0, 0), sigma) - face for face in pixels]).clip(0, 255)


def quality_of(
    pixels: np.ndarray, embeddings: np.ndarray, embed: Callable[[np.ndarray], np.ndarray], usual_length: float | None
) -> np.ndarray:
    """Takes float32 faces. `usual_length` is that of a portrait's embedding, if the model shortens poor faces'."""
    quality = lengths(embeddings) / usual_length if usual_length else (lengths(embeddings) > 0).astype(np.float32)
    doubtful = (quality >= FLOOR) & (quality < (_SURE if usual_length else np.inf))
    if doubtful.any():
        apart = (1 - cosines(embeddings[doubtful], embed(decoys_of(pixels[doubtful])))) / _APART
        quality[doubtful] *= np.minimum(apart, 1) ** 2
    return np.nan_to_num(quality)


def poorness(quality: np.ndarray | float) -> np.ndarray:
    """The product of two faces' is the part of their cosine that is no evidence."""
    return np.sqrt(_SHARED * np.clip((GOOD - np.asarray(quality)) / (GOOD - FLOOR), 0, 1))


def discounted(cosine: np.ndarray | float, shared: np.ndarray) -> np.ndarray:
    """What must exceed a threshold."""
    return (cosine - shared) / (1 - shared)


def verdict(cosine: float, threshold: float, first: float, second: float) -> bool | None:
    """Whether two faces of these qualities are one person. None if they are too poor to tell."""
    if min(first, second) < FLOOR:
        return None
    if discounted(cosine, poorness(first) * poorness(second)) > threshold:
        return True
    return None if cosine > threshold else False
