"""MobileFaceNet: Chen et al.'s original, and InsightFace's wider `mbf`."""

from functools import partial
from typing import Any

import keras

from tfface.layers import ConvUnit
from tfface.layers.base import Tensor, serializable
from tfface.models.base import Backbone

# Each stage: the hidden width of its stride-2 block, then the hidden width and count of its residual ones.
_STAGES = ((128, 128, 4), (256, 256, 6), (512, 256, 2))


@serializable
class Bottleneck(keras.Layer):
    """Expands, filters each channel and projects back. At stride 1 it is residual."""

    def __init__(self, hidden: int, filters: int, stride: int, synchronized: bool = False, **kwargs: Any):
        super().__init__(**kwargs)
        self.is_residual = stride == 1
        self.expand = ConvUnit(hidden, 1, synchronized=synchronized)
        self.depthwise = ConvUnit(hidden, 3, stride, kind="depthwise", synchronized=synchronized)
        self.project = ConvUnit(filters, 1, activation=None, synchronized=synchronized)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        hidden = self.depthwise(self.expand(x, training=training), training=training)
        output = self.project(hidden, training=training)
        return output + x if self.is_residual else output


@serializable
class MobileFaceNet(Backbone):
    """`wide` gives `mbf`: twice the channels between blocks, and a second layer in groups of two."""

    def __init__(
        self, wide: bool = False, embedding_size: int = 128, synchronized: bool = False, **kwargs: Any
    ) -> None:
        unit = partial(ConvUnit, synchronized=synchronized)
        stem = 128 if wide else 64
        blocks = [unit(stem, 3, 2), unit(stem, kind="paired" if wide else "depthwise")]
        for width, (opening, hidden, count) in zip((stem, 2 * stem, 2 * stem), _STAGES, strict=True):
            blocks.append(Bottleneck(opening, width, 2, synchronized))
            blocks += [Bottleneck(hidden, width, 1, synchronized) for _ in range(count)]
        blocks += [unit(512, 1), unit(512, 7, activation=None, kind="depthwise", padded=False)]
        super().__init__(blocks, embedding_size, synchronized, **kwargs)
