"""Adapts a trained embedder without labels: poor faces move to known places in its own space, and clear ones stay."""

import math

import keras
import numpy as np
from keras import ops

from tfface.core.options import AdaptOptions
from tfface.layers.base import Tensor, unit_vectors
from tfface.methods.base import Objective, RateSchedule
from tfface.methods.relative_muon import RelativeMuon

SCALE = 16.0
WARMUP = 0.08


class _Weights(keras.Layer):
    """Some of a network's weights, which the loop moves and stores as it would a whole network's."""

    def __init__(self, held: list[keras.Variable]) -> None:
        super().__init__()
        self.held = held
        self.built = True


def early_kernels(backbone: keras.Model, share: float) -> list[keras.Variable]:
    """The first of the convolutions that mix channels. A camera's faults are undone early, and those cost least."""
    kernels = [weight for weight in backbone.trainable_weights if len(weight.shape) == 4 and min(weight.shape[2:]) > 1]
    return kernels[: math.ceil(share * len(kernels))]


class AdaptationMethod:
    """A batch has `anchors` and `poor` pixels, and their unit `anchor_targets` and `poor_targets`.

    `rivals` are unit embeddings of everyone known. One that is nearer a target than `same_person` is no rival of it.
    """

    def __init__(self, options: AdaptOptions, backbone: keras.Model, rivals: np.ndarray, same_person: float) -> None:
        self.options, self.backbone = options, backbone
        self._rivals, self._same_person = np.ascontiguousarray(rivals.T, np.float32), same_person
        moved = early_kernels(backbone, options.depth)
        others = [weight for weight in backbone.weights if not any(weight is kernel for kernel in moved)]
        self.frozen: tuple[keras.Layer, ...] = (_Weights(others),)
        optimizer = RelativeMuon(RateSchedule(options.learning_rate, options.steps, (), WARMUP))
        self.objectives = {"adaptation": Objective((_Weights(moved),), optimizer)}

    def losses(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        pixels = ops.cast(ops.concatenate([batch["anchors"], batch["poor"]]), "float32")
        # Batch norm keeps its statistics, which are part of the old space.
        features, count = unit_vectors(self.backbone(pixels, training=False)), batch["anchors"].shape[0]
        anchors, poor, targets = features[:count], features[count:], batch["poor_targets"]
        own = ops.sum(poor * targets, axis=1)
        is_own = ops.matmul(targets, self._rivals) > self._same_person
        others = ops.where(is_own, -1.0, ops.matmul(poor, self._rivals))
        losses = {
            "drift": 1 - ops.mean(ops.sum(anchors * batch["anchor_targets"], axis=1)),
            "distance": 1 - ops.mean(own),
            # The distance alone would draw a doubtful face to the mean of all whom it might be.
            "contrast": ops.mean(ops.softplus(ops.logsumexp(SCALE * others, axis=1) - SCALE * own)) / SCALE,
        }
        weights = {"drift": self.options.anchor_weight, "distance": 1, "contrast": self.options.contrast_weight}
        return {"adaptation": sum(weight * losses[name] for name, weight in weights.items()), **losses}
