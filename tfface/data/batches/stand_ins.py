"""Anchors for adapting with no clean faces."""

import cv2
import numpy as np

from tfface.core.drawn_faces import draw_face
from tfface.core.images import encode_image, to_uint8
from tfface.core.options import FACE_SIZE
from tfface.core.vectors import normalise
from tfface.data.batches import transforms
from tfface.data.sources.footage import Footage
from tfface.runtime.embedder import Embedder

_COUNT = 400


def _stand_in(face: np.ndarray, number: int, rng: np.random.Generator) -> np.ndarray:
    def mottle(cells: int, channels: int, spread: float) -> np.ndarray:
        field = rng.normal(0, spread, (cells, cells, channels))
        return np.atleast_3d(cv2.resize(field, (FACE_SIZE, FACE_SIZE), interpolation=cv2.INTER_CUBIC))

    varied, share = transforms.vary(face, rng.random(transforms.NOISE_SIZE), 0.35), rng.uniform(0.2, 0.6)
    drawn = draw_face(number, 0) * np.exp(mottle(7, 3, 0.3)) + mottle(40, 1, 10)
    return to_uint8(varied * (1 - share / 2) + drawn * share)


def stand_ins(footage: Footage, old: Embedder, seed: int) -> Footage:
    """The footage's best faces, recoloured and blended with drawn ones.

    As they are, they would hold the model still only on this camera, and it would forget all colours and backgrounds.
    """
    rng, best, numbers = np.random.default_rng(seed), footage.best(0.25), np.arange(_COUNT)
    faces = [_stand_in(best.read(number % len(best)), number, rng) for number in numbers.tolist()]
    crops = np.array([encode_image(face, ".png") for face in faces], object)
    return Footage(crops, normalise(old.embed(faces), np.float32), np.ones(_COUNT), numbers, numbers, numbers)
