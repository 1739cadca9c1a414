"""IJB-S: its surveillance-to-still and surveillance-to-booking lists, and crops laid out as AdaFace does."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tfface.core.errors import InputError, first_few
from tfface.core.folders import check_folder, without_bystanders
from tfface.core.images import IMAGE_SUFFIXES
from tfface.data.protocols.ijb import MARKERS
from tfface.data.tables import bad_row, opening_rows, read_rows
from tfface.evaluation.ijb import IjbS, Subjects

log = logging.getLogger(__name__)

# The metadata has a line for every box in every frame.
MAX_METADATA_BYTES = 2**32

_METADATA = MARKERS["IJB-S"]
_PROBES = "cs6_surveillance_to_single-booking_probe.csv"
_GALLERIES = {"surveillance to still": "single", "surveillance to booking": "booking"}
# The lists differ in their columns, but in each the subject stands just before the media.
_MEDIA = re.compile(r"(?<!\S)(?:(\d{1,9}) )?([a-z]+)[/\\](\w+)\.\w+(?!\S)", re.IGNORECASE)
_CROP = re.compile(r"(\d{1,9})/(?:(videos_[^_/]+)_[^/]+|(img_[^/]+))(\.\w+)", re.IGNORECASE)

#: A subject, and a video or still in the form that its crops' names begin with: (1, "videos_5004").
Sighting = tuple[int, str]


def _is_row(cells: list[str]) -> bool:
    """Unlike a title, even a damaged row begins with a digit or a path."""
    line = " ".join(cells).strip()
    return bool(_MEDIA.search(line) or re.match(r"\d|\S*/", line))


def _read_media(path: Path, *, subjects: bool) -> set[Sighting]:
    """The distinct media that a list names. Without `subjects`, each has the subject -1."""
    expected = ("a subject, then " if subjects else "") + "a path like videos/1.mp4 or img/1.jpg"
    found: set[Sighting] = set()
    starts = (reading[:2] for reading in opening_rows(path, MAX_METADATA_BYTES) if _is_row(reading[2]))
    start = next(starts, None)
    for number, cells in read_rows(path, *start, MAX_METADATA_BYTES) if start else ():
        match = _MEDIA.search(" ".join(cells))
        if match and (match[1] or not subjects):
            found.add((int(match[1]) if subjects else -1, f"{match[2]}_{match[3]}".lower()))
        elif not match or path.name != _METADATA or match[2].lower() == "videos":  # only its videos are used
            raise bad_row(path, number, expected, cells)
    if not found:
        raise InputError(f"{path}: has no line with {expected}")
    return found


def _sighting(name: str) -> Sighting | None:
    """Whom and what the crop at this path shows."""
    match = _CROP.fullmatch("/".join(name.rsplit("/", 2)[-2:]))
    if match is None or match[4].lower() not in IMAGE_SUFFIXES:
        return None
    return int(match[1]), (match[2] or match[3]).lower()


def _crops_in(folder: Path) -> Iterator[str]:
    with os.scandir(folder) as entries:
        subjects = [entry.name for entry in entries if entry.name.isdecimal() and entry.is_dir()]
    for subject in subjects:
        yield from filter(_sighting, (f"{subject}/{name}" for name in os.listdir(folder / subject)))


def find_crops(root: Path) -> tuple[Path, list[str]]:
    """The folder of the subjects' folders, which is `root` or directly inside it, and the crops' paths in it."""
    check_folder(root)
    homes = [root] if any(_crops_in(root)) else [path for path in sorted(root.glob("*/")) if any(_crops_in(path))]
    if len(homes) != 1:
        fault = f"has crops in {first_few(homes)}" if homes else "has no crops like 1/videos_5004_21750.jpg"
        raise InputError(f"{root}: {fault}; give --images the folder of the aligned ones")
    return homes[0], sorted(_crops_in(homes[0]))


def _read_templates(lists: Path) -> dict[Path, list[list[Sighting]]]:
    """The templates of the probes, then of each gallery."""
    videos = {video for _, video in _read_media(lists / _PROBES, subjects=False)}
    sightings = _read_media(lists / _METADATA, subjects=True)
    if unknown := sorted(videos - {media for _, media in sightings}):
        log.warning("%s: may be cut off, as it has nobody in %s", lists / _METADATA, first_few(unknown))
    templates = {lists / _PROBES: [[sighting] for sighting in sorted(sightings) if sighting[1] in videos]}
    for kind in _GALLERIES.values():
        for half in ("g1", "g2"):
            path = lists / "galleries" / f"cs6_surveillance_to_{kind}_{half}.csv"
            stills: dict[int, list[Sighting]] = {}
            for sighting in sorted(_read_media(path, subjects=True)):
                stills.setdefault(sighting[0], []).append(sighting)
            if not any(template[0][0] in stills for template in templates[lists / _PROBES]):
                raise InputError(f"{path}: has none of the subjects that {_METADATA} gives the probes' videos")
            templates[path] = list(stills.values())
    return templates


def read_ijbs(lists: Path, available: Sequence[str], source: object) -> IjbS:
    """Reads the lists, and picks the crops that they need from the `available` paths of `source`."""
    crops: dict[Sighting | None, list[str]] = {}
    for name in without_bystanders(available, source):
        crops.setdefault(_sighting(name), []).append(name)

    index_of: dict[str, int] = {}
    members: list[np.ndarray] = []
    sets = []
    for path, templates in _read_templates(lists).items():
        indices = np.arange(len(templates)) + len(members)
        sets.append(Subjects(indices, np.array([template[0][0] for template in templates])))
        for index, template in zip(indices, templates, strict=True):
            names = [name for sighting in template for name in crops.get(sighting, ())]
            if len(folders := sorted({name.rpartition("/")[0] for name in names})) > 1:
                raise InputError(f"{source}: has one subject's crops in several folders: {first_few(folders)}")
            faces = np.array([index_of.setdefault(name, len(index_of)) for name in names], int)
            members.append(np.column_stack([np.full_like(faces, index), faces]))
        empty = sum(not len(members[index]) for index in indices)
        if 2 * empty > len(templates):
            raise InputError(f"{path}: {empty:,} of its {len(templates):,} templates have no crop in {source}")
        if empty:
            log.warning("%s: %d of %d templates have no crop, and count as misses", path, empty, len(templates))
    galleries = {name: sets[1 + 2 * place : 3 + 2 * place] for place, name in enumerate(_GALLERIES)}
    return IjbS(list(index_of), np.concatenate(members), len(members), sets[0], galleries)
