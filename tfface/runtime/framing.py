"""Tells a square photo from an aligned crop, by where the detector sees a face in it."""

import collections
import enum
import math
from collections.abc import Iterator

import cv2
import numpy as np

from tfface.core.images import to_uint8
from tfface.core.options import FACE_SIZE
from tfface.runtime.alignment import TEMPLATE, move, rescale, similarity
from tfface.runtime.detector import CONFIDENT, Detection, Detector
from tfface.runtime.turns import SURE, turned_face

# The side, gamma and mirroring of each look. A poor face that one of them misses often shows in another.
_LOOKS = ((96, 1.0, False), (96, 1.0, True), (128, 0.4, False), (64, 1.0, False))
_MARGIN = 16
#: An image needs no more pixels than this to be judged.
AREA = 128 * 128
# How far aligning would move the template's points, in a crop's pixels. Landmarks of a poor face are far less exact.
_IN_PLACE, _OUT_OF_PLACE, _NEAR = 7, 12, 20
_FAINT_SCORE, _GOOD_SCORE, _CLEAR_SCORE = 0.2, 0.85, 0.9
# The sum of the looks' scores. One stray sighting is no face.
_LEAST_EVIDENCE = 0.35
_FEWEST_PEERS = 3


class Framing(enum.Enum):
    #: A face lies where a crop has it.
    CROP = enum.auto()
    #: A poor face lies about there.
    FAINT = enum.auto()
    #: A good face lies a little off, or is turned.
    LOOSE = enum.auto()
    #: A face lies elsewhere.
    PHOTO = enum.auto()
    #: No face shows.
    BLANK = enum.auto()


def _sightings(detector: Detector, pixels: np.ndarray) -> Iterator[tuple[float, float]]:
    """For each look, the offset and the score of the face that is nearest to a crop's."""
    for side, gamma, mirrored in _LOOKS:
        small = cv2.resize(pixels[:, ::-1] if mirrored else pixels, (side, side), interpolation=cv2.INTER_AREA)
        levels = np.clip((np.arange(256) - int(small.min())) / max(int(np.ptp(small)), 1), 0, 1)
        view = np.pad(cv2.LUT(small, to_uint8(255 * levels**gamma)), [(_MARGIN, _MARGIN)] * 2 + [(0, 0)], "edge")
        seen = [(math.inf, 0.0)]
        for face in detector.detect(view, _FAINT_SCORE):
            moved = move(TEMPLATE, similarity(rescale(face.landmarks - _MARGIN, FACE_SIZE / side)))
            seen.append((float(np.linalg.norm(moved - TEMPLATE, axis=1).mean()), face.score))
        yield min(seen)


def _is_turned(detector: Detector, pixels: np.ndarray, score: float) -> bool:
    """A turned face that fills the image may pass for a poor crop."""
    size = np.array(pixels.shape[1::-1])
    middle = Detection(np.r_[size * 0.12, size * 0.76], TEMPLATE, score)
    return score < SURE and turned_face(detector, pixels, middle) is not None


def framing_of(detector: Detector, pixels: np.ndarray) -> Framing:
    """Looks only at a small copy, so an image that is BLANK here may be a photo of small faces."""
    near: list[float] = []
    for offset, score in _sightings(detector, pixels):
        if offset < _IN_PLACE and score >= CONFIDENT:
            return Framing.LOOSE if _is_turned(detector, pixels, score) else Framing.CROP
        if offset > _OUT_OF_PLACE and score >= _CLEAR_SCORE and not near:
            return Framing.PHOTO
        if offset < _NEAR:
            near.append(score)
    if sum(near) < _LEAST_EVIDENCE:
        return Framing.BLANK
    loose = np.median(near) >= _GOOD_SCORE or _is_turned(detector, pixels, max(near))
    return Framing.LOOSE if loose else Framing.FAINT


def is_crop(framing: Framing, peers: collections.Counter[Framing]) -> bool:
    """A doubtful image goes with its `peers`: the images of its size that came with it, itself among them."""
    photos = peers[Framing.PHOTO] + peers[Framing.LOOSE]
    among_crops = peers[Framing.CROP] >= max(_FEWEST_PEERS, 2 * photos)
    return {
        Framing.CROP: True,
        Framing.FAINT: peers[Framing.CROP] + peers[Framing.FAINT] >= photos,
        Framing.LOOSE: among_crops,
        Framing.PHOTO: False,
        # Where some crops are too poor to show a face, more are poor enough to show a faint one.
        Framing.BLANK: among_crops and peers[Framing.FAINT] >= peers[Framing.BLANK],
    }[framing]
