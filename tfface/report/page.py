"""What the HTML report says, section by section."""

import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element

import numpy as np
from PIL import Image

from tfface.core import __version__
from tfface.core.metadata import ModelInfo
from tfface.data.protocols.groups import Groups
from tfface.data.protocols.pairs import Pairs
from tfface.evaluation.intervals import Interval
from tfface.evaluation.verification import REPORTED_FARS, threshold_at_far
from tfface.report import charts
from tfface.report.groups import DEFAULT_FAR, Errors, group_rates, shared_threshold
from tfface.report.markup import Content, document, figure, keyed, legend, note, panels, table, tag
from tfface.report.scorecard import ACCURACY, Scorecard, people_of_faces, percent

MOST_COMPARED = len(charts.MODEL_COLOURS)
_FEW_PEOPLE = 30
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

    def cards(self, benchmark: int) -> list[Scorecard]:
        return [entry.cards[benchmark] for entry in self.entries]

    @property
    def model_keys(self) -> list[tuple[str, str]]:
        return [(entry.name, colour) for entry, colour in zip(self.entries, charts.MODEL_COLOURS, strict=False)]


def _rate(rate: Interval) -> tuple[str, str]:
    return f"{rate.value:.2%}", f"{100 * rate.low:.2f} to {100 * rate.high:.2f}"


def _gain(gain: Interval) -> tuple[str, str]:
    return f"{100 * gain.value:+.2f}", f"{100 * gain.low:+.2f} to {100 * gain.high:+.2f}"


def _verdict(gain: Interval) -> str:
    return "better" if gain.low > 0 else "worse" if gain.high < 0 else ""


def findings(report: Report) -> Iterator[tuple[str, str]]:
    """Yields a sentence on each accuracy, or on each change in it, with "better", "worse" or nothing."""
    first, *others = report.entries
    for index, benchmark in enumerate(report.benchmarks):
        before = first.cards[index].metrics[ACCURACY]
        if not others:
            value, span = _rate(before.estimate)
            yield f"On {benchmark.name}, {first.name} has an accuracy of {value} (95% interval {span}).", ""
        for entry in others:
            after = entry.cards[index].metrics[ACCURACY]
            gain = after.gain_over(before)
            verdict, (value, span) = _verdict(gain), _gain(gain)
            relation = f"is {verdict} than" if verdict else "cannot be told apart from"
            sentence = (
                f"On {benchmark.name}, {entry.name} {relation} {first.name}: accuracy {after.estimate.value:.2%} "
                f"against {before.estimate.value:.2%}, {value} points (95% interval {span})."
            )
            yield sentence, verdict


def _opening(report: Report) -> Iterator[Element]:
    yield tag("h1", "Face verification report")
    if report.banner:
        yield tag("p", tag("strong", report.banner), css="banner")
    if report.grid is not None:
        yield tag(
            "p",
            tag("strong", "This page holds faces"),
            ", in the augmenter's sample grid. Share it only as you would share the photos. "
            "For a page without them, add ",
            tag("code", "--nofaces"),
            ".",
            css="banner",
        )
    yield tag("ul", *(tag("li", sentence, css=verdict) for sentence, verdict in findings(report)))


def _cell(value: str, detail: str, css: str = "") -> Element:
    return tag("span", tag("strong", value) if css else value, " ", tag("small", detail), css=css)


def _metric_table(report: Report, cards: list[Scorecard]) -> Element:
    """A column for each model, and beside all but the first, its gain."""
    first = cards[0].metrics
    header: list[Content] = ["Metric"]
    columns = []
    for key, card in zip(report.model_keys, cards, strict=True):
        header.append(keyed(*key))
        columns.append([_cell(*_rate(card.metrics[name].estimate)) for name in first])
        if card is not cards[0]:
            gains = [card.metrics[name].gain_over(before) for name, before in first.items()]
            header.append(_cell("Gain", "points"))
            columns.append([_cell(*_gain(gain), _verdict(gain)) for gain in gains])
    return table(header, zip(first, *columns, strict=True))


def _counts(benchmark: Benchmark, card: Scorecard) -> str:
    pairs, genuine, impostor = benchmark.pairs, card.verification.genuine, card.verification.impostor
    people = int(people_of_faces(pairs).max()) + 1
    sentences = [f"{len(genuine):,} genuine and {len(impostor):,} impostor pairs, of {len(pairs.images):,} faces."]
    if found := card.identification:
        sentences.append(f"Ranks are of {len(found.ranks):,} probes in a gallery of {found.people:,} people.")
    if not pairs.people:
        sentences.append(
            "The pairs name nobody, so there are no ranks and no CMC. Faces count as one person only where genuine "
            "pairs link them, so the intervals may be too narrow."
        )
    if beyond := [percent(far) for far in REPORTED_FARS if threshold_at_far(impostor, far) is None]:
        sentences.append(f"The impostor pairs are too few to measure TAR at FAR {beyond[0]} or below.")
    if people < _FEW_PEOPLE:
        sentences.append(f"With only {people} people, every figure is rough.")
    return " ".join(sentences)


