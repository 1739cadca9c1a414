"""The small classifier that judges generated views."""

import keras
import numpy as np
import tensorflow as tf

from tfface.layers import ConvUnit
from tfface.methods.base import RateSchedule

SIDE = 56
_BATCH = 32
_SHIFT = 3


def _network(classes: int) -> keras.Model:
    pixels = keras.Input((SIDE, SIDE, 3))
    x = keras.layers.Rescaling(1 / 127.5, -1)(pixels)
    for filters in (16, 32, 64):
        x = ConvUnit(filters, 3, 2, "relu")(x)
    features = keras.layers.Dense(128, "relu")(keras.layers.Flatten()(ConvUnit(64, 3, 2, "relu")(x)))
    return keras.Model(pixels, [keras.layers.Dense(classes)(features), features])


def _shrink(images: np.ndarray) -> np.ndarray:
    return tf.image.resize(images, (SIDE, SIDE), "area").numpy()


class Classifier:
    """Four convolutions, trained from scratch on (n, side, side, 3) pixels with small random shifts."""

    def __init__(self, images: np.ndarray, labels: np.ndarray, classes: int, steps: int, seed: int) -> None:
        keras.utils.set_random_seed(seed)
        self._model = model = _network(classes)
        optimizer = keras.optimizers.Adam(RateSchedule(2e-3, steps, (), warmup=0.1))
        optimizer.build(model.trainable_variables)

        @tf.function(autograph=False)
        def step(batch: tf.Tensor, truth: tf.Tensor) -> None:
            with tf.GradientTape() as tape:
                logits, _ = model(batch, training=True)
                loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(truth, logits))
            optimizer.apply(tape.gradient(loss, model.trainable_variables))

        rng = np.random.default_rng(seed)
        padded = np.pad(_shrink(images), ((0, 0), (_SHIFT, _SHIFT), (_SHIFT, _SHIFT), (0, 0)), "edge")
        for _ in range(steps):
            chosen, corners = (rng.integers(len(images), size=_BATCH), rng.integers(2 * _SHIFT + 1, size=(_BATCH, 2)))
            crops = [
                padded[i, top : top + SIDE, left : left + SIDE] for i, (top, left) in zip(chosen, corners, strict=True)
            ]
            step(np.stack(crops), labels[chosen])

    def __call__(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns (logits, features)."""
        outputs = [self._model(_shrink(batch)) for batch in np.array_split(images, -(-len(images) // 256))]
        logits, features = zip(*outputs, strict=True)
        return np.concatenate(logits), np.concatenate(features)
