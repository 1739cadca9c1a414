"""Turns photos into aligned faces."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from tfface.core.errors import InputError
from tfface.core.forks import PerProcess
from tfface.core.images import ARRAY_NAME, MAX_PHOTO_PIXELS, SOURCE_TYPES, as_photo, read_reduced
from tfface.core.options import FACE_SIZE
from tfface.core.threads import Workers, check_threads, count_cores
from tfface.runtime.alignment import TEMPLATE, cut, rescale, scale_of, similarity
from tfface.runtime.detector import CONFIDENT, UPRIGHT_DEGREES, Detection, Detector
from tfface.runtime.model import Image, Images, Result, collect, each_image
from tfface.runtime.turns import SURE, TRACE, find_turned, reconcile

type Which = Literal["main", "all"]

#: A doubtful main face would stand for a person, whereas among all faces it is one of many.
MIN_SCORES: dict[Which, float] = {"main": CONFIDENT, "all": 0.4}
MIN_WIDTH = 16
# How many pixels are searched: at a glance for a clear main face, and else in full. Each takes about 90 bytes.
_GLANCE_AREA = 384 * 384
_FULL_AREA = 1920 * 1088
_CLEAR_SCORE, _CLEAR_WIDTH = 0.8, 24
# Landmarks found on a narrower face are coarse, and a second look at one that is narrower in the photo gains nothing.
DETAILED_WIDTH = 40


class NoFaceError(InputError):
    """A readable photo in which no face was found."""


class Face(NamedTuple):
    """Places are in pixels of the whole photo, as its EXIF tag turns it."""

    #: The aligned crop: (112, 112, 3) RGB uint8.
    pixels: np.ndarray
    #: Left, top, width and height.
    box: np.ndarray
    #: (5, 2): the eyes, the nose and the mouth's corners, the crop's left first.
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


def prominence(box: Any, score: Any, size: Any) -> Any:
    """A photo's subject is large, clear and near the middle. At a third's crossing, a face counts 0.4 as much."""
    offset = (box[..., :2] + box[..., 2:] / 2) / size - 0.5
    return box[..., 2] * box[..., 3] * score / (1 + 25 * (offset[..., 0] ** 2 + offset[..., 1] ** 2))


def _ranked(faces: Iterable[Detection], size: np.ndarray) -> list[Detection]:
    return sorted(faces, key=lambda face: (face.score < CONFIDENT, -prominence(face.box, face.score, size)))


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
        self.threads, self._workers, self._min_score = threads, Workers(threads or count_cores()), min_score
        self.detector = Detector(detector)
        self._budget = PerProcess(lambda: _Budget(MAX_PHOTO_PIXELS * 3 // 2))

    def _score_for(self, which: Which) -> float:
        if which not in MIN_SCORES:
            raise InputError(f"faces must be {' or '.join(MIN_SCORES)}; got {which!r}")
        return self._min_score or MIN_SCORES[which]

    def settings(self, which: Which) -> str:
        """Differs between aligners that would make other crops."""
        return f"faces={which} min_score={self._score_for(which)} detector={self.detector.digest}"

    def _search(self, photo: _Photo, area: int, min_score: float, turns: int) -> tuple[list[Detection], float]:
        """The faces, the main one first, and the scale of the photo at which they were found."""
        found, scale = self.detector.find(photo.pixels, area, min_score, turns)
        faces = (face.scaled(photo.divisor) for face in found if face.width * photo.divisor >= MIN_WIDTH)
        return _ranked(faces, photo.size), scale / photo.divisor

    def _find_at(self, turns: int, photo: _Photo, which: Which) -> tuple[list[Detection], float]:
        """With the photo turned clockwise. The mere traces of faces are among those found."""
        min_score = min(TRACE, self._score_for(which))
        if which == "main":
            faces, scale = self._search(photo, _GLANCE_AREA, min_score, turns)
            main = next((face for face in faces if face.score >= self._score_for(which)), None)
            if scale >= 1 or (main and main.score >= _CLEAR_SCORE and main.width * scale >= _CLEAR_WIDTH):
                return faces, scale
            photo.need(_FULL_AREA)
        return self._search(photo, _FULL_AREA, min_score, turns)

    def _find(self, photo: _Photo, which: Which) -> tuple[list[Detection], float]:
        faces, scale = self._find_at(0, photo, which)
        if which == "main" and faces and faces[0].score >= _CLEAR_SCORE:
            faces = faces[:1]
        if any(face.score < SURE for face in faces) or not faces:
            found = [face.scaled(1 / photo.divisor) for face in faces]
            turned = find_turned(self.detector, photo.pixels, found, photo.size.prod() * scale**2)
            turned = [face.scaled(photo.divisor) for face in turned if face.width * photo.divisor >= MIN_WIDTH]
            if turned:
                searches = {0: faces}
                for turns in sorted({face.turns for face in turned} - {0}):
                    searches[turns], scale = self._find_at(turns, photo, which)
                faces = _ranked(reconcile(searches, turned), photo.size)
        faces = [face for face in faces if face.score >= self._score_for(which)]
        return faces[:1] if which == "main" else faces, scale

    def _crop(self, photo: _Photo, face: Detection, scale: float) -> Face:
        landmarks = rescale(face.landmarks, 1 / photo.divisor)
        coarse, tight = face.width * scale < DETAILED_WIDTH, face.width > photo.size.min() / 2
        if face.width >= DETAILED_WIDTH and (coarse or tight or face.tilt > UPRIGHT_DEGREES):
            landmarks = self.detector.look_again(photo.pixels, face.scaled(1 / photo.divisor)).landmarks
        pixels = cut(photo.pixels, landmarks, TEMPLATE, FACE_SIZE, extend=True)
        return Face(pixels, face.box, rescale(landmarks, photo.divisor), face.score)

    def faces(self, image: Image, which: Which = "all") -> list[Face]:
        """A photo's faces, the main one first. The list is empty if it has none."""
        with contextlib.ExitStack() as held:
            area = _GLANCE_AREA if which == "main" else _FULL_AREA
            photo = _Photo(image, area, lambda count: held.enter_context(self._budget.get().hold(count)), held.close)
            found, scale = self._find(photo, which)
            if which == "all" and not self._min_score:
                found = [face for face in found if self.detector.confirms(photo.pixels, face.scaled(1 / photo.divisor))]
            if found:
                # The smallest face needs one of the photo's pixels for each of its crop's.
                photo.need(photo.size.prod() * max(scale_of(similarity(face.landmarks)) for face in found) ** 2)
            return [self._crop(photo, face, scale) for face in found]

    def _attempt(self, image: Image | InputError, which: Which) -> list[Face] | InputError:
        if isinstance(image, InputError):
            return image
        try:
            name = image if isinstance(image, SOURCE_TYPES) else ARRAY_NAME
            return self.faces(image, which) or NoFaceError(f"{name}: no face was found in it")
        except InputError as error:
            # A new error, as the traceback of this one keeps the photo's memory.
            return InputError(str(error))

    def main_face(self, image: Image | InputError) -> Result:
        """A photo's main face, or the InputError that says why there is none."""
        faces = self._attempt(image, "main")
        return faces if isinstance(faces, InputError) else faces[0].pixels

    def stream_faces(self, images: Images, which: Which = "all") -> Iterator[list[Face] | InputError]:
        """Yields, in order, each photo's faces or the InputError that says why there are none."""
        self._score_for(which)
        yield from self._workers.map(lambda image: self._attempt(image, which), each_image(images))

    def stream(self, images: Images) -> Iterator[Result]:
        """Yields each photo's main face, or the InputError in its place. A model's `stream` takes these."""
        yield from self._workers.map(self.main_face, each_image(images))

    def align(self, images: Images) -> np.ndarray:
        """Each photo's main face, as (n, 112, 112, 3) RGB uint8. Raises InputError if one has no face."""
        return collect(self.stream(images), (FACE_SIZE, FACE_SIZE, 3), np.uint8)
