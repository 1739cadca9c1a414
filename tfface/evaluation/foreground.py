"""Hides an object's background, from which a judge could tell its identity or its view."""

import functools

import cv2
import numpy as np

from tfface.core.images import as_face
from tfface.evaluation.views import Fit, Judge

_SIDE, _MARGIN, _ROUNDS, _GREY = 56, 2, 2, 128


def foreground(image: np.ndarray) -> np.ndarray:
    """The image at 56x56, and grey wherever GrabCut finds the colours of its border."""
    small, marks = as_face(image, _SIDE), np.zeros((_SIDE, _SIDE), np.uint8)
    cv2.setRNGSeed(0)
    inside, models = (_MARGIN, _MARGIN, _SIDE - 2 * _MARGIN, _SIDE - 2 * _MARGIN), np.zeros((2, 1, 65))
    cv2.grabCut(small, marks, inside, models[0], models[1], _ROUNDS, cv2.GC_INIT_WITH_RECT)
    return np.where((marks == cv2.GC_PR_FGD)[..., None], small, np.uint8(_GREY))


def without_backgrounds(fit: Fit) -> Fit:
    """Its judges neither learn from a background nor see one."""

    @functools.cache
    def cut_out(content: bytes, side: int) -> np.ndarray:
        return foreground(np.frombuffer(content, np.uint8).reshape(side, side, 3))

    def hidden(images: np.ndarray) -> np.ndarray:
        return np.array([cut_out(image.tobytes(), len(image)) for image in images])

    def fit_hidden(images: np.ndarray, labels: np.ndarray, classes: int) -> Judge:
        judge = fit(hidden(images), labels, classes)
        return lambda others: judge(hidden(others))

    return fit_hidden
