"""Goes through photos and videos on several threads, and gives each one's faces as tracks."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np

from tfface.core.errors import InputError, detached
from tfface.core.threads import Workers, ending
from tfface.core.video import is_video, read_frames
from tfface.runtime.model import Image
from tfface.runtime.tracks import Sighting, Track, Tracker, thumbnail_of

#: Finds the faces in an image. It runs on a worker.
type Look = Callable[[], list[Sighting]]
#: Takes an image, and whether it is a video's frame.
type Prepare = Callable[[Image, bool], Look]

_FRAMES_AHEAD = 8
_MOST_RATE = 1000
# A block is half as wide as the smallest face. Its noise is in levels, and a repeat's age in seconds.
_BLOCK, _NOISE, _LONGEST_REPEAT = 8, 10, 1.0


class Scanned(NamedTuple):
    source: Any
    tracks: list[Track]
    #: A damaged video has both this and the tracks of what could be decoded.
    error: InputError | None = None


class _Step(NamedTuple):
    """A photo or a frame to look at, or the end of a video."""

    place: int
    source: Any
    work: Look | InputError | None
    time: float | None = None
    scene: np.ndarray | None = None
    #: The frame shows what the last one did.
    is_repeat: bool = False


class _Stillness:
    """A fixed camera mostly shows the same picture, whose faces need not be sought again."""

    def __init__(self) -> None:
        self._seen: np.ndarray = np.empty(0)
        self._time = 0.0

    def repeats(self, time: float, pixels: np.ndarray) -> bool:
        blocks = cv2.resize(pixels, [-(-side // _BLOCK) for side in pixels.shape[1::-1]], interpolation=cv2.INTER_AREA)
        is_recent = self._seen.shape == blocks.shape and time - self._time < _LONGEST_REPEAT
        if is_recent and cv2.norm(blocks, self._seen, cv2.NORM_INF) <= _NOISE:
            return True
        self._seen, self._time = blocks, time
        return False


def _steps(sources: Iterable[Any], prepare: Prepare, rate: float) -> Iterator[_Step]:
    for place, source in enumerate(sources):
        if isinstance(source, InputError) or not is_video(source):
            yield _Step(place, source, source if isinstance(source, InputError) else prepare(source, False))
            continue
        stillness = _Stillness()
        with ending(frames := read_frames(source, rate)):
            while True:
                try:
                    time, pixels = next(frames)
                except (InputError, StopIteration) as end:
                    failure = detached(end) if isinstance(end, InputError) else None
                    break
                is_repeat = stillness.repeats(time, pixels)
                look = None if is_repeat else prepare(pixels, True)
                yield _Step(place, source, look, time, thumbnail_of(pixels), is_repeat)
        yield _Step(place, source, failure)


def _work(step: _Step) -> tuple[_Step, list[Sighting] | InputError]:
    done = step._replace(work=None)  # which lets go of the pixels
    try:
        return done, step.work() if callable(step.work) else step.work or []
    except InputError as error:
        return done, detached(error)


def timed(sightings: Iterable[Sighting], time: float) -> list[Sighting]:
    return [dataclasses.replace(sighting, time=time) for sighting in sightings]


def scan(
    sources: Iterable[Any], prepare: Prepare, new_tracker: Callable[[], Tracker], threads: int, rate: float
) -> Iterator[Scanned]:
    """Yields one result a source, in order. The frames of a video are shared among the threads as photos are."""
    if not 0 < rate <= _MOST_RATE:
        raise InputError(f"--rate must be above 0, and at most {_MOST_RATE}; got {rate}")
    with ending(Workers(threads).map(_work, _steps(sources, prepare, rate), _FRAMES_AHEAD + threads)) as results:
        for _, steps in itertools.groupby(results, lambda result: result[0].place):
            tracker = new_tracker()
            found: list[Sighting] | InputError = []
            for step, result in steps:
                found = found if step.is_repeat else result
                error, sightings = (found, []) if isinstance(found, InputError) else (None, found)
                if step.time is not None and step.scene is not None:
                    tracker.update(step.time, timed(sightings, step.time), step.scene)
                else:
                    stills = [Track.of(sighting, number) for number, sighting in enumerate(sightings, 1)]
                    yield Scanned(step.source, stills or tracker.finish(), error)
