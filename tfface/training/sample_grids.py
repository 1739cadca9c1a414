"""The sample grids that generators draw as they train."""

import numpy as np

from tfface.core.images import write_image
from tfface.core.runs import Run
from tfface.data.sources.faces import FaceSet
from tfface.training.devices import Report


def spread(faces: FaceSet, count: int) -> np.ndarray:
    """Images from evenly spaced places in the set."""
    return np.stack([faces.read(index)[0] for index in np.linspace(0, len(faces) - 1, count, dtype=int)])


def report_grid(run: Run, step: int, grid: np.ndarray) -> Report:
    write_image(run.sample_grids / f"step-{step:07d}.png", grid)
    return {"sheet": grid}
