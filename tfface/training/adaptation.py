"""An adapting run, from the old weights to a model that has been judged and measured afresh."""

import contextlib
import dataclasses

import keras
import numpy as np

from tfface.core.errors import InputError
from tfface.core.images import pixel_digest
from tfface.core.metadata import DEFAULT_FAR, ModelInfo
from tfface.core.pretrained import usual_length
from tfface.core.vectors import lengths, normalise
from tfface.data.protocols.trained_on import TrainedOn
from tfface.data.sources.footage import Footage
from tfface.evaluation.calibration import find_people, find_people_centred, measure
from tfface.evaluation.gate import MOST_TOLD_APART, Gate, judge, loyalty
from tfface.evaluation.review import Review
from tfface.methods.adaptation import AdaptationMethod
from tfface.models.storage import load_model, plain_copy, save_model
from tfface.runtime.quality import FLOOR, Embed, QualityMeter
from tfface.runtime.thresholds import Thresholds
from tfface.training.devices import Devices, Training
from tfface.training.embedder import embed_faces, face_forward
from tfface.training.jobs import AdaptJob

_RATES = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)
_HIGHEST_FLOOR = 0.8
_ENOUGH_PEOPLE = 30
_LENGTH_FACES = 64
# So that most of the camera's faces reach 1, and not only half.
_LEAN_MARGIN = 1.4


def _measure_thresholds(
    groups: list[tuple[np.ndarray, Footage]], same_person: float, old: Thresholds | None
) -> dict[str, float]:
    """The strictest over groups of faces with their new embeddings. Where one has few people, the old ones count."""
    found, are_few = [], False
    for embeddings, faces in groups:
        units = normalise(embeddings, np.float32)
        # Clustered anew, and less shyly than for training: a person who is split would count as two strangers.
        people = find_people(scores := units @ units.T, faces.tracks, faces.frames, same_person)
        are_few |= len(np.unique(people)) < _ENOUGH_PEOPLE
        with contextlib.suppress(InputError):
            found.append(Thresholds("", measure(scores, people, "")))
    if old and (are_few or len(found) < max(len(groups), 1)):
        found.append(old)
    return {f"{far:g}": round(max(some.at(far) for some in found), 4) for far in _RATES if found}


def _measure_floor(junk: np.ndarray, old_qualities: np.ndarray, meter: QualityMeter, embed: Embed) -> float:
    """The score that turns away as much junk as the old floor did."""
    scores = meter(pixels := junk.astype(np.float32), embed(pixels), embed)
    level = np.quantile(scores, np.mean(old_qualities < FLOOR), method="lower")
    return round(float(np.clip(level, FLOOR, _HIGHEST_FLOOR)), 3)


def _examine(job: AdaptJob, embed: Embed, embed_old: Embed, info: ModelInfo) -> tuple[Gate, ModelInfo]:
    exam, old, clear_pixels = job.exam, job.init.info(), job.exam.clear.pixels()
    untrained, clear = exam.footage + exam.bystanders, embed(clear_pixels)
    views = untrained.vectors, normalise(embed(untrained.pixels()), np.float32)
    # By both models together, since either alone would favour itself.
    people = find_people_centred(views, untrained.tracks, untrained.frames, job.same_person)
    is_fair = exam.told_apart and exam.told_apart[1] <= MOST_TOLD_APART
    filmed = (exam.filmed[1], embed(exam.filmed[0])) if exam.filmed and is_fair else None
    known = exam.known.vectors, normalise(embed(exam.known.pixels()), np.float32)
    kept = loyalty(exam.clear.vectors, clear, exam.clear.people)
    if old.space and (earlier := Review.load(job.init.review).gate):
        kept *= earlier.loyalty
    known_people = len(np.unique(exam.known.people))
    gate = judge(views, people, untrained.tracks, known, known_people, filmed, kept, len(exam.bystanders))
    # A model that was turned away gets no thresholds, and opens no gallery of the old one.
    if gate.objection:
        return gate, info

    footage, people = views[1][: len(exam.footage)], people[: len(exam.footage)]
    groups = [(footage, exam.footage), (clear, exam.clear)]
    if len(np.unique(people)) < _ENOUGH_PEOPLE:
        groups.append((known[1], exam.known))
    thresholds = _measure_thresholds(groups, job.same_person, Thresholds.of(old))
    portrait = _measure_thresholds([groups[1]] * bool(job.lessons.camera), job.same_person, Thresholds.of(old))
    middle = np.concatenate([footage, known[1]]).mean(0)
    lean = (_LEAN_MARGIN * middle / (middle @ middle)).round(4).tolist() if portrait and thresholds else None
    if length := usual_length(old):
        few = slice(_LENGTH_FACES)
        length = round(length * float(np.median(lengths(clear[few]) / lengths(embed_old(clear_pixels[few])))), 3)
    return gate, dataclasses.replace(
        info,
        space=old.space_id,
        thresholds=thresholds or None,
        portrait_thresholds={far: min(portrait[far], thresholds[far]) for far in portrait} if lean else None,
        lean=lean,
        threshold=thresholds.get(f"{DEFAULT_FAR:g}"),
        far=DEFAULT_FAR if thresholds else None,
        usual_length=length,
        quality_floor=_measure_floor(*exam.junk, QualityMeter(length), embed),
    )


def build_adaptation(job: AdaptJob, devices: Devices) -> Training:
    with devices.scope():
        method = AdaptationMethod(job.options, load_model(job.init.model), job.lessons.rivals(), job.same_person)

    def embedding(model: keras.Model) -> Embed:
        forward = face_forward(devices, model)
        return lambda faces: np.nan_to_num(np.array(list(embed_faces(forward, faces))).clip(-1e9, 1e9))

    def finish() -> ModelInfo:
        earlier = TrainedOn.load(job.init.trained_on) if job.init.trained_on.exists() else TrainedOn()
        sets = job.lessons.anchors, job.lessons.clustered
        images = {pixel_digest(faces.read(row)) for faces in sets for row in range(len(faces))}
        dataclasses.replace(earlier, images=earlier.images | images).save(job.run.trained_on)
        model = plain_copy(method.backbone)
        info = save_model(model, job.run.model)
        gate, info = _examine(job, embedding(model), embedding(load_model(job.init.model)), info)
        dataclasses.replace(job.review, gate=gate).save(job.run.review)
        return info

    return Training(job, method, job.batches(devices.replicas), lambda _step: {}, finish, ())
