"""Normalisation layers. Their statistics are float32 under every precision policy."""

from typing import Any

import keras
import numpy as np
from keras import ops

from tfface.layers.base import Shape, Tensor, serializable
from tfface.layers.kernels import kernels_for

EPSILON = 1e-5


def _fused_batch_norm(x: Tensor, scale: Tensor, shift: Tensor, epsilon: float) -> tuple[Tensor, ...]:
    """TensorFlow's one-kernel batch norm, which Keras 3 does not use: (output, mean, variance)."""
    import tensorflow as tf

    output, mean, unbiased_variance = tf.compat.v1.nn.fused_batch_norm(x, scale, shift, epsilon=epsilon)
    count = tf.cast(tf.reduce_prod(tf.shape(x)[:-1]), mean.dtype)
    return output, mean, unbiased_variance * (count - 1) / count


@serializable
class BatchNorm(keras.layers.BatchNormalization):
    """Keras's batch norm with ArcFace's constants, and a faster kernel for training on maps."""

    def __init__(self, momentum: float = 0.9, epsilon: float = EPSILON, **kwargs: Any) -> None:
        super().__init__(momentum=momentum, epsilon=epsilon, **kwargs)

    def fuses(self, inputs: Tensor, training: bool | None) -> bool:
        """Whether one of TensorFlow's kernels can stand in for this call."""
        return bool(
            training
            and self.trainable
            and keras.backend.backend() == "tensorflow"
            and len(inputs.shape) == 4
            and self.axis == -1
            and self.scale
            and self.center
            and not self.synchronized
        )

    def track(self, mean: Tensor, variance: Tensor) -> None:
        for moving, batch in ((self.moving_mean, mean), (self.moving_variance, variance)):
            moving.assign(moving * self.momentum + batch * (1 - self.momentum))

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        if not self.fuses(inputs, training):
            return super().call(inputs, training=training)
        maps = ops.cast(inputs, self.compute_dtype)
        output, mean, variance = _fused_batch_norm(maps, self.gamma.value, self.beta.value, self.epsilon)
        self.track(mean, variance)
        return output

    def affine(self) -> tuple[np.ndarray, np.ndarray]:
        """The (scale, shift) that the layer applies in inference, to fold into the layer before it."""
        scale = self.gamma.numpy() / np.sqrt(self.moving_variance.numpy() + self.epsilon)
        return scale, self.beta.numpy() - self.moving_mean.numpy() * scale


def _normalise(x: Tensor, scale: Tensor, shift: Tensor | None, *, across_channels: bool = False) -> Tensor:
    """Standardises each sample over height and width, then scales and shifts it."""
    if cpu := kernels_for(x):
        return cpu.normalise(x, scale, 0.0 if shift is None else shift, EPSILON, across_channels)

    def average(values: Tensor) -> Tensor:
        # In two steps, since every runtime has a fast kernel for the mean of a map.
        by_channel = ops.mean(values, axis=(1, 2), keepdims=True)
        return ops.mean(by_channel, axis=3, keepdims=True) if across_channels else by_channel

    wide = ops.cast(x, "float32")
    centred = wide - average(wide)
    output = centred * (ops.rsqrt(average(ops.square(centred)) + EPSILON) * scale)
    return ops.cast(output if shift is None else output + shift, x.dtype)


@serializable
class InstanceNorm(keras.Layer):
    """Zero mean and unit variance for each channel of each sample, with no weights."""

    def call(self, x: Tensor) -> Tensor:
        return _normalise(x, 1.0, None)


@serializable
class AdaIN(keras.Layer):
    """Instance norm whose scale and shift, each (batch, channels), come from a style."""

    def call(self, x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        scale, shift = (ops.reshape(ops.cast(v, "float32"), (-1, 1, 1, x.shape[-1])) for v in (scale, shift))
        return _normalise(x, scale, shift)


@serializable
class LayerNorm(keras.Layer):
    """MUNIT's layer norm: one mean and variance a sample, and a scale and shift a channel."""

    def build(self, shape: Shape) -> None:
        self.scale = self.add_weight(name="scale", shape=shape[-1:], initializer="ones", autocast=False)
        self.shift = self.add_weight(name="shift", shape=shape[-1:], initializer="zeros", autocast=False)

    def call(self, x: Tensor) -> Tensor:
        return _normalise(x, self.scale, self.shift, across_channels=True)
