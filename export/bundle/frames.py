"""Reads squares out of a camera frame, inside a graph.

Every shape is fixed, as LiteRT.js cannot resize an input: a frame is a buffer of RGBA pixels, and its size comes apart.
"""

import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfface.layers.base import Tensor
from tfface.layers.warp import warp
from tfface.runtime.alignment import WIDEST_STEP


class Frame(NamedTuple):
    #: (capacity, 4) uint8, row by row from the start.
    pixels: Tensor
    #: Width and height, int32.
    size: Tensor


def frame_signature(capacity: int) -> list[tf.TensorSpec]:
    return [tf.TensorSpec((capacity, 4), tf.uint8, "frame"), tf.TensorSpec((2,), tf.int32, "size")]


def resample(frame: Frame, corner: Tensor, step: Tensor, side: int, most_taps: int, extend: bool) -> Tensor:
    """A square whose pixels each average `step` by `step` of the frame's. Past its edge is black, or that edge."""
    taps = tf.where(step > 1, tf.cast(tf.minimum(tf.math.ceil(2 * step), most_taps), tf.int32), 1)
    last = frame.size[:, None] - 1

    def places(offset: Tensor) -> Tensor:
        return tf.cast(tf.floor(corner[:, None] + (np.arange(side, dtype=np.float32) + offset) * step), tf.int32)

    def add(tap: Tensor, total: Tensor) -> tuple[Tensor, Tensor]:
        offset = (tf.cast(tf.stack([tap % taps, tap // taps]), tf.float32) + 0.5) / tf.cast(taps, tf.float32)
        columns, rows = tf.unstack(tf.maximum(tf.minimum(places(offset[:, None]), last), 0))
        return tap + 1, total + tf.cast(tf.gather(frame.pixels, rows[:, None] * frame.size[0] + columns), tf.float32)

    total = tf.while_loop(lambda tap, _: tap < taps * taps, add, add(0, 0.0))[1][..., :3]
    weight = 1 / tf.cast(taps * taps, tf.float32)
    if extend:
        return total * weight
    across, down = tf.unstack(tf.cast((places(0.5) >= 0) & (places(0.5) <= last), tf.float32))
    return total * (down[:, None, None] * weight * across[:, None])


class Similarity(NamedTuple):
    """What takes five landmarks closest to a template: (x + iy - middle) * (real + i imaginary) + target."""

    real: Tensor
    imaginary: Tensor
    middle: Tensor
    target: np.ndarray

    @classmethod
    def fit(cls, landmarks: Tensor, template: np.ndarray) -> "Similarity":
        middle, target = tf.reduce_mean(landmarks, 0), template.mean(0).astype(np.float32)
        centred, wanted = landmarks - middle, (template - target).astype(np.float32)
        norm = tf.reduce_sum(centred * centred) + 1e-6
        real, imaginary = (tf.reduce_sum(centred * some) / norm for some in (wanted, wanted[:, ::-1] * [1, -1]))
        return cls(real, imaginary, middle, target)

    @property
    def scale(self) -> Tensor:
        # Landmarks that are all alike would have none.
        return tf.maximum(tf.sqrt(self.real * self.real + self.imaginary * self.imaginary), 1e-3)

    def back(self, points: Tensor) -> Tensor:
        """From the template's pixels to the frame's."""
        x, y = tf.unstack(tf.convert_to_tensor(points, tf.float32) - self.target, axis=1)
        turned = tf.stack([x * self.real + y * self.imaginary, y * self.real - x * self.imaginary], 1)
        return turned / (self.scale * self.scale) + self.middle


def cut(frame: Frame, fit: Similarity, side: int, most_taps: int, extend: bool) -> Tensor:
    """As `runtime.alignment.cut` does: a large face is averaged down, and then warped. Returns (1, side, side, 3)."""
    step = tf.maximum(1 / (WIDEST_STEP * fit.scale), 1)
    # Room for the crop at any angle.
    reach = math.ceil(side * WIDEST_STEP * math.sqrt(2)) + 6
    corner = tf.floor(fit.back([[side / 2, side / 2]])[0] - reach * step / 2)
    region = resample(frame, corner, step, reach, most_taps, extend)
    origin, right, below = tf.unstack((fit.back([[0, 0], [side, 0], [0, side]]) + 0.5 - corner) / step - 0.5)
    matrix = tf.stack([(right - origin) / side, (below - origin) / side, origin], 1)
    return tf.round(warp(region[None], matrix[None], side))
