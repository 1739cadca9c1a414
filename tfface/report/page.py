"""Works out what the HTML report shows. page.html lays it out."""

import base64
import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from tfface.core import __version__
from tfface.core.metadata import ModelInfo
from tfface.data.protocols.groups import Groups
from tfface.data.protocols.pairs import Pairs
from tfface.evaluation.intervals import Interval
from tfface.evaluation.review import Review
from tfface.evaluation.verification import REPORTED_FARS
from tfface.report import charts
from tfface.report.groups import DEFAULT_FAR, Errors, GroupRates, group_rates, shared_threshold
from tfface.report.scorecard import ACCURACY, Scorecard, people_of_faces, percent

MOST_COMPARED = len(charts.MODEL_COLOURS)
_FEWEST_TSNE_POINTS = 8


@dataclass(frozen=True)
class Benchmark:
    """A test set."""

    name: str
    pairs: Pairs
    groups: Groups | None = None


@dataclass(frozen=True)
class Entry:
    """All that was measured of one model. The lists have an item for each benchmark."""

    name: str
    info: ModelInfo
    cards: list[Scorecard]
    #: Unit embeddings of some of the faces.
    samples: list[np.ndarray]
    unlabeled: np.ndarray | None
    curves: dict[str, np.ndarray]


@dataclass(frozen=True)
class Report:
    """Every model after the first is compared with the first."""

    entries: Sequence[Entry]
    benchmarks: Sequence[Benchmark]
    augmenter_curves: dict[str, np.ndarray]
    #: The augmenter's sample grid: the only part that shows faces.
    grid: np.ndarray | None = None
    banner: str = ""
    far: float = DEFAULT_FAR
    mirror: bool = True
    review: Review | None = None

    @property
    def results(self) -> list[tuple[Benchmark, list[Scorecard]]]:
        """Each benchmark, with every model's scorecard on it."""
        return [(test, [entry.cards[index] for entry in self.entries]) for index, test in enumerate(self.benchmarks)]

    @property
    def model_keys(self) -> list[tuple[str, str]]:
        return [(entry.name, colour) for entry, colour in zip(self.entries, charts.MODEL_COLOURS, strict=False)]

    @property
    def domain_keys(self) -> list[tuple[str, str]]:
        keys = [(test.name, colour) for test, colour in zip(self.benchmarks, charts.DOMAIN_COLOURS, strict=False)]
        return keys if self.entries[0].unlabeled is None else [*keys, ("unlabeled faces", charts.UNLABELED_COLOUR)]


def _span(interval: Interval, sign: str = "") -> str:
    return f"{100 * interval.low:{sign}.2f} to {100 * interval.high:{sign}.2f}"


def _verdict(gain: Interval) -> str:
    return "better" if gain.low > 0 else "worse" if gain.high < 0 else ""


def findings(report: Report) -> Iterator[tuple[str, str]]:
    """Yields a sentence on each accuracy, or on each change in it, with "better", "worse" or nothing."""
    first, *others = report.entries
    for test, cards in report.results:
        before, *afters = (card.metrics[ACCURACY] for card in cards)
        if not others:
            accuracy = f"{before.estimate.value:.2%} (95% interval {_span(before.estimate)})"
            yield f"On {test.name}, {first.name} has an accuracy of {accuracy}.", ""
        for entry, after in zip(others, afters, strict=True):
            gain = after.gain_over(before)
            verdict = _verdict(gain)
            relation = f"is {verdict} than" if verdict else "cannot be told apart from"
            sentence = (
                f"On {test.name}, {entry.name} {relation} {first.name}: accuracy {after.estimate.value:.2%} against "
                f"{before.estimate.value:.2%}, {100 * gain.value:+.2f} points (95% interval {_span(gain, '+')})."
            )
            yield sentence, verdict


def _bar_scale(column: list[Errors | None]) -> float:
    """Where the bars end. A tiny group's interval runs off the end, so that it does not squeeze the others."""
    rates = [errors.rate for errors in column if errors]
    widest = max(1.5 * float(np.median([rate.high for rate in rates])), *(rate.value for rate in rates))
    return min(math.ceil(100 * widest) / 100, 1)


