"""What the training loop needs from a method."""

import math
from dataclasses import dataclass
from typing import Protocol

import keras
from keras import ops

from tfface.layers.base import Tensor


@dataclass(frozen=True)
class Objective:
    """The networks that one loss moves, and how."""

    networks: tuple[keras.Layer, ...]
    optimizer: keras.Optimizer
    # Added to the gradient. Keras's own `weight_decay` bypasses momentum and is about ten times weaker.
    weight_decay: float = 0.0
    #: The networks move on the first of every so many steps.
    every: int = 1

    def __post_init__(self) -> None:
        self.optimizer.build(self.variables)

    @property
    def variables(self) -> list[keras.Variable]:
        return [variable for network in self.networks for variable in network.trainable_variables]


class Method(Protocol):
    #: Keyed by the name of the loss in `losses`.
    objectives: dict[str, Objective]

    def losses(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """Returns means over one replica's batch. Those without an objective are only logged."""


class RateSchedule(keras.optimizers.schedules.LearningRateSchedule):
    """A linear warm-up, then tenfold drops at shares of the run or, with none, a cosine decay."""

    def __init__(self, peak: float, steps: int, drops: tuple[float, ...], warmup: float = 0.0) -> None:
        self.peak = peak
        self.steps = steps
        self.drops = drops
        self.warmup = warmup

    def warmth(self, step: Tensor) -> Tensor:
        """Rises to 1 over the warm-up."""
        return ops.minimum((ops.cast(step, "float32") + 1) / max(self.warmup * self.steps, 1), 1.0)

    def __call__(self, step: Tensor) -> Tensor:
        if self.drops:
            passed = sum(ops.cast(step >= round(drop * self.steps), "float32") for drop in self.drops)
            decay = ops.power(0.1, passed)
        else:
            decay = (1 + ops.cos(ops.cast(step, "float32") * (math.pi / self.steps))) / 2
        return self.peak * self.warmth(step) * decay


def log_loss(logits: Tensor, y: int) -> Tensor:
    """-E[log D(y | .)] for a discriminator that gives the logits of y = 1."""
    return ops.mean(ops.softplus(-logits if y else logits))


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return ops.mean(ops.sparse_categorical_crossentropy(labels, logits, from_logits=True))
