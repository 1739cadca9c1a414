"""`tfface pipeline`."""

import dataclasses
import logging
import shlex
from collections.abc import Sequence
from pathlib import Path

from tfface.cli import train
from tfface.cli.align import align_folder, declare_align, open_aligner
from tfface.cli.common import check_output, open_model
from tfface.cli.evaluate import cropped_pairs, embed_pairs, score_pairs
from tfface.cli.export import export_run
from tfface.cli.flags import Flags
from tfface.cli.recipes import apply_recipe, declare_config, find_flag
from tfface.cli.report import write_pipeline_report
from tfface.core.errors import InputError, require_extra
from tfface.core.images import Encoded
from tfface.core.options import AugmenterOptions, EmbedderOptions, LoopOptions
from tfface.core.runs import Run
from tfface.data.protocols.groups import Groups, read_groups
from tfface.data.sources.faces import FaceSet, load_labeled, load_unlabeled
from tfface.data.sources.files import is_image_folder
from tfface.data.sources.lists import LIST_SUFFIXES
from tfface.data.sources.synthetic import write_sample_set
from tfface.export.options import ExportOptions
from tfface.runtime.aligner import Aligner, Which
from tfface.runtime.embedder import Embedder
from tfface.training.cluster import read_cluster
from tfface.training.jobs import AugmenterJob, EmbedderJob

log = logging.getLogger(__name__)

_AUGMENTER_PREFIX = "augmenter_"
_SYNTHETIC = "SYNTHETIC: drawn faces show that everything runs, and say nothing about accuracy on people."


def _parse(arguments: Sequence[str]) -> Flags:
    flags = Flags(
        "tfface pipeline [--labeled=PATH --unlabeled=PATH] [--init=RUN] [--pairs=PATH --images=DIR] --out=DIR",
        "Trains an augmenter and an embedder, exports a .tflite, evaluates it and writes a report. Without data it "
        "runs the `demo` recipe on drawn faces. Flags that start with augmenter_ are the augmenter's.",
    )
    train.declare_embedder_inputs(flags, labeled_required=False)
    flags.path("out", "The folder for all results. The same command resumes it.", required=True)
    declare_align(flags)
    flags.path("groups", "A CSV with the columns person or path, and group, for each group's error rates.")
    flags.value("faces", True, "Show the augmenter's sample grid in the report. Nothing else there holds a face.")
    declare_config(flags, "embedder")
    flags.options(EmbedderOptions)
    flags.options(AugmenterOptions, _AUGMENTER_PREFIX)
    flags.options(LoopOptions)
    is_demo = not (find_flag(arguments, "labeled") or "--help" in arguments)
    prefixes = {"embedder": "", "augmenter": _AUGMENTER_PREFIX}
    apply_recipe(flags, arguments, prefixes, "demo" if is_demo else None)
    flags.parse(arguments)
    if not flags.labeled and (flags.unlabeled or flags.pairs or flags.init or flags.align):
        raise InputError("--unlabeled, --pairs, --init and --align need --labeled; give none of them for the demo")
    if read_cluster().size > 1 and (flags.align or not flags.labeled):
        raise InputError("with several workers, give --labeled faces that are aligned already")
    require_extra("train", "The pipeline")
    check_output(flags.out)
    return flags


@dataclasses.dataclass(frozen=True)
class _Plan:
    augmenter: AugmenterJob | None
    embedder: EmbedderJob
    unlabeled: FaceSet | None
    groups: Groups | None


def _crops(aligner: Aligner, sources: Sequence[Path], out: Path, faces: Which) -> list[Path]:
    """Each folder of photos gives way to a folder of its crops. A .rec holds crops already."""
    found = list(sources)
    for place, source in enumerate(sources):
        if source.is_file() and source.suffix.lower() in LIST_SUFFIXES:
            raise InputError(f"{source}: --align takes no list; run `tfface align` on its photos, and list the crops")
        if is_image_folder(source):
            found[place] = out.with_name(f"{out.name}{place + 1 if place else ''}")
            align_folder(aligner, source, found[place], faces)
    return found


