"""Turns photos into aligned faces."""

import contextlib
import math
import os
import threading
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from tfface.core.errors import InputError
from tfface.core.forks import PerProcess
from tfface.core.images import ARRAY_NAME, MAX_PHOTO_PIXELS, SOURCE_TYPES, as_photo, read_reduced
from tfface.core.options import FACE_SIZE
from tfface.core.threads import Workers, check_threads, count_cores
from tfface.runtime.alignment import TEMPLATE, cut, rescale, scale_of, similarity
from tfface.runtime.detector import CONFIDENT, Detection, Detector, is_tilted
from tfface.runtime.model import Image, Images, Result, collect, each_image

Which: TypeAlias = Literal["main", "all"]

#: A doubtful main face would stand for a person, whereas among all faces it is one of many.
MIN_SCORES: dict[Which, float] = {"main": CONFIDENT, "all": 0.4}
MIN_WIDTH = 16
# How many pixels are searched: at a glance for a clear main face, and else in full. Each takes about 90 bytes.
_GLANCE_AREA = 384 * 384
_FULL_AREA = 1920 * 1088
_CLEAR_SCORE, _CLEAR_WIDTH = 0.8, 24
# Landmarks found on a narrower face are coarse, and a second look at one that is narrower in the photo gains nothing.
_DETAILED_WIDTH = 40


class NoFaceError(InputError):
    """A readable photo in which no face was found."""


class Face(NamedTuple):
    """Places are in pixels of the whole photo, once it is upright."""

    #: The aligned crop: (112, 112, 3) RGB uint8.
    pixels: np.ndarray
    #: Left, top, width and height.
    box: np.ndarray
    #: (5, 2): the eyes, the nose and the mouth's corners, the image's left first.
    landmarks: np.ndarray
    score: float


class _Budget:
    """Makes threads wait while others hold too many decoded pixels."""

    def __init__(self, pixels: int) -> None:
        self._left = pixels
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def hold(self, pixels: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._left >= pixels)
            self._left -= pixels
        try:
            yield
        finally:
            with self._changed:
                self._left += pixels
                self._changed.notify_all()


class _Photo:
    """A photo, decoded no finer than has been asked for. `pixels` has its sides divided by `divisor`."""

    def __init__(self, image: Image, area: int, reserve: Callable[[int], object], release: Callable[[], None]) -> None:
        self._image, self._reserve, self._release = image, reserve, release
        self.pixels, self.divisor = (
            read_reduced(image, area, reserve) if isinstance(image, SOURCE_TYPES) else (as_photo(image), 1)
        )

    @property
    def size(self) -> np.ndarray:
        return np.array(self.pixels.shape[1::-1]) * self.divisor

    def need(self, area: float) -> None:
        if self.divisor > 1 and area > self.pixels[..., 0].size and isinstance(self._image, SOURCE_TYPES):
            # To wait for more while holding some could deadlock.
            del self.pixels
            self._release()
            self.pixels, self.divisor = read_reduced(self._image, area, self._reserve)


def _prominence(face: Detection, size: np.ndarray) -> float:
    """A photo's subject is large, clear and near the middle. At a third's crossing, a face counts 0.4 as much."""
    offset = math.hypot(*face.centre / size - 0.5)
    return face.box[2] * face.box[3] * face.score / (1 + (5 * offset) ** 2)


