"""A gallery and its probes, each as one folder a person."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from tfface.core.errors import InputError, first_few
from tfface.core.folders import identity_of, list_labeled
from tfface.core.images import read_reduced
from tfface.core.threads import default_threads, in_threads
from tfface.data.protocols.copies import SAME_PHOTO, THUMBNAIL_SIDE, thumbnail
from tfface.evaluation.identification import identify

log = logging.getLogger(__name__)

_DECODED_AREA = 512 * 512


@dataclass(frozen=True)
class People:
    paths: list[str]
    labels: np.ndarray


def _read_people(root: Path) -> People:
    filed = list_labeled(root)
    if not filed:
        raise InputError(f"{root}: needs one folder a person, as in PERSON/1.jpg")
    return People([os.path.join(root, name) for name in filed], np.array([identity_of(name) for name in filed]))


def _thumbnail_of(path: str) -> np.ndarray:
    """It may be a photo of any shape."""
    pixels = read_reduced(path, _DECODED_AREA, lambda _: None)[0]
    return thumbnail(cv2.resize(pixels, (THUMBNAIL_SIDE, THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA))


def _thumbnails(people: People) -> np.ndarray:
    """An unreadable image stops the work here."""
    rows = in_threads(_thumbnail_of, people.paths, default_threads())
    return np.fromiter(rows, np.dtype((np.float32, THUMBNAIL_SIDE**2)))


def read_gallery(gallery_root: Path, probes_root: Path) -> tuple[People, People, list[str]]:
    """Returns the gallery, the probes, and the paths of the probes left out for being photos in the gallery.

    Any model would find those. They are told by their pixels, so that all models get the same probes.
    """
    gallery, probes = _read_people(gallery_root), _read_people(probes_root)
    enrolled = set(gallery.labels.tolist())
    if len(enrolled) < 2:
        raise InputError(f"{gallery_root}: needs the folders of two people or more; has only {gallery.labels[0]}")
    spellings = {person.casefold(): person for person in enrolled}
    for person in sorted(set(probes.labels.tolist()) - enrolled):
        if twin := spellings.get(person.casefold()):
            raise InputError(f"{probes_root / person}: differs from {gallery_root / twin} only in case; rename one")
    mated = np.isin(probes.labels, gallery.labels)
    if not mated.any():
        raise InputError(f"{probes_root}: none of its folders has the name of one in {gallery_root}")

    likeness = identify(_thumbnails(probes), probes.labels, _thumbnails(gallery), gallery.labels).top_scores
    fresh, paths = likeness < SAME_PHOTO, np.array(probes.paths, object)
    if not (mated & fresh).any():
        raise InputError(f"{probes_root}: its photos of the gallery's people are all in {gallery_root} too; use others")
    if copies := paths[~fresh].tolist():
        log.warning("Leaving out probes that are copies of photos in the gallery: %s", first_few(copies))
    return gallery, People(paths[fresh].tolist(), probes.labels[fresh]), copies
