"""`tfface report`, and the report that `pipeline` ends with."""

import contextlib
import dataclasses
import itertools
import logging
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from tfface.cli.align import declare_align, open_aligner
from tfface.cli.common import check_output, open_model
from tfface.cli.evaluate import cropped_pairs, embed_pairs
from tfface.cli.flags import Flags
from tfface.core.errors import InputError, require_extra
from tfface.core.files import atomic
from tfface.core.metadata import ModelInfo
from tfface.core.quiet import silenced
from tfface.core.runs import Run
from tfface.core.vectors import normalise
from tfface.data.protocols.groups import Groups, read_groups
from tfface.data.protocols.pairs import Pairs, is_bin, load_pairs
from tfface.data.sources.faces import FaceSet, load_unlabeled
from tfface.report.curves import read_curves
from tfface.report.groups import DEFAULT_FAR
from tfface.report.page import MOST_COMPARED, Benchmark, Entry, Report, findings, render
from tfface.report.scorecard import score
from tfface.runtime.embedder import Embedder
from tfface.runtime.engines import read_info

log = logging.getLogger(__name__)

SAMPLED_FACES = 300


@dataclasses.dataclass(frozen=True)
class _Subject:
    name: str
    model: Path
    run: Run | None
    #: Of the first benchmark's faces, if they are already in hand.
    embeddings: np.ndarray | None = None


def short_names(paths: Sequence[Path]) -> list[str]:
    """The shortest endings that tell the paths apart, so that the page says no more of the disk than it must."""
    parts = [Path(os.path.abspath(path)).parts for path in paths]
    depth = next(n for n in range(1, max(map(len, parts)) + 1) if len({p[-n:] for p in parts}) == len(set(parts)))
    return [Path(*path[-depth:]).as_posix() for path in parts]


def _sample(count: int, place: int = 0, places: int = 1) -> np.ndarray:
    """Copies of one test set get different faces: a face would sit beside its own copy in the t-SNE."""
    return np.random.default_rng(0).permutation(count)[place::places][:SAMPLED_FACES]


def _measure(
    subject: _Subject, benchmarks: Sequence[Benchmark], unlabeled: list[np.ndarray], mirror: bool, threads: int
) -> Entry:
    embedder, cards, samples = open_model(Embedder, subject.model, threads), [], []
    for place, benchmark in enumerate(benchmarks):
        embeddings = None if place else subject.embeddings
        if embeddings is None:
            log.info("Scoring %s on %s", subject.name, benchmark.name)
            embeddings = embed_pairs(embedder, benchmark.pairs, mirror)
        if not np.isfinite(embeddings).all():
            raise InputError(f"{subject.model}: gives embeddings that are not finite on {benchmark.name}")
        cards.append(score(embeddings, benchmark.pairs))
        samples.append(normalise(embeddings[_sample(len(embeddings), place, len(benchmarks))]))
    unlabeled_faces = normalise(embedder.embed(unlabeled, mirror=mirror)) if unlabeled else None
    curves = read_curves(subject.run.logs) if subject.run else {}
    return Entry(subject.name, embedder.info, cards, samples, unlabeled_faces, curves)


def _latest_grid(augmenter: Run) -> np.ndarray | None:
    """A run that was killed may have left its last sample grid half written."""
    for path in sorted(augmenter.sample_grids.glob("step-*.png"), reverse=True):
        try:
            with Image.open(path, formats=["PNG"]) as grid:
                return np.asarray(grid.convert("RGB"))
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            log.warning("Skipping %s: cannot be read (%s)", path, error)
    return None


def _write(
    out: Path,
    subjects: Sequence[_Subject],
    benchmarks: Sequence[Benchmark],
    unlabeled: FaceSet | None,
    augmenter: Run | None,
    *,
    faces: bool,
    banner: str,
    far: float = DEFAULT_FAR,
    mirror: bool = True,
    threads: int = 0,
) -> str:
    tried = [unlabeled.try_read(index) for index in _sample(len(unlabeled))] if unlabeled else []
    unlabeled_faces = [pixels for pixels in tried if pixels is not None]
    entries = [_measure(subject, benchmarks, unlabeled_faces, mirror, threads) for subject in subjects]
    curves = read_curves(augmenter.logs) if augmenter else {}
    grid = _latest_grid(augmenter) if augmenter and faces else None
    report = Report(entries, benchmarks, curves, grid, banner, far, mirror)
    with atomic(out) as draft:
        draft.write_bytes(render(report))
    if grid is not None:
        log.info("%s holds faces, in the augmenter's sample grid; --nofaces leaves them out", out)
    return "\n".join(sentence for sentence, _ in findings(report))


def write_pipeline_report(
    out: Path,
    model: Path,
    run: Run,
    pairs: Pairs,
    unlabeled: FaceSet | None = None,
    augmenter: Run | None = None,
    *,
    embeddings: np.ndarray | None = None,
    before: Path | None = None,
    groups: Groups | None = None,
    pairs_name: str = "the test pairs",
    banner: str = "",
    faces: bool = True,
) -> str:
    """Reports on `model`, an export of `run`, and on its gain over the model `before`. Returns the findings.

    `embeddings` are `embed_pairs`'s for `model`, to save making them again. `groups` come from `read_groups`.
    """
    subjects = [_Subject("the adapted model" if before else model.name, model, run, embeddings)]
    if before:
        subjects.insert(0, _Subject("the initial model", before, Run(before) if before.is_dir() else None))
    return _write(
        out, subjects, [Benchmark(pairs_name, pairs, groups)], unlabeled, augmenter, faces=faces, banner=banner
    )


