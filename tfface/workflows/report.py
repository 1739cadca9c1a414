"""Reports on models side by side."""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Sequence
from pathlib import Path

from tfface.core.conventions import UnknownConventionError
from tfface.core.errors import InputError, require_extra
from tfface.core.metadata import ModelInfo
from tfface.core.pretrained import DEFAULT_MODEL, locate_model
from tfface.core.quiet import silenced
from tfface.core.runs import Run
from tfface.data.protocols.groups import read_groups
from tfface.data.protocols.pairs import is_bin, load_pairs
from tfface.data.sources.faces import load_unlabeled
from tfface.report.groups import DEFAULT_FAR
from tfface.report.page import MOST_COMPARED, Benchmark, Report
from tfface.runtime.cropper import Cropper
from tfface.runtime.engines import read_info
from tfface.runtime.engines.devices import Device
from tfface.workflows.common import check_output
from tfface.workflows.interface import workflow
from tfface.workflows.keywords import Paths
from tfface.workflows.photos import cropped_pairs, require_cropped_set
from tfface.workflows.report_parts import Scorer, Subject, augmenter_parts, save_report


def short_names(paths: Sequence[Path]) -> list[str]:
    """The shortest endings that tell the paths apart, so that the page says no more of the disk than it must."""
    parts = [Path(os.path.abspath(path)).parts for path in paths]
    depth = next(n for n in range(1, max(map(len, parts)) + 1) if len({p[-n:] for p in parts}) == len(set(parts)))
    return [Path(*path[-depth:]).as_posix() for path in parts]


def _run_beside(model: Path, info: ModelInfo) -> Run | None:
    """`pipeline` leaves the export beside its run."""
    for run in map(Run, sorted(model.parent.glob("*/"))):
        with contextlib.suppress(InputError, OSError):
            if run.is_finished and run.info().model_id == info.model_id:
                return run
    return None


def _subjects(models: Sequence[Path], input: str, run_folders: Sequence[Path]) -> list[Subject]:
    """Checks every model before any is scored, and pairs files with runs by the digest of their weights."""
    runs = {Run(folder).info().model_id: Run(folder) for folder in run_folders}
    subjects, unused = [], dict(runs)
    files, inputs = [*map(locate_model, models)] or [locate_model(None)], input.split("+") if input else []
    one_each = len(inputs) == len(files)
    for name, model in zip(short_names(models or [Path(DEFAULT_MODEL)]), files, strict=True):
        with silenced():
            try:
                info = read_info(model, own_input := (inputs.pop(0) or None) if one_each else None)
            except UnknownConventionError:
                if one_each or not inputs:
                    raise
                info = read_info(model, own_input := inputs.pop(0))
        info.expect("embedder", model)
        unused.pop(info.model_id, None)
        run = Run(model) if model.is_dir() else runs.get(info.model_id) or _run_beside(model, info)
        subjects.append(Subject(name, model, run, input=own_input))
    if inputs:
        raise InputError(f"no --model needs --input={inputs[0]}")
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


@workflow()
def write_report(
    *,
    pairs: Paths,
    out: Path,
    model: Paths = (),
    input: str = "",
    images: Paths = (),
    run: Paths = (),
    unlabeled: Paths = (),
    groups: Path | None = None,
    far: float = DEFAULT_FAR,
    augmenter: Path | None = None,
    faces: bool = False,
    banner: str = "",
    mirror: bool = True,
    threads: int = 0,
    device: Device = "auto",
    align: bool | None = None,
    detector: Path | None = None,
) -> list[str]:
    """Writes one self-contained HTML page of metrics, confidence intervals and plots.

    Each model after the first is compared with the first.

    Args:
        model: sface (the default), a run's folder, or a .tflite, .onnx or .engine file.
        input: How other people's files want their pixels: one for each that needs it, as in insightface+adaface.
        pairs: The pairs, in any form that `evaluate pairs` reads.
        out: The .html file to write.
        images: The folder of the faces that `pairs` names. Each is a test set.
        run: An exported model's run, for its loss curves, unless it is beside the file.
        unlabeled: Aligned faces from where the model will serve, for the histograms and t-SNE.
        groups: A CSV with the columns person or path, and group, for each group's error rates.
        far: The false-accept rate, over all pairs, that sets the groups' shared threshold.
        augmenter: An augmenter's run, for its loss curves.
        faces: Show the augmenter's latest sample grid. Nothing else on the page holds a face.
        banner: A line to show at the top of the page.
        mirror: Add the embedding of each face's mirror image.
        threads: Threads to infer with. 0 is one a core, up to 8.
        device: Where an .onnx model runs. auto is a GPU if onnxruntime has one.
        align: The images of `pairs` are photos, or with --noalign aligned crops. By default, their size and face tell.
        detector: YuNet's .onnx file, to find faces with. By default it is downloaded once.

    Returns:
        A sentence on each accuracy, or on each change in it.

    Example:
        >>> tfface.write_report(model=["runs/mine/embedder", "embedder.tflite"], pairs="pairs.csv", out="report.html")
    """
    if not 0 < far < 1:
        raise InputError(f"--far must be between 0 and 1; got {far:g}")
    for name, paths in {"model": model, "pairs": pairs, "images": images}.items():
        if len(paths) > MOST_COMPARED:
            raise InputError(f"--{name} may be given up to {MOST_COMPARED} times")
    require_extra("train", "The report")
    check_output(out, ".html", ".htm")
    subjects, benchmarks = _subjects(model, input, run), _benchmarks(pairs, images, groups)
    augmenter_run = _augmenter_run(augmenter) if augmenter else None
    footage = load_unlabeled(unlabeled, detector=detector) if unlabeled else None
    with silenced():
        sides = [read_info(subject.model, subject.input).input_size for subject in subjects]
    cropper = Cropper(align, detector, threads or None, sides)
    require_cropped_set(Cropper(None, detector, threads or None, sides) if align else cropper, footage)
    benchmarks = [dataclasses.replace(test, pairs=cropped_pairs(cropper, test.pairs)) for test in benchmarks]
    scorer = Scorer(benchmarks, footage, mirror)
    entries = [scorer.measure(subject, threads, device) for subject in subjects]
    return save_report(Report(entries, benchmarks, *augmenter_parts(augmenter_run, faces), banner, far, mirror), out)
