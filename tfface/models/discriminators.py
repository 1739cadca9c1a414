"""Binary classifiers for the adversarial losses. Each returns the logits of "y = 1"."""

from typing import Any

import keras
from keras import ops

from tfface.layers.base import Tensor, centre_pixels, serializable
from tfface.models.augmenter import downsampling_trunk
from tfface.models.base import Network

LEAK = 0.2


@serializable
class ImageDiscriminator(keras.Model):
    """D_I: one logit for each patch, so that it judges texture and not who is shown."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.trunk = downsampling_trunk(None)
        self.last = keras.layers.Conv2D(1, 1, dtype="float32")

    def call(self, pixels: Tensor) -> Tensor:
        x = centre_pixels(ops.cast(pixels, self.compute_dtype))
        for layer in self.trunk:
            x = ops.leaky_relu(layer(x), LEAK)
        return self.last(x)


@serializable
class VectorDiscriminator(Network):
    """Two hidden layers of `width`: D on embeddings, and D_z on style codes."""

    def __init__(self, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.hidden = [keras.layers.Dense(width, kernel_initializer="he_normal") for _ in range(2)]
        self.last = keras.layers.Dense(1, dtype="float32")

    def call(self, vectors: Tensor) -> Tensor:
        for layer in self.hidden:
            vectors = ops.leaky_relu(layer(vectors), LEAK)
        return self.last(vectors)