class Aligner:
    """Finds and aligns the faces in files or RGB uint8 arrays. One instance may be shared between threads."""

    def __init__(
        self,
        detector: str | os.PathLike[str] | None = None,
        threads: int | None = None,
        *,
        min_score: float | None = None,
    ) -> None:
        """`detector` is YuNet's .onnx file; without one, it is downloaded once. By default it uses all cores."""
        check_threads(threads)
        if min_score is not None and not 0.1 <= min_score <= 1:
            raise InputError(f"min_score must be from 0.1 to 1; got {min_score}")
        self._workers, self._min_score = Workers(threads or count_cores()), min_score
        self._detector = Detector(detector)
        self._budget = PerProcess(lambda: _Budget(MAX_PHOTO_PIXELS * 3 // 2))

    def _score_for(self, which: Which) -> float:
        if which not in MIN_SCORES:
            raise InputError(f"faces must be {' or '.join(MIN_SCORES)}; got {which!r}")
        return self._min_score or MIN_SCORES[which]

    def settings(self, which: Which) -> str:
        """Differs between aligners that would make other crops."""
        return f"faces={which} min_score={self._score_for(which)} detector={self._detector.digest}"

    def _search(self, photo: _Photo, area: int, min_score: float) -> tuple[list[Detection], float]:
        """The faces, the main one first, and the scale of the photo at which they were found."""
        found, scale = self._detector.find(photo.pixels, area, min_score)
        faces = (face.scaled(photo.divisor) for face in found if face.width * photo.divisor >= MIN_WIDTH)
        ranked = sorted(faces, key=lambda face: (face.score < CONFIDENT, -_prominence(face, photo.size)))
        return ranked, scale / photo.divisor

    def _find(self, photo: _Photo, which: Which) -> tuple[list[Detection], float]:
        if which == "all":
            return self._search(photo, _FULL_AREA, self._score_for(which))
        faces, scale = self._search(photo, _GLANCE_AREA, self._score_for(which))
        if scale < 1 and not (faces and faces[0].score >= _CLEAR_SCORE and faces[0].width * scale >= _CLEAR_WIDTH):
            photo.need(_FULL_AREA)
            faces, scale = self._search(photo, _FULL_AREA, self._score_for(which))
        return faces[:1], scale

    def _crop(self, photo: _Photo, face: Detection, scale: float) -> Face:
        landmarks = rescale(face.landmarks, 1 / photo.divisor)
        coarse, tight = face.width * scale < _DETAILED_WIDTH, face.width > photo.size.min() / 2
        if face.width >= _DETAILED_WIDTH and (coarse or tight or is_tilted(landmarks)):
            landmarks = self._detector.look_again(photo.pixels, landmarks)
        pixels = cut(photo.pixels, landmarks, TEMPLATE, FACE_SIZE)
        return Face(pixels, face.box, rescale(landmarks, photo.divisor), face.score)

    def faces(self, image: Image, which: Which = "all") -> list[Face]:
        """A photo's faces, the main one first. The list is empty if it has none."""
        with contextlib.ExitStack() as held:
            area = _GLANCE_AREA if which == "main" else _FULL_AREA
            photo = _Photo(image, area, lambda count: held.enter_context(self._budget.get().hold(count)), held.close)
            found, scale = self._find(photo, which)
            if found:
                # The smallest face needs one of the photo's pixels for each of its crop's.
                photo.need(photo.size.prod() * max(scale_of(similarity(face.landmarks)) for face in found) ** 2)
            return [self._crop(photo, face, scale) for face in found]

    def stream_faces(self, images: Images, which: Which = "all") -> Iterator[list[Face] | InputError]:
        """Yields, in order, each photo's faces or the InputError that says why there are none."""
        self._score_for(which)

        def attempt(image: Image | InputError) -> list[Face] | InputError:
            if isinstance(image, InputError):
                return image
            try:
                name = image if isinstance(image, SOURCE_TYPES) else ARRAY_NAME
                return self.faces(image, which) or NoFaceError(f"{name}: no face was found in it")
            except InputError as error:
                # A new error, as the traceback of this one keeps the photo's memory.
                return InputError(str(error))

        yield from self._workers.map(attempt, each_image(images))

    def stream(self, images: Images) -> Iterator[Result]:
        """Yields each photo's main face, or the InputError in its place. A model's `stream` takes these."""
        for faces in self.stream_faces(images, "main"):
            yield faces if isinstance(faces, InputError) else faces[0].pixels

    def align(self, images: Images) -> np.ndarray:
        """Each photo's main face, as (n, 112, 112, 3) RGB uint8. Raises InputError if one has no face."""
        return collect(self.stream(images), (FACE_SIZE, FACE_SIZE, 3), np.uint8)
