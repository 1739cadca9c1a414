"""A method's training step, as TensorFlow graphs."""

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfface.layers import cpu_kernels
from tfface.methods.base import Method, PureLosses, due_objectives
from tfface.training.loss_scale import LossScale
from tfface.training.sampled_table import SampledTable
from tfface.training.tuning import Tuning

type Tensors = dict[str, tf.Tensor]
type Due = tuple[str, ...]


def _values(variables: Any) -> Any:
    return tf.nest.map_structure(lambda variable: tf.convert_to_tensor(variable.value), variables)


def _repeat(count: Any, step: Callable[[Any, Any], tuple[Any, Any]], zeros: Any, state: Any = ()) -> tuple[Any, Any]:
    """Sums what `step(index, state)` gives first, one call after another in a graph loop, and carries its state."""

    def body(index: tf.Tensor, total: Any, state: Any) -> tuple[Any, ...]:
        result, state = step(index, state)
        return index + 1, tf.nest.map_structure(operator.add, total, result), state

    return tf.while_loop(lambda index, *_: index < count, body, (0, zeros, state), parallel_iterations=1)[1:]


class Stepper:
    def __init__(
        self, method: Method, strategy: tf.distribute.Strategy, tuning: Tuning, table: SampledTable | None = None
    ) -> None:
        self._method, self._strategy, self._tuning, self._table = method, strategy, tuning, table
        self._losses = PureLosses(method)
        self._scale = LossScale(strategy) if tuning.precision == "fp16" else None
        # One graph for each set of objectives: replicas cannot synchronise inside a branch.
        self._graph = functools.cache(lambda due: tf.function(functools.partial(self._steps, due), autograph=False))
        self._pass = tf.function(self._gradients, jit_compile=True, autograph=False) if tuning.xla else self._gradients

    def __call__(self, batches: Any, done: int, count: int = 1) -> list[Tensors]:
        """Trains on the iterator's next `count` batches. The results add up to the sum of each loss over the steps."""
        groups = itertools.groupby(due_objectives(self._method, done + step) for step in range(count))
        return [self._graph(due)(batches, tf.constant(len(list(steps)))) for due, steps in groups]

    def _steps(self, due: Due, batches: Any, count: tf.Tensor) -> Tensors:
        def step() -> Tensors:
            shards = self._table.shards if self._table else None
            losses = self._strategy.run(self._replica_step, (due, next(batches), shards))
            return {name: self._strategy.reduce("MEAN", loss, axis=None) for name, loss in losses.items()}

        if self._tuning.steps_per_call == 1:
            return step()
        # The loop needs the number of losses before it is traced, and their names come with the trace.
        names: list[str] = []

        def stacked(_index: tf.Tensor, _state: tuple[()]) -> tuple[tf.Tensor, tuple[()]]:
            losses = step()
            names[:] = losses
            return tf.stack(list(losses.values())), ()

        totals, _ = _repeat(count, stacked, tf.raw_ops.PlaceholderWithDefault(input=0.0, shape=None))
        return {name: totals[place] for place, name in enumerate(names)}

    def _gradients(
        self, due: Due, weights: Any, statistics: Any, constants: Any, batch: Tensors, scale: tf.Tensor
    ) -> tuple[Any, Any]:
        """One pass's ((losses, gradients), new statistics). A table's rows count as their objective's last weight."""
        sources = {name: list(weights[name]) for name in due}
        if self._table:
            sources[self._table.objective].append(batch[self._table.name])
        with (
            cpu_kernels(not (self._tuning.on_gpu or self._tuning.xla)),
            tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape,
        ):
            tape.watch(sources)
            losses, statistics = self._losses(weights, statistics, constants, batch)
        # All gradients come before any update, so that every network sees the same opponents.
        return (losses, {name: tape.gradient(losses[name], sources[name], scale) for name in due}), statistics

    @tf.autograph.experimental.do_not_convert
    def _replica_step(self, due: Due, batches: Tensors, shards: Any) -> Tensors:
        passes, replicas = self._tuning.accumulate, self._strategy.num_replicas_in_sync
        weights, statistics, constants = _values(
            (self._losses.weights, self._losses.statistics, self._losses.constants)
        )
        sampled = {}
        if self._table:
            mine, sampled[self._table.name] = self._table.gather(shards, batches)
        scale = (self._scale.value if self._scale else tf.constant(1.0)) / passes

        def one_pass(index: Any, statistics: Any) -> tuple[Any, Any]:
            batch = {name: stacked[index] for name, stacked in batches.items()} | sampled
            return self._pass(due, weights, statistics, constants, batch, scale)

        result, statistics = one_pass(0, statistics)
        if passes > 1:
            result, statistics = _repeat(
                passes - 1, lambda index, state: one_pass(index + 1, state), result, statistics
            )
        losses, gradients = result
        if self._scale:
            gradients = self._scale.unscale(gradients)

        for variable, value in zip(self._losses.statistics, statistics, strict=True):
            variable.assign(value)
        if self._table:
            self._table.update(shards, batches, mine, gradients[self._table.objective].pop())
        for name in due:
            objective = self._method.objectives[name]
            updates = objective.decayed(gradients[name], weights[name])
            # The optimizer sums over replicas.
            objective.optimizer.apply(
                updates if replicas == 1 else [u / replicas for u in updates], objective.variables
            )
        return {name: loss / passes for name, loss in losses.items()}
