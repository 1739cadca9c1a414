"""Writes a set of cartoon faces, so that the demo and the tests need nobody's photo."""

from pathlib import Path

import cv2
import numpy as np

from tfface.core.drawn_faces import draw_face
from tfface.core.images import to_uint8, write_image


def draw_poor_face(person: int) -> np.ndarray:
    """A face as a bad camera sees it: soft, dim and tinted."""
    camera = np.random.default_rng([2, person])
    blurred = cv2.GaussianBlur(draw_face(person, 0), (0, 0), camera.uniform(0.3, 3))
    return to_uint8(blurred * camera.uniform(0.35, 1) * camera.uniform(0.85, 1.15, 3))


def write_sample_set(root: Path, people: int = 200, shots: int = 8, unlabeled: int = 800) -> tuple[Path, Path]:
    """Writes the same files every time, named as LFW's are. Returns the labeled and unlabeled folders."""
    for person in range(people):
        name = f"drawn_{person:03d}"
        for shot in range(1, shots + 1):
            write_image(root / "labeled" / name / f"{name}_{shot:04d}.jpg", draw_face(person, shot))
    for unknown in range(people, people + unlabeled):
        write_image(root / "unlabeled" / f"{unknown:04d}.jpg", draw_poor_face(unknown))
    return root / "labeled", root / "unlabeled"
