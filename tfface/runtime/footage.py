"""Goes through photos and videos on several threads, and gives each one's faces as tracks."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tfface.core.errors import InputError, detached
from tfface.core.threads import Workers, ending
from tfface.core.video import is_video, read_frames
from tfface.runtime.model import Image
from tfface.runtime.tracks import Sighting, Track, Tracker, thumbnail_of

#: Finds the faces in an image. It runs on a worker.
Look: TypeAlias = Callable[[], list[Sighting]]
#: Takes an image, and whether it is a video's frame.
Prepare: TypeAlias = Callable[[Image, bool], Look]

_FRAMES_AHEAD = 8
_MOST_RATE = 1000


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


def _steps(sources: Iterable[Any], prepare: Prepare, rate: float) -> Iterator[_Step]:
    for place, source in enumerate(sources):
        if isinstance(source, InputError) or not is_video(source):
            yield _Step(place, source, source if isinstance(source, InputError) else prepare(source, False))
            continue
        with ending(frames := read_frames(source, rate)):
            while True:
                try:
                    time, pixels = next(frames)
                except (InputError, StopIteration) as end:
                    failure = detached(end) if isinstance(end, InputError) else None
                    break
                yield _Step(place, source, prepare(pixels, True), time, thumbnail_of(pixels))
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
            for step, found in steps:
                error, sightings = (found, []) if isinstance(found, InputError) else (None, found)
                if step.time is not None and step.scene is not None:
                    tracker.update(step.time, timed(sightings, step.time), step.scene)
                else:
                    stills = [Track.of(sighting, number) for number, sighting in enumerate(sightings, 1)]
                    yield Scanned(step.source, stills or tracker.finish(), error)
