"""Gives a model crops, whether it was handed crops or photos."""

import collections
import functools
import itertools
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tfface.core.errors import InputError
from tfface.core.images import SOURCE_TYPES, as_photo, is_square, read_reduced, read_size
from tfface.core.options import FACE_SIZE
from tfface.core.threads import Workers, count_cores
from tfface.runtime.aligner import Aligner, NoFaceError
from tfface.runtime.framing import AREA, Framing, framing_of, is_crop
from tfface.runtime.model import Image, Images, Result, each_image

NOALIGN = "pass --noalign (in Python, align=False)"
# How many later images a doubtful one waits for.
_PEERS_AHEAD = 32


class _Judged(NamedTuple):
    image: Image | InputError
    #: What the image gives if it is a photo.
    aligned: Image | InputError
    framing: Framing
    #: None for an image that is no evidence on others.
    size: tuple[int, int] | None = None


def size_of(image: Image | InputError) -> tuple[int, int] | None:
    """The width and height. None if it is unusable, which whatever reads it will say."""
    if isinstance(image, InputError):
        return None
    try:
        return read_size(image) if isinstance(image, SOURCE_TYPES) else as_photo(image).shape[1::-1]
    except InputError:
        return None


class Cropper:
    """With `align`, all images are photos; with False, all are crops; with None, each is judged.

    Images of 112x112 or of one of `sides` are then crops, and the detector is loaded only for others.
    """

    def __init__(
        self,
        align: bool | None = None,
        detector: str | os.PathLike[str] | None = None,
        threads: int | None = None,
        sides: Iterable[int] = (),
    ) -> None:
        if detector and align is False:
            raise InputError("--detector has no effect with --noalign")
        self.align, self._threads = align, threads
        self._workers = Workers(threads or count_cores())
        self._crop_sizes = {(side, side) for side in (FACE_SIZE, *sides)}
        self.aligner = Aligner(detector, threads) if align or detector else None

    def in_doubt(self, size: tuple[int, int] | None) -> bool:
        return size is not None and size not in self._crop_sizes

    def _load(self, image: Image | InputError, size: tuple[int, int]) -> Aligner:
        try:
            self.aligner = self.aligner or Aligner(threads=self._threads)
        except InputError as error:
            name = image if isinstance(image, SOURCE_TYPES) else "an image array"
            raise InputError(
                f"{name}: is {size[0]}x{size[1]}, so it may be a photo, which takes the face detector; {error}\n"
                f"Or, if the images are aligned crops, {NOALIGN}"
            ) from error
        return self.aligner

    def _judge(self, aligner: Aligner, image: Image | InputError) -> _Judged:
        size = size_of(image)
        if isinstance(image, InputError) or not size or not self.in_doubt(size):
            return _Judged(image, image, Framing.CROP)
        if not is_square(*size):
            aligned = aligner.main_face(image)
            return _Judged(aligned, aligned, Framing.PHOTO)
        try:
            small = read_reduced(image, AREA, lambda _: None)[0] if isinstance(image, SOURCE_TYPES) else as_photo(image)
        except InputError:
            return _Judged(image, image, Framing.CROP)
        framing = framing_of(aligner.detector, small)
        del small
        if framing is Framing.CROP:
            return _Judged(image, image, framing, size)
        face: Result = aligner.main_face(image)
        if isinstance(face, NoFaceError):
            face = NoFaceError(f"{face}; if it is an aligned crop, {NOALIGN}")
        elif framing is Framing.BLANK:
            framing = Framing.PHOTO
        return _Judged(image, face, framing, size)

    def _decide(self, aligner: Aligner, images: Iterable[Image | InputError]) -> Iterator[Image | InputError]:
        peers: dict[object, collections.Counter[Framing]] = collections.defaultdict(collections.Counter)
        waiting: collections.deque[_Judged] = collections.deque()

        def settle() -> Image | InputError:
            first = waiting.popleft()
            return first.image if is_crop(first.framing, peers[first.size]) else first.aligned

        for judged in self._workers.map(functools.partial(self._judge, aligner), images):
            peers[judged.size][judged.framing] += 1
            waiting.append(judged)
            while waiting and (waiting[0].framing in (Framing.CROP, Framing.PHOTO) or len(waiting) > _PEERS_AHEAD):
                yield settle()
        while waiting:
            yield settle()

    def stream(self, images: Images) -> Iterator[Image | InputError]:
        """Yields, in order, each crop as it came, each photo's main face, or the InputError in its place."""
        if self.align and self.aligner:
            yield from self.aligner.stream(images)
            return
        rest = iter(each_image(images))
        for image in rest:
            if self.align is None and (size := size_of(image)) and self.in_doubt(size):
                yield from self._decide(self._load(image, size), itertools.chain([image], rest))
            else:
                yield image
