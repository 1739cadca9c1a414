"""fp16's loss scale. Keras's own is decided before gradients are summed, so replicas can disagree on it."""

from typing import Any

import tensorflow as tf

FIRST_SCALE = 2.0**15
STEPS_TO_GROW = 2000


class LossScale:
    """Halves when a gradient overflows on any replica, and doubles after many steps without."""

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        with strategy.scope():
            self.value = tf.Variable(FIRST_SCALE, trainable=False)
            self._calm_steps = tf.Variable(0.0, trainable=False)

    def unscale(self, gradients: Any) -> Any:
        """On a replica. After an overflow all replicas get zeros, as they cannot exchange inside a branch."""
        scale = tf.identity(self.value)
        finite = tf.reduce_all([tf.reduce_all(tf.math.is_finite(gradient)) for gradient in tf.nest.flatten(gradients)])
        calm = tf.distribute.get_replica_context().all_reduce("SUM", tf.cast(~finite, tf.float32)) == 0
        streak = tf.where(calm, self._calm_steps + 1, 0.0)
        grows = streak >= STEPS_TO_GROW
        self._calm_steps.assign(tf.where(grows, 0.0, streak))
        self.value.assign(tf.maximum(scale * tf.where(calm, tf.where(grows, 2.0, 1.0), 0.5), 1.0))
        factor = tf.where(calm, 1 / scale, 0.0)
        return tf.nest.map_structure(lambda gradient: tf.math.multiply_no_nan(gradient, factor), gradients)
