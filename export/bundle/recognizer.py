"""The graph from a frame and one face's landmarks to its embedding, and to all that a verdict needs."""

from collections.abc import Callable

import cv2
import keras
import numpy as np
import tensorflow as tf

from tfface.core.metadata import ModelInfo
from tfface.core.options import FACE_SIZE
from tfface.export.bundle.frames import Frame, Similarity, cut
from tfface.layers.base import Tensor
from tfface.runtime.alignment import TEMPLATE
from tfface.runtime.quality import QualityMeter, decoy_of, poorness

OUTPUTS = ("embedding", "quality", "poorness", "lean")
_TAPS = 6


def _filtered(x: Tensor, filter_rows: Callable[[np.ndarray], np.ndarray]) -> Tensor:
    """What a linear filter of OpenCV's does along each of the first two axes, as a weighted sum of gathered rows.

    A matrix product would become a dense layer, and be taken for one of the network's.
    """
    for _ in range(2):
        matrix = filter_rows(np.eye(x.shape[0], dtype=np.float32))
        rows = np.argsort(matrix == 0, axis=1, kind="stable")[:, : np.count_nonzero(matrix, axis=1).max()]
        taken = tf.gather(tf.reshape(x, (x.shape[0], -1)), rows.astype(np.int32))
        summed = tf.reduce_sum(taken * np.take_along_axis(matrix, rows, 1)[..., None], 1)
        x = keras.ops.swapaxes(tf.reshape(summed, (-1, *x.shape[1:])), 0, 1)
    return x


def _blur(x: Tensor, sigma: float) -> Tensor:
    return _filtered(x, lambda rows: cv2.GaussianBlur(rows, (1, 0), sigma))


def _resized(crop: Tensor, side: int) -> Tensor:
    way = cv2.INTER_AREA if side < FACE_SIZE else cv2.INTER_LINEAR
    return _filtered(crop, lambda rows: cv2.resize(rows, (FACE_SIZE, side), interpolation=way))


def recognize(
    model: keras.Model, info: ModelInfo, meter: QualityMeter, frame: Frame, landmarks: Tensor
) -> tuple[Tensor, ...]:
    crop = cut(frame, Similarity.fit(landmarks, TEMPLATE), FACE_SIZE, _TAPS, extend=True)[0]
    face = crop if info.input_size == FACE_SIZE else _resized(crop, info.input_size)
    decoy, ops = decoy_of(face, keras.ops, _blur), keras.ops

    def embed(passes: Tensor, embedding: Tensor, score: Tensor) -> tuple[Tensor, ...]:
        """The face, and then its decoy if need be. As a loop, the file holds the network once."""
        is_first = tf.equal(passes, 0)
        output = tf.reshape(model(tf.where(is_first, face, decoy)[None]), embedding.shape)
        length = tf.sqrt(tf.reduce_sum(output * output))
        unit = output / tf.maximum(length, 1e-12)
        first = meter.first_score(crop, length, ops, _blur) * tf.cast(length > 0, tf.float32)
        second = score * meter.decoy_factor(1 - tf.reduce_sum(unit * embedding), ops)
        return passes + 1, tf.where(is_first, unit, embedding), tf.where(is_first, first, second)

    _, embedding, score = tf.while_loop(
        lambda passes, _, score: tf.equal(passes, 0) | (tf.equal(passes, 1) & meter.needs_decoy(score)),
        embed,
        (0, tf.zeros(info.embedding_size), 0.0),
    )
    quality = meter.rescaled(score, ops)[None]
    lean = tf.reduce_sum(embedding * np.array(info.lean or 0, np.float32), keepdims=True)
    return embedding, quality, poorness(quality, ops), ops.clip(lean, 0, 1)
