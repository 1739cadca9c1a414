"""Builds any kind of job."""

from tfface.training.adaptation import build_adaptation
from tfface.training.augmenter import build_augmenter
from tfface.training.devices import Devices, Training
from tfface.training.embedder import build_embedder
from tfface.training.jobs import AdaptJob, AugmenterJob, EmbedderJob, Job, ViewJob
from tfface.training.views import build_views


def build(job: Job, devices: Devices) -> Training:
    match job:
        case AdaptJob():
            return build_adaptation(job, devices)
        case AugmenterJob():
            return build_augmenter(job, devices)
        case EmbedderJob():
            return build_embedder(job, devices)
        case ViewJob():
            return build_views(job, devices)
