"""An embedder's run, from first weights to finished model."""

import dataclasses
import logging

import keras
import numpy as np

from tfface.data.pairs import Pairs
from tfface.evaluation.verification import measure_threshold, verify
from tfface.methods.embedder import EmbedderMethod
from tfface.models.storage import load_product, save_product
from tfface.models.tracing import trace
from tfface.options import FACE_SIZE
from tfface.runtime.images import read_face
from tfface.runtime.metadata import ModelInfo
from tfface.training.jobs import EmbedderJob
from tfface.training.loop import train
from tfface.training.strategy import make_strategy

log = logging.getLogger(__name__)

VALIDATION_BATCH = 64


class Validator:
    """Scores a backbone on pairs as it trains. Faces are not mirrored, just as in `tfface compare`."""

    def __init__(self, backbone: keras.Model, pairs: Pairs) -> None:
        self._pairs = pairs
        self._forward = trace(backbone)

    def _embed(self) -> np.ndarray:
        paths, embeddings = self._pairs.images, []
        for start in range(0, len(paths), VALIDATION_BATCH):
            faces = [read_face(path, FACE_SIZE) for path in paths[start : start + VALIDATION_BATCH]]
            embeddings.append(self._forward(np.array(faces, np.float32)))
        return np.concatenate(embeddings)

    def report(self, _step: int) -> dict[str, float]:
        pairs = self._pairs
        return {"accuracy": verify(self._embed(), pairs.indices, pairs.same, pairs.folds).accuracy}

    def add_threshold(self, info: ModelInfo, far: float) -> ModelInfo:
        threshold = measure_threshold(self._embed(), self._pairs.labels, far)
        if threshold is None:
            log.warning("Too few validation faces to measure a threshold at FAR %g; `compare` will give none", far)
            return info
        return dataclasses.replace(info, threshold=threshold, far=far)


def train_embedder(job: EmbedderJob) -> None:
    strategy = make_strategy(job.loop.replicas)
    batches = job.batches(strategy.num_replicas_in_sync)
    with strategy.scope():
        augmenter = load_product(job.augmenter.model) if job.augmenter else None
        # After the augmenter, so that every row of an ablation starts from the same backbone.
        keras.utils.set_random_seed(job.loop.seed)
        method = EmbedderMethod(job.options, len(job.labeled.people), bool(job.unlabeled), augmenter)
    validator = Validator(method.backbone, job.validation) if job.validation else None
    report = validator.report if validator else lambda _step: {}

    faults = [faces.unreadable for faces in (job.labeled, job.unlabeled) if faces]
    with job.run.claim(job.plan(), *faults):
        train(method, batches, job.options.steps, strategy=strategy, run=job.run, options=job.loop, report=report)
        info = save_product(method.backbone, job.run.model)
        job.run.finish(validator.add_threshold(info, job.options.far) if validator else info)
