"""Trains tfface's methods under Keras's JAX backend, on one device, for a GPU host that has no TensorFlow.

It writes real runs, but no checkpoints or logs, and has neither Partial FC, accumulation nor fp16.
Set KERAS_BACKEND=jax before importing it.
"""

import collections
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any

import jax
import keras
import numpy as np

from tfface.core.options import LoopOptions
from tfface.data.batches.base import Batches
from tfface.methods.base import Method, PureLosses, due_objectives
from tfface.training.devices import Training
from tfface.training.tuning import Tuning


def _values(variables: Any) -> Any:
    return jax.tree.map(lambda variable: variable.value, variables)


class JaxStepper:
    """Holds the method's state on the device; `write_back` returns it to the Keras variables."""

    def __init__(self, method: Method) -> None:
        self._method, self._losses = method, PureLosses(method)
        slots = {name: list(objective.optimizer.variables) for name, objective in method.objectives.items()}
        self._variables = (self._losses.weights, self._losses.statistics, slots)
        self._state = jax.tree.map(jax.numpy.copy, _values(self._variables))
        self._frozen = _values(self._losses.constants[len(slots) :])
        self._step = jax.jit(self._pure_step, static_argnums=0, donate_argnums=1)

    def _pure_step(self, due: tuple[str, ...], state: Any, frozen: Any, batch: Any) -> tuple[Any, Any]:
        weights, statistics, slots = state
        # An optimizer's first variable is its count of steps.
        constants = [slots[name][0] for name in self._method.objectives] + frozen

        def loss(name: str, moved: Any) -> tuple[Any, Any]:
            result = self._losses(weights | {name: moved}, statistics, constants, batch)
            return result[0][name], result

        new_weights, new_slots = dict(weights), dict(slots)
        for name in due:
            # XLA merges the objectives' forward passes, which are equal.
            gradients, (losses, new_statistics) = jax.grad(functools.partial(loss, name), has_aux=True)(weights[name])
            objective = self._method.objectives[name]
            new_weights[name], new_slots[name] = objective.optimizer.stateless_apply(
                slots[name], objective.decayed(gradients, weights[name]), weights[name]
            )
        return (new_weights, new_statistics, new_slots), losses

    def __call__(self, batch: Any, done: int) -> dict[str, Any]:
        self._state, losses = self._step(due_objectives(self._method, done), self._state, self._frozen, batch)
        return losses

    def write_back(self) -> None:
        jax.tree.map(lambda variable, value: variable.assign(jax.numpy.copy(value)), self._variables, self._state)


def feed(batches: Batches, steps: int, threads: int) -> Iterator[Any]:
    """The batches of steps 0 to `steps`, made ahead and already on the device."""
    with ThreadPoolExecutor(threads) as pool:
        ahead: collections.deque[Any] = collections.deque()
        for step in range(steps):
            ahead.append(pool.submit(lambda step: jax.device_put(batches(step, 0)), step))
            if len(ahead) > 2 * threads:
                yield ahead.popleft().result()
        yield from (future.result() for future in ahead)


class JaxDevices:
    replicas = 1

    def __init__(self, options: LoopOptions, threads: int = 2) -> None:
        device, self.threads = jax.devices()[0], threads
        self.tuning = Tuning.choose(
            options, float(device.compute_capability) if device.platform == "gpu" else None, False
        )
        if self.tuning.precision == "fp16" or options.accumulate > 1:
            raise ValueError("under JAX there is no fp16 and no accumulation")

    def scope(self) -> AbstractContextManager[Any]:
        return self.tuning.policy()

    def forward(self, model: keras.Model) -> Callable[..., Any]:
        @jax.jit
        def pure(trained: Any, others: Any, inputs: Any) -> Any:
            return model.stateless_call(trained, others, list(inputs) if len(inputs) > 1 else inputs[0])[0]

        trained, others = list(model.trainable_variables), list(model.non_trainable_variables)
        return lambda *inputs: pure(_values(trained), _values(others), inputs)

    def train(self, training: Training) -> None:
        if training.table:
            raise ValueError("under JAX there is no Partial FC")
        job, stepper = training.job, JaxStepper(training.method)
        with job.run.claim(job.plan(), *training.unreadable):
            for done, batch in enumerate(feed(training.batches, job.options.steps, self.threads)):
                losses = stepper(batch, done)
            if not np.isfinite(list(losses.values())).all():
                raise FloatingPointError(f"{job.run.path}: ended with the losses {losses}")
            stepper.write_back()
            training.report(job.options.steps)
            job.run.finish(training.finish())