def _plan(flags: Flags, arguments: Sequence[str]) -> _Plan:
    """Checks both runs before either starts."""
    options, loop = train.read_embedder_options(flags, arguments), flags.read(LoopOptions)
    augmenter_options = flags.read(AugmenterOptions, _AUGMENTER_PREFIX)
    augmenter, pairs = train.check_embedder_inputs(flags)
    groups = read_groups(flags.groups, pairs) if flags.groups and pairs else None
    labeled_sources, unlabeled_sources = flags.labeled, flags.unlabeled
    if aligner := open_aligner(flags):
        labeled_sources = _crops(aligner, labeled_sources, flags.out / "aligned/labeled", "main")
        unlabeled_sources = _crops(aligner, unlabeled_sources, flags.out / "aligned/unlabeled", "all")
        pairs = cropped_pairs(aligner, pairs) if pairs else None
    if not labeled_sources:
        log.info("No --labeled was given, so the data is %s", _SYNTHETIC)
        labeled_sources, unlabeled_sources = ([folder] for folder in write_sample_set(flags.out / "drawn_faces"))

    labeled, pairs = train.split_validation(load_labeled(labeled_sources), pairs, options.holdout)
    if pairs is None:
        raise InputError(
            "nothing to evaluate on: give --pairs and --images, or a --holdout above 0 with at least four "
            "people, two of whom have two faces"
        )
    if flags.groups and not flags.pairs:
        groups = read_groups(flags.groups, pairs)
    unlabeled = load_unlabeled(unlabeled_sources) if unlabeled_sources else None
    first = None
    if unlabeled and options.augmented_share and not (augmenter or options.handwritten):
        augmenter = Run(flags.out / "augmenter")
        first = train.checked(AugmenterJob(augmenter, augmenter_options, loop, labeled, unlabeled))
    run = Run(flags.out / "embedder")
    job = train.embedder_job(run, options, loop, labeled, unlabeled, augmenter, pairs, flags.init)
    return _Plan(first, job, unlabeled, groups)


def _summary(job: EmbedderJob, model: Path, made: dict[Path, str], is_demo: bool) -> str:
    assert job.validation is not None
    faces = [job.validation.images[index] for index in job.validation.indices[0]]
    first, second = ("faces/a.jpg", "faces/b.jpg") if isinstance(faces[0], Encoded) else map(str, faces)
    commands = [
        ["compare", f"--model={model}", first, second],
        ["embed", f"--model={model}", f"--images={Path(first).parent}", f"--out={model.parent / 'faces.npz'}"],
    ]
    if is_demo:
        commands.append(["pipeline", "--labeled=YOUR_PEOPLE", "--unlabeled=YOUR_FACES", "--out=runs/mine"])
    width = max(len(str(path)) for path in made)
    return "\n".join(
        [
            *([_SYNTHETIC] if is_demo else []),
            "\nMade:",
            *(f"  {path!s:<{width}}  {what}" for path, what in made.items()),
            "\nNext:",
            *(f"  tfface {shlex.join(command)}" for command in commands),
        ]
    )


def _deliver(flags: Flags, plan: _Plan) -> None:
    """Exports the finished embedder, and evaluates and reports on the exported file."""
    job, is_demo = plan.embedder, not flags.labeled
    model, evaluation, report = (flags.out / name for name in ("embedder.tflite", "evaluation", "report.html"))
    pairs = job.validation
    assert pairs is not None
    log.info("%s", export_run(job.run, ExportOptions(), model))
    embeddings = embed_pairs(open_model(Embedder, model), pairs)
    scored_on = str(flags.pairs or f"{len(set(pairs.people))} people set aside from training")
    print(f"{model} on {scored_on}:\n{score_pairs(embeddings, pairs, evaluation)}")
    findings = write_pipeline_report(
        report,
        model,
        job.run,
        pairs,
        plan.unlabeled,
        job.augmenter,
        embeddings=embeddings,
        before=flags.init,
        groups=plan.groups,
        pairs_name=flags.pairs.name if flags.pairs else scored_on,
        banner=_SYNTHETIC if is_demo else "",
        faces=flags.faces,
    )
    if flags.init:
        print(findings)

    made = {
        report: "the report: open it in a browser",
        model: "the embedder, checked against its Keras model",
        job.run.path: "its run, with TensorBoard logs",
        **({job.augmenter.sample_grids: "the augmenter's sample grids"} if job.augmenter else {}),
        evaluation: "metrics.json and roc.png",
    }
    print(_summary(job, model, made, is_demo))


def main(arguments: Sequence[str]) -> None:
    flags = _parse(arguments)
    plan = _plan(flags, arguments)
    if plan.augmenter:
        train.run_job(plan.augmenter)
    train.run_job(plan.embedder)
    if read_cluster().is_writer:
        _deliver(flags, plan)
