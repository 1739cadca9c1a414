"""Adds people to a gallery, or erases one."""

import contextlib
import difflib
import hashlib
import logging
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tfface.core.errors import InputError
from tfface.core.folders import identity_of, list_labeled
from tfface.core.metadata import DEFAULT_FAR
from tfface.core.pretrained import DEFAULT_MODEL
from tfface.core.progress import counted
from tfface.core.threads import ending
from tfface.core.video import is_video
from tfface.runtime.detector import CONFIDENT
from tfface.runtime.embedder import Embedder
from tfface.runtime.engines.devices import Device
from tfface.runtime.footage import Scanned
from tfface.runtime.gallery import Gallery, canonical
from tfface.runtime.quality import FLOOR
from tfface.runtime.scanner import Scanner
from tfface.runtime.thresholds import SURE_FAR, Thresholds
from tfface.workflows.common import check_output, open_aligner, open_model
from tfface.workflows.interface import workflow

log = logging.getLogger(__name__)

# For a model with no threshold: only a copy is this alike.
_SAME_PHOTO = 0.98
# A face of this share of the subject's size and time in view could be the one who is meant.
_RIVAL_SHARE = 0.5


@dataclass
class Enrolment:
    #: How many the gallery now has.
    people: int = 0
    faces: int = 0
    added: int = 0
    removed: int = 0
    #: A message for each file that was left out.
    unused: list[str] = field(default_factory=list)
    #: A message for each face that seems to be under the wrong name, or under two.
    doubts: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _File:
    path: Path
    person: str
    digest: int


def _digest(path: Path) -> int:
    with contextlib.suppress(OSError), path.open("rb") as file:  # reading its faces names the fault
        return int.from_bytes(hashlib.file_digest(file, "sha256").digest()[:8])
    return 0


def _new_files(files: list[_File], gallery: Gallery, unused: list[str]) -> list[_File]:
    """Without those that the gallery has, and those that are filed under two names."""
    enrolled = {digest: gallery.people[person] for person, digest in gallery.faces[["person", "digest"]].tolist()}
    names: dict[int, set[str]] = {}
    for file in files:
        names.setdefault(file.digest, set()).add(file.person)
    new = []
    for file in files:
        if not file.digest:
            new.append(file)
        elif enrolled.get(file.digest) == file.person:
            continue
        elif file.digest in enrolled:
            earlier = enrolled[file.digest]
            unused.append(f"{file.path}: is enrolled as {earlier}; if that is wrong, --remove them and enroll again")
        elif others := names[file.digest] - {file.person}:
            unused.append(f"{file.path}: the same file is also under the name {' and '.join(sorted(others))}")
        else:
            enrolled[file.digest] = file.person
            new.append(file)
    return new


def _subject(scanned: Scanned, doubts: list[str]) -> tuple[np.ndarray, float]:
    """The vector and quality of whom a photo or clip is of. Raises InputError if no face is fit for that."""
    source, tracks, error = scanned
    if error:
        raise error
    tracks = [track for track in tracks if track.best[0].score >= CONFIDENT]
    if not tracks:
        raise InputError(f"{source}: no face was found in it")
    main = max(tracks, key=lambda track: track.prominence) if is_video(source) else tracks[0]
    vector, quality = main.pooled()
    if quality < FLOOR:
        raise InputError(f"{source}: its face is too poor to judge (quality {quality:.2f}, floor {FLOOR})")
    # In a clip, the subject may come back as another track.
    others = (track for track in tracks if track is not main and main.overlaps(track))
    if any(other.best[0].usable and other.prominence > _RIVAL_SHARE * main.prominence for other in others):
        left, top = main.best[0].box[:2]
        doubts.append(f"{source}: shows several people; the face at left {left:.0f}, top {top:.0f} was enrolled")
    return vector, quality


