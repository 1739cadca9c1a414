"""An augmenter's run, from first weights to finished model."""

import dataclasses
import hashlib
import logging

import keras
import numpy as np

from tfface.core.images import tile, to_uint8
from tfface.core.metadata import ModelInfo
from tfface.core.options import STYLE_SIZE
from tfface.data.batches.selection import Augment, with_camera
from tfface.data.camera.fit import fit_camera, without_junk
from tfface.data.sources.faces import FaceSet
from tfface.evaluation.style_gap import style_gaps
from tfface.methods.augmenter import AugmenterMethod
from tfface.models import Generator
from tfface.models.storage import plain_copy, save_model
from tfface.runtime.camera import Camera
from tfface.training.devices import Devices, Report, Training
from tfface.training.jobs import AugmenterJob
from tfface.training.sample_grids import report_grid, spread
from tfface.training.style_fit import fit_styles

log = logging.getLogger(__name__)

GRID_FACES = 6
GRID_STYLES = 9
FIT_FACES = 500
_BATCH = 25


def draw_grid(augment: Augment, labeled: FaceSet, unlabeled: FaceSet) -> np.ndarray:
    """Each row is a labeled face, then that face in each column's style. The last is real unlabeled faces."""
    rows = [[face, *_augmented(augment, np.repeat(face[None], GRID_STYLES, 0))] for face in spread(labeled, GRID_FACES)]
    return tile(np.array([*rows, spread(unlabeled, GRID_STYLES + 1)]))


def _augmented(augment: Augment, faces: np.ndarray) -> np.ndarray:
    styles = np.random.default_rng(0).standard_normal((len(faces), STYLE_SIZE), np.float32)
    cuts = range(_BATCH, len(faces), _BATCH)
    return to_uint8(
        np.concatenate(list(map(augment, np.split(faces.astype(np.float32), cuts), np.split(styles, cuts))))
    )


def _log_style_gaps(augment: Augment, clean: np.ndarray, target: np.ndarray) -> None:
    before, after = style_gaps(clean, target), style_gaps(_augmented(augment, clean), target)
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
        clean = None if job.options.fit_camera else spread(job.labeled, FIT_FACES // 4)
        return fit_styles(method.generator, method.style_encoder, clean, spread(job.unlabeled, FIT_FACES))

    def report(step: int) -> Report:
        generator = finished_generator()
        grid = draw_grid(lambda *inputs: np.asarray(generator(list(inputs))), job.labeled, job.unlabeled)
        return report_grid(job.run, step, grid)

    def finish() -> ModelInfo:
        generator, camera = finished_generator(), None
        info, network = save_model(generator, job.run.model), devices.forward(generator)
        clean, target = (spread(faces, min(len(faces), FIT_FACES)) for faces in (job.labeled, job.unlabeled))
        if job.options.fit_camera:
            generated, seed = _augmented(network, clean), job.loop.seed
            stored = without_junk(fit_camera(generated, target, seed, fixed_pattern=False), generated, seed).to_text()
            model_id = hashlib.sha256((info.model_id + stored).encode()).hexdigest()[:16]
            info, camera = (
                dataclasses.replace(info, model_id=model_id, camera=stored),
                Camera.from_text(stored, job.run),
            )
            # The last grid shows what an embedder will get.
            report_grid(job.run, job.options.steps, draw_grid(with_camera(network, camera), job.labeled, job.unlabeled))
        _log_style_gaps(with_camera(network, camera), clean, target)
        return info

    unreadable = (job.labeled.unreadable, job.unlabeled.unreadable)
    return Training(job, method, batches, report, finish, unreadable)
