"""Says who the faces in photos, videos and live frames are."""

import itertools
import math
import os
import time as clock
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from tfface.core.errors import InputError
from tfface.core.images import SOURCE_TYPES, as_photo
from tfface.core.threads import ending
from tfface.core.vectors import nearest
from tfface.core.video import DEFAULT_RATE
from tfface.runtime.aligner import Aligner
from tfface.runtime.embedder import Embedder
from tfface.runtime.footage import timed
from tfface.runtime.gallery import Gallery
from tfface.runtime.model import Images, each_image
from tfface.runtime.quality import verdict
from tfface.runtime.scanner import Scanner
from tfface.runtime.thresholds import DEFAULT_FPIR, Thresholds, check_rate
from tfface.runtime.tracks import Track, thumbnail_of

Status = Literal["match", "unknown", "unusable"]
_STATUSES: dict[bool | None, Status] = {True: "match", False: "unknown", None: "unusable"}
# A pass over a large gallery takes as long for one face as for dozens.
_SEARCHED_TOGETHER = 32


class Appearance(NamedTuple):
    """A face in a photo, or a track in a video."""

    #: The file, or "" for an array.
    source: str
    #: None unless it is a match.
    person: str | None
    status: Status
    #: The cosine to the nearest face in the gallery. A track's is the mean over its best frames.
    score: float
    quality: float
    #: Left, top, width and height, in pixels.
    box: tuple[int, ...]
    #: In seconds, and None in a photo: when it was first and last seen, and the frame that `box` is in.
    start: float | None
    end: float | None
    time: float | None
    #: Its number within the source.
    track: int


class Identified(NamedTuple):
    source: str
    appearances: list[Appearance]
    #: Why the source, or a part of a video, could not be read.
    error: InputError | None


class Identifier:
    """One instance may be shared between threads."""

    def __init__(
        self,
        gallery: str | os.PathLike[str] | Gallery,
        model: str | os.PathLike[str] | Embedder | None = None,
        threads: int | None = None,
        *,
        fpir: float = DEFAULT_FPIR,
        thresholds: str | os.PathLike[str] | None = None,
        align: bool | None = None,
        detector: str | os.PathLike[str] | None = None,
    ) -> None:
        """`fpir` is the share of people outside the gallery who may get a name.

        `thresholds` is a file from `calibrate`. Without it they are the gallery's, or else the model's.
        """
        check_rate("fpir", fpir)
        self.gallery = gallery if isinstance(gallery, Gallery) else Gallery.load(gallery)
        name = self.gallery.source
        if not len(self.gallery):
            raise InputError(f"{name}: has nobody in it; add people with `tfface enroll`")
        measured = Thresholds.load(thresholds) if thresholds else None
        embedder = model if isinstance(model, Embedder) else Embedder(model, threads, int8=True)
        self.gallery.check_model(embedder.info)
        if not (measured := measured or self.gallery.thresholds_for(embedder.info) or embedder.thresholds):
            raise InputError(f"{name}: its model has no measured threshold; give it some with `tfface calibrate`")
        self._thresholds, self.fpir = measured.for_model(embedder.info, thresholds or name), fpir
        self._scanner = Scanner(embedder, Aligner(detector) if detector else None, threads, align, measured)

    def threshold(self, quality: float = 1.0, row: int = 0) -> float:
        """What a face of this quality must exceed, for the gallery's size. For an adapted model, the `row` matters."""
        return self._thresholds.beside(self.gallery.vectors[row]).for_search(self.fpir, len(self.gallery), quality)

    def _judge(self, tracks: Sequence[Track], sources: Sequence[str], latest: bool = False) -> list[Appearance]:
        if not tracks:
            return []
        vectors, qualities = zip(*(track.pooled() for track in tracks), strict=True)
        rows, scores = nearest(np.array(vectors), self.gallery.vectors)
        judged = []
        for source, track, quality, row, score in zip(sources, tracks, qualities, rows, scores.tolist(), strict=True):
            matches = verdict(score, self.threshold(quality, row), quality, self.gallery.faces["quality"][row])
            person, shown = self.gallery.person_at(row) if matches else None, track.last if latest else track.best[0]
            box, times = tuple(map(round, shown.box.tolist())), (track.first.time, track.last.time, shown.time)
            judged.append(Appearance(source, person, _STATUSES[matches], score, quality, box, *times, track.number))
        return judged

    def stream(self, sources: Images, rate: float = DEFAULT_RATE) -> Iterator[Identified]:
        """Yields, in order, what each photo or video shows. Up to `rate` frames of each second are looked at."""
        with ending(results := self._scanner.scan(each_image(sources), rate=rate)):
            while batch := list(itertools.islice(results, _SEARCHED_TOGETHER)):
                names = [str(one.source) if isinstance(one.source, SOURCE_TYPES) else "" for one in batch]
                owners = [name for name, one in zip(names, batch, strict=True) for _ in one.tracks]
                judged = iter(self._judge([track for one in batch for track in one.tracks], owners))
                for name, one in zip(names, batch, strict=True):
                    yield Identified(name, list(itertools.islice(judged, len(one.tracks))), one.error)

    def identify(self, sources: Images, rate: float = DEFAULT_RATE) -> list[Appearance]:
        """Every face in one source or several: files of photos or videos, RGB uint8 arrays, or PIL images."""
        appearances = []
        with ending(self.stream(sources, rate)) as results:
            for result in results:
                if result.error:
                    raise result.error
                appearances += result.appearances
        return appearances

    def camera(self, name: str = "") -> "Camera":
        return Camera(self, name)


class Camera:
    """Takes the frames of one live source, in order, from one thread."""

    def __init__(self, identifier: Identifier, name: str) -> None:
        self._identifier, self._name = identifier, name
        self._tracker = identifier._scanner.new_tracker()
        self._began, self._time = clock.monotonic(), -math.inf
        #: The appearances that the last frame ended, with their final verdicts.
        self.ended: list[Appearance] = []

    def _judge(self, tracks: Sequence[Track], latest: bool = False) -> list[Appearance]:
        return self._identifier._judge(tracks, [self._name] * len(tracks), latest)

    def feed(self, frame: Any, time: float | None = None) -> list[Appearance]:
        """The faces in an RGB uint8 frame, each judged on its track so far. `time`, in seconds, is by default now."""
        time = clock.monotonic() - self._began if time is None else time
        if not time >= self._time:
            raise InputError(f"a frame's time must not go back; got {time} after {self._time}")
        pixels = as_photo(frame)
        sightings = self._identifier._scanner.prepare(pixels, True, alone=False)()
        self._time, tracks = time, self._tracker.update(time, timed(sightings, time), thumbnail_of(pixels))
        self.ended = self._judge(self._tracker.take_ended())
        return self._judge(tracks, latest=True)

    def finish(self) -> list[Appearance]:
        """Ends the appearances that are under way, and returns them."""
        return self._judge(self._tracker.finish())
