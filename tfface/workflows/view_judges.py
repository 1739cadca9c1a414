"""Chooses and prepares what judges a view generator: an embedder for faces, and small classifiers for other things."""

import functools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from tfface.core.errors import InputError, first_few
from tfface.core.options import FACE_SIZE
from tfface.core.quiet import start_tensorflow
from tfface.core.runs import Run
from tfface.core.vectors import normalise
from tfface.data.sources.views import YAWS, ViewSet, layout_of, load_faces, load_views
from tfface.evaluation.face_views import FaceProtocol
from tfface.evaluation.foreground import without_backgrounds
from tfface.evaluation.views import Labeled, ViewProtocol, class_counts
from tfface.runtime.alignment import TEMPLATE, cut
from tfface.runtime.detector import Detector
from tfface.runtime.embedder import Embedder
from tfface.runtime.pose import landmarks_in, yaw_of
from tfface.runtime.survey import sample

log = logging.getLogger(__name__)

type Subject = Literal["auto", "faces", "objects"]

# All images are held in memory, the generated ones too.
_MOST_IMAGES_EACH = 64
_MOST_TRAINING_IMAGES = 5000
_USUAL_PEOPLE = 200


def _sample(data: ViewSet, identities: int | None, most_each: int) -> ViewSet:
    labels, rng = data.images.labels, np.random.default_rng(0)
    order = np.argsort(labels, kind="stable")
    # By name, so that the order of a manifest's lines changes no score.
    groups = [
        sorted(rows.tolist(), key=data.images.name) for rows in np.split(order, np.cumsum(np.bincount(labels))[:-1])
    ]
    groups = [group for group in groups if identities is None or len(group) > 1][:identities]
    return data.subset([int(i) for group in groups for i in rng.permutation(group)[:most_each]])


def split_for(run: Run, data: Path) -> tuple[ViewSet, ViewSet]:
    """(training, test). Of a folder of faces that the run did not train on, everyone is for the test."""
    info = run.info()
    info.expect("view generator", run.path)
    training, test = load_views(data, info.input_size)
    if list(test.view_names) != info.views:
        raise InputError(f"{data}: has the views {first_few(test.view_names, 20)}, which are not those of {run.path}")
    if training.images and run.settings()["data"] == training.images.fingerprint():
        return training, test
    log.warning("%s trained on other data: make sure that it never saw the test identities here", run.path)
    return training, test if test.yaws is None else load_faces(data)


def shows_faces(subject: Subject, data: Path, test: ViewSet, detector: Path | None) -> bool:
    if subject != "auto" or (layout := layout_of(data)) != "manifest":
        return subject == "faces" if subject != "auto" else layout != "CompCars"
    try:
        finder = Detector(detector)
    except InputError as error:
        raise InputError(f"{error}\nIf {data} shows no faces, --subject=objects needs no detector") from error
    images = [test.images.read(index)[0] for index in sample(range(len(test.images)), 30)]
    return 2 * sum(landmarks_in(finder, image) is not None for image in images) > len(images)


def object_protocol(training: ViewSet, test: ViewSet, classes: Sequence[int], steps: int, seed: int) -> ViewProtocol:
    classes = class_counts(test.images.labels, classes)
    start_tensorflow()
    from tfface.training.classifier import Classifier

    fit = without_backgrounds(functools.partial(Classifier, steps=steps, seed=seed))
    tested = Labeled(*_sample(test, max(classes), _MOST_IMAGES_EACH).read_all())
    each = -(-_MOST_TRAINING_IMAGES // max(len(training.images.people), 1))
    teaching = Labeled(*_sample(training, None, each).read_all()) if training.images else tested.where(np.arange(0))
    return ViewProtocol(teaching, tested, len(test.view_names), classes, fit)


def face_protocol(test: ViewSet, classes: Sequence[int], judge: Embedder, detector: Detector) -> FaceProtocol:
    are_crops, seen = test.yaws is not None, dict[bytes, tuple[np.ndarray, float]]()
    counts = class_counts(test.images.labels, classes)
    counts = counts if classes else [min(counts[0], _USUAL_PEOPLE)]
    test = _sample(test, max(counts), 2 if are_crops else _MOST_IMAGES_EACH)

    def measure_one(image: np.ndarray) -> tuple[np.ndarray, float]:
        """Aligned crops are embedded as they are, since that is how they will be used."""
        if (landmarks := landmarks_in(detector, image)) is None:
            return np.zeros(judge.size), np.nan
        crop = image if are_crops else cut(image, landmarks, TEMPLATE, FACE_SIZE, extend=True)
        return normalise(judge.embed(crop)[0]), yaw_of(landmarks)

    def measure(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        seen.update((key, measure_one(image)) for image in images if (key := image.tobytes()) not in seen)
        embeddings, yaws = zip(*(seen[image.tobytes()] for image in images), strict=True)
        return np.array(embeddings), np.array(yaws)

    tested = Labeled(*(test.with_yaws(detector) if are_crops else test).read_all())
    return FaceProtocol(tested, len(test.view_names), counts, measure, YAWS if are_crops else None)
