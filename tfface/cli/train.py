"""`tfface train augmenter`, `embedder` and `views`."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from tfface.cli.common import check_output, check_outside
from tfface.cli.flags import Flags
from tfface.cli.recipes import apply_recipe, declare_config, find_flag
from tfface.core.errors import InputError, first_few, require_extra
from tfface.core.images import read_face
from tfface.core.options import FACE_SIZE, AugmenterOptions, EmbedderOptions, LoopOptions, Options, ViewOptions
from tfface.core.quiet import start_tensorflow
from tfface.core.runs import Run
from tfface.core.threads import count_cores
from tfface.data.protocols.holdout import set_aside
from tfface.data.protocols.pairs import Pairs, load_pairs
from tfface.data.sources.faces import FaceSet, load_labeled, load_unlabeled
from tfface.data.sources.files import check_source
from tfface.data.sources.views import load_views
from tfface.training.cluster import read_cluster
from tfface.training.jobs import AugmenterJob, EmbedderJob, Job, ViewJob

log = logging.getLogger(__name__)

_MOST_PATHS_COMPARED = 2_000_000

JobT = TypeVar("JobT", bound=Job)


def declare_embedder_inputs(flags: Flags, *, labeled_required: bool) -> None:
    flags.path(
        "labeled",
        "A folder with one folder of faces a person, a CSV list, or a .rec.",
        required=labeled_required,
        repeats=True,
    )
    flags.path("unlabeled", "Faces from where the model will serve, in the same forms.", repeats=True)
    flags.path("augmenter", "A finished run of `tfface train augmenter`.")
    flags.path("init", "A finished or imported run to fine-tune. The recipe is then `finetune`.")
    flags.path("pairs", "Pairs to validate on, as `evaluate pairs` takes them. Without them, people are set aside.")
    flags.path("images", "The folder of the faces that --pairs names.")


def _check_face_folders(flags: Flags) -> None:
    for folder in (*flags.labeled, *flags.unlabeled):
        check_source(folder)
        check_outside(flags.out, folder)


def check_embedder_inputs(flags: Flags) -> tuple[Run | None, Pairs | None]:
    """The checks that take no time whatever the size of the data: returns --augmenter and --pairs."""
    _check_face_folders(flags)
    augmenter = Run(flags.augmenter) if flags.augmenter else None
    if augmenter:
        augmenter.info().expect("augmenter", augmenter.path)
    if flags.images and not flags.pairs:
        raise InputError("--images needs --pairs")
    return augmenter, load_pairs(flags.pairs, flags.images) if flags.pairs else None


def read_embedder_options(flags: Flags, arguments: Sequence[str]) -> EmbedderOptions:
    """With --init, the network is that run's, whatever the recipe says."""
    options = flags.read(EmbedderOptions)
    if not flags.init:
        return options
    init = Run(flags.init)
    network: dict[str, Any] = {"backbone": init.backbone(), "embedding_size": init.info().embedding_size}
    for name, value in network.items():
        if find_flag(arguments, name) and getattr(options, name) != value:
            raise InputError(f"{init.path}: its {name} is {value}, which fine-tuning keeps; leave out --{name}")
    return dataclasses.replace(options, **network)


def split_validation(labeled: FaceSet, pairs: Pairs | None, holdout: float) -> tuple[FaceSet, Pairs | None]:
    """Returns the faces to train on, and the user's pairs or else pairs of people set aside."""
    if pairs is None:
        labeled, pairs = set_aside(labeled, holdout)
        if pairs:
            log.info("Set %d people aside for validation", len(set(pairs.people)))
        elif holdout:
            log.warning("Too few people have two faces or more to set any aside: there is no validation")
        return labeled, pairs
    for path in pairs.images:
        read_face(path, FACE_SIZE)
    if seen := sorted(set(pairs.people) & set(labeled.people)):
        log.warning("Scores will flatter the model: --pairs has people it trains on: %s", first_few(seen))
    elif not pairs.people and len(labeled) <= _MOST_PATHS_COMPARED:
        named = {os.path.abspath(str(image)) for image in pairs.images}
        if seen := sorted(named.intersection(map(os.path.abspath, labeled.paths))):
            log.warning("Scores will flatter the model: --pairs has images it trains on: %s", first_few(seen))
    return labeled, pairs


def embedder_job(
    run: Run,
    options: EmbedderOptions,
    loop: LoopOptions,
    labeled: FaceSet,
    unlabeled: FaceSet | None,
    augmenter: Run | None,
    validation: Pairs | None,
    init: Path | None,
) -> EmbedderJob:
    """Leaves out the inputs that no loss uses, and checks the rest."""
    if options.consistency_weight and not (unlabeled and options.unlabeled_share):
        raise InputError("--consistency_weight needs --unlabeled, and an --unlabeled_share above 0")
    if options.handwritten and augmenter:
        raise InputError("--handwritten takes the augmenter's place; leave out --augmenter")
    unlabeled = unlabeled if options.uses_unlabeled else None
    augmenter = augmenter if options.augmented_share else None
    return checked(
        EmbedderJob(run, options, loop, labeled, unlabeled, augmenter, validation, Run(init) if init else None)
    )


