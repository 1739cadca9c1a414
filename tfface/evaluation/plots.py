"""Pictures of results."""

from pathlib import Path

import numpy as np

from tfface.evaluation.verification import Verification
from tfface.files import atomic


def plot_roc(result: Verification, path: Path) -> None:
    from matplotlib.figure import Figure

    far, tar = result.roc()
    figure = Figure(figsize=(6, 4.5), layout="constrained")
    axes = figure.subplots()
    axes.step(far, tar, where="post")
    axes.set(xscale="log", xlim=(min(1 / len(result.impostor), 0.1), 1), ylim=(0, 1.01))
    axes.set(xlabel="False-accept rate", ylabel="True-accept rate", title=f"Accuracy {result.accuracy:.2%}")
    axes.grid(which="both", alpha=0.3)
    with atomic(path) as draft:
        figure.savefig(draft, dpi=120)


def tile(images: np.ndarray, gap: int = 2) -> np.ndarray:
    """Lays (rows, columns, height, width, 3) out as one picture, with white between."""
    spaced = np.pad(images, ((0, 0), (0, 0), (0, gap), (0, gap), (0, 0)), constant_values=255)
    return np.vstack([np.hstack(list(row)) for row in spaced])[:-gap, :-gap]