def _parse(arguments: Sequence[str]) -> Flags:
    flags = Flags(
        "tfface report --model=MODEL [--model=MODEL ...] --pairs=PATH [--images=DIR ...] --out=FILE.html",
        "Writes one self-contained HTML page of metrics, confidence intervals and plots. Each model after the first "
        "is compared with the first.",
    )
    flags.path("model", "A run's folder, or a .tflite, .onnx or .engine file.", required=True, repeats=True)
    flags.path("run", "An exported model's run, for its loss curves, unless it is beside the file.", repeats=True)
    flags.path("pairs", "The pairs, in any form that `evaluate pairs` reads.", required=True, repeats=True)
    flags.path("images", "The folder of the faces that --pairs names. Each is a test set.", repeats=True)
    declare_align(flags, "The images of --pairs")
    flags.path(
        "unlabeled", "Aligned faces from where the model will serve, for the histograms and t-SNE.", repeats=True
    )
    flags.path("groups", "A CSV with the columns person or path, and group, for each group's error rates.")
    flags.value("far", DEFAULT_FAR, "The false-accept rate, over all pairs, that sets the groups' shared threshold.")
    flags.path("augmenter", "An augmenter's run, for its loss curves and its latest sample grid.")
    flags.value("faces", True, "Show the augmenter's sample grid. Nothing else on the page holds a face.")
    flags.value("banner", "", "A line to show at the top of the page.")
    flags.value("mirror", True, "Add the embedding of each face's mirror image.")
    flags.value("threads", 0, "Threads to infer with. 0 is one a core, up to 8.")
    flags.path("out", "The .html file to write.", required=True)
    flags.parse(arguments)
    if not 0 < flags.far < 1:
        raise InputError(f"--far must be between 0 and 1; got {flags.far:g}")
    for name in ("model", "pairs", "images"):
        if len(getattr(flags, name)) > MOST_COMPARED:
            raise InputError(f"--{name} may be given up to {MOST_COMPARED} times")
    require_extra("train", "The report")
    check_output(flags.out, ".html", ".htm")
    return flags


def _run_beside(model: Path, info: ModelInfo) -> Run | None:
    """`pipeline` leaves the export beside its run."""
    for run in map(Run, sorted(model.parent.glob("*/"))):
        with contextlib.suppress(InputError, OSError):
            if run.is_finished and run.info().model_id == info.model_id:
                return run
    return None


def _subjects(models: Sequence[Path], run_folders: Sequence[Path]) -> list[_Subject]:
    """Checks every model before any is scored, and pairs files with runs by the digest of their weights."""
    runs = {Run(folder).info().model_id: Run(folder) for folder in run_folders}
    subjects, unused = [], dict(runs)
    for name, model in zip(short_names(models), models, strict=True):
        with silenced():
            info = read_info(model)
        info.expect("embedder", model)
        unused.pop(info.model_id, None)
        run = Run(model) if model.is_dir() else runs.get(info.model_id) or _run_beside(model, info)
        subjects.append(_Subject(name, model, run))
    if unused:
        raise InputError(f"{next(iter(unused.values())).path}: no --model was exported from this --run")
    return subjects


def _test_sets(lists: Sequence[Path], folders: Sequence[Path]) -> list[tuple[Path, Path | None]]:
    """One list goes with every folder, one folder with every list, and equal numbers in order. A .bin takes none."""
    takers = [path for path in lists if not is_bin(path)] or lists
    if len(takers) > 1 and len(folders) not in (0, 1, len(takers)):
        raise InputError(
            f"got {len(takers)} --pairs and {len(folders)} --images; give one of either, or as many of each"
        )
    turns, each = itertools.cycle([*folders] or [None]), max(len(folders) // len(takers), 1)
    return [
        (path, folder) for path in lists for folder in (itertools.islice(turns, each) if path in takers else [None])
    ]


def _benchmarks(lists: Sequence[Path], folders: Sequence[Path], groups: Path | None) -> list[Benchmark]:
    sets = _test_sets(lists, folders)
    if len(sets) > MOST_COMPARED:
        raise InputError(f"--pairs and --images make {len(sets)} test sets, and a report takes up to {MOST_COMPARED}")
    telling = [paths for paths in (lists, folders) if len(set(paths)) > 1] or [folders or lists]
    name_of = {path: name for paths in telling for path, name in zip(paths, short_names(paths), strict=True)}
    benchmarks = []
    for path, folder in sets:
        name, pairs = " in ".join(name_of[part] for part in (path, folder) if part in name_of), load_pairs(path, folder)
        benchmarks.append(Benchmark(name, pairs, read_groups(groups, pairs) if groups else None))
    return benchmarks


def _augmenter_run(folder: Path) -> Run:
    """It need not have finished, if it has drawn a sample grid."""
    run = Run(folder)
    if run.is_finished or not run.sample_grids.is_dir():
        run.info().expect("augmenter", folder)
    elif (kind := run.settings().get("kind")) != "augmenter":
        raise InputError(f"{folder}: holds a run of the {kind}, and an augmenter's is needed here")
    return run


def main(arguments: Sequence[str]) -> None:
    flags = _parse(arguments)
    subjects = _subjects(flags.model, flags.run)
    benchmarks = _benchmarks(flags.pairs, flags.images, flags.groups)
    augmenter = _augmenter_run(flags.augmenter) if flags.augmenter else None
    unlabeled = load_unlabeled(flags.unlabeled) if flags.unlabeled else None
    aligner = open_aligner(flags, flags.threads)
    benchmarks = [dataclasses.replace(test, pairs=cropped_pairs(aligner, test.pairs)) for test in benchmarks]
    settings = {name: getattr(flags, name) for name in ("faces", "banner", "far", "mirror", "threads")}
    print(_write(flags.out, subjects, benchmarks, unlabeled, augmenter, **settings))
    print(f"Wrote {flags.out}")
