"""Finds, embeds and judges the faces in crops, photos and videos."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tfface.core.images import as_face, encode_image
from tfface.core.metadata import DEFAULT_FAR
from tfface.core.options import FACE_SIZE
from tfface.core.threads import default_threads
from tfface.core.vectors import normalise
from tfface.core.video import DEFAULT_RATE
from tfface.runtime.aligner import Aligner, Which
from tfface.runtime.cropper import size_of
from tfface.runtime.embedder import Embedder
from tfface.runtime.footage import Look, Scanned, scan
from tfface.runtime.model import Image
from tfface.runtime.thresholds import SURE_FAR, Thresholds
from tfface.runtime.tracks import Sighting, Tracker

# For a model with no threshold yet. Too high a value only splits tracks.
_SAME_TRACK = (0.5, 0.65)


class Scanner:
    """An image of 112x112, or of the model's input size, is a crop, unless `align` says what all images are.

    With `keep`, a video's tracks have all their sightings, and those their crops. A crop that was given is
    kept without loss.
    """

    def __init__(
        self,
        embedder: Embedder,
        aligner: Aligner | None = None,
        threads: int | None = None,
        align: bool | None = None,
        thresholds: Thresholds | None = None,
        keep: bool = False,
    ) -> None:
        self._embedder, self._aligner, self._threads = embedder, aligner, threads or default_threads()
        self._align, self._keep = align, keep
        thresholds = thresholds or embedder.thresholds
        #: The cosines above which two faces are likely one person, and surely.
        self.same_person = (thresholds.at(DEFAULT_FAR), thresholds.at(SURE_FAR)) if thresholds else _SAME_TRACK
        self._crop_sizes = {(side, side) for side in (FACE_SIZE, embedder.info.input_size)}

    def _judged(
        self, crops: list[np.ndarray], places: list[tuple[np.ndarray, float]], alone: bool, suffix: str = ".jpg"
    ) -> list[Sighting]:
        embeddings, qualities = self._embedder.assess_crops(crops, alone=alone)
        vectors = normalise(embeddings, np.float32)
        return [
            Sighting(box, score, vector, quality, crop=encode_image(crop, suffix) if self._keep else b"")
            for crop, (box, score), vector, quality in zip(crops, places, vectors, qualities.tolist(), strict=True)
        ]

    def _in_crop(self, image: Image, size: tuple[int, int] | None, alone: bool) -> list[Sighting]:
        crop = as_face(image, self._embedder.info.input_size)
        return self._judged([crop], [(np.array([0, 0, *(size or crop.shape[:2])], float), 1.0)], alone, ".png")

    def _in_photo(self, aligner: Aligner, image: Image, which: Which, alone: bool) -> list[Sighting]:
        faces = aligner.faces(image, which)
        return self._judged([face.pixels for face in faces], [(face.box, face.score) for face in faces], alone)

    def prepare(self, image: Image, is_frame: bool, which: Which = "all", alone: bool = True) -> Look:
        """The detector loads here, and not on a worker, so that its failure is not taken for the image's."""
        if not is_frame:
            size = size_of(image)
            # One that cannot be read needs no detector to say why.
            if not size or self._align is False or (self._align is None and size in self._crop_sizes):
                return functools.partial(self._in_crop, image, size, alone)
        self._aligner = self._aligner or Aligner()
        return functools.partial(self._in_photo, self._aligner, image, "all" if is_frame else which, alone)

    def new_tracker(self) -> Tracker:
        return Tracker(*self.same_person, self._keep)

    def scan(self, sources: Iterable[Any], which: Which = "all", rate: float = DEFAULT_RATE) -> Iterator[Scanned]:
        """`which` is for photos."""
        return scan(sources, functools.partial(self.prepare, which=which), self.new_tracker, self._threads, rate)
