"""ArcFace's "improved" ResNet, the paper's backbone."""

from typing import Any

import keras

from tfface.layers import BatchNorm, ConvUnit
from tfface.layers.base import Tensor, serializable
from tfface.models.base import Backbone

STAGE_WIDTHS = (64, 128, 256, 512)
STAGE_DEPTHS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 14, 3), 100: (3, 13, 30, 3)}


@serializable
class IResNetBlock(keras.Layer):
    def __init__(self, filters: int, stride: int, synchronized: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.norm = BatchNorm(synchronized=synchronized)
        self.first = ConvUnit(filters, synchronized=synchronized)
        self.second = ConvUnit(filters, 3, stride, activation=None, synchronized=synchronized)
        self.shortcut = ConvUnit(filters, 1, stride, activation=None, synchronized=synchronized) if stride > 1 else None

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        residual = self.first(self.norm(x, training=training), training=training)
        skipped = x if self.shortcut is None else self.shortcut(x, training=training)
        return self.second(residual, training=training) + skipped


@serializable
class IResNet(Backbone):
    def __init__(self, depth: int = 50, embedding_size: int = 512, synchronized: bool = False, **kwargs: Any) -> None:
        if depth not in STAGE_DEPTHS:
            raise ValueError(f"depth must be one of {list(STAGE_DEPTHS)}; got {depth}")
        blocks = [ConvUnit(STAGE_WIDTHS[0], synchronized=synchronized)]
        for width, count in zip(STAGE_WIDTHS, STAGE_DEPTHS[depth], strict=True):
            blocks += [IResNetBlock(width, 2 if i == 0 else 1, synchronized) for i in range(count)]
        blocks.append(BatchNorm(synchronized=synchronized))
        super().__init__(blocks, embedding_size, synchronized, dense_bias=True, learned_scale=False, **kwargs)
