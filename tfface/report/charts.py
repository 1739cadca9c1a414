"""Every chart, drawn once. None holds a name: the page adds captions and legends as text, and `save_png` its own."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tfface.core.files import atomic
from tfface.evaluation.identification import Search
from tfface.evaluation.verification import Scores
from tfface.report.scorecard import percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

type Chart = Axes

# Mostly Okabe and Ito's colours, which stay apart under colour blindness. The first models and domains share none.
MODEL_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#56b4e9", "#e69f00", "#000000", "#8c6d31")
DOMAIN_COLOURS = ("#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#8c6d31", "#999999", "#d55e00", "#0072b2")
UNLABELED_COLOUR = "#2b3038"

_INK = "#444b55"
_MOST_CURVE_POINTS = 300
_BIN_WIDTH = 0.04


def _axes(x_label: str = "", y_label: str = "") -> Chart:
    """Margins are fixed, since fitting them would double the time that a chart takes."""
    from matplotlib.figure import Figure

    axes = Figure(figsize=(4.4, 3.1)).add_axes((0.145, 0.155, 0.8, 0.815))
    axes.set_xlabel(x_label, color=_INK)
    axes.set_ylabel(y_label, color=_INK)
    axes.tick_params(colors=_INK, length=0, labelsize=9)
    axes.spines[:].set_visible(False)
    axes.grid(color="#e3e6ea")
    axes.set_axisbelow(True)
    return axes


def to_svg(axes: Chart) -> bytes:
    from matplotlib import rc_context

    file = io.BytesIO()
    # The salt and the missing date make the same data give the same bytes.
    with rc_context({"svg.hashsalt": "tfface"}):
        axes.figure.figure.savefig(file, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return file.getvalue()


def save_png(axes: Chart, path: Path, title: str, names: Sequence[str] = ()) -> None:
    """`names` are for the legend, in the order that the curves or the kinds of point were drawn."""
    axes.figure.figure.set_size_inches(7, 5)
    axes.set_title(title, parse_math=False)
    if names:
        for text in axes.legend([*axes.lines, *axes.collections], names).get_texts():
            text.set_parse_math(False)
    with atomic(path) as draft:
        axes.figure.figure.savefig(draft, dpi=120, bbox_inches="tight")


def _rates(curves: Sequence[tuple[np.ndarray, np.ndarray]], span: tuple[float, float], *labels: str) -> Chart:
    """Rates as steps along a logarithmic x, on a y from just under the lowest of them."""
    axes, lowest = _axes(*labels), min(np.min(rates) for _, rates in curves)
    for curve, colour in zip(curves, MODEL_COLOURS, strict=False):
        axes.step(*curve, where="post", color=colour)
    margin = 0.03 * max(1 - lowest, 0.05)
    axes.set(xscale="log", xlim=span, ylim=(min(lowest, 0.95) - margin, 1 + margin))
    axes.minorticks_off()
    axes.locator_params(axis="y", nbins=6)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(lambda rate, _: percent(rate))
    return axes


def roc(results: Sequence[Scores]) -> Chart:
    curves, fewest = [], min(1 / len(results[0].impostor), 0.1)
    for far, tar in (result.roc() for result in results):
        # The last point before the left edge holds up to it.
        start = np.searchsorted(far, fewest * (1 + 1e-9)) - 1
        curves.append((np.maximum(far[start:], fewest), tar[start:]))
    return _rates(curves, (fewest, 1), "False-accept rate", "True-accept rate")


def cmc(curves: Sequence[np.ndarray]) -> Chart:
    ranked = [(np.arange(1, len(curve) + 1), curve) for curve in curves]
    axes = _rates(ranked, (1, max(*map(len, curves), 10)), "Rank", "Probes found by that rank")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    return axes


def open_set(searches: Sequence[Search]) -> Chart:
    curves, fewest = [], min(*(1 / search.non_mated for search in searches), 0.1)
    for search in searches:
        fpirs = np.geomspace(1 / search.non_mated, 1, 200)
        curves.append((fpirs, np.array([search.tpir(fpir) for fpir in fpirs])))
    return _rates(curves, (fewest, 1), "False-positive identification rate", "True-positive identification rate")


def histogram(domains: Sequence[tuple[np.ndarray, np.ndarray, str]], lowest: float) -> Chart:
    """Shi and Jain's Figure 4, from (impostor cosines, genuine cosines, colour). Impostors go up, genuine down."""
    axes, edges = _axes("Cosine", "Share of pairs"), np.linspace(-1, 1, round(2 / _BIN_WIDTH) + 1)
    for impostor, genuine, colour in domains:
        for cosines, sign in ((impostor, 1), (genuine, -1)):
            if len(cosines):
                shares = sign * np.histogram(np.clip(cosines, -1, 1), edges)[0] / len(cosines)
                axes.stairs(shares, edges, fill=True, facecolor=(colour, 0.1), edgecolor=colour, linewidth=1.2)
    axes.axhline(0, color=_INK, linewidth=0.8)
    for kind, height in (("impostor", 0.94), ("genuine", 0.03)):
        axes.text(0.01, height, kind, transform=axes.transAxes, color=_INK)
    axes.use_sticky_edges = False
    axes.margins(y=0.1)
    axes.set_xlim(min(lowest, 0) - _BIN_WIDTH, 1)
    axes.locator_params(nbins=7)
    axes.yaxis.set_major_formatter(lambda share, _: percent(round(abs(share), 6)))
    return axes


def tsne(features: np.ndarray, colours: np.ndarray, crosses: np.ndarray | None = None) -> Chart:
    """Shi and Jain's Figure 3. Each row is a dot in its colour or, where `crosses` is true, a cross above the dots."""
    from sklearn.manifold import TSNE

    solver = TSNE(perplexity=min(30, (len(features) - 1) / 3), init="random", max_iter=500, random_state=0)
    axes, (x, y) = _axes(), solver.fit_transform(features.astype(np.float32)).T
    # Shuffled, so that no colour lies on top of another.
    dots = np.random.default_rng(0).permutation(len(x) if crosses is None else np.flatnonzero(~crosses))
    axes.scatter(x[dots], y[dots], s=11, c=colours[dots], alpha=0.8, linewidths=0)
    if crosses is not None:
        axes.scatter(x[crosses], y[crosses], s=60, c=colours[crosses], marker="X", edgecolors="black")
    axes.set_position((0.02, 0.02, 0.96, 0.96))
    axes.set_axis_off()
    return axes


def training_curves(curves: Sequence[tuple[np.ndarray, str]]) -> Chart:
    """From (rows of step and value, colour). A long curve is drawn as the means of short stretches."""
    axes = _axes("Step")
    for points, colour in curves:
        stretches = np.array_split(points, min(len(points), _MOST_CURVE_POINTS))
        steps, values = np.transpose([stretch.mean(axis=0) for stretch in stretches])
        axes.plot(steps, values, color=colour, linewidth=1.2, marker="." if len(points) < 30 else "")
    axes.set_xlim(left=0)
    axes.locator_params(nbins=5)
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.yaxis.set_major_formatter("{x:.4g}")
    return axes
