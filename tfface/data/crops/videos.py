"""Cuts aligned crops out of videos, under names that tell their track and their frame."""

import functools
import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from tfface.core.errors import InputError
from tfface.core.folders import video_crop_name
from tfface.core.threads import ending
from tfface.runtime.aligner import Aligner, Which
from tfface.runtime.embedder import Embedder
from tfface.runtime.scanner import Scanner
from tfface.runtime.tracks import Sighting, Track

# Nearer frames would be near copies.
_SECONDS_APART = 0.4


def _spaced(track: Track) -> Iterator[Sighting]:
    last = -math.inf
    for sighting in track.sightings:
        if (sighting.time or 0) - last >= _SECONDS_APART:
            last = sighting.time or 0
            yield sighting


class VideoCutter:
    """It opens nothing until it meets a video. The embedder tells when a track passes to another person."""

    def __init__(self, open_aligner: Callable[[], Aligner], open_embedder: Callable[[], Embedder]) -> None:
        self._open_aligner, self._open_embedder = open_aligner, open_embedder

    @functools.cached_property
    def scanner(self) -> Scanner:
        aligner = self._open_aligner()
        return Scanner(self._open_embedder(), aligner, aligner.threads, keep=True)

    def crops(self, folder: Path, video: str, which: Which) -> tuple[dict[str, bytes], InputError | None]:
        """The JPEGs by their paths from `folder`, and any damage that was met. Track 1 is the most prominent."""
        with ending(results := self.scanner.scan([os.path.join(folder, video)])):
            scanned = next(results)
        tracks = sorted(scanned.tracks, key=lambda track: -track.prominence)[: 1 if which == "main" else None]
        crops = {
            video_crop_name(video, number, sighting.time or 0): sighting.crop
            for number, track in enumerate(tracks, 1)
            for sighting in _spaced(track)
        }
        return crops, scanned.error
