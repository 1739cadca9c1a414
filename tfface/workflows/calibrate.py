"""Measures a model's thresholds on the user's own faces."""

import collections
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tfface.core.errors import InputError
from tfface.core.folders import identity_of, list_footage, list_labeled
from tfface.evaluation.calibration import MOST_FACES, find_people, measure
from tfface.evaluation.verification import format_table
from tfface.runtime.embedder import Embedder
from tfface.runtime.engines.devices import Device
from tfface.runtime.gallery import Gallery
from tfface.runtime.scanner import Scanner
from tfface.runtime.survey import numbered, sample, survey
from tfface.runtime.thresholds import SURE_FAR, Thresholds
from tfface.workflows.common import check_output, open_aligner, open_model
from tfface.workflows.interface import workflow
from tfface.workflows.keywords import Paths

# One who is seen very often would stand for everyone.
_MOST_FILES_EACH = 20


@dataclass(frozen=True)
class Calibration:
    thresholds: Thresholds
    #: The usable ones that were measured on, and their people, as clustering counts them.
    faces: int
    people: int
    unusable: int
    #: The model's own.
    earlier: Thresholds | None

    def table(self) -> str:
        rows = [("faces", f"{self.faces:,} of {self.people:,} people; {self.unusable:,} more were unusable")]
        for far, threshold in self.thresholds.measured.items():
            own = f" (the model's own: {self.earlier.at(far):.4f})" if self.earlier else ""
            rows.append((f"FAR {far:g}", f"threshold {threshold:.4f}{own}"))
        return format_table(rows)


def _labeled_files(folder: Path) -> dict[str, str]:
    """Each file's person."""
    files_of = collections.defaultdict(list)
    for name in list_labeled(folder, footage=True):
        files_of[identity_of(name)].append(os.path.join(folder, name))
    if not files_of:
        raise InputError(f"{folder}: needs one folder a person, as in PERSON/1.jpg")
    return {file: person for person, files in files_of.items() for file in sample(files, _MOST_FILES_EACH)}


@workflow()
def calibrate(
    *,
    labeled: Path | None = None,
    unlabeled: Paths = (),
    gallery: Path | None = None,
    out: Path | None = None,
    model: Path | None = None,
    input: str | None = None,
    threads: int = 0,
    device: Device = "auto",
    align: bool | None = None,
    detector: Path | None = None,
) -> Calibration:
    """Measures the cosines that different people exceed on your own cameras, for `identify` and `compare`.

    Args:
        labeled: One folder a person, of photos, crops or clips.
        unlabeled: Photos, crops, videos, or a folder of them, in place of `labeled`.
        gallery: A gallery to store the thresholds in.
        out: A .json file to write them to, for --thresholds.
        model: sface (the default), a run's folder, or a .tflite, .onnx or .engine file.
        input: How someone else's file wants its pixels: insightface, adaface, opencv, facenet, or MEAN,SCALE,rgb|bgr.
        threads: Threads to work with. 0 is one a core, up to 8.
        device: Where an .onnx model runs. auto is a GPU if onnxruntime has one.
        align: The images are photos, or with --noalign aligned crops. By default, only those of 112x112 are crops.
        detector: YuNet's .onnx file, to find faces with. By default it is downloaded once.

    Returns:
        The `thresholds`, whose `at(far)` gives one, and how many `faces` and `people` they rest on.

    Example:
        >>> tfface.calibrate(unlabeled="unlabeled", gallery="people.gallery").thresholds.at(1e-3)
    """
    if bool(labeled) == bool(unlabeled):
        raise InputError("give either --labeled or --unlabeled")
    if not (gallery or out):
        raise InputError("give --gallery or --out, to store the thresholds in")
    if out:
        check_output(out, ".json")
    person_of = _labeled_files(labeled) if labeled else {}
    # Half of a poor camera's faces may be unusable.
    files = sample(list(person_of), MOST_FACES) if labeled else sample(list_footage(unlabeled), 2 * MOST_FACES)
    stored = Gallery.load(gallery) if gallery else None
    embedder = open_model(Embedder, model, threads, device=device, input=input, int8=True)
    if stored is not None:
        stored.check_model(embedder.info)
    del stored

    scanner = Scanner(embedder, open_aligner(detector), threads or None, align)
    found = list(survey(scanner, files, "calibrating", person_of))
    usable = [face for face in found if face.sighting.usable]
    faces = sample(usable, MOST_FACES)
    vectors = np.array([face.sighting.vector for face in faces], np.float32).reshape(-1, embedder.size)
    cosines, people = vectors @ vectors.T, numbered([face.track for face in faces])
    if len(faces) > 1:
        # Else footage of one person would pass for that of many strangers.
        highest = embedder.thresholds.at(SURE_FAR) if embedder.thresholds else 1
        people = find_people(cosines, people, numbered([face.frame for face in faces]), highest, bool(labeled))
    thresholds = Thresholds(embedder.info.model_id, measure(cosines, people, labeled or unlabeled[0]))
    if out:
        thresholds.save(out)
    if gallery:
        with Gallery.editing(gallery) as edited:
            edited.check_model(embedder.info)
            edited.thresholds = thresholds
    return Calibration(thresholds, len(faces), len(np.unique(people)), len(found) - len(usable), embedder.thresholds)
