"""A view generator's run, from first weights to finished model."""

import dataclasses

import keras

from tfface.evaluation.views import view_grid
from tfface.methods.views import ViewMethod
from tfface.models.storage import save_product
from tfface.models.tracing import trace
from tfface.training.jobs import ViewJob
from tfface.training.loop import train
from tfface.training.sheets import spread, write_sheet
from tfface.training.strategy import make_strategy

SHEET_IMAGES = 6


def train_views(job: ViewJob) -> None:
    strategy, data = make_strategy(job.loop.replicas), job.data
    batches = job.batches(strategy.num_replicas_in_sync)
    keras.utils.set_random_seed(job.loop.seed)
    with strategy.scope():
        method = ViewMethod(job.options, len(data.images.people), len(data.view_names))
    forward = trace(method.generator)

    def report(step: int) -> dict[str, float]:
        write_sheet(job.run, step, view_grid(forward, spread(data.images, SHEET_IMAGES), len(data.view_names)))
        return {}

    with job.run.claim(job.plan(), data.images.unreadable):
        train(method, batches, job.options.steps, strategy=strategy, run=job.run, options=job.loop, report=report)
        job.run.finish(dataclasses.replace(save_product(method.generator, job.run.model), views=list(data.view_names)))
