"""The classification head of CosFace and ArcFace."""

import math
from typing import Any

import keras
from keras import ops

from tfface.layers.base import Shape, Tensor, serializable, unit_vectors


@serializable
class MarginHead(keras.Layer):
    """Logits s * cos to each class centre, with the true class handicapped by a margin.

    "cosface" takes the margin from the cosine; "arcface" adds it to the angle.
    """

    def __init__(
        self, classes: int, scale: float = 30.0, margin: float = 0.5, kind: str = "cosface", **kwargs: Any
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        if kind not in ("cosface", "arcface"):
            raise ValueError(f'kind must be "cosface" or "arcface"; got {kind!r}')
        self.classes = classes
        self.scale = scale
        self.margin = margin
        self.kind = kind

    def build(self, embeddings_shape: Shape) -> None:
        self.centres = self.add_weight(
            name="centres",
            shape=(self.classes, embeddings_shape[-1]),
            initializer=keras.initializers.RandomNormal(stddev=0.01),
        )

    def call(self, embeddings: Tensor, labels: Tensor, margin_share: Tensor = 1.0) -> Tensor:
        units, centres = unit_vectors(embeddings), unit_vectors(self.centres)
        cosines = ops.matmul(units, ops.transpose(centres))
        is_true_class = ops.one_hot(labels, self.classes, dtype="float32")
        margin = self.margin * margin_share
        if self.kind == "cosface":
            return self.scale * (cosines - is_true_class * margin)
        true = ops.sum(cosines * is_true_class, axis=1, keepdims=True)
        angle = ops.arccos(ops.clip(true, -1 + 1e-6, 1 - 1e-6)) + margin
        # Past pi the cosine rises again and would reward a wrong answer, so go on in a straight line.
        handicapped = ops.where(angle < math.pi, ops.cos(angle), true - margin * ops.sin(margin))
        return self.scale * (cosines + is_true_class * (handicapped - true))
