"""The images that calibrate an export, and the others that check it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tfface.data.faces import load_unlabeled
from tfface.data.synthetic import draw_face, draw_poor_face
from tfface.errors import InputError, first_few
from tfface.export.options import ExportOptions
from tfface.options import STYLE_SIZE

log = logging.getLogger(__name__)

IMAGES_EACH = 128
FEWEST_TO_CALIBRATE = 16


@dataclass(frozen=True)
class Samples:
    """Each set is a model's inputs: float32 pixels, then for an augmenter style codes."""

    calibration: list[np.ndarray]
    check: list[np.ndarray]
    source: str


def _read(folders: Sequence[Path], count: int) -> list[np.ndarray]:
    faces = load_unlabeled(folders)
    # Equal shares, so that a small unlabeled set is not lost beside a large labeled one.
    homes = np.array(
        [path[: len(path) - len(name)] for path, name in zip(faces.paths, faces.names, strict=True)]
    )
    rng = np.random.default_rng(0)
    chosen = [
        index
        for home in np.unique(homes)
        for index in rng.permutation(np.flatnonzero(homes == home))[: -(-count // len(folders))]
    ]
    # By content, so that a copy of a calibration image cannot end up in the check.
    images = (faces.try_read(index) for index in rng.permutation(chosen))
    return list({image.tobytes(): image for image in images if image is not None}.values())


def gather_samples(folders: Sequence[Path], kind: str, options: ExportOptions) -> Samples:
    calibrates = options.precision == "int8"
    if folders:
        images, source = _read(folders, IMAGES_EACH * (1 + calibrates)), f"faces from {first_few(folders)}"
    elif options.fixes_ranges:
        raise InputError(
            "this export needs --calibration=DIR, a folder of aligned faces like those it will see"
        )
    else:
        log.warning(
            "The run's training faces are gone, so the check uses drawn ones; --calibration gives real ones"
        )
        images = [
            face
            for person in range(IMAGES_EACH // 2)
            for face in (draw_face(person, 0), draw_poor_face(person))
        ]
        source = "drawn faces"
    if calibrates and len(images) < FEWEST_TO_CALIBRATE:
        raise InputError(
            f"{first_few(folders)}: calibrating and checking need {FEWEST_TO_CALIBRATE} different faces; "
            f"found {len(images)}"
        )
    inputs = [np.array(images, np.float32)]
    if kind == "augmenter":
        inputs.append(np.random.default_rng(0).standard_normal((len(images), STYLE_SIZE), np.float32))
    split = len(images) // 2 if calibrates else 0
    return Samples([batch[:split] for batch in inputs], [batch[split:] for batch in inputs], source)