def _metrics(report: Report) -> Iterator[Element]:
    yield tag("h2", "Metrics")
    yield note(
        "Under each figure is its 95% confidence interval, which allows for pairs that share a person. "
        + "A gain is over the first model, on the same pairs, so it can be clear where their own intervals overlap. "
        "It is coloured if its interval leaves out zero. Between equal models, about one in twenty will be."
        * (len(report.entries) > 1)
    )
    for index, benchmark in enumerate(report.benchmarks):
        cards = report.cards(index)
        yield from (tag("h3", f"On {benchmark.name}"), _metric_table(report, cards), note(_counts(benchmark, cards[0])))


def _errors_cell(errors: Errors | None, scale: float) -> Element:
    if errors is None:
        return tag("small", "no pairs")
    value, span = _rate(errors.rate)
    low, middle, high = (min(rate / scale, 1) for rate in (errors.rate.low, errors.rate.value, errors.rate.high))
    bar = tag("span", style=f"left: {low:.1%}; width: {high - low:.1%}")
    track = tag("span", bar, tag("span", css="dot", style=f"left: {middle:.1%}"), css="track")
    return tag("span", _cell(value, span), tag("small", f"{errors.count:,} of {errors.pairs:,}"), track)


def _bar_scale(column: list[Errors | None]) -> float:
    """Where the bars end. A tiny group's interval runs off the end, so that it does not squeeze the others."""
    rates = [errors.rate for errors in column if errors]
    widest = max(1.5 * float(np.median([rate.high for rate in rates])), *(rate.value for rate in rates))
    return min(math.ceil(100 * widest) / 100, 1)


def _group_tables(report: Report, index: int, groups: Groups) -> Iterator[Element]:
    """One for each model, with their bars on the same scales."""
    benchmark, cards = report.benchmarks[index], report.cards(index)
    thresholds = [shared_threshold(card.verification.impostor, report.far) for card in cards]
    rates = [group_rates(card.scores, benchmark.pairs, groups, at) for card, at in zip(cards, thresholds, strict=True)]
    rejects = _bar_scale([row.false_rejects for rows in rates for row in rows])
    accepts = _bar_scale([row.false_accepts for rows in rates for row in rows])
    for key, threshold, rows in zip(report.model_keys, thresholds, rates, strict=True):
        header: list[Content] = [
            "Group",
            _cell("False rejects", f"bars: 0 to {rejects:.0%}"),
            _cell("False accepts", f"bars: 0 to {accepts:.0%}"),
        ]
        cells = [
            [
                _cell(row.name, f"{row.people:,} {'person' if row.people == 1 else 'people'}"),
                _errors_cell(row.false_rejects, rejects),
                _errors_cell(row.false_accepts, accepts),
            ]
            for row in rows
        ]
        caption = tag("figcaption", keyed(*key), f" on {benchmark.name} ", tag("small", f"threshold {threshold:.4f}"))
        yield tag("figure", caption, table(header, cells))


def _groups(report: Report) -> Iterator[Element]:
    parts = [panels(_group_tables(report, i, test.groups)) for i, test in enumerate(report.benchmarks) if test.groups]
    if parts:
        yield tag("h2", "Errors by group")
        yield note(
            f"All groups in a table share one threshold: the lowest that accepts at most {percent(report.far)} of all "
            "its impostor pairs. A pair counts in a group if both its faces are in it. Each rate has its 95% interval "
            "and its counts. A wide interval means too few pairs to judge, not that the group is served well."
        )
        yield from parts


def _curves_of_errors(report: Report) -> Iterator[Element]:
    figures = []
    for index, benchmark in enumerate(report.benchmarks):
        cards = report.cards(index)
        figures.append(figure(f"ROC on {benchmark.name}", charts.roc_chart([card.verification for card in cards])))
        if curves := [card.identification.cmc() for card in cards if card.identification]:
            figures.append(figure(f"CMC on {benchmark.name}", charts.cmc_chart(curves)))
    yield tag("h2", "ROC and CMC" if len(figures) > len(report.benchmarks) else "ROC")
    yield from (legend(report.model_keys), panels(figures))


def _domain_keys(report: Report) -> list[tuple[str, str]]:
    keys = [(test.name, colour) for test, colour in zip(report.benchmarks, charts.DOMAIN_COLOURS, strict=False)]
    return keys if report.entries[0].unlabeled is None else [*keys, ("unlabeled faces", charts.UNLABELED_COLOUR)]


