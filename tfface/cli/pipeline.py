"""`tfface pipeline`."""

import logging
import shlex
from collections.abc import Sequence
from pathlib import Path

from tfface.cli import train
from tfface.cli.common import check_output, open_model
from tfface.cli.evaluate import embed_pairs, score_pairs
from tfface.cli.export import export_run
from tfface.cli.flags import Flags
from tfface.cli.recipes import apply_recipe, declare_config, find_flag
from tfface.data.faces import load_labeled, load_unlabeled
from tfface.data.synthetic import write_sample_set
from tfface.errors import InputError, require_extra
from tfface.export.options import ExportOptions
from tfface.options import AugmenterOptions, EmbedderOptions, LoopOptions
from tfface.runs import Run
from tfface.runtime.embedder import Embedder
from tfface.training.jobs import AugmenterJob, EmbedderJob

log = logging.getLogger(__name__)

_AUGMENTER_PREFIX = "augmenter_"
_SYNTHETIC = "SYNTHETIC: drawn faces show that everything runs, and say nothing about accuracy on people."


def _parse(arguments: Sequence[str]) -> Flags:
    flags = Flags(
        "tfface pipeline [--labeled=DIR --unlabeled=DIR] [--pairs=FILE --images=DIR] --out=DIR",
        "Trains an augmenter and an embedder, exports a .tflite and evaluates it. Without data it runs the "
        "`demo` recipe on drawn faces. Flags that start with augmenter_ are the augmenter's.",
    )
    train.declare_embedder_inputs(flags, labeled_required=False)
    flags.path("out", "The folder for all results. The same command resumes it.", required=True)
    declare_config(flags, "embedder")
    flags.options(EmbedderOptions)
    flags.options(AugmenterOptions, _AUGMENTER_PREFIX)
    flags.options(LoopOptions)
    is_demo = not (find_flag(arguments, "labeled") or "--help" in arguments)
    prefixes = {"embedder": "", "augmenter": _AUGMENTER_PREFIX}
    apply_recipe(flags, arguments, prefixes, "demo" if is_demo else train.embedder_recipe(arguments))
    flags.parse(arguments)
    if not flags.labeled and (flags.unlabeled or flags.pairs):
        raise InputError("--unlabeled and --pairs need --labeled; give none of them for the demo")
    require_extra("train", "The pipeline")
    check_output(flags.out)
    return flags


def _plan(flags: Flags, arguments: Sequence[str]) -> tuple[AugmenterJob | None, EmbedderJob]:
    """Checks both runs before either starts."""
    options, loop = train.read_embedder_options(flags, arguments), flags.read(LoopOptions)
    augmenter_options = flags.read(AugmenterOptions, _AUGMENTER_PREFIX)
    augmenter, pairs = train.check_embedder_inputs(flags)
    labeled_folders, unlabeled_folders = flags.labeled, flags.unlabeled
    if not labeled_folders:
        log.info("No --labeled was given, so the data is %s", _SYNTHETIC)
        labeled_folders, unlabeled_folders = ([folder] for folder in write_sample_set(flags.out / "drawn_faces"))

    labeled, pairs = train.split_validation(load_labeled(labeled_folders), pairs, options.holdout)
    if pairs is None:
        raise InputError(
            "nothing to evaluate on: give --pairs and --images, or a --holdout above 0 with at least four "
            "people, two of whom have two faces"
        )
    unlabeled = load_unlabeled(unlabeled_folders) if unlabeled_folders else None
    first = None
    if unlabeled and options.augmented_share and not (augmenter or options.handwritten):
        augmenter = Run(flags.out / "augmenter")
        first = train.checked(AugmenterJob(augmenter, augmenter_options, loop, labeled, unlabeled))
    run = Run(flags.out / "embedder")
    return first, train.embedder_job(run, options, loop, labeled, unlabeled, augmenter, pairs, flags.init)


def _summary(job: EmbedderJob, model: Path, evaluation: Path, faces: Sequence[str], is_demo: bool) -> str:
    made = {model: "the embedder, checked against its Keras model", job.run.path: "its run, with TensorBoard logs"}
    if job.augmenter:
        made[job.augmenter.sheets] = "the augmenter's sample sheets"
    made[evaluation] = "metrics.json and roc.png"
    width = max(len(str(path)) for path in made)
    commands = [
        ["compare", f"--model={model}", *faces],
        ["embed", f"--model={model}", f"--images={Path(faces[0]).parent}", f"--out={model.parent / 'faces.npz'}"],
    ]
    if is_demo:
        commands.append(["pipeline", "--labeled=YOUR_PEOPLE", "--unlabeled=YOUR_FACES", "--out=runs/mine"])
    return "\n".join(
        [
            *([_SYNTHETIC] if is_demo else []),
            "\nMade:",
            *(f"  {path!s:<{width}}  {what}" for path, what in made.items()),
            "\nNext:",
            *(f"  tfface {shlex.join(command)}" for command in commands),
        ]
    )


def main(arguments: Sequence[str]) -> None:
    flags = _parse(arguments)
    augmenter_job, job = _plan(flags, arguments)
    if augmenter_job:
        train.run_job(augmenter_job)
    train.run_job(job)

    model, evaluation, pairs = flags.out / "embedder.tflite", flags.out / "evaluation", job.validation
    assert pairs is not None
    log.info("%s", export_run(job.run, ExportOptions(), model))
    table = score_pairs(embed_pairs(open_model(Embedder, model), pairs), pairs, evaluation)
    print(f"{model} on {flags.pairs or f'{len(set(pairs.people))} people set aside from training'}:\n{table}")
    example = [pairs.images[index] for index in pairs.indices[0]]
    print(_summary(job, model, evaluation, example, is_demo=not flags.labeled))
