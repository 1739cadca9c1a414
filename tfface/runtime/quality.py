"""How well a model can tell a face from others, and what that does to a verdict.

A decoy is the face with its detail inverted: nobody's face, with the same light, blur and cover. A model that embeds
the two alike has seen the conditions and not the person, and will match any stranger who shares them.
"""

from collections.abc import Callable

import cv2
import numpy as np

from tfface.core.drawn_faces import draw_face
from tfface.core.options import FACE_SIZE
from tfface.core.vectors import cosines, lengths, normalise
from tfface.runtime.appearance import rate_appearance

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
# For a model of unknown strength: distances to the decoy, and their factors.
_BY_DISTANCE = (0, 0.15, 0.4, _APART), (0, 0.57, 0.95, 1)
_DRAWN_PEOPLE, _DRAWN_APART, _DRAWN_CONTRAST = 8, 0.12, 10

type Embed = Callable[[np.ndarray], np.ndarray]


def decoys_of(pixels: np.ndarray) -> np.ndarray:
    sigma = _DETAIL * pixels.shape[1] / FACE_SIZE
    return np.array([2 * cv2.GaussianBlur(face, (0, 0), sigma) - face for face in pixels]).clip(0, 255)


def _decoy_distances(pixels: np.ndarray, embeddings: np.ndarray, embed: Embed) -> np.ndarray:
    return 1 - cosines(embeddings, embed(decoys_of(pixels)))


class QualityMeter:
    """For one model. `usual_length` is that of a portrait's embedding, if it is known to shorten poor faces'.

    A face that scores `floor` gets the quality FLOOR.
    """

    def __init__(self, usual_length: float | None, floor: float = FLOOR) -> None:
        self._usual_length, self._floor = usual_length, floor
        self._knows_drawings: bool | None = None

    def _is_for_drawings(self, side: int, embed: Embed) -> bool:
        """The demo's model tells cartoons apart, which to a model of photos are all alike."""
        if self._knows_drawings is None:
            drawn = [cv2.resize(draw_face(person, 0), (side, side)) for person in range(_DRAWN_PEOPLE)]
            vectors = normalise(embed(np.array(drawn, np.float32)))
            self._knows_drawings = (vectors @ vectors.T)[np.triu_indices(_DRAWN_PEOPLE, 1)].mean() < _DRAWN_APART
        return self._knows_drawings

    def _by_appearance(self, pixels: np.ndarray, embeddings: np.ndarray, embed: Embed) -> np.ndarray:
        if self._is_for_drawings(pixels.shape[1], embed):
            return np.minimum(pixels.std(axis=(1, 2)).mean(1) / _DRAWN_CONTRAST, 1)
        quality = np.array([rate_appearance(face) for face in pixels])
        if (usable := quality >= FLOOR).any():
            quality[usable] *= np.interp(_decoy_distances(pixels[usable], embeddings[usable], embed), *_BY_DISTANCE)
        return quality

    def __call__(self, pixels: np.ndarray, embeddings: np.ndarray, embed: Embed) -> np.ndarray:
        """Takes float32 faces, their embeddings, and the function that gave those."""
        scores = self._score(pixels, embeddings, embed)
        return np.where(scores < GOOD, np.interp(scores, (0, self._floor, GOOD), (0, FLOOR, GOOD)), scores)

    def _score(self, pixels: np.ndarray, embeddings: np.ndarray, embed: Embed) -> np.ndarray:
        if not self._usual_length:
            return np.nan_to_num(self._by_appearance(pixels, embeddings, embed)) * (lengths(embeddings) > 0)
        quality = lengths(embeddings) / self._usual_length
        if (doubtful := (quality >= FLOOR) & (quality < _SURE)).any():
            distances = _decoy_distances(pixels[doubtful], embeddings[doubtful], embed)
            quality[doubtful] *= np.minimum(distances / _APART, 1) ** 2
        return quality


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
