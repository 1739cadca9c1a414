"""An augmenter's run, from first weights to finished model."""

import logging
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from tfface.core.images import tile, to_uint8
from tfface.core.metadata import ModelInfo
from tfface.core.options import STYLE_SIZE
from tfface.data.sources.faces import FaceSet
from tfface.evaluation.style_gap import style_gaps
from tfface.methods.augmenter import AugmenterMethod
from tfface.models import Generator
from tfface.models.storage import plain_copy, save_model
from tfface.training.devices import Devices, Report, Training
from tfface.training.jobs import AugmenterJob
from tfface.training.sample_grids import report_grid, spread
from tfface.training.style_fit import fit_styles

log = logging.getLogger(__name__)

GRID_FACES = 6
GRID_STYLES = 9
FIT_FACES = 500
_GAP_BATCH = 25


def draw_grid(generator: keras.Model, labeled: FaceSet, unlabeled: FaceSet) -> np.ndarray:
    """Each row is a labeled face, then that face in each column's style. The last is real unlabeled faces."""
    styles = np.random.default_rng(0).standard_normal((GRID_STYLES, STYLE_SIZE), np.float32)
    rows = []
    for face in spread(labeled, GRID_FACES):
        copies = np.repeat(face[None], GRID_STYLES, axis=0).astype(np.float32)
        rows.append([face, *to_uint8(np.asarray(generator([copies, styles])))])
    return tile(np.array([*rows, spread(unlabeled, GRID_STYLES + 1)]))


def _log_style_gaps(forward: Callable[..., Any], labeled: FaceSet, unlabeled: FaceSet) -> None:
    clean, target = (spread(faces, min(len(faces), FIT_FACES)) for faces in (labeled, unlabeled))
    styles = np.random.default_rng(0).standard_normal((len(clean), STYLE_SIZE), np.float32)
    cuts = range(_GAP_BATCH, len(clean), _GAP_BATCH)
    augmented = map(forward, np.split(clean.astype(np.float32), cuts), np.split(styles, cuts))
    before, after = style_gaps(clean, target), style_gaps(to_uint8(np.concatenate(list(augmented))), target)
    gaps = ", ".join(f"{trait} {before[trait]:.2f} to {after[trait]:.2f}" for trait in before)
    log.info("Augmentation takes the gap to the unlabeled faces, in their standard deviations, from: %s", gaps)


def build_augmenter(job: AugmenterJob, devices: Devices) -> Training:
    batches = job.batches(devices.replicas)
    keras.utils.set_random_seed(job.loop.seed)
    with devices.scope():
        method = AugmenterMethod(job.options)

    def finished_generator() -> Generator:
        if not (job.options.fit_styles and job.options.reconstructs):
            return plain_copy(method.generator)
        clean, target = spread(job.labeled, FIT_FACES // 4), spread(job.unlabeled, FIT_FACES)
        return fit_styles(method.generator, method.style_encoder, clean, target)

    def report(step: int) -> Report:
        return report_grid(job.run, step, draw_grid(finished_generator(), job.labeled, job.unlabeled))

    def finish() -> ModelInfo:
        generator = finished_generator()
        _log_style_gaps(devices.forward(generator), job.labeled, job.unlabeled)
        return save_model(generator, job.run.model)

    unreadable = (job.labeled.unreadable, job.unlabeled.unreadable)
    return Training(job, method, batches, report, finish, unreadable)
