"""The report's charts, as SVG. They hold no names: the page writes captions and legends, as text that wraps."""

import io
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tfface.evaluation.verification import Verification
from tfface.report.scorecard import percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Mostly Okabe and Ito's colours, which stay apart under colour blindness. The first models and domains share none.
MODEL_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#56b4e9", "#e69f00", "#000000", "#8c6d31")
DOMAIN_COLOURS = ("#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#8c6d31", "#999999", "#d55e00", "#0072b2")
UNLABELED_COLOUR = "#2b3038"

_INK = "#444b55"
_MOST_CURVE_POINTS = 300
_BIN_WIDTH = 0.04


def _axes(x_label: str = "", y_label: str = "") -> "Axes":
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


def _svg(axes: "Axes") -> bytes:
    from matplotlib import rc_context

    figure, file = axes.get_figure(root=True), io.BytesIO()
    assert figure is not None
    # The salt and the missing date make the same data give the same bytes.
    with rc_context({"svg.hashsalt": "tfface"}):
        figure.savefig(file, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return file.getvalue()


def _rate_against_log(axes: "Axes", left: float, right: float) -> None:
    """A logarithmic x, and a y from just under the lowest rate drawn."""
    lowest = min(np.min(line.get_ydata()) for line in axes.lines)
    margin = 0.03 * max(1 - lowest, 0.05)
    axes.set(xscale="log", xlim=(left, right), ylim=(min(lowest, 0.95) - margin, 1 + margin))
    axes.minorticks_off()
    axes.locator_params(axis="y", nbins=6)
    axes.yaxis.set_major_formatter(lambda rate, _: percent(rate))


def roc_chart(results: Sequence[Verification]) -> bytes:
    axes, fewest = _axes("False-accept rate", "True-accept rate"), min(1 / len(results[0].impostor), 0.1)
    for result, colour in zip(results, MODEL_COLOURS, strict=False):
        far, tar = result.roc()
        # The last point before the left edge holds up to it.
        start = np.searchsorted(far, fewest * (1 + 1e-9)) - 1
        axes.step(np.maximum(far[start:], fewest), tar[start:], where="post", color=colour)
    _rate_against_log(axes, fewest, 1)
    axes.xaxis.set_major_formatter(lambda rate, _: percent(rate))
    return _svg(axes)


def cmc_chart(curves: Sequence[np.ndarray]) -> bytes:
    axes = _axes("Rank", "Probes found by that rank")
    for curve, colour in zip(curves, MODEL_COLOURS, strict=False):
        axes.step(np.arange(1, len(curve) + 1), curve, where="post", color=colour)
    _rate_against_log(axes, 1, max(len(curves[0]), 10))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    return _svg(axes)


def histogram_chart(domains: Sequence[tuple[np.ndarray, np.ndarray, str]], lowest: float) -> bytes:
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
    return _svg(axes)


def tsne_chart(domains: Sequence[tuple[np.ndarray, str]]) -> bytes:
    """Shi and Jain's Figure 3, from (unit embeddings, colour)."""
    from sklearn.manifold import TSNE

    units = np.concatenate([vectors for vectors, _ in domains]).astype(np.float32)
    colours = np.array([colour for vectors, colour in domains for _ in vectors])
    tsne = TSNE(perplexity=min(30, (len(units) - 1) / 3), init="random", max_iter=500, random_state=0)
    # Shuffled, so that no domain lies on top of another.
    order = np.random.default_rng(0).permutation(len(units))
    axes, (x, y) = _axes(), tsne.fit_transform(units)[order].T
    axes.scatter(x, y, s=11, c=colours[order], alpha=0.8, linewidths=0)
    axes.set_position((0.02, 0.02, 0.96, 0.96))
    axes.set_axis_off()
    return _svg(axes)


def curve_chart(curves: Sequence[tuple[np.ndarray, str]]) -> bytes:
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
    return _svg(axes)
