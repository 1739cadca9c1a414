"""The sample sheets that generators draw as they train."""

import numpy as np

from tfface.data.faces import FaceSet
from tfface.runs import Run
from tfface.runtime.images import write_image


def spread(faces: FaceSet, count: int) -> np.ndarray:
    """Images from evenly spaced places in the set."""
    return np.stack([faces.read(index)[0] for index in np.linspace(0, len(faces) - 1, count, dtype=int)])


def write_sheet(run: Run, step: int, sheet: np.ndarray) -> None:
    write_image(run.sheets / f"step-{step:07d}.png", sheet)
