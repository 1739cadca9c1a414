"""What a run needs from the devices that train it. Nothing here imports TensorFlow."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

import keras
import numpy as np

from tfface.core.metadata import ModelInfo
from tfface.data.batches.base import Batches
from tfface.methods.base import Method
from tfface.training.jobs import Job
from tfface.training.tuning import Tuning

#: Numbers and images to log, by name.
type Report = dict[str, Any]


@dataclass(frozen=True)
class Table:
    """A matrix of weights that an objective moves, but only in the `rows` that each batch lists."""

    #: The checkpoint holds the table under this name, and the method finds those rows under it in the batch.
    name: str
    objective: str
    shape: tuple[int, int]
    first_values: Callable[[], np.ndarray]


@dataclass(frozen=True)
class Training:
    """A job, built and ready to train."""

    job: Job
    method: Method
    batches: Batches
    #: Called with the step, `reports` times, by the worker that writes.
    report: Callable[[int], Report]
    #: Writes the finished model, and describes it.
    finish: Callable[[], ModelInfo]
    #: Each face set's record of the files that it could not read.
    unreadable: tuple[dict[str, str], ...]
    table: Table | None = None


class Devices(Protocol):
    replicas: int
    tuning: Tuning

    def scope(self) -> AbstractContextManager[Any]:
        """Networks made in the block live on these devices, in their precision."""

    def forward(self, model: keras.Model) -> Callable[..., Any]:
        """A backbone's or generator's inference, with its weights as they are at each call."""

    def train(self, training: Training) -> None:
        """Trains to the end, and finishes the run."""
