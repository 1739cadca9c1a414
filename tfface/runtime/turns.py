"""Finds the faces that lie on their side or upside down.

YuNet misses such a face, or takes it for an upright one with wrong landmarks. Either way it scores lower than it does
once the face is turned upright, and that is the test.
"""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tfface.runtime.detector import CONFIDENT, Detection, Detector

#: Hardly any face that is not upright scores this much.
SURE = 0.92
#: A turned face often leaves no more than such a trace.
TRACE = 0.15
# A turned face must score this much once it is upright. Below, a poor upright face may score more upside down.
_CLEAR = 0.8
_MARGIN = 0.01
# Of two sightings at one turn, the search's stays unless the other is this much better.
_BETTER = 0.05
# A face on its side, or at a slant, seldom scores more than these.
_NOT_SIDEWAYS = 0.88
_NOT_SLANTED = 0.89
# Above this it is either upright or upside down.
_ONLY_UPSIDE_DOWN = 0.905
_MOST_SUSPECTS = 2
_LEAST_WIDTH_SHARE = 0.7
_SLANTED_SHARE = 1 / 6
_GLIMPSED_WIDTH = 16
# A turned photo is glanced at in this share of the pixels that were searched, so that one with no face stays quick.
_GLANCE_SHARE, _LEAST_GLANCE_AREA = 1 / 48, 160 * 160
# Many traces and no clear face are what a turned crowd gives, whose faces are small.
_CROWD, _CROWD_SCORE, _CROWD_GLANCE_SHARE = 4, 0.3, 1 / 6


def turned_face(detector: Detector, pixels: np.ndarray, suspect: Detection, slants: bool = False) -> Detection | None:
    """The face in the suspect's place, if it is a turned one. `slants` also tries between the quarter turns."""
    seen = list(detector.look_around(pixels, suspect, (90, 180, 270) if suspect.score <= _ONLY_UPSIDE_DOWN else (180,)))
    if slants and CONFIDENT <= max(face.score for face in (suspect, *seen)) <= _NOT_SLANTED:
        seen += detector.look_around(pixels, suspect, (45, 135, 225, 315))
    best = max(seen, key=lambda face: face.score, default=None)
    if best is None or best.score < max(_CLEAR, suspect.score + _MARGIN):
        return None
    return (
        None if any(face.score + _MARGIN > best.score for face in detector.look_around(pixels, suspect, (0,))) else best
    )


def _suspects(faces: Sequence[Detection], most: int) -> list[Detection]:
    """The largest and clearest of the unsure faces. Beside a sure face, a much smaller one is not worth the time."""
    narrowest = max((face.width for face in faces if face.score > _NOT_SLANTED), default=0) * _LEAST_WIDTH_SHARE
    unsure = [face for face in faces if face.score < SURE and face.width >= narrowest]
    return sorted(unsure, key=lambda face: -(face.score**3) * face.width)[:most]


def find_turned(detector: Detector, pixels: np.ndarray, found: Sequence[Detection], searched: float) -> list[Detection]:
    """A few of a photo's turned faces, if it has any. `found` is what a search of `searched` pixels saw upright."""
    best = max((face.score for face in found), default=0)
    if best >= _CLEAR:
        suspects = _suspects(found, _MOST_SUSPECTS if best <= _NOT_SIDEWAYS or len(found) <= _CROWD else 1)
    else:
        share = _CROWD_GLANCE_SHARE if len(found) >= _CROWD and best >= _CROWD_SCORE else _GLANCE_SHARE
        area = max(_LEAST_GLANCE_AREA, round(searched * share))
        glimpsed = detector.glance(pixels, area, CONFIDENT, (1, 2, 3))
        glimpsed = sorted(glimpsed, key=lambda face: -face.score)[:_MOST_SUSPECTS]
        # A trace that the glance could have seen as a face is none.
        unseen = _GLIMPSED_WIDTH * math.sqrt(pixels[..., 0].size / area)
        traces = [face for face in found if face.score >= CONFIDENT or face.width < unseen]
        suspects = [face._replace(score=0) for face in glimpsed] + _suspects(traces, _MOST_SUSPECTS)
    # Slants take four more looks, which a small face that is clear as it lies is not worth.
    large = any(face.width >= _SLANTED_SHARE * min(pixels.shape[:2]) for face in suspects[:1])
    slants = best < _CLEAR or (large and best <= _NOT_SLANTED)
    tried = (turned_face(detector, pixels, face, slants and not place) for place, face in enumerate(suspects))
    return [face for face in tried if face and (face.score > _NOT_SIDEWAYS or best <= _NOT_SIDEWAYS)]


def _evidence(faces: Iterable[Detection]) -> float:
    return sum(face.score - _CLEAR for face in faces if face.score > _CLEAR)


def reconcile(searches: Mapping[int, list[Detection]], turned: Sequence[Detection]) -> list[Detection]:
    """The faces of the search that had the photo the right way up, and any that clearly lie another way.

    `searches` are of one photo by their turns, and `turned` is from `find_turned`.
    """
    way_up = max(searches, key=lambda turns: _evidence(searches[turns]))
    faces = searches[way_up]
    others = (face for turns in searches if turns != way_up for face in searches[turns])
    for face in [*(face for face in others if face.score > _NOT_SIDEWAYS), *turned]:
        rivals = [other for other in faces if face.hides(other) or other.hides(face)]
        # A hand may pass for a face at some turn.
        credible = (
            face.turns == way_up or face.score > _NOT_SIDEWAYS or any(other.score >= CONFIDENT for other in rivals)
        )
        if credible and all(
            face.score > other.score + (_MARGIN if other.turns != face.turns else _BETTER) for other in rivals
        ):
            faces = [other for other in faces if not any(other is rival for rival in rivals)] + [face]
    return faces
