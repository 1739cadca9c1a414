"""Checks what a run is given before TensorFlow loads, and hands the job to the devices."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfface.core.errors import InputError, require_extra
from tfface.core.options import IMPORTED, EmbedderOptions, LoopOptions
from tfface.core.quiet import start_tensorflow
from tfface.core.runs import Run
from tfface.data.protocols.pairs import Pairs, load_pairs
from tfface.data.sources.faces import FaceSet
from tfface.data.sources.files import check_source
from tfface.runtime.cropper import Cropper
from tfface.training.cluster import read_cluster
from tfface.training.jobs import EmbedderJob, Job, ViewJob
from tfface.workflows.common import check_output, check_outside
from tfface.workflows.photos import ALIGN_FIRST, require_cropped_set, require_crops
from tfface.workflows.recipes import NETWORK_SHAPE, Recipe
from tfface.workflows.validation import Split

log = logging.getLogger(__name__)


def check_sources(out: Path, *sources: Path) -> None:
    check_output(out)
    for source in sources:
        check_source(source)
        check_outside(out, source)


def check_crops(checker: Cropper, run: Run, pairs: Pairs | None, *sets: FaceSet | None) -> None:
    """A run that has started goes on with the faces that it has."""
    if not run.is_started:
        remedy = f"{ALIGN_FIRST} or `tfface pipeline --align`"
        for faces in sets:
            require_cropped_set(checker, faces, remedy)
        require_crops(checker, pairs.images if pairs else [], remedy)


def finished_augmenter(folder: Path | None) -> Run | None:
    if folder:
        Run(folder).info().expect("augmenter", folder)
    return Run(folder) if folder else None


def validation_pairs(pairs: Path | None, images: Path | None) -> Pairs | None:
    if images and not pairs:
        raise InputError("--images needs --pairs")
    return load_pairs(pairs, images) if pairs else None


def embedder_options(recipe: Recipe, init: Path | None, given: Mapping[str, Any]) -> EmbedderOptions:
    """With `init`, the network is that run's, whatever the recipe says."""
    options = recipe.read(EmbedderOptions)
    if not init:
        if options.backbone == IMPORTED:
            raise InputError(f"--backbone={IMPORTED} needs --init, with the run that `tfface import` made")
        return options
    network: dict[str, Any] = dict(
        zip(NETWORK_SHAPE, (Run(init).backbone(), Run(init).info().embedding_size), strict=True)
    )
    for name, value in network.items():
        if given.get(name, value) != value:
            raise InputError(f"{init}: its {name} is {value}, which fine-tuning keeps; leave out --{name}")
    return dataclasses.replace(options, **network)


def embedder_job(
    run: Run, recipe: Recipe, options: EmbedderOptions, split: Split, augmenter: Run | None, init: Path | None
) -> EmbedderJob:
    """Leaves out the inputs that no loss uses, and checks the rest."""
    if options.consistency_weight and not (split.unlabeled and options.unlabeled_share):
        raise InputError("--consistency_weight needs --unlabeled, and an --unlabeled_share above 0")
    if options.handwritten and augmenter:
        raise InputError("--handwritten takes the augmenter's place; leave out --augmenter")
    job = EmbedderJob(
        run,
        options,
        recipe.read(LoopOptions),
        split.labeled,
        split.unlabeled if options.uses_unlabeled else None,
        augmenter if options.augmented_share else None,
        split.pairs,
        Run(init) if init else None,
        split.earlier,
        recipe.name,
    )
    return checked(job)


def _is_synchronized(job: Job) -> bool:
    return isinstance(job, EmbedderJob | ViewJob) and job.options.sync_batch_norm


def checked[JobT: Job](job: JobT) -> JobT:
    """Raises what training would raise about the devices, the batch or the folder."""
    if _is_synchronized(job) and (job.loop.accumulate > 1 or job.loop.xla == "on"):
        raise InputError("--sync_batch_norm works with neither --accumulate nor --xla=on")
    read_cluster()
    job.batches(job.loop.replicas or 1)
    job.run.check(job.plan())
    return job


def run_job(job: Job) -> None:
    """Trains it under TensorFlow, unless it has finished."""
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
