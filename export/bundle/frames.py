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
    """A square whose pixels each average `step` of the frame's, across and down. Past its edge is black, or that edge.

    The average is exact where it takes at most `most_taps` pixels each way, and otherwise of so many evenly apart.
    """
    needed = tf.math.ceil(widest := tf.reduce_max(step)) + tf.cast(widest > 1, tf.float32)
    taps, last, step = tf.minimum(needed, most_taps), frame.size[:, None] - 1, step[:, None]
    starts = corner[:, None] + np.arange(side, dtype=np.float32) * step

    def add(tap: Tensor, total: Tensor) -> tuple[Tensor, Tensor]:
        down = tf.floor((tap + 0.5) / taps)
        numbers = tf.stack([tap - down * taps, down])[:, None]
        places = tf.floor(starts + tf.where(needed > taps, (numbers + 0.5) / taps * step, numbers))
        overlaps = tf.nn.relu(tf.minimum(places + 1, starts + step) - tf.maximum(places, starts))
        weights, places = tf.where(needed > taps, 1 / taps, overlaps / step), tf.cast(places, tf.int32)
        inside = tf.maximum(tf.minimum(places, last), 0)
        weights = weights if extend else weights * tf.cast(tf.equal(inside, places), tf.float32)
        pixels = tf.cast(tf.gather(frame.pixels, inside[1][:, None] * frame.size[0] + inside[0]), tf.float32)
        return tap + 1, total + pixels * (weights[1][:, None, None] * weights[0][:, None])

    return tf.round(tf.while_loop(lambda tap, _: tap < taps * taps, add, add(0.0, 0.0))[1][..., :3])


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
    corners = fit.back([[x, y] for x in (-2, side + 1) for y in (-2, side + 1)])
    least, size = tf.reduce_min(corners, 0), tf.cast(frame.size, tf.float32)
    # The same grid as there: a look at a face is sensitive even to that.
    start, end = (tf.floor(tf.minimum(tf.nn.relu(x), size)) for x in (least, tf.reduce_max(corners, 0) + 1))
    span, scale = tf.maximum(end - start, 1), tf.minimum(WIDEST_STEP * fit.scale, 1)
    step = span / tf.math.ceil(span * scale)
    corner = start - tf.math.ceil((start - least) / step) * step
    # Room for the crop at any angle.
    reach = math.ceil((side + 3) * WIDEST_STEP * math.sqrt(2)) + 6
    region = resample(frame, corner, step, reach, most_taps, extend)
    origin, right, below = tf.unstack((fit.back([[0, 0], [side, 0], [0, side]]) + 0.5 - corner) / step - 0.5)
    matrix = tf.stack([(right - origin) / side, (below - origin) / side, origin], 1)
    return tf.round(warp(region[None], matrix[None], side))