def _doubts(gallery: Gallery, added: list[_File], thresholds: Thresholds | None) -> list[str]:
    """`added` are the gallery's last faces."""
    rows = np.arange(len(gallery) - len(added), len(gallery))
    far = min(max(0.02 / (len(added) * len(gallery)), SURE_FAR), DEFAULT_FAR)
    alike, unlike = (thresholds.at(far), thresholds.at(10 * DEFAULT_FAR)) if thresholds else (_SAME_PHOTO, -1)
    doubts = []
    for file, (own, rival, score) in zip(added, gallery.rivals(rows), strict=True):
        if score > alike:
            doubts.append(f"{file.path}: is filed as {file.person}, and matches {rival} (cosine {score:.2f})")
        elif own is not None and own < unlike:
            doubts.append(f"{file.path}: is unlike the other faces of {file.person} (cosine {own:.2f})")
    return doubts


def _erase(path: Path, person: str) -> Enrolment:
    with Gallery.editing(path) as gallery:
        if canonical(person) not in gallery.people:
            close = difflib.get_close_matches(person, gallery.people, 1)
            raise InputError(f"{path}: has nobody called {person}" + (f"; did you mean {close[0]}?" if close else ""))
        removed = gallery.remove(person)
    return Enrolment(len(gallery.people), len(gallery), removed=removed)


@workflow()
def enroll(
    *,
    gallery: Path,
    images: Path | None = None,
    remove: str | None = None,
    model: Path | None = None,
    input: str | None = None,
    threads: int = 0,
    device: Device = "auto",
    align: bool | None = None,
    detector: Path | None = None,
) -> Enrolment:
    """Adds people to a gallery, which is made if it does not exist, or erases one from it.

    Running it again adds only the files that are new.

    Args:
        gallery: The gallery's file.
        images: One folder a person, of photos, crops or clips. Each file gives its main face.
        remove: The name of a person to erase, in place of `images`.
        model: sface (the default), a run's folder, or a .tflite, .onnx or .engine file.
        input: How someone else's file wants its pixels: insightface, adaface, opencv, facenet, or MEAN,SCALE,rgb|bgr.
        threads: Threads to work with. 0 is one a core, up to 8.
        device: Where an .onnx model runs. auto is a GPU if onnxruntime has one.
        align: The images are photos, or with --noalign aligned crops. By default, only those of 112x112 are crops.
        detector: YuNet's .onnx file, to find faces with. By default it is downloaded once.

    Returns:
        The gallery's counts of `people` and `faces`, those `added` or `removed`, the `unused` files and any `doubts`.

    Example:
        >>> tfface.enroll(images="people", gallery="people.gallery").unused
    """
    if bool(images) == bool(remove):
        raise InputError("give either --images, to add people, or --remove, to erase one")
    check_output(gallery, "", flag="--gallery")
    if not images:
        return _erase(gallery, remove or "")
    earlier = Gallery.load(gallery) if gallery.exists() else None
    if not (names := list_labeled(images, footage=True)):
        raise InputError(f"{images}: needs one folder a person, as in PERSON/1.jpg")
    embedder = open_model(Embedder, model, threads, device=device, input=input, int8=True)
    empty = Gallery(embedder.info.space_id, embedder.size, model.name if model else DEFAULT_MODEL)
    earlier = empty if earlier is None else earlier
    earlier.check_model(embedder.info)

    result, faces = Enrolment(), {}
    files = [_File(images / name, identity_of(name), _digest(images / name)) for name in names]
    new = _new_files(files, earlier, result.unused)
    is_all_new = len(new) + len(result.unused) == len(files)
    scanner = Scanner(embedder, open_aligner(detector), threads or None, align)
    with ending(results := scanner.scan([file.path for file in new])):
        for file, scanned in zip(counted(new, "enrolling", "file"), results, strict=True):
            try:
                faces[file] = _subject(scanned, result.doubts)
            except InputError as error:
                result.unused.append(str(error))
    if is_all_new and not faces:
        raise InputError(f"{images}: none of its {len(files):,} files could be used. {result.unused[0]}")

    with Gallery.editing(gallery, empty) as stored:
        # Another writer may have come between.
        stored.check_model(embedder.info)
        if added := _new_files(list(faces), stored, result.unused):
            vectors, qualities = zip(*(faces[file] for file in added), strict=True)
            stored.add([file.person for file in added], np.array(vectors), qualities, [file.digest for file in added])
    thresholds = stored.thresholds_for(embedder.info) or embedder.thresholds
    result.doubts += _doubts(stored, added, thresholds) if added else []
    result.people, result.faces, result.added = len(stored.people), len(stored), len(added)
    return result
