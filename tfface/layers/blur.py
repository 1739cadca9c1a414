"""A blur whose strength is part of the style."""

import keras
import numpy as np
from keras import ops

from tfface.layers.base import Shape, Tensor, serializable

#: The values of the style's coordinate at which sigma is stored. Between them it is interpolated.
KNOTS = np.linspace(-2, 2, 9, dtype=np.float32)
# A Gaussian this narrow leaves pixels as they are, and keeps the exponents within fp16.
SHARP = 0.25
_REACH = 32


def _blur_rows(x: Tensor, falloff: Tensor) -> Tensor:
    """Blurs along axis 1 of (batch, rows, anything) with a matrix, since each sample has its own kernel."""
    places = np.arange(x.shape[1], dtype=np.float32)
    weights = ops.softmax(falloff * np.minimum(np.abs(places[:, None] - places), _REACH)[None] ** 2)
    return ops.matmul(weights, x)


@serializable
class StyleBlur(keras.Layer):
    """Blurs each image by a Gaussian, whose sigma is a function of its `amounts`, of shape (batch, 1).

    The function is the weight `sigmas`, one for each of KNOTS. It is fitted to data, not trained.
    """

    def build(self, x_shape: Shape) -> None:
        initializer = keras.initializers.Constant(SHARP)
        self.sigmas = self.add_weight(name="sigmas", shape=(len(KNOTS), 1), initializer=initializer, trainable=False)

    def call(self, x: Tensor, amounts: Tensor) -> Tensor:
        offsets = ops.clip(amounts, float(KNOTS[0]), float(KNOTS[-1])) - KNOTS
        nearness = ops.relu(1 - ops.abs(offsets) * float(1 / (KNOTS[1] - KNOTS[0])))
        sigma = ops.maximum(ops.matmul(nearness, self.sigmas), SHARP)
        falloff = ops.reshape(-0.5 / ops.square(sigma), (-1, 1, 1))
        for _ in ("rows", "columns"):
            _, height, width, channels = x.shape
            blurred = _blur_rows(ops.reshape(x, (-1, height, width * channels)), falloff)
            x = ops.transpose(ops.reshape(blurred, (-1, height, width, channels)), (0, 2, 1, 3))
        return x
