"""Adapts a trained model to the user's cameras, with no labels."""

import dataclasses
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfface.core.errors import DivergedError, InputError, require_extra
from tfface.core.files import atomic
from tfface.core.folders import list_footage
from tfface.core.options import FACE_SIZE, AdaptOptions, LoopOptions
from tfface.core.outputs import Outputs
from tfface.core.pretrained import DEFAULT_MODEL
from tfface.core.quiet import start_tensorflow
from tfface.core.runs import Run, RunPlan
from tfface.core.video import is_video
from tfface.data.protocols.pairs import pairs_of_people
from tfface.data.sources.faces import digest_files
from tfface.evaluation.review import Review
from tfface.evaluation.verification import format_table
from tfface.report.page import Benchmark, Report, render_review
from tfface.runtime.cropper import Cropper, size_of
from tfface.runtime.embedder import Embedder
from tfface.runtime.scanner import Scanner
from tfface.runtime.survey import sample
from tfface.training.cluster import read_cluster
from tfface.training.jobs import AdaptJob
from tfface.workflows import planning
from tfface.workflows.adapt_job import Preparation
from tfface.workflows.common import check_output, check_outside, open_aligner, open_model
from tfface.workflows.export import export_model
from tfface.workflows.import_weights import open_run
from tfface.workflows.interface import workflow
from tfface.workflows.keywords import Paths
from tfface.workflows.photos import cropped_pairs
from tfface.workflows.recipes import Recipe
from tfface.workflows.report_parts import Scorer, Subject, save_report

log = logging.getLogger(__name__)

MODEL, REPORT = "embedder.tflite", "report.html"


@dataclass(frozen=True)
class Adaptation:
    #: The file to use, and its run: the new model if it is better, and otherwise the old one.
    model: Path
    run: Run
    review: Review
    #: With labeled faces to test on, a sentence on the true change.
    findings: list[str]
    report: Path

    @property
    def improved(self) -> bool:
        return self.review.objection is None

    def table(self) -> str:
        files = f"Use --model={self.model}. The report is {self.report}"
        return "\n".join([format_table(self.review.rows()), *self.findings, self.review.verdict, files])


def _fingerprint(files: list[str]) -> str | None:
    return f"{len(files):,} files ({digest_files([Path(file).name for file in files], files)})" if files else None


def _folders_of_crops(paths: Paths, files: list[str]) -> tuple[Path, ...]:
    """An export can be checked on these. Photos and videos would have to be searched again."""
    are_crops = not any(map(is_video, files)) and all(size_of(file) == (FACE_SIZE,) * 2 for file in sample(files, 50))
    return tuple(filter(Path.is_dir, paths)) if are_crops else ()


def _train(job: AdaptJob) -> Review:
    try:
        planning.run_job(job)
    except DivergedError:
        return dataclasses.replace(job.review, failure="training diverged; try a lower learning_rate with a new --out")
    return Review.load(job.run.review)


def _report(review: Review, subjects: list[Subject], benchmark: Benchmark | None, path: Path) -> list[str]:
    if benchmark is None:
        with atomic(path) as draft:
            draft.write_bytes(render_review(review))
        return []
    entries = list(map(Scorer([benchmark], None, mirror=False).measure, subjects))
    return save_report(Report(entries, [benchmark], {}, mirror=False, review=review), path)


@workflow(AdaptOptions, LoopOptions)
def adapt(
    *,
    unlabeled: Paths,
    out: Path,
    model: Path | None = None,
    clean: Paths = (),
    pairs: Path | None = None,
    images: Path | None = None,
    align: bool | None = None,
    detector: Path | None = None,
    config: str | None = None,
    **options: Any,
) -> Adaptation:
    """Teaches a trained model your cameras from their footage. If that does not make it better, you get the old one.

    The new model stays in the old one's embedding space, so galleries need not be enrolled again.

    Args:
        unlabeled: The footage: crops, photos, videos, or folders of them.
        out: The folder for embedder.tflite, its run and the report. The same command resumes it.
        model: sface (the default), or a finished or imported run.
        clean: Good portraits of anyone, such as the gallery's, as crops or photos. They need no labels.
        pairs: Labeled pairs from your cameras, for the report's true figures. They are not trained on.
        images: The folder of the faces that `pairs` names, or else one folder a person.
        align: The images are photos, or with --noalign aligned crops. By default, only those of 112x112 are crops.
        detector: YuNet's .onnx file, to find faces with. By default it is downloaded once.
        config: A flagfile. Other options win over it.
        **options: Any other flag of `tfface adapt --help`, such as `steps` and `seed`.

    Returns:
        The `model` to use and its `run`, whether it was `improved`, the `review` that says why, and the `report`.

    Example:
        >>> tfface.adapt(unlabeled="footage", clean="people", out="runs/adapted").improved
    """
    require_extra("train", "Adapting")
    if read_cluster().size > 1:
        raise InputError("adapt runs on one machine; unset TF_CONFIG")
    check_output(out)
    for folder in filter(Path.is_dir, (*unlabeled, *clean)):
        check_outside(out, folder)
    files, clean_files = list_footage(unlabeled), list_footage(clean)
    outputs, run, name = Outputs(out, "adapt", [MODEL, REPORT]), Run(out / "embedder"), model or Path(DEFAULT_MODEL)
    recipe = Recipe(AdaptOptions, config, options, run)
    chosen, loop = recipe.read(AdaptOptions), recipe.read(LoopOptions)
    labeled = planning.validation_pairs(pairs, images) if pairs or not images else pairs_of_people(images)
    labeled = labeled and cropped_pairs(Cropper(align, detector), labeled)
    start_tensorflow()
    from tfface.training.strategy import reserve_devices

    reserve_devices(loop)
    old = open_run(name)
    old.info().expect("embedder", name)
    data = {"init": old.info().model_id, "unlabeled": _fingerprint(files), "clean": _fingerprint(clean_files)}
    data |= {"tested_on": labeled.fingerprint() if labeled else None, "align": str(align)}
    folders = _folders_of_crops(unlabeled, files)
    run.check(plan := RunPlan("adapted embedder", (chosen, loop), data, folders, recipe=recipe.name))

    if run.is_finished:
        review = Review.load(run.review)
    else:
        embedder = open_model(Embedder, name, align=False)
        scanner = Scanner(embedder, open_aligner(detector), align=align, keep=True)
        job = Preparation(run, chosen, loop, old, plan, embedder, scanner, labeled).prepare(files, clean_files)
        review = _train(job) if isinstance(job, AdaptJob) else job

    kept = old if review.objection else run
    with outputs.writing() as drafts:
        export = export_model(model=kept, out=drafts / MODEL, calibration=folders, align=False)
        log.info("%s", dataclasses.replace(export, path=out / MODEL).table())
        subjects = [Subject("the old model", name, None)]
        if review.gate:
            subjects.append(Subject("the adapted model", run.path if review.objection else export.path, run))
        benchmark = Benchmark((pairs or images or out).name, labeled) if labeled else None
        findings = _report(review, subjects, benchmark, drafts / REPORT)
    return Adaptation(out / MODEL, kept, review, findings, out / REPORT)
