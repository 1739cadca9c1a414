"""Tells copies of a photo by their pixels, even if they were resized or saved again."""

from collections.abc import Callable, Iterator, Sequence

import cv2
import numpy as np

from tfface.core.images import pixel_digest
from tfface.core.threads import default_threads, in_threads
from tfface.data.sources.faces import FaceSet

THUMBNAIL_SIDE = 24
# In LFW, the thumbnail of a resaved copy correlates above 0.997, and that of another photo hardly ever above 0.98.
SAME_PHOTO = 0.995
#: So that a set of millions starts to train in seconds.
MOST_SURVEYED = 50_000

_BLOCK = 256


def thumbnail(face: np.ndarray) -> np.ndarray:
    """Grey, centred and of unit length, so that the product of two is their correlation."""
    grey = cv2.resize(face, (THUMBNAIL_SIDE,) * 2, interpolation=cv2.INTER_AREA).mean(axis=2, dtype=np.float32).ravel()
    grey -= grey.mean()
    return grey / max(float(np.linalg.norm(grey)), 1e-6)


def surveyed(faces: FaceSet) -> range:
    """All faces or, of a large set, an even sample."""
    return range(0, len(faces), len(faces) // (MOST_SURVEYED + 1) + 1)


class Thumbnails:
    """Enough of some faces to know them again. Each is keyed by a number, such as its index in a set."""

    def __init__(self, numbers: Sequence[int], read: Callable[[int], np.ndarray | None]) -> None:
        """`read` gives a face's pixels, or None to leave it out."""

        def describe(start: int) -> list[tuple[int, int, np.ndarray]]:
            faces = ((number, read(number)) for number in numbers[start : start + _BLOCK])
            return [(number, pixel_digest(face), thumbnail(face)) for number, face in faces if face is not None]

        blocks = in_threads(describe, range(0, len(numbers), _BLOCK), default_threads())
        described = [item for block in blocks for item in block]
        self.digests = {number: digest for number, digest, _ in described}
        self._rows = np.reshape([row for _, _, row in described], (-1, THUMBNAIL_SIDE**2))

    @classmethod
    def survey(cls, faces: FaceSet) -> "Thumbnails":
        return cls(surveyed(faces), faces.try_read)

    def copying(self, originals: "Thumbnails") -> dict[int, int]:
        """For each of these that copies any of the originals, the first that it copies."""
        own, theirs = list(self.digests), list(originals.digests)
        found: dict[int, int] = {}
        for start in range(0, len(own) if theirs else 0, _BLOCK):
            alike = self._rows[start : start + _BLOCK] @ originals._rows.T >= SAME_PHOTO
            found |= {own[start + row]: theirs[alike[row].argmax()] for row in np.flatnonzero(alike.any(axis=1))}
        return found

    def twins(self) -> Iterator[tuple[int, int]]:
        """Pairs with exactly the same pixels. Unlike `copying`, this takes no longer than the faces are many."""
        firsts: dict[int, int] = {}
        pairs = ((firsts.setdefault(digest, number), number) for number, digest in self.digests.items())
        return (pair for pair in pairs if pair[0] != pair[1])
