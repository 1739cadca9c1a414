"""Cartoon faces, which stand in for people wherever no real face may be stored."""

import cv2
import numpy as np

from tfface.core.images import to_uint8
from tfface.core.options import FACE_SIZE

# Drawn larger and then shrunk, for smooth edges.
_ZOOM = 2


def draw_face(person: int, shot: int) -> np.ndarray:
    """A clean RGB face. `person` fixes the features; `shot` the pose, smile, light and background."""
    look, moment = np.random.default_rng([0, person]), np.random.default_rng([1, person, shot])
    canvas = np.full((FACE_SIZE * _ZOOM, FACE_SIZE * _ZOOM, 3), moment.uniform(90, 230, 3), np.uint8)
    x, y = 56 + moment.uniform(-3, 3), 58 + moment.uniform(-3, 3)

    def oval(
        dx: float,
        dy: float,
        axes: tuple[float, float],
        colour: np.ndarray,
        arc: tuple[int, int] = (0, 360),
        line: int = -1,
    ) -> None:
        centre = (round((x + dx) * _ZOOM), round((y + dy) * _ZOOM))
        cv2.ellipse(canvas, centre, [round(a * _ZOOM) for a in axes], 0, *arc, colour.tolist(), line, cv2.LINE_AA)

    skin = np.array([250, 205, 175]) * look.uniform(0.4, 1) + look.uniform(-10, 10, 3)
    hair = np.array([200, 160, 110]) * look.uniform(0.1, 1) + look.uniform(-20, 20, 3)
    width, height, eyes = look.uniform(32, 44), look.uniform(44, 53), look.uniform(14, 21)
    oval(0, -6, (width + look.uniform(2, 10), height + 2), hair)
    oval(0, 2, (width, height), skin)
    oval(0, look.uniform(-38, -26), (width * 0.9, 24), hair, (180, 360))
    if look.random() < 0.3:
        oval(0, 24, (width * 0.8, height - 22), hair, (0, 180))
    eye, iris, brow = (look.uniform(5, 9), look.uniform(3, 5)), look.uniform(20, 160, 3), look.integers(2, 8)
    wears_glasses, gaze = look.random() < 0.3, moment.uniform(-1.5, 1.5)
    for side in (-eyes, eyes):
        oval(side, -6, eye, np.full(3, 245))
        oval(side + gaze, -6, (3, 3), iris)
        oval(side, -12, (9, 5), hair * 0.7, (200, 340), int(brow))
        if wears_glasses:
            oval(side, -6, (12, 9), np.full(3, 25), line=3)
    oval(0, 11, (look.uniform(4, 9), look.uniform(4, 8)), skin * 0.7, (0, 180), 3)
    oval(0, 30, (look.uniform(9, 18), moment.uniform(1, 7)), np.array([170, 70, 80]), (0, 180), 6)
    small = cv2.resize(canvas, (FACE_SIZE, FACE_SIZE), interpolation=cv2.INTER_AREA)
    return to_uint8(small * moment.uniform(0.85, 1.1))
