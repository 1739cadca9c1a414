"""How well a model can tell a face from others, and what that does to a verdict.

A decoy is the face with its detail inverted: nobody's face, with the same light, blur and cover. A model that embeds
the two alike has seen the conditions and not the person, and will match any stranger who shares them.
"""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np

from tfface.core.drawn_faces import draw_face
from tfface.core.options import FACE_SIZE
from tfface.core.vectors import cosines, lengths, normalise
from tfface.runtime.appearance import Array, Blur, gaussian, piecewise, rate_appearance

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


def decoy_of(face: Array, xp: Any = np, blur: Blur = gaussian) -> Array:
    return xp.clip(2 * blur(face, _DETAIL * face.shape[0] / FACE_SIZE) - face, 0, 255)


class QualityMeter:
    """For one model. `usual_length` is that of a portrait's embedding, if it is known to shorten poor faces'.

    A face that scores `floor` gets the quality FLOOR.
    """

    def __init__(self, usual_length: float | None, floor: float = FLOOR) -> None:
        self._usual_length, self._floor = usual_length, floor
        self._knows_drawings: bool | None = False if usual_length else None

    def is_for_drawings(self, side: int, embed: Embed) -> bool:
        """The demo's model tells cartoons apart, which to a model of photos are all alike."""
        if self._knows_drawings is None:
            drawn = [cv2.resize(draw_face(person, 0), (side, side)) for person in range(_DRAWN_PEOPLE)]
            vectors = normalise(embed(np.array(drawn, np.float32)))
            self._knows_drawings = (vectors @ vectors.T)[np.triu_indices(_DRAWN_PEOPLE, 1)].mean() < _DRAWN_APART
        return self._knows_drawings

    def first_score(self, face: Array, length: Array, xp: Any = np, blur: Blur = gaussian) -> Array:
        """From a face and its embedding's length. Ask `is_for_drawings` first."""
        if self._usual_length:
            return length / self._usual_length
        if self._knows_drawings:
            return xp.minimum(xp.mean(xp.std(face, (0, 1))) / _DRAWN_CONTRAST, 1)
        return rate_appearance(face, xp, blur)

    def needs_decoy(self, score: Array) -> Array:
        return (score >= FLOOR) & (score < (0 if self._knows_drawings else _SURE if self._usual_length else 2))

    def decoy_factor(self, distance: Array, xp: Any = np) -> Array:
        if self._usual_length:
            return xp.minimum(distance / _APART, 1) ** 2
        return piecewise(distance, *_BY_DISTANCE, xp)

    def rescaled(self, score: Array, xp: Any = np) -> Array:
        return xp.where(score < GOOD, piecewise(score, (0, self._floor, GOOD), (0, FLOOR, GOOD), xp), score)

    def __call__(self, pixels: np.ndarray, embeddings: np.ndarray, embed: Embed) -> np.ndarray:
        """Takes float32 faces, their embeddings, and the function that gave those."""
        self.is_for_drawings(pixels.shape[1], embed)
        crops = pixels if pixels.shape[1] == FACE_SIZE else [cv2.resize(face, (FACE_SIZE,) * 2) for face in pixels]
        scores = np.array(list(map(self.first_score, crops, lengths(embeddings))))
        if (doubtful := self.needs_decoy(scores)).any():
            decoys = embed(np.array(list(map(decoy_of, pixels[doubtful]))))
            scores[doubtful] *= self.decoy_factor(1 - cosines(embeddings[doubtful], decoys))
        return self.rescaled(np.nan_to_num(scores) * (lengths(embeddings) > 0))


def poorness(quality: Array, xp: Any = np) -> Array:
    """The product of two faces' is the part of their cosine that is no evidence."""
    return xp.sqrt(_SHARED * xp.clip((GOOD - quality) / (GOOD - FLOOR), 0, 1))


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
