"""Pictures of results."""

import contextlib
import importlib.util
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfface.core.files import atomic
from tfface.evaluation.identification import Search
from tfface.evaluation.verification import Scores, Verification

log = logging.getLogger(__name__)


def can_plot() -> bool:
    """The base install has no matplotlib. If it is missing, this says so in the log."""
    found = importlib.util.find_spec("matplotlib") is not None
    if not found:
        log.warning("No plot was drawn. For plots, run: pip install matplotlib")
    return found


@contextlib.contextmanager
def _rate_plot(path: Path, **settings: Any) -> Iterator[Any]:
    """Yields axes for a rate against a logarithmic scale, and then saves them."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 4.5), layout="constrained")
    axes = figure.subplots()
    yield axes
    axes.set(xscale="log", ylim=(0, 1.01), **settings)
    axes.grid(which="both", alpha=0.3)
    with atomic(path) as draft:
        figure.savefig(draft, dpi=120)


def plot_roc(result: Scores, path: Path) -> None:
    title = f"Accuracy {result.accuracy:.2%}" if isinstance(result, Verification) else ""
    span = (min(1 / len(result.impostor), 0.1), 1)
    with _rate_plot(path, xlim=span, xlabel="False-accept rate", ylabel="True-accept rate", title=title) as axes:
        axes.step(*result.roc(), where="post")


def plot_searches(searches: Mapping[str, Search], folder: Path) -> None:
    """Writes cmc.png and, if any search has non-mated probes, open_set.png."""
    with _rate_plot(folder / "cmc.png", xlabel="Rank", ylabel="Identification rate") as axes:
        for name, search in searches.items():
            cmc = search.cmc()
            axes.step(np.arange(len(cmc)) + 1, cmc, where="post", label=name)
        axes.legend(loc="lower right")

    open_sets = {name: search for name, search in searches.items() if search.non_mated}
    if not open_sets:
        (folder / "open_set.png").unlink(missing_ok=True)  # an earlier evaluation's
        return
    labels = {"xlabel": "False-positive identification rate", "ylabel": "True-positive identification rate"}
    with _rate_plot(folder / "open_set.png", **labels) as axes:
        for name, search in open_sets.items():
            fpirs = np.geomspace(1 / search.non_mated, 1, 200)
            axes.step(fpirs, [search.tpir(fpir) for fpir in fpirs], where="post", label=name)
        axes.legend(loc="lower right")
