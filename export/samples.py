"""The images that calibrate an export, and the others that check it."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tfface.core.errors import InputError, first_few
from tfface.core.images import as_face
from tfface.core.options import NOISE_SIZE, STYLE_SIZE
from tfface.core.runs import Run
from tfface.data.sources.faces import FaceSet, load_unlabeled
from tfface.data.sources.synthetic import draw_face, draw_poor_face
from tfface.data.sources.views import load_views
from tfface.export.options import ExportOptions

log = logging.getLogger(__name__)

IMAGES_EACH = 128
FEWEST_TO_CALIBRATE = 16


@dataclass(frozen=True)
class Samples:
    """Each set is a model's inputs: float32 pixels, then any codes."""

    calibration: list[np.ndarray]
    check: list[np.ndarray]
    source: str


def _read(sets: Sequence[FaceSet], count: int) -> list[np.ndarray]:
    # Equal shares, so that a small unlabeled set is not lost beside a large labeled one.
    rng = np.random.default_rng(0)
    images = [faces.try_read(i) for faces in sets for i in rng.permutation(len(faces))[: -(-count // len(sets))]]
    # By content, so that a copy of a calibration image cannot end up in the check.
    distinct = list({image.tobytes(): image for image in images if image is not None}.values())
    return [distinct[index] for index in rng.permutation(len(distinct))]


def gather_samples(
    run: Run, folders: Sequence[Path], options: ExportOptions, check: Callable[[FaceSet], None] | None = None
) -> Samples:
    """Takes images from `folders` or, without any, from the data that the run trained on. `check` sees new faces."""
    info, calibrates = run.info(), options.precision == "int8"
    if info.views and not folders:
        folders = run.data_folders()
        sets = [load_views(path, info.input_size)[0].images for path in folders]
    else:
        new, folders = bool(folders), folders or run.data_folders()
        sets = [load_unlabeled([folder], info.input_size) for folder in folders]
        if check and new and not info.views:
            for faces in sets:
                check(faces)
    if sets:
        images, source = _read(sets, IMAGES_EACH * (1 + calibrates)), f"images from {first_few(folders)}"
    elif options.fixes_ranges:
        raise InputError("this export needs --calibration=DIR, a folder of aligned faces like those it will see")
    else:
        log.warning(
            "The run has no training faces at hand, so the check uses drawn ones; --calibration gives real ones"
        )
        images = [face for person in range(IMAGES_EACH // 2) for face in (draw_face(person, 0), draw_poor_face(person))]
        source = "drawn faces"
    if calibrates and len(images) < FEWEST_TO_CALIBRATE:
        raise InputError(
            f"{first_few(folders)}: calibrating and checking need {FEWEST_TO_CALIBRATE} different faces; "
            f"found {len(images)}"
        )
    inputs = [np.array([as_face(image, info.input_size) for image in images], np.float32)]
    rng = np.random.default_rng(0)
    if info.kind == "augmenter":
        inputs.append(rng.standard_normal((len(images), STYLE_SIZE), np.float32))
    elif info.views:
        inputs.append(np.eye(len(info.views), dtype=np.float32)[np.arange(len(images)) % len(info.views)])
        inputs.append(rng.standard_normal((len(images), NOISE_SIZE), np.float32))
    split = len(images) // 2 if calibrates else 0
    return Samples([batch[:split] for batch in inputs], [batch[split:] for batch in inputs], source)
