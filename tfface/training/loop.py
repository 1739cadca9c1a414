"""The training loop."""

import contextlib
import logging
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
import tensorflow as tf

from tfface.core.errors import DivergedError, InputError
from tfface.core.progress import progress_bar
from tfface.training.checkpoints import State, restore_checkpoint, save_checkpoint, snapshot, state_of
from tfface.training.devices import Report, Training
from tfface.training.feed import Feed
from tfface.training.sampled_table import SampledTable
from tfface.training.step import Stepper, Tensors
from tfface.training.tuning import Tuning

log = logging.getLogger(__name__)

# Reading a loss makes the host wait for the device, so it is done for many steps at once.
LOG_EVERY = 20


class Workers(Protocol):
    strategy: tf.distribute.Strategy
    tuning: Tuning
    is_writer: bool

    def exchange(self, values: Sequence[int]) -> np.ndarray: ...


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


def _log_losses(sums: list[Tensors], steps: int, step: int) -> dict[str, float]:
    means = {name: float(np.sum([losses[name] for losses in sums])) / steps for name in sums[0]}
    if not np.isfinite(list(means.values())).all():
        raise FloatingPointError("a loss")
    for name, value in means.items():
        tf.summary.scalar(f"loss/{name}", value, step)
    return means


def _log_report(report: Report, step: int) -> Report:
    """Returns its numbers."""
    for name, value in report.items():
        if np.ndim(value):
            tf.summary.image(name, value[None], step)
        else:
            tf.summary.scalar(f"validation/{name}", value, step)
    return {name: value for name, value in report.items() if not np.ndim(value)}


def prepare(training: Training, workers: Workers) -> tuple[Stepper, State, int]:
    """Returns the step, all that it changes, and the steps that the run's checkpoint has done."""
    method, run, sampled = training.method, training.job.run, None
    state = state_of(method)
    if table := training.table:
        sampled = SampledTable(workers.strategy, table, method)
        state |= sampled.state
        if not run.checkpoint.exists():
            sampled.values.assign(table.first_values())
    done = restore_checkpoint(run.checkpoint, state) if run.checkpoint.exists() else 0
    return Stepper(method, workers.strategy, workers.tuning, sampled), state, done


def train(training: Training, workers: Workers) -> None:
    """Trains from the run's checkpoint to its last step."""
    run, options, steps = training.job.run, training.job.loop, training.job.options.steps
    stepper, state, step = prepare(training, workers)
    if len(np.unique(workers.exchange([step]))) > 1:
        raise InputError(f"{run.checkpoint}: differs between the workers, which must share --out")
    if step:
        log.info("Resuming %s at step %d of %d", run.path, step, steps)
    main_loss = next(iter(training.method.objectives))
    report_every = -(-steps // options.reports)
    sums, logged, figures, saved_at = [], step, {}, time.monotonic()
    writer = tf.summary.create_file_writer(str(run.logs)) if workers.is_writer else tf.summary.create_noop_writer()

    with (
        contextlib.closing(writer),
        contextlib.closing(Feed(training.batches, workers.strategy, step, steps, workers.tuning.accumulate)) as feed,
        writer.as_default(),
        progress_bar(main_loss, steps, "step", initial=step) as bar,
        _stop_requests() as stop_requested,
    ):
        try:
            while step < steps:
                count = min(workers.tuning.steps_per_call, report_every - step % report_every, steps - step)
                sums += stepper(feed.iterator, step, count)
                step += count
                # A signal or a clock on any worker decides for all, as saving takes them all.
                wishes = [stop_requested.is_set(), time.monotonic() - saved_at >= options.checkpoint_seconds]
                stopping, overdue = workers.exchange(wishes).max(axis=0)
                reporting = step % report_every == 0 or step == steps
                saving = stopping or overdue or step == steps

                if reporting or saving or step - logged >= LOG_EVERY:
                    losses, sums, logged = _log_losses(sums, step - logged, step), [], step
                    if reporting and workers.is_writer:
                        figures = _log_report(training.report(step), step)
                    bar.set_postfix({"loss": losses[main_loss], **figures}, refresh=False)
                if saving:
                    arrays = snapshot(state)
                    if workers.is_writer:
                        save_checkpoint(run.checkpoint, arrays, step)
                    del arrays
                    saved_at = time.monotonic()
                bar.update(count)
                if stopping:
                    # A worker that left now would take the writer down in the middle of its save.
                    workers.exchange([0])
                    log.info("Saved step %d. Run the same command again to resume", step)
                    raise KeyboardInterrupt
        except FloatingPointError as error:
            other = " or --precision=fp32" if workers.tuning.precision != "fp32" else ""
            raise DivergedError(
                f"{run.path}: {error} stopped being finite by step {step}, and was not saved. "
                f"Try a lower learning_rate with a new --out{other}"
            ) from error
        except tf.errors.OpError as error:
            raise feed.failure or error from None
