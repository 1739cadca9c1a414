"""What workflows do with photos where a model needs crops: align them in memory, or refuse them."""

import collections
import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfface.core.errors import InputError, detached, first_few
from tfface.core.images import Encoded, Source, encode_image, is_square, read_whole
from tfface.core.options import FACE_SIZE
from tfface.core.progress import counted
from tfface.core.threads import ending
from tfface.data.protocols.pairs import Pairs
from tfface.data.sources.faces import FaceSet
from tfface.runtime.aligner import NoFaceError
from tfface.runtime.cropper import NOALIGN, Cropper, size_of

log = logging.getLogger(__name__)

ALIGN_FIRST = "Align them first, with `tfface align`"
_MOST_MEASURED = 2000
_MOST_JUDGED = 200
# The detector misjudges a few poor crops.
_TOLERATED_SHARE = 0.1
_FEWEST_OF_A_SIZE = 3


def cropped_pairs(cropper: Cropper, pairs: Pairs) -> Pairs:
    """Each photo gives way to its crop, in memory. With --align, a .bin's are crops all the same.

    With --align, a photo without a face is taken whole, so that its pairs count against the score and do not drop out.
    """
    if cropper.align and isinstance(pairs.images[0], Encoded):
        return pairs
    crops: list[str | Encoded] = []
    faceless = []
    with ending(cropper.stream(pairs.images)) as faces:
        for image, face in zip(counted(pairs.images, "aligning", "image"), faces, strict=True):
            if isinstance(face, NoFaceError):
                if not cropper.align:
                    raise InputError(f"{face}. If it is a photo, --align counts its pairs against the score")
                faceless.append(image)
                face = read_whole(image, FACE_SIZE)
            if isinstance(face, InputError):
                raise detached(face)
            crops.append(Encoded(str(image), encode_image(face, ".png")) if isinstance(face, np.ndarray) else image)
    if faceless:
        log.warning(
            "No face was found in %d image(s), which were embedded whole: %s", len(faceless), first_few(faceless)
        )
    return dataclasses.replace(pairs, images=crops)


def _sample(count: int, most: int) -> list[int]:
    return sorted(np.random.default_rng(0).choice(count, min(count, most), replace=False).tolist())


def crop_checker(align: bool | None, detector: Path | None, side: int = FACE_SIZE) -> Cropper:
    """For a command that cannot align."""
    if align:
        raise InputError(f"this command takes no photos. {ALIGN_FIRST}, and leave out --align")
    return Cropper(align, detector, sides=[side])


def require_crops(cropper: Cropper, images: Sequence[Source], remedy: str = ALIGN_FIRST) -> None:
    """Refuses images if a sample of them has photos. One that is far from square is left to whatever reads it."""
    if cropper.align is not None:
        return
    measured = [(images[index], size_of(images[index])) for index in _sample(len(images), _MOST_MEASURED)]
    doubtful = [(image, size) for image, size in measured if size and cropper.in_doubt(size) and is_square(*size)]
    judged = [doubtful[index] for index in _sample(len(doubtful), _MOST_JUDGED)]
    faces = list(cropper.stream([image for image, _ in judged]))
    photos = [(image, size) for (image, size), face in zip(judged, faces, strict=True) if face is not image]
    totals, counts = (collections.Counter(size for _, size in some) for some in (judged, photos))
    if len(photos) > _TOLERATED_SHARE * len(judged) or any(
        count >= max(_FEWEST_OF_A_SIZE, totals[size] / 2) for size, count in counts.items()
    ):
        raise InputError(
            f"{first_few([image for image, _ in photos])}: these are not aligned face crops, as far as the detector "
            f"can tell. {remedy}; or, if they are crops, {NOALIGN}"
        )


def require_cropped_set(cropper: Cropper, faces: FaceSet | None, remedy: str = ALIGN_FIRST) -> None:
    """Judges each source by itself, so that a small folder of photos is not lost beside a large set."""
    if faces and cropper.align is None:
        for sample in faces.samples(_MOST_MEASURED):
            require_crops(cropper, sample, remedy)
