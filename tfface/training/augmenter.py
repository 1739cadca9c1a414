"""An augmenter's run, from first weights to finished model."""

import keras
import numpy as np

from tfface.data.faces import FaceSet
from tfface.evaluation.plots import tile
from tfface.methods.augmenter import AugmenterMethod
from tfface.models import Generator
from tfface.models.storage import plain_copy, save_product
from tfface.options import STYLE_SIZE
from tfface.runtime.images import to_uint8
from tfface.training.devices import Devices, Report, Training
from tfface.training.jobs import AugmenterJob
from tfface.training.sheets import spread
from tfface.training.style_fit import fit_styles

SHEET_FACES = 6
SHEET_STYLES = 9
FIT_FACES = 500


def draw_sheet(generator: keras.Model, labeled: FaceSet, unlabeled: FaceSet) -> np.ndarray:
    """Each row is a labeled face, then that face in each column's style. The last is real unlabeled faces."""
    styles = np.random.default_rng(0).standard_normal((SHEET_STYLES, STYLE_SIZE), np.float32)
    rows = []
    for face in spread(labeled, SHEET_FACES):
        copies = np.repeat(face[None], SHEET_STYLES, axis=0).astype(np.float32)
        rows.append([face, *to_uint8(np.asarray(generator([copies, styles])))])
    return tile(np.array([*rows, spread(unlabeled, SHEET_STYLES + 1)]))


def build_augmenter(job: AugmenterJob, devices: Devices) -> Training:
    batches = job.batches(devices.replicas)
    keras.utils.set_random_seed(job.loop.seed)
    with devices.scope():
        method = AugmenterMethod(job.options)

    def product() -> Generator:
        if not (job.options.fit_styles and job.options.reconstructs):
            return plain_copy(method.generator)
        clean, target = spread(job.labeled, FIT_FACES // 4), spread(job.unlabeled, FIT_FACES)
        return fit_styles(method.generator, method.style_encoder, clean, target)

    def report() -> Report:
        return {"sheet": draw_sheet(product(), job.labeled, job.unlabeled)}

    unreadable = (job.labeled.unreadable, job.unlabeled.unreadable)
    return Training(job, method, batches, report, lambda: save_product(product(), job.run.model), unreadable)
