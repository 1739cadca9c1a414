"""An embedder's run, from first weights to finished model."""

import collections
import dataclasses
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras
import numpy as np

from tfface.core.errors import first_few
from tfface.core.images import as_face, read_face
from tfface.core.metadata import ModelInfo
from tfface.core.options import FACE_SIZE, IMPORTED
from tfface.core.progress import progress_bar
from tfface.core.runs import Run
from tfface.core.vectors import normalise
from tfface.data.batches.selection import Augment, with_camera
from tfface.data.protocols.pairs import Pairs
from tfface.data.sources.faces import FaceSet
from tfface.evaluation.verification import measure_threshold, verify
from tfface.methods.embedder import EmbedderMethod
from tfface.models.storage import load_model, plain_copy, save_model
from tfface.runtime.camera import Camera
from tfface.training.devices import Devices, Report, Table, Training
from tfface.training.jobs import EmbedderJob

log = logging.getLogger(__name__)

INFERENCE_BATCH = 64
FACES_A_CLASS_MEAN = 8
# Past this many faces in all, each person gets fewer, down to one.
_FACES_FOR_MEANS = 100_000


def face_forward(devices: Devices, backbone: keras.Model) -> Callable[..., Any]:
    """Takes faces of FACE_SIZE, which an imported network's own size need not be."""
    forward, side = devices.forward(backbone), backbone.input_shapes["image"][0]
    if side == FACE_SIZE:
        return forward
    return lambda faces: forward(np.array([as_face(face.astype(np.uint8), side) for face in faces], np.float32))


def embed_faces(forward: Callable[..., Any], faces: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    faces = iter(faces)
    while batch := list(itertools.islice(faces, INFERENCE_BATCH)):
        yield from np.asarray(forward(np.array(batch, np.float32)))


def _embed_pairs(forward: Callable[..., Any], pairs: Pairs) -> np.ndarray:
    """Faces are not mirrored, just as in `tfface compare`."""
    return np.array(list(embed_faces(forward, (read_face(image, FACE_SIZE) for image in pairs.images))))


def class_means(forward: Callable[..., Any], faces: FaceSet, size: int) -> np.ndarray:
    """Each person's mean direction under a model, from a few of their faces."""
    order = np.argsort(faces.labels, kind="stable")
    rank = np.arange(len(order)) - np.searchsorted(faces.labels[order], faces.labels[order])
    chosen = order[rank < np.clip(_FACES_FOR_MEANS // len(faces.people), 1, FACES_A_CLASS_MEAN)]
    labels: collections.deque[int] = collections.deque()

    def readable() -> Iterator[np.ndarray]:
        for index in progress_bar("class means", len(chosen), "face", iterable=chosen, delay=1):
            if (pixels := faces.try_read(index)) is not None:
                labels.append(faces.labels[index])
                yield pixels

    # A person with no readable face still needs a direction.
    sums = np.random.default_rng(0).standard_normal((len(faces.people), size), np.float32) * 1e-6
    for embedding in embed_faces(forward, readable()):
        sums[labels.popleft()] += normalise(embedding)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def _with_threshold(info: ModelInfo, embeddings: np.ndarray, pairs: Pairs, far: float) -> ModelInfo:
    threshold = measure_threshold(pairs.impostor_cosines(embeddings), far)
    if threshold is None:
        log.warning("Too few validation faces to measure a threshold at FAR %g; `compare` will give none", far)
        return info
    return dataclasses.replace(info, threshold=threshold, far=far)


def _frozen(augmenter: Run, devices: Devices) -> Augment:
    stored = augmenter.info().camera
    camera = Camera.from_text(stored, augmenter.path) if stored else None
    return with_camera(devices.forward(load_model(augmenter.model)), camera)


def build_embedder(job: EmbedderJob, devices: Devices) -> Training:
    options, pairs = job.options, job.validation
    # Inside the step, the augmenter would have to run on every batch, and its camera cannot run at all.
    cached = job.augmenter and (options.reuse > 1 or options.augment_from > 0 or job.augmenter.info().camera)
    augment = _frozen(job.augmenter, devices) if job.augmenter and cached else None
    batches = job.batches(devices.replicas, devices.tuning.on_gpu, augment)
    with devices.scope():
        augmenter = load_model(job.augmenter.model) if job.augmenter and not cached else None
        # After the augmenter, so that every row of an ablation starts from the same backbone.
        keras.utils.set_random_seed(job.loop.seed)
        imported = load_model(job.init.model) if job.init and options.backbone == IMPORTED else None
        method = EmbedderMethod(options, len(job.labeled.people), bool(job.unlabeled), augmenter, imported)
    forward, shape = face_forward(devices, method.backbone), (len(job.labeled.people), options.embedding_size)

    def first_centres() -> np.ndarray:
        if job.init:
            # Random centres would call every embedding wrong, and the first steps would wreck the backbone.
            return class_means(forward, job.labeled, options.embedding_size)
        return np.random.default_rng(job.loop.seed).standard_normal(shape, np.float32) * 0.01

    if not job.run.checkpoint.exists():
        if job.init:
            method.backbone.set_weights(load_model(job.init.model).get_weights())
        if not options.class_share:
            method.head.centres.assign(first_centres())

    def report(_step: int) -> Report:
        if pairs is None:
            return {}
        return {"accuracy": verify(_embed_pairs(forward, pairs), pairs.indices, pairs.same, pairs.folds).accuracy}

    def finish() -> ModelInfo:
        trained_on = job.earlier.plus(*filter(None, (job.labeled, job.unlabeled)))
        trained_on.save(job.run.trained_on)
        model = plain_copy(method.backbone)
        info = save_model(model, job.run.model)
        if pairs is None:
            return info
        # Only a run that version 1 began can get this far with such pairs.
        if seen := trained_on.seen_in(pairs):
            log.warning("The validation scores flatter, and set no threshold: it was trained on %s", first_few(seen))
            return info
        return _with_threshold(info, _embed_pairs(face_forward(devices, model), pairs), pairs, options.far)

    unreadable = tuple(faces.unreadable for faces in (job.labeled, job.unlabeled) if faces)
    centres = Table("centres", "embedder", shape, first_centres) if options.class_share else None
    return Training(job, method, batches, report, finish, unreadable, centres)
