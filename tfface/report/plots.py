"""The PNG files of an evaluation."""

import importlib.util
import logging
from collections.abc import Mapping
from pathlib import Path

from tfface.evaluation.identification import Search
from tfface.evaluation.verification import Scores, Verification
from tfface.report import charts

log = logging.getLogger(__name__)


def can_plot() -> bool:
    """The base install has no matplotlib. If it is missing, this says so in the log."""
    found = importlib.util.find_spec("matplotlib") is not None
    if not found:
        log.warning("No plot was drawn. For plots, run: pip install matplotlib")
    return found


def plot_roc(result: Scores, path: Path) -> None:
    title = f"ROC: accuracy {result.accuracy:.2%}" if isinstance(result, Verification) else "ROC"
    charts.save_png(charts.roc([result]), path, title)


def plot_searches(searches: Mapping[str, Search], folder: Path) -> None:
    """Writes cmc.png and, if any search has non-mated probes, open_set.png."""
    curves = [search.cmc() for search in searches.values()]
    charts.save_png(charts.cmc(curves), folder / "cmc.png", "CMC", list(searches))
    if open_sets := {name: search for name, search in searches.items() if search.non_mated}:
        charts.save_png(charts.open_set(list(open_sets.values())), folder / "open_set.png", "Open set", list(open_sets))