def _is_synchronized(job: Job) -> bool:
    return not isinstance(job, AugmenterJob) and job.options.sync_batch_norm


def checked(job: JobT) -> JobT:
    """Raises what training would raise about the devices, the batch or the folder."""
    if _is_synchronized(job) and (job.loop.accumulate > 1 or job.loop.xla == "on"):
        raise InputError("--sync_batch_norm works with neither --accumulate nor --xla=on")
    read_cluster()
    job.batches(job.loop.replicas or 1)
    job.run.check(job.plan())
    return job


def run_job(job: Job) -> None:
    if job.run.is_finished:
        job.run.check(job.plan())
        log.info("%s has already finished", job.run.path)
        return
    require_extra("train", "Training")
    log.info("%s: %s", job.run.path, job.describe())
    start_tensorflow()
    from tfface.training.builds import build
    from tfface.training.strategy import TensorFlowDevices

    devices = TensorFlowDevices(job.loop, _is_synchronized(job))
    devices.train(build(job, devices))


def _parse(flags: Flags, arguments: Sequence[str], network: str, options: type[Options]) -> None:
    flags.path("out", "The run's folder. The same command resumes it.", required=True)
    declare_config(flags, network)
    flags.options(options)
    flags.options(LoopOptions)
    apply_recipe(flags, arguments, {network: ""})
    flags.parse(arguments)
    check_output(flags.out)


def plan_augmenter(arguments: Sequence[str]) -> AugmenterJob:
    flags = Flags(
        "tfface train augmenter --labeled=PATH --unlabeled=PATH --out=RUN",
        "Trains a network that gives clean faces the blur, colour and light of the unlabeled ones.",
    )
    flags.path(
        "labeled",
        "Clean faces: a folder, a CSV list or a .rec. Who they are does not matter here.",
        required=True,
        repeats=True,
    )
    flags.path("unlabeled", "The faces whose styles to learn.", required=True, repeats=True)
    _parse(flags, arguments, "augmenter", AugmenterOptions)
    options, loop = flags.read(AugmenterOptions), flags.read(LoopOptions)
    _check_face_folders(flags)
    return checked(
        AugmenterJob(Run(flags.out), options, loop, load_unlabeled(flags.labeled), load_unlabeled(flags.unlabeled))
    )


def share_cores_for_augmenter() -> None:
    """Its images pass through small operations side by side, which go faster on a core each than on shared ones.

    TensorFlow fixes this once a process, so a pipeline, whose time is mostly the embedder's, goes without.
    """
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", str(max(count_cores() // 2, 1)))


def augmenter(arguments: Sequence[str]) -> None:
    share_cores_for_augmenter()
    run_job(job := plan_augmenter(arguments))
    print(f"Trained {job.run.path}. Look at the sample grids in {job.run.sample_grids}")


def plan_embedder(arguments: Sequence[str]) -> EmbedderJob:
    flags = Flags(
        "tfface train embedder --labeled=PATH [--unlabeled=PATH] [--augmenter=RUN] [--init=RUN] --out=RUN",
        "Trains an embedder. --unlabeled adds domain alignment (DA), and --augmenter learned augmentation (AN).",
    )
    declare_embedder_inputs(flags, labeled_required=True)
    _parse(flags, arguments, "embedder", EmbedderOptions)
    options, loop = read_embedder_options(flags, arguments), flags.read(LoopOptions)
    trained_augmenter, pairs = check_embedder_inputs(flags)
    labeled, pairs = split_validation(load_labeled(flags.labeled), pairs, options.holdout)
    unlabeled = load_unlabeled(flags.unlabeled) if flags.unlabeled else None
    return embedder_job(Run(flags.out), options, loop, labeled, unlabeled, trained_augmenter, pairs, flags.init)


def embedder(arguments: Sequence[str]) -> None:
    run_job(job := plan_embedder(arguments))
    print(f"Trained {job.run.path}. Next: tfface export --model={job.run.path} --out=embedder.tflite")


def plan_views(arguments: Sequence[str]) -> ViewJob:
    flags = Flags(
        "tfface train views --data=PATH --out=RUN",
        "Trains a generator that shows a person or object from other sides. Test identities are left out.",
    )
    flags.path("data", "A manifest (path,identity,view), its folder, or a CompCars or Multi-PIE folder.", required=True)
    _parse(flags, arguments, "views", ViewOptions)
    options, loop = flags.read(ViewOptions), flags.read(LoopOptions)
    training, _ = load_views(flags.data, options.image_size)
    if len(training.images.people) < 2:
        raise InputError(f"{flags.data}: needs at least two training identities; has {len(training.images.people)}")
    return checked(ViewJob(Run(flags.out), options, loop, training))


def views(arguments: Sequence[str]) -> None:
    run_job(job := plan_views(arguments))
    data = job.data.images.roots[0]
    print(f"Trained {job.run.path}. Next: tfface evaluate views --model={job.run.path} --data={data}")
