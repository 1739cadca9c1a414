"""Follows faces from frame to frame."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np

from tfface.runtime.quality import FLOOR, GOOD

_BEST_FRAMES = 5
#: How long a face may be hidden, or turned away, within one appearance.
_LONGEST_GAP = 2.0
# In face widths: how far the detector's box may jump, and how far a face moves in a second.
_JITTER, _SPEED, _FARTHEST = 0.5, 3.0, 2.0
_MOST_GROWTH = 1.6
# The mean change of a frame's thumbnail, in levels, beyond which it shows another scene. It is less for a still camera.
_CUT, _STILL_CUT, _SUDDEN = 30, 6, 3
_CLEAR_SCORE, _MOMENT = 0.85, 0.15


@dataclass(frozen=True, eq=False)
class Sighting:
    """A face in a photo, or in one frame."""

    #: Left, top, width and height.
    box: np.ndarray
    #: The detector's.
    score: float
    #: Its embedding, of unit length.
    vector: np.ndarray
    quality: float
    #: In seconds. None in a photo.
    time: float | None = None
    #: The aligned face, as an image file, if it is wanted.
    crop: bytes = b""

    @property
    def usable(self) -> bool:
        return self.quality >= FLOOR


@dataclass(eq=False)
class Track:
    """One appearance of one person. A face in a photo is a track of one sighting."""

    number: int
    first: Sighting
    last: Sighting
    #: The best few, in order.
    best: list[Sighting]
    count: int = 1
    #: The area of all its boxes, by which a clip's subject stands out.
    prominence: float = 0.0
    #: All of them, if the tracker keeps them.
    sightings: list[Sighting] = field(default_factory=list)
    _last_usable: list[Sighting] = field(default_factory=list)

    @classmethod
    def of(cls, sighting: Sighting, number: int = 1, keep: bool = True) -> "Track":
        track = cls(number, sighting, sighting, [], 0)
        track.add(sighting, keep)
        return track

    def add(self, sighting: Sighting, keep: bool) -> None:
        self.last, self.count = sighting, self.count + 1
        self.prominence += float(sighting.box[2] * sighting.box[3]) * sighting.score
        self.best = heapq.nlargest(_BEST_FRAMES, [*self.best, sighting], key=lambda seen: seen.quality)
        self.sightings += [sighting] * keep
        if sighting.usable:
            self._last_usable = [sighting]

    def pooled(self) -> tuple[np.ndarray, float]:
        """The mean vector and quality of its best frames. At unit length, it would make strangers score higher too."""
        best = [seen for seen in self.best if seen.usable] or self.best[:1]
        qualities = np.array([seen.quality for seen in best])
        vector = np.average([seen.vector for seen in best], 0, qualities + 1e-6)
        return vector.astype(np.float32), float(qualities.mean())

    def likeness(self, sighting: Sighting) -> float | None:
        """None if either is too poor to tell."""
        known = [seen.vector for seen in (*self.best, *self._last_usable) if seen.usable]
        return float((np.array(known) @ sighting.vector).max()) if known and sighting.usable else None

    def overlaps(self, other: "Track") -> bool:
        """Whether the two were in view at once, as all in a photo are."""
        return max(self.first.time or 0, other.first.time or 0) <= min(self.last.time or 0, other.last.time or 0)

    @property
    def is_credible(self) -> bool:
        """A doubtful face that shows for only a moment is mostly a hand, or a fold of cloth."""
        lasts = (self.last.time or 0) - (self.first.time or 0) > _MOMENT
        return lasts or (self.best[0].usable and self.best[0].score >= _CLEAR_SCORE)


def thumbnail_of(frame: np.ndarray) -> np.ndarray:
    step = max(min(frame.shape[:2]) // 64, 1)
    return cv2.resize(frame[::step, ::step], (16, 16), interpolation=cv2.INTER_AREA).astype(np.int16)


def _distance(earlier: Sighting, later: Sighting) -> float:
    """As a share of how far the face could have moved."""
    (a, b), seconds = (earlier.box, later.box), (later.time or 0) - (earlier.time or 0)
    if max(a[2], b[2]) > _MOST_GROWTH * min(a[2], b[2]):
        return math.inf
    moved = math.hypot(*(a[:2] + a[2:] / 2 - b[:2] - b[2:] / 2)) / max(a[2], b[2])
    return moved / min(_JITTER + _SPEED * seconds, _FARTHEST)


class Tracker:
    """Joins the sightings of one video or camera into tracks.

    Where both faces are usable, their cosine must exceed `sure`, wherever they are. A poor face is less like itself, so
    if it is near, that falls to `likely`. Where either is unusable, nearness decides.
    """

    def __init__(self, likely: float, sure: float, keep: bool = False) -> None:
        self._likely, self._sure, self._keep = likely, sure, keep
        self._live: list[Track] = []
        self._ended: list[Track] = []
        self._count, self._last_cut, self._usual_change = 0, -math.inf, 0.0
        self._scene: np.ndarray | None = None

    def _affinity(self, track: Track, sighting: Sighting) -> float | None:
        distance = _distance(track.last, sighting) if (track.last.time or 0) >= self._last_cut else math.inf
        if (likeness := track.likeness(sighting)) is None:
            return -distance if distance < 1 else None
        quality = min(sighting.quality, track.best[0].quality) if distance < 1 else GOOD
        if likeness > np.interp(quality, (FLOOR, GOOD), (self._likely, self._sure)):
            # Nearness settles it between poor faces, which are all somewhat alike.
            return likeness + max(1 - distance, 0) / 2
        return None

    def _end(self, tracks: Sequence[Track]) -> None:
        self._live = [track for track in self._live if track not in tracks]
        self._ended += [track for track in tracks if track.is_credible]

    def update(self, time: float, sightings: Sequence[Sighting], scene: np.ndarray) -> list[Track]:
        """Takes a frame's faces and its `thumbnail_of`, and returns each face's track."""
        change = 0 if self._scene is None else np.abs(scene - self._scene).mean()
        if change > min(_CUT, _STILL_CUT + _SUDDEN * self._usual_change):
            self._last_cut = time
        self._usual_change += (change - self._usual_change) / 4
        self._scene = scene
        self._end([track for track in self._live if time - (track.last.time or 0) > _LONGEST_GAP])
        links = [
            (affinity, place, track)
            for place, sighting in enumerate(sightings)
            for track in self._live
            if (affinity := self._affinity(track, sighting)) is not None
        ]
        tracks: dict[int, Track] = {}
        unseen = list(self._live)
        for _, place, track in sorted(links, key=lambda link: -link[0]):
            if place not in tracks and track in unseen:
                tracks[place] = track
                unseen.remove(track)
                track.add(sightings[place], self._keep)
        # Where someone else now clearly stands, the earlier one is not merely hidden.
        others = [track.last for track in tracks.values() if track.last.usable and track.count == 2]
        self._end([track for track in unseen if any(self._replaces(other, track) for other in others)])
        for place, sighting in enumerate(sightings):
            if place not in tracks:
                self._count += 1
                tracks[place] = Track.of(sighting, self._count, self._keep)
                self._live.append(tracks[place])
        return [tracks[place] for place in range(len(sightings))]

    def _replaces(self, other: Sighting, track: Track) -> bool:
        return other.score >= _CLEAR_SCORE and _distance(track.last, other) < 1

    def take_ended(self) -> list[Track]:
        ended, self._ended = self._ended, []
        return ended

    def finish(self) -> list[Track]:
        """All that have not been taken, in the order that they began."""
        self._end(self._live)
        return sorted(self.take_ended(), key=lambda track: track.number)
