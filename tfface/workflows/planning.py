"""Checks what a run is given before TensorFlow loads, and hands the job to the devices."""

import dataclasses
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from tfface.core.errors import InputError, first_few, require_extra
from tfface.core.images import read_face
from tfface.core.options import FACE_SIZE, EmbedderOptions
from tfface.core.quiet import start_tensorflow
from tfface.core.runs import Run
from tfface.data.protocols.holdout import set_aside
from tfface.data.protocols.pairs import Pairs, load_pairs
from tfface.data.sources.faces import FaceSet
from tfface.data.sources.files import check_source
from tfface.training.cluster import read_cluster
from tfface.training.jobs import AugmenterJob, EmbedderJob, Job
from tfface.workflows.common import check_output, check_outside
from tfface.workflows.recipes import NETWORK_SHAPE, Recipe

log = logging.getLogger(__name__)

_MOST_PATHS_COMPARED = 2_000_000

JobT = TypeVar("JobT", bound=Job)


def check_sources(out: Path, *sources: Path) -> None:
    check_output(out)
    for source in sources:
        check_source(source)
        check_outside(out, source)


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
        return options
    network: dict[str, Any] = dict(
        zip(NETWORK_SHAPE, (Run(init).backbone(), Run(init).info().embedding_size), strict=True)
    )
    for name, value in network.items():
        if given.get(name, value) != value:
            raise InputError(f"{init}: its {name} is {value}, which fine-tuning keeps; leave out --{name}")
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


def embedder_job(job: EmbedderJob) -> EmbedderJob:
    """Leaves out the inputs that no loss uses, and checks the rest."""
    options = job.options
    if options.consistency_weight and not (job.unlabeled and options.unlabeled_share):
        raise InputError("--consistency_weight needs --unlabeled, and an --unlabeled_share above 0")
    if options.handwritten and job.augmenter:
        raise InputError("--handwritten takes the augmenter's place; leave out --augmenter")
    unlabeled = job.unlabeled if options.uses_unlabeled else None
    augmenter = job.augmenter if options.augmented_share else None
    return checked(dataclasses.replace(job, unlabeled=unlabeled, augmenter=augmenter))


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
