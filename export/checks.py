"""Measures how far an exported model is from its Keras model."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tfface.core.errors import InputError
from tfface.core.metadata import ModelInfo
from tfface.core.vectors import cosines
from tfface.export.options import Floor

type Forward = Callable[[Sequence[np.ndarray]], Any]

_BATCH = 8


class ExportError(InputError):
    """An export could not be made, or failed its check. No file is left."""


def in_batches(inputs: Sequence[np.ndarray], size: int = _BATCH) -> Iterator[list[np.ndarray]]:
    for start in range(0, len(inputs[0]), size):
        yield [batch[start : start + size] for batch in inputs]


def outputs_of(forward: Forward, inputs: Sequence[np.ndarray], size: int = _BATCH) -> np.ndarray:
    return np.concatenate([forward(batch) for batch in in_batches(inputs, size)])


@dataclass(frozen=True)
class Agreement:
    """For each image, the cosine of two embeddings, or the PSNR of two images in dB."""

    scores: np.ndarray
    is_cosine: bool

    @classmethod
    def between(cls, expected: np.ndarray, actual: np.ndarray) -> "Agreement":
        if expected.ndim == 2:
            return cls(cosines(expected, actual), True)
        squared_error = np.square(expected - actual, dtype=np.float64).mean(axis=(1, 2, 3))
        return cls(10 * np.log10(255**2 / np.maximum(squared_error, 1e-12)), False)

    def reaches(self, floor: Floor) -> bool:
        """False if any score is NaN."""
        return bool(self.scores.min() >= floor.worst and self.scores.mean() >= floor.mean)

    def describe(self, floor: Floor) -> str:
        name, form = ("cosine", "{:.6f}") if self.is_cosine else ("PSNR", "{:.1f} dB")
        worst, mean = form.format(self.scores.min()), form.format(self.scores.mean())
        return f"{name} worst {worst} (floor {floor.worst:g}), mean {mean} (floor {floor.mean:g})"


@dataclass(frozen=True)
class Export:
    """A file that has passed its checks."""

    path: Path
    format: str
    info: ModelInfo
    agreement: Agreement
    #: What was checked and measured, in words.
    findings: dict[str, str]

    def table(self) -> str:
        heading = f"Wrote {self.path}: {self.info.kind}, {self.format}, {self.info.precision}"
        return "\n".join([heading, *(f"  {name:<11}{text}" for name, text in self.findings.items())])


def latency_ms(forward: Forward, inputs: Sequence[np.ndarray]) -> float:
    """The median time for one image."""
    times = []
    for image in in_batches([batch[:15] for batch in inputs], 1):
        start = time.perf_counter()
        forward(image)
        times.append(time.perf_counter() - start)
    return 1000 * float(np.median(times))
