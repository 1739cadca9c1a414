"""Measures how much blurrier one set of faces is than another."""

from collections.abc import Sequence
from statistics import NormalDist

import cv2
import numpy as np

_CANDIDATE_SIGMAS = np.array([0.25, 0.5, 0.75, 1, 1.5, 2, 2.5, 3, 4, 5, 6])


def _sharpness(grey: np.ndarray) -> float:
    """Fine detail as a share of all contrast. It ignores brightness, and most pixel noise."""
    detail = cv2.GaussianBlur(grey, (0, 0), 0.8) - cv2.GaussianBlur(grey, (0, 0), 1.6)
    return float(np.log((detail.std() + 1e-3) / (grey.std() + 1e-3)))


def matching_sigmas(clean: np.ndarray, target: np.ndarray, scores: Sequence[float]) -> np.ndarray:
    """For each standard-normal score, the blur that makes a typical clean face that blurry for `target`.

    A score of 0 matches the target's median face, and 2 one blurrier than 97.7% of them.
    """
    clean, target = (faces.mean(axis=-1, dtype=np.float32) for faces in (clean, target))
    typical = [
        np.median([_sharpness(cv2.GaussianBlur(face, (0, 0), sigma)) for face in clean]) for sigma in _CANDIDATE_SIGMAS
    ]
    wanted = np.quantile([_sharpness(face) for face in target], [NormalDist().cdf(-score) for score in scores])
    return np.interp(-wanted, np.maximum.accumulate(np.negative(typical)), _CANDIDATE_SIGMAS)
