"""The training loop."""

import contextlib
import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfface.data.batches import Batches
from tfface.data.dataset import Feed
from tfface.errors import InputError
from tfface.methods.base import Method
from tfface.options import LoopOptions
from tfface.progress import progress_bar
from tfface.runs import Run
from tfface.training.checkpoints import restore_checkpoint, save_checkpoint

log = logging.getLogger(__name__)

# Reading a loss makes the host wait for the device, so it is done for many steps at once.
LOG_EVERY = 20


def make_step(method: Method, strategy: tf.distribute.Strategy) -> Callable[[Any, int], dict[str, tf.Tensor]]:
    """Returns a function of (iterator, steps done) that trains on the next batch, and gives the mean losses."""
    share = 1 / strategy.num_replicas_in_sync

    @tf.autograph.experimental.do_not_convert
    def replica_step(due: tuple[str, ...], batch: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        with tf.GradientTape(persistent=True) as tape:
            losses = method.losses(batch)
        # All gradients come before any update, so that every network sees the same opponents.
        gradients = {name: tape.gradient(losses[name], method.objectives[name].variables) for name in due}
        for name, updates in gradients.items():
            objective = method.objectives[name]
            variables = objective.variables
            if objective.weight_decay:
                updates = [g + objective.weight_decay * v for g, v in zip(updates, variables, strict=True)]
            # The optimizer sums over replicas.
            objective.optimizer.apply(updates if share == 1 else [g * share for g in updates], variables)
        return losses

    # One graph for each set of objectives: replicas cannot synchronise inside a branch.
    @tf.function(autograph=False)
    def step(due: tuple[str, ...], batches: Any) -> dict[str, tf.Tensor]:
        losses = strategy.run(replica_step, (due, next(batches)))
        return {name: strategy.reduce("MEAN", loss, axis=None) for name, loss in losses.items()}

    return lambda batches, done: step(
        tuple(name for name, objective in method.objectives.items() if done % objective.every == 0), batches
    )


@contextlib.contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Turns Ctrl-C and SIGTERM into an event, so that the step in flight ends and is saved."""
    requested = threading.Event()
    signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, lambda *_: requested.set()) for number in signals}
    try:
        yield requested
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _mean_losses(recent: list[dict[str, tf.Tensor]]) -> dict[str, float]:
    means = {name: float(np.mean([losses[name] for losses in recent])) for name in recent[0]}
    if not np.isfinite(list(means.values())).all():
        raise FloatingPointError("a loss")
    return means


def train(
    method: Method,
    batches: Batches,
    steps: int,
    *,
    strategy: tf.distribute.Strategy,
    run: Run,
    options: LoopOptions,
    report: Callable[[int], dict[str, float]],
) -> None:
    """Trains `method`, built in the strategy's scope, from the run's checkpoint up to `steps`.

    `report(step)` is called `options.reports` times. It may write summaries, and returns figures to log.
    """
    done = restore_checkpoint(run.checkpoint, method) if run.checkpoint.exists() else 0
    if done:
        log.info("Resuming %s at step %d of %d", run.path, done, steps)
    feed, train_step = Feed(batches, strategy, done, steps), make_step(method, strategy)
    main_loss = next(iter(method.objectives))
    report_every = -(-steps // options.reports)
    recent, figures, saved_at = [], {}, time.monotonic()

    with (
        contextlib.closing(tf.summary.create_file_writer(str(run.logs))) as writer,
        writer.as_default(),
        progress_bar(main_loss, steps, "step", initial=done) as bar,
        _stop_requests() as stop_requested,
    ):
        try:
            for step in range(done + 1, steps + 1):
                recent.append(train_step(feed.iterator, step - 1))
                stopping = stop_requested.is_set()
                reporting = step % report_every == 0 or step == steps
                saving = stopping or step == steps or time.monotonic() - saved_at >= options.checkpoint_seconds

                if reporting or saving or len(recent) == LOG_EVERY:
                    losses, recent = _mean_losses(recent), []
                    for name, value in losses.items():
                        tf.summary.scalar(f"loss/{name}", value, step)
                    if reporting:
                        figures = report(step)
                        for name, value in figures.items():
                            tf.summary.scalar(f"validation/{name}", value, step)
                    bar.set_postfix({"loss": losses[main_loss], **figures}, refresh=False)
                if saving:
                    save_checkpoint(run.checkpoint, method, step)
                    saved_at = time.monotonic()
                bar.update()
                if stopping:
                    log.info("Saved step %d. Run the same command again to resume", step)
                    raise KeyboardInterrupt
        except FloatingPointError as error:
            raise InputError(
                f"{run.path}: {error} stopped being finite by step {step}, and was not saved. "
                "Try a lower learning_rate, with a new --out"
            ) from error
        except tf.errors.OpError as error:
            raise feed.failure or error from None
