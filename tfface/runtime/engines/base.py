"""What every engine offers."""

import abc
from collections.abc import Sequence

import numpy as np

from tfface.core.metadata import ModelInfo
from tfface.runtime.engines.foreign import ForeignModel


class Engine(abc.ABC):
    """Both `run` methods may be called from any thread."""

    info: ModelInfo
    #: None if tfface wrote the model.
    foreign: ForeignModel | None = None
    #: How many calls of `run_in_worker` are worth having in flight. With two, one decodes while one infers.
    workers = 2
    #: How many images to give each call.
    chunk = 16

    @abc.abstractmethod
    def run(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """Takes float32 batches (RGB pixels, then any style codes), and uses all threads on them."""

    def run_in_worker(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """Like `run`, when other workers are busy with other images."""
        return self.run(inputs)