def _histograms(report: Report) -> Iterator[Element]:
    keys, of_models = _domain_keys(report), []
    for entry in report.entries:
        cosines = [(card.verification.impostor, card.verification.genuine) for card in entry.cards]
        if (units := entry.unlabeled) is not None:
            cosines.append(((units @ units.T)[np.triu_indices(len(units), 1)], np.empty(0)))
        of_models.append([(*kinds, colour) for kinds, (_, colour) in zip(cosines, keys, strict=True)])
    lowest = min(float(np.quantile(kind, 0.002)) for model in of_models for kind, _, _ in model if len(kind))
    yield tag("h2", "Scores")
    yield note(
        "The less the impostor scores above the line overlap the genuine ones below it, the fewer the errors."
        + " Any two unlabeled faces count as impostors: if their scores lie further right than a test set's, the "
        "model confuses people in that domain, or the same people recur in it." * (len(keys) > len(report.benchmarks))
    )
    yield legend(keys)
    yield panels(
        figure(f"Scores of {entry.name}", charts.histogram_chart(domains, lowest))
        for entry, domains in zip(report.entries, of_models, strict=True)
    )


def _domains(report: Report) -> Iterator[Element]:
    keys = _domain_keys(report)
    colours = [colour for _, colour in keys]
    samples = [[*entry.samples, *([] if entry.unlabeled is None else [entry.unlabeled])] for entry in report.entries]
    yield tag("h2", "Domains")
    if len(keys) < 2 or sum(map(len, samples[0])) < _FEWEST_TSNE_POINTS:
        yield note("A t-SNE by domain needs some faces of two domains: give --unlabeled, or a second --images.")
        return
    yield note(
        "A t-SNE of a sample of each domain's faces. Where colours mix, the model treats the domains alike. A clump "
        "of one colour is faces that it groups by their look, or one person's. Distances between clumps mean nothing."
    )
    yield legend(keys)
    yield panels(
        figure(f"t-SNE of {entry.name}", charts.tsne_chart(list(zip(units, colours, strict=True))))
        for entry, units in zip(report.entries, samples, strict=True)
    )


def _curve_panels(runs: Sequence[tuple[dict[str, np.ndarray], str]]) -> Element:
    names = sorted({name for curves, _ in runs for name in curves})
    return panels(
        (
            figure(name, charts.curve_chart([(run[name], colour) for run, colour in runs if name in run]))
            for name in names
        ),
        small=True,
    )


def _training(report: Report) -> Iterator[Element]:
    trained = [
        (entry.curves, key) for entry, key in zip(report.entries, report.model_keys, strict=True) if entry.curves
    ]
    yield tag("h2", "Training")
    if trained:
        yield legend(key for _, key in trained)
        yield _curve_panels([(curves, colour) for curves, (_, colour) in trained])
    if without := [entry.name for entry in report.entries if not entry.curves]:
        yield note(f"There are no logs of {', '.join(without)}. For an exported file, name its run with --run.")


def _augmenter(report: Report) -> Iterator[Element]:
    if report.augmenter_curves or report.grid is not None:
        yield tag("h2", "Augmenter")
    if report.grid is not None:
        file = io.BytesIO()
        # Without chroma subsampling, and at this quality, JPEG keeps the noise and blur that the sample grid is about.
        Image.fromarray(report.grid).save(file, "JPEG", quality=95, subsampling=0)
        yield figure("The augmenter's latest sample grid", file.getvalue(), "jpeg")
        yield note(
            "Each row is a labeled face, then that face in several styles. The last row is real unlabeled faces. "
            "Expect one person along a row, with blur, colour and light like the last row's."
        )
    if report.augmenter_curves:
        yield _curve_panels([(report.augmenter_curves, charts.UNLABELED_COLOUR)])


def _models(report: Report) -> Iterator[Element]:
    yield tag("h2", "Models")
    rows: list[list[Content]] = [
        [keyed(*key), entry.info.model_id, entry.info.precision, str(entry.info.embedding_size)]
        for entry, key in zip(report.entries, report.model_keys, strict=True)
    ]
    yield table(["Model", "ID", "Precision", "Dimensions"], rows)
    yield note(
        f"Made by tfface {__version__}. Faces were embedded {'with' if report.mirror else 'without'} their "
        "mirror images. The intervals cover the choice of test people, but not the luck of a training run."
    )


def render(report: Report) -> bytes:
    sections = (_opening, _metrics, _groups, _curves_of_errors, _histograms, _domains, _training, _augmenter, _models)
    title = f"tfface report: {', '.join(entry.name for entry in report.entries)}"
    return document(title, (part for section in sections for part in section(report)))
