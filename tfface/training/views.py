"""A view generator's run, from first weights to finished model."""

import dataclasses

import keras
import numpy as np

from tfface.core.metadata import ModelInfo
from tfface.evaluation.views import view_grid
from tfface.methods.views import ViewMethod
from tfface.models.storage import plain_copy, save_model
from tfface.training.devices import Devices, Report, Training
from tfface.training.jobs import ViewJob
from tfface.training.sample_grids import report_grid, spread

GRID_IMAGES = 6


def build_views(job: ViewJob, devices: Devices) -> Training:
    data, batches = job.data, job.batches(devices.replicas)
    keras.utils.set_random_seed(job.loop.seed)
    with devices.scope():
        method = ViewMethod(job.options, len(data.images.people), len(data.view_names))
    forward = devices.forward(method.generator)
    # A frontal face is never mirrored first.
    shown = (
        data.images
        if data.yaws is None
        else data.images.subset(np.argsort(abs(data.yaws))[: 10 * GRID_IMAGES].tolist())
    )

    def report(step: int) -> Report:
        return report_grid(job.run, step, view_grid(forward, spread(shown, GRID_IMAGES), len(data.view_names)))

    def finish() -> ModelInfo:
        info = save_model(plain_copy(method.generator), job.run.model)
        return dataclasses.replace(info, views=list(data.view_names), turns_crops=data.yaws is not None or None)

    return Training(job, method, batches, report, finish, (data.images.unreadable,))
