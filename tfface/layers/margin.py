"""The classification head of CosFace, ArcFace and AdaFace."""

import math
from typing import Any

import keras
from keras import ops

from tfface.core.options import MARGINS
from tfface.layers.base import Shape, Tensor, serializable, unit_vectors

# AdaFace's h: three standard deviations of length span the whole range of quality.
_QUALITY_SPREAD = 1 / 3


def _angles(cosines: Tensor) -> Tensor:
    return ops.arccos(ops.clip(cosines, -1 + 1e-6, 1 - 1e-6))


def _arcface(cosines: Tensor, margin: Tensor) -> Tensor:
    angles = _angles(cosines) + margin
    # Past pi the cosine rises again and would reward a wrong answer, so go on in a straight line.
    return ops.where(angles < math.pi, ops.cos(angles), cosines - margin * ops.sin(margin))


def _adaface(cosines: Tensor, margin: Tensor, embeddings: Tensor) -> Tensor:
    """Kim, Jain and Liu's margin, which takes an embedding's length within its batch for the face's quality."""
    lengths = ops.stop_gradient(ops.norm(embeddings, axis=1, keepdims=True))
    quality = ops.clip(_QUALITY_SPREAD * (lengths - ops.mean(lengths)) / (ops.std(lengths) + 1e-3), -1, 1)
    return ops.cos(ops.clip(_angles(cosines) - margin * quality, 1e-3, math.pi - 1e-3)) - margin * (1 + quality)


@serializable
class MarginHead(keras.Layer):
    """Logits s * cos to each class centre, with the true class handicapped by a margin.

    "cosface" takes the margin from the cosine; "arcface" adds it to the angle; "adaface" mixes the two.
    With 0 `classes` the head keeps no centres, and each call brings its own.
    """

    def __init__(
        self, classes: int, scale: float = 30.0, margin: float = 0.5, kind: str = "cosface", **kwargs: Any
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        if kind not in MARGINS:
            raise ValueError(f"kind must be one of {', '.join(MARGINS)}; got {kind!r}")
        self.classes = classes
        self.scale = scale
        self.margin = margin
        self.kind = kind

    def build(self, embeddings_shape: Shape) -> None:
        if self.classes:
            self.centres = self.add_weight(
                name="centres",
                shape=(self.classes, embeddings_shape[-1]),
                initializer=keras.initializers.RandomNormal(stddev=0.01),
            )

    def call(self, embeddings: Tensor, labels: Tensor, margin_share: Tensor = 1.0, centres: Tensor = None) -> Tensor:
        centres = self.centres if centres is None else centres
        cosines = ops.matmul(unit_vectors(embeddings), ops.transpose(unit_vectors(centres)))
        is_true_class = ops.one_hot(labels, centres.shape[0], dtype="float32")
        margin = self.margin * margin_share
        if self.kind == "cosface":
            return self.scale * (cosines - is_true_class * margin)
        true = ops.sum(cosines * is_true_class, axis=1, keepdims=True)
        handicapped = _arcface(true, margin) if self.kind == "arcface" else _adaface(true, margin, embeddings)
        return self.scale * (cosines + is_true_class * (handicapped - true))
