"""TensorFlow's devices: one machine under MirroredStrategy, or several under MultiWorkerMirroredStrategy."""

import contextlib
import functools
import hashlib
import importlib.metadata
import json
import logging
import signal
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfface.core.errors import InputError
from tfface.core.hardware import nvidia_gpus
from tfface.core.options import LoopOptions
from tfface.layers import cpu_kernels
from tfface.models.tracing import trace
from tfface.training import loop
from tfface.training.cluster import read_cluster
from tfface.training.devices import Training
from tfface.training.tuning import Tuning

log = logging.getLogger(__name__)

_PEER_ERRORS = (
    tf.errors.UnavailableError,
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
)


@functools.cache  # a second strategy on the same GPUs would reuse the first one's collective keys
def _mirrored(replicas: int) -> tf.distribute.Strategy:
    """All GPUs, or the first `replicas` of them. Without one, the CPU, split in `replicas` for rehearsals."""
    gpus = tf.config.list_physical_devices("GPU")
    kind, count = ("GPU", replicas or len(gpus)) if gpus else ("CPU", replicas or 1)
    cpu = tf.config.list_physical_devices("CPU")[0]
    if kind == "CPU" and count > 1 and not tf.config.get_logical_device_configuration(cpu):
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * count)
    devices = [device.name for device in tf.config.list_logical_devices(kind)]
    if count > len(devices):
        raise InputError(f"replicas is {count}, but there are only {len(devices)} {kind}s")
    # CPU replicas sum by the same collective operations as GPUs, over a ring in NCCL's place.
    return tf.distribute.MirroredStrategy(devices[:count])


@functools.cache  # a process joins its cluster once, and a pipeline trains twice
def _multi_worker() -> tf.distribute.Strategy:
    log.info("Waiting for all %d workers of TF_CONFIG", read_cluster().size)
    # Left to itself, TensorFlow sums over gRPC even between GPUs.
    links = tf.distribute.experimental.CommunicationImplementation
    link = links.NCCL if tf.config.list_physical_devices("GPU") else links.RING
    # No handler of Python's runs during the wait, and joining installs one that swallows SIGTERM.
    handler = signal.signal(signal.SIGTERM, signal.SIG_DFL)
    strategy = tf.distribute.MultiWorkerMirroredStrategy(
        communication_options=tf.distribute.experimental.CommunicationOptions(implementation=link)
    )
    signal.signal(signal.SIGTERM, handler)
    return strategy


def reserve_devices(options: LoopOptions) -> None:
    """For a job that runs a model before it trains: once TensorFlow has run anything, the CPU cannot be split."""
    _mirrored(options.replicas)


def _oldest_gpu() -> float | None:
    details = map(tf.config.experimental.get_device_details, tf.config.list_physical_devices("GPU"))
    return min((found.get("compute_capability", (0,))[0] for found in details), default=None)


def _why_no_gpu() -> str:
    if not tf.test.is_built_with_cuda():
        return "this build of TensorFlow has no CUDA. On Windows, install tfface under WSL2"
    if not any(importlib.metadata.distributions(name="nvidia-cudnn-cu12")):
        return 'TensorFlow lacks NVIDIA\'s libraries. In the tfface checkout, run: pip install ".[gpu]"'
    return "TensorFlow could not open it. Its driver may be too old; set TF_CPP_MIN_LOG_LEVEL=0 to see the cause"


class TensorFlowDevices:
    def __init__(self, options: LoopOptions, synchronized: bool = False) -> None:
        self._cluster = cluster = read_cluster()
        self.is_writer = cluster.is_writer
        self.strategy = _multi_worker() if cluster.size > 1 else _mirrored(options.replicas)
        self.replicas: int = self.strategy.num_replicas_in_sync
        if options.replicas not in (0, self.replicas):
            raise InputError(f"replicas is {options.replicas}, but TF_CONFIG's workers have {self.replicas} devices")
        capability = _oldest_gpu()
        if capability is None and (unused := nvidia_gpus()):
            log.warning("The GPU (%s) is not used: %s", unused[0], _why_no_gpu())
        self.tuning = Tuning.choose(options, capability, synchronized)
        kind = "CPU" if capability is None else "GPU"
        log.info("Training on %d %s replica(s), in %s", self.replicas, kind, self.tuning.describe())

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        with self.strategy.scope(), self.tuning.policy():
            yield

    def forward(self, model: keras.Model) -> Callable[..., Any]:
        graph = trace(model)

        def forward(*inputs: np.ndarray) -> Any:
            with cpu_kernels(not self.tuning.on_gpu):
                return graph(*inputs)

        return forward

    def exchange(self, values: Sequence[int]) -> np.ndarray:
        """Waits for every worker, and returns their values in rows, the writer's first."""
        if self._cluster.size == 1:
            return np.array([values])
        mine = self.strategy.experimental_distribute_values_from_function(lambda _: tf.constant([values], tf.int64))
        return self.strategy.gather(mine, axis=0).numpy()

    def train(self, training: Training) -> None:
        run, plan = training.job.run, training.job.plan()
        digest = hashlib.sha256(json.dumps([plan.settings(), repr(self.tuning)]).encode()).digest()
        try:
            if len(np.unique(self.exchange([int.from_bytes(digest[:7]), run.checkpoint.exists()]), axis=0)) > 1:
                raise InputError(
                    f"{run.path}: all workers need the same flags, data and kind of GPU, and to share --out"
                )
            with run.claim(plan, *training.unreadable) if self.is_writer else contextlib.nullcontext():
                loop.train(training, self)
                if self.is_writer:
                    run.finish(training.finish())
            # The others may need the finished run next.
            self.exchange([0])
        except tf.errors.OpError as error:
            if advice := self._explain(error):
                raise InputError(f"{run.path}: {advice}") from error
            raise

    def _explain(self, error: tf.errors.OpError) -> str | None:
        lines = error.message.strip().splitlines() or [""]
        if isinstance(error, tf.errors.ResourceExhaustedError):
            # TensorFlow gives this one class to a device's memory and to the disk under its logs.
            if "OOM" in error.message or "out of memory" in error.message.lower():
                return f"the device ran out of memory; try --accumulate={2 * self.tuning.accumulate} or a smaller batch"
            return f"cannot go on ({lines[0][:200]}); free some space, and run the same command again"
        if self._cluster.size > 1 and isinstance(error, _PEER_ERRORS):
            return f"lost another worker ({lines[-1][:200]}). Start all of them again to resume"
        return None