def _group_tables(
    pairs: Pairs, groups: Groups, cards: list[Scorecard], far: float
) -> tuple[list[tuple[float, list[GroupRates]]], float, float]:
    """Each model's threshold and rows, and the scales that all their false rejects and false accepts share."""
    thresholds = [shared_threshold(card.verification.impostor, far) for card in cards]
    tables = [(at, group_rates(card.scores, pairs, groups, at)) for card, at in zip(cards, thresholds, strict=True)]
    rows = [row for _, table in tables for row in table]
    return tables, _bar_scale([row.false_rejects for row in rows]), _bar_scale([row.false_accepts for row in rows])


def _rate_charts(report: Report) -> Iterator[tuple[str, charts.Chart]]:
    for test, cards in report.results:
        yield f"ROC on {test.name}", charts.roc([card.verification for card in cards])
        if curves := [card.identification.cmc() for card in cards if card.identification]:
            yield f"CMC on {test.name}", charts.cmc(curves)


def _histograms(report: Report) -> Iterator[tuple[str, charts.Chart]]:
    of_models = []
    for entry in report.entries:
        cosines = [(card.verification.impostor, card.verification.genuine) for card in entry.cards]
        if (units := entry.unlabeled) is not None:
            cosines.append(((units @ units.T)[np.triu_indices(len(units), 1)], np.empty(0)))
        of_models.append([(*kinds, colour) for kinds, (_, colour) in zip(cosines, report.domain_keys, strict=True)])
    lowest = min(float(np.quantile(kind, 0.002)) for model in of_models for kind, _, _ in model if len(kind))
    for entry, domains in zip(report.entries, of_models, strict=True):
        yield f"Scores of {entry.name}", charts.histogram(domains, lowest)


def _tsnes(report: Report) -> Iterator[tuple[str, charts.Chart]]:
    for entry in report.entries:
        domains = entry.samples if entry.unlabeled is None else [*entry.samples, entry.unlabeled]
        colours = np.repeat([colour for _, colour in report.domain_keys], [len(units) for units in domains])
        if len(domains) > 1 and len(colours) >= _FEWEST_TSNE_POINTS:
            yield f"t-SNE of {entry.name}", charts.tsne(np.concatenate(domains), colours)


def _curve_charts(runs: Sequence[dict[str, np.ndarray]], colours: Sequence[str]) -> Iterator[tuple[str, charts.Chart]]:
    for name in sorted({name for run in runs for name in run}):
        curves = [(run[name], colour) for run, colour in zip(runs, colours, strict=False) if name in run]
        yield name, charts.training_curves(curves)


def _jpeg(pixels: np.ndarray) -> bytes:
    file = io.BytesIO()
    # Without chroma subsampling, and at this quality, JPEG keeps the noise and blur that the sample grid is about.
    Image.fromarray(pixels).save(file, "JPEG", quality=95, subsampling=0)
    return file.getvalue()


def _fill(template: str, **values: object) -> bytes:
    import jinja2

    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    templates = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    templates.filters.update(span=_span, verdict=_verdict, percent=percent, commas="{:,}".format, svg=charts.to_svg)
    templates.filters["base64"] = lambda picture: base64.b64encode(picture).decode()
    # A file's name need not be valid Unicode.
    return templates.get_template(template).render(values).encode(errors="replace")


def render_review(review: Review) -> bytes:
    return _fill("frame.html", review=review)


def render(report: Report) -> bytes:
    return _fill(
        "page.html",
        review=report.review,
        report=report,
        version=__version__,
        findings=findings(report),
        fars=REPORTED_FARS,
        people_of_faces=people_of_faces,
        group_tables=_group_tables,
        rate_charts=list(_rate_charts(report)),
        histograms=_histograms(report),
        tsnes=list(_tsnes(report)),
        trained_keys=[key for entry, key in zip(report.entries, report.model_keys, strict=True) if entry.curves],
        training_charts=_curve_charts([entry.curves for entry in report.entries], charts.MODEL_COLOURS),
        augmenter_charts=_curve_charts([report.augmenter_curves], [charts.UNLABELED_COLOUR]),
        grid=None if report.grid is None else _jpeg(report.grid),
    )
