"""The graph from a frame to its upright faces. It follows `runtime.aligner` at one size of search."""

import math

import numpy as np
import onnx
import tensorflow as tf

from tfface.export.bundle.frames import Frame, Similarity, cut, resample
from tfface.export.bundle.yunet import candidates
from tfface.layers.base import Tensor
from tfface.runtime.aligner import DETAILED_WIDTH, MIN_WIDTH, prominence
from tfface.runtime.alignment import TEMPLATE, rescale
from tfface.runtime.detector import (
    CONFIDENT,
    LEVEL_STEP,
    LOOK_SIDE,
    LOOK_TEMPLATE,
    MOST_LOOKS,
    NARROWEST,
    UPRIGHT_DEGREES,
    WIDEST,
)
from tfface.runtime.yunet import OVERLAP

OUTPUTS = ("boxes", "landmarks", "scores")
SEARCH_SIDE = 640
MOST_FACES = 32
_SEARCH_TAPS, _LOOK_TAPS = 2, 4


def _is_tilted(landmarks: Tensor) -> Tensor:
    fit = Similarity.fit(landmarks, TEMPLATE)
    return abs(fit.imaginary) > math.tan(math.radians(UPRIGHT_DEGREES)) * fit.real


def _look_again(network: onnx.GraphProto, frame: Frame, landmarks: Tensor, is_needed: Tensor) -> Tensor:
    def look(count: Tensor, _: Tensor, landmarks: Tensor) -> tuple[Tensor, ...]:
        fit = Similarity.fit(landmarks, LOOK_TEMPLATE)
        boxes, points, scores = candidates(network, cut(frame, fit, LOOK_SIDE, _LOOK_TAPS, extend=False))
        offsets = boxes[:, :2] + boxes[:, 2:] / 2 - LOOK_SIDE / 2
        scores *= tf.cast(tf.reduce_sum(offsets * offsets, 1) < (LOOK_SIDE / 6) ** 2, tf.float32)
        seen, is_found = tf.gather(points, tf.argmax(scores, 0, tf.int32)), tf.reduce_max(scores) >= CONFIDENT
        return count + 1, is_found & _is_tilted(seen), tf.where(is_found, fit.back(seen), landmarks)

    return tf.while_loop(lambda count, more, _: more & (count < MOST_LOOKS), look, (0, is_needed, landmarks))[2]


def _covered(boxes: Tensor, box: Tensor) -> Tensor:
    """Which boxes are the same face as this one."""
    shared = tf.minimum(boxes[:, :2] + boxes[:, 2:], box[:2] + box[2:]) - tf.maximum(boxes[:, :2], box[:2])
    area = tf.nn.relu(shared[:, 0]) * tf.nn.relu(shared[:, 1])
    return area > OVERLAP * (boxes[:, 2] * boxes[:, 3] + box[2] * box[3] - area)


def _search(network: onnx.GraphProto, frame: Frame, step: Tensor) -> tuple[Tensor, ...]:
    """Each candidate's box, landmarks, score, and its rank among those of one face, which is 0 if it is none."""
    copy = resample(frame, tf.zeros(2), tf.stack([step, step]), SEARCH_SIDE, _SEARCH_TAPS, extend=False)[None]
    extent = tf.cast(frame.size, tf.float32) / step
    boxes, points, scores = candidates(network, copy, extent)
    ranks = scores * tf.cast(boxes[:, 2] >= tf.maximum(MIN_WIDTH / step, NARROWEST), tf.float32)
    fine = boxes * step, rescale(points, step), scores, ranks
    small = tf.nn.avg_pool2d(copy, LEVEL_STEP, LEVEL_STEP, "VALID")
    boxes, points, scores = candidates(network, small, extent / LEVEL_STEP)
    is_large = (tf.reduce_min(extent) > 1.5 * WIDEST) & (boxes[:, 2] * LEVEL_STEP > WIDEST) & (scores >= CONFIDENT)
    step *= LEVEL_STEP
    coarse = boxes * step, rescale(points, step), scores, (scores + 1) * tf.cast(is_large, tf.float32)
    return tuple(tf.concat(levels, 0) for levels in zip(fine, coarse, strict=True))


def detect(network: onnx.GraphProto, frame: Frame) -> tuple[Tensor, ...]:
    """The main face is first, and rows after the last face are zeros."""
    size = tf.cast(frame.size, tf.float32)
    step = tf.maximum(tf.reduce_max(size) / SEARCH_SIDE, 1)
    boxes, points, scores, ranks = _search(network, frame, step)

    def take_best(count: Tensor, ranks: Tensor, faces: Tensor) -> tuple[Tensor, ...]:
        best = tf.argmax(ranks, 0, tf.int32)
        box, landmarks, score = (tf.gather(part, best) for part in (boxes, points, scores))
        is_rough = (box[2] < DETAILED_WIDTH * step) | (box[2] > tf.reduce_min(size) / 2) | _is_tilted(landmarks)
        landmarks = _look_again(network, frame, landmarks, is_rough & (box[2] >= DETAILED_WIDTH))
        row = tf.concat([box, tf.reshape(landmarks, (-1,)), score[None]], 0)
        place = tf.cast(tf.equal(np.arange(MOST_FACES, dtype=np.int32), count), tf.float32)
        return count + 1, ranks * tf.cast(~_covered(boxes, box), tf.float32), faces + place[:, None] * row

    faces = tf.while_loop(
        lambda count, ranks, _: (count < MOST_FACES) & (tf.reduce_max(ranks) >= CONFIDENT),
        take_best,
        (0, ranks, tf.zeros((MOST_FACES, 15))),
    )[2]
    faces = tf.gather(faces, tf.math.top_k(prominence(faces[:, :4], faces[:, 14], size), MOST_FACES).indices)
    return faces[:, :4], tf.reshape(faces[:, 4:14], (-1, 5, 2)), faces[:, 14]
