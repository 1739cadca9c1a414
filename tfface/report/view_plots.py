"""Figures 1 and 2 of Xiong et al.'s supplement."""

from pathlib import Path

import numpy as np

from tfface.core.files import atomic
from tfface.report import charts

_MOST_TSNE_CLASSES = 10
_MOST_TSNE_POINTS = 1500


def plot_attention(
    inputs: np.ndarray, outputs: np.ndarray, weights: np.ndarray, cell: tuple[int, int], radius: int | None, path: Path
) -> None:
    """Below, each output with one pixel marked. Above, where in the input that pixel looked, and its window."""
    from matplotlib.figure import Figure
    from matplotlib.patches import Rectangle

    grid, (row, column) = weights.shape[1], cell
    reach, extent = grid if radius is None else radius, (0, grid, grid, 0)
    figure = Figure(figsize=(2.4 * len(inputs), 5), layout="constrained")
    above, below = figure.subplots(2, len(inputs), squeeze=False)
    for source, output, weight, top, bottom in zip(inputs, outputs, weights, above, below, strict=True):
        top.imshow(source, extent=extent)
        top.imshow(np.dstack([np.ones((grid, grid, 3)), 0.9 * weight / weight.max()]), extent=extent)
        top.add_patch(
            Rectangle((column - reach, row - reach), 2 * reach + 1, 2 * reach + 1, fill=False, color="yellow")
        )
        bottom.imshow(output, extent=extent)
        bottom.plot(column + 0.5, row + 0.5, "o", color="white", markeredgecolor="black")
        for axes in (top, bottom):
            axes.set(xticks=[], yticks=[], xlim=(0, grid), ylim=(grid, 0))
    above[0].set_ylabel("input, attention and window")
    below[0].set_ylabel("output")
    with atomic(path) as draft:
        figure.savefig(draft, dpi=100)


def plot_tsne(features: np.ndarray, identities: np.ndarray, is_real: np.ndarray, path: Path) -> None:
    """Generated images are dots and real ones are crosses, in one colour an identity."""
    shown = np.random.default_rng(0).permutation(np.flatnonzero(identities < _MOST_TSNE_CLASSES))[:_MOST_TSNE_POINTS]
    colours = np.array([f"C{identity}" for identity in identities[shown]])
    chart = charts.tsne(features[shown], colours, crosses=is_real[shown])
    charts.save_png(chart, path, "t-SNE of the identity judge's features", ["generated", "real"])
