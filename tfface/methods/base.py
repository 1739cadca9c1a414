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

    def decayed(self, gradients: list[Tensor], weights: list[Tensor]) -> list[Tensor]:
        if not self.weight_decay:
            return gradients
        return [gradient + self.weight_decay * weight for gradient, weight in zip(gradients, weights, strict=True)]


class Method(Protocol):
    #: Keyed by the name of the loss in `losses`.
    objectives: dict[str, Objective]
    #: Networks that the losses run and do not move.
    frozen: tuple[keras.Layer, ...]

    def losses(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """Returns means over one replica's batch. Those without an objective are only logged."""


class PureLosses:
    """A method's losses as a function of tensors alone, which XLA compiles for any device and JAX can trace."""

    def __init__(self, method: Method) -> None:
        self._method = method
        objectives = method.objectives.values()
        networks = [network for objective in objectives for network in objective.networks]
        #: What a forward pass changes: batch norm's moving statistics.
        self.statistics = [variable for network in networks for variable in network.non_trainable_variables]
        self.constants = [objective.optimizer.iterations for objective in objectives]
        self.constants += [variable for network in method.frozen for variable in network.variables]
        self.weights = {name: objective.variables for name, objective in method.objectives.items()}

    def __call__(
        self,
        weights: dict[str, list[Tensor]],
        statistics: list[Tensor],
        constants: list[Tensor],
        batch: dict[str, Tensor],
    ) -> tuple[dict[str, Tensor], list[Tensor]]:
        """Takes values for the attributes of the same names, and returns the losses and the new statistics."""
        groups = [(self.statistics, statistics), (self.constants, constants)]
        groups += [(variables, weights[name]) for name, variables in self.weights.items()]
        mapping = [pair for group in groups for pair in zip(*group, strict=True)]
        with keras.StatelessScope(mapping, initialize_variables=False) as scope:
            losses = self._method.losses(batch)
        return losses, [scope.get_current_value(variable) for variable in self.statistics]


def due_objectives(method: Method, step: int) -> tuple[str, ...]:
    """Those that move on a step, counted from 0."""
    return tuple(name for name, objective in method.objectives.items() if step % objective.every == 0)


class MomentumSGD(keras.optimizers.SGD):
    """Keras's SGD, in one pass over each weight where TensorFlow has the kernel."""

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        if keras.backend.backend() != "tensorflow":
            super().update_step(gradient, variable, learning_rate)
            return
        import tensorflow as tf

        velocity = self.momentums[self._get_variable_index(variable)].value
        tf.raw_ops.ResourceApplyKerasMomentum(
            var=variable.handle, accum=velocity.handle, lr=learning_rate, grad=gradient, momentum=self.momentum
        )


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
