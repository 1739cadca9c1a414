"""The faces in many files, with what their origin says of who is who."""

import logging
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tfface.core.folders import origin_of
from tfface.core.progress import counted
from tfface.core.threads import ending
from tfface.core.video import is_video
from tfface.runtime.aligner import Which
from tfface.runtime.scanner import Scanner
from tfface.runtime.tracks import Sighting, Track

log = logging.getLogger(__name__)


class Face(NamedTuple):
    sighting: Sighting
    #: Equal for faces that are known to be one person, and for those that are known to be two.
    track: Hashable
    frame: Hashable


def sample[ItemT](items: Sequence[ItemT], most: int) -> list[ItemT]:
    """Always the same ones, in their order."""
    return [items[place] for place in np.sort(np.random.default_rng(0).permutation(len(items))[:most])]


def numbered(keys: Sequence[Hashable]) -> np.ndarray:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int32)


def survey(
    scanner: Scanner,
    files: Sequence[str],
    task: str,
    person_of: Mapping[str, str] | None = None,
    pick: Callable[[Track], Sequence[Sighting]] = lambda track: track.best,
) -> Iterator[Face]:
    """With `person_of`, each file gives only its subject. `task` labels the progress bar."""
    which: Which = "main" if person_of else "all"
    with ending(results := scanner.scan(files, which)):
        for file, (_, tracks, error) in zip(counted(files, task, "file"), results, strict=True):
            if error:
                log.warning("Could not read %s", error)
            if person_of:
                tracks = sorted(tracks, key=lambda track: -track.prominence)[:1]
            named_track, named_frame = origin_of(file)
            for track in tracks:
                for seen in pick(track):
                    frame = (file, seen.time) if is_video(file) else named_frame
                    yield Face(seen, person_of[file] if person_of else (named_track, track.number), frame)
