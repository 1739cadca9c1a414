"""Keeps a folder of aligned crops in step with a folder of photos."""

import itertools
import logging
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tfface.core.errors import InputError, first_few
from tfface.core.files import atomic
from tfface.core.folders import further_face_name, list_images
from tfface.core.images import encode_image
from tfface.core.progress import counted
from tfface.core.threads import ending
from tfface.core.video import is_video
from tfface.data.crops.manifest import FOLDER, Manifest, Stamp, open_manifest
from tfface.data.crops.videos import VideoCutter
from tfface.runtime.aligner import Aligner, NoFaceError, Which

log = logging.getLogger(__name__)

NO_FACE_LIST = f"{FOLDER}/no_face.txt"
UNREADABLE_LIST = f"{FOLDER}/unreadable.txt"

#: For each file, its crops by name, and why it could not be read.
type _Crops = Iterator[tuple[dict[str, bytes], InputError | None]]


@dataclass
class Outcome:
    """The state of the whole folder, with what earlier runs did. Names are relative to the photos' folder."""

    out: Path
    photos: int
    crops: int = 0
    #: How many photos an earlier run had finished.
    kept: int = 0
    no_face: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    #: How many of `photos` are videos.
    videos: int = 0

    def count(self, photo: str, crops: int) -> None:
        self.crops += crops
        if not crops:
            self.no_face.append(photo)

    def describe(self) -> str:
        kept = f" ({self.kept:,} done earlier)" if self.kept else ""
        counts = {"photos": self.photos - self.videos, "videos": self.videos}
        sources = " and ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)
        lines = [f"{self.out} has {self.crops:,} faces from {sources}{kept}"]
        missed = [("No face in", self.no_face, NO_FACE_LIST), ("Could not read", self.unreadable, UNREADABLE_LIST)]
        for label, names, listing in missed:
            if names:
                lines.append(f"{label} {len(names):,}, listed in {self.out / listing}: {first_few(names)}")
        return "\n".join(lines)


def _crop_names(photo: str, photos: Collection[str]) -> Iterator[str]:
    """The main face takes the photo's own name, so that whatever lists the photos also lists their crops."""
    yield photo
    further = (further_face_name(photo, number) for number in itertools.count(2))
    yield from (name for name in further if name not in photos)


def _stamp(path: str, settings: str) -> Stamp:
    try:
        status = os.stat(path)
    except OSError:  # reading it names the fault
        return Stamp(-1, -1, settings)
    return Stamp(status.st_size, status.st_mtime_ns, settings)


def _keep_finished(manifest: Manifest, images: Path, out: Path, stamps: dict[str, Stamp]) -> dict[str, int]:
    """Deletes every crop that is out of date. Returns how many crops each finished photo has."""
    recorded = manifest.photos()
    if manifest.source != images.resolve():
        # The folder may have moved. Any other folder's crops could be all that is left of its photos.
        if any(name not in stamps or stamps[name].size != stamp.size for name, stamp in recorded.items()):
            raise InputError(f"{out}: holds the crops of another folder, {manifest.source}; choose another --out")
        manifest.source = images.resolve()
    gone = [name for name in recorded if name not in stamps]
    if 2 * len(gone) > len(recorded):  # as when another card is mounted in the same place
        raise InputError(
            f"{out}: most of its crops are of photos that are no longer in {images} ({first_few(gone)}); "
            "choose another --out, or delete this one to start over"
        )
    if gone:
        log.warning("Deleting the crops of photos that are no longer in %s: %s", images, first_few(gone))
    finished = {}
    for name, stamp in recorded.items():
        crops = manifest.crop_names(name) if stamps.get(name) == stamp else None
        # A new photo may have the name that a further face took.
        if crops is None or any(crop != name and crop in stamps for crop in crops):
            manifest.remove(name)
        else:
            finished[name] = len(crops)
    return finished


def _write_list(path: Path, names: list[str]) -> None:
    with atomic(path) as draft:
        draft.write_bytes(b"".join(os.fsencode(name) + b"\n" for name in names))


def _photo_crops(aligner: Aligner, images: Path, names: list[str], which: Which, taken: Collection[str]) -> _Crops:
    with ending(results := aligner.stream_faces((os.path.join(images, name) for name in names), which)):
        for name, result in zip(names, results, strict=True):
            if isinstance(result, InputError):
                yield {}, None if isinstance(result, NoFaceError) else result
            else:
                files = (encode_image(face.pixels, os.path.splitext(name)[1]) for face in result)
                yield dict(zip(_crop_names(name, taken), files, strict=False)), None


def update_crops(aligner: Aligner, cutter: VideoCutter, images: Path, out: Path, which: Which) -> Outcome:
    """Aligns the photos and videos that `out` lacks, and drops the crops of those that changed or are gone."""
    settings, listed = aligner.settings(which), list_images(images, unread=True, videos=True)
    stamps = {name: _stamp(os.path.join(images, name), settings) for name in listed}
    with open_manifest(out) as manifest:
        finished = _keep_finished(manifest, images, out, stamps)
        outcome = Outcome(out, len(stamps), kept=len(finished), videos=sum(map(is_video, stamps)))
        for name, count in finished.items():
            outcome.count(name, count)

        names = sorted((name for name in stamps if name not in finished), key=is_video)
        photos = _photo_crops(aligner, images, [name for name in names if not is_video(name)], which, stamps)
        with ending(photos):
            for name in counted(names, "aligning", "file"):
                crops, error = cutter.crops(images, name, which) if is_video(name) else next(photos)
                if error:
                    log.warning("Could not read all of %s" if crops else "Skipping %s", error)
                    outcome.unreadable.append(name)
                # What is unreadable is left out, or stamped as changed, so that the next run tries it again.
                if crops or not error:
                    crops = {crop: content for crop, content in crops.items() if crop == name or crop not in stamps}
                    manifest.add(name, stamps[name]._replace(modified=-1) if error else stamps[name], crops)
                    outcome.count(name, len(crops))

        outcome.no_face.sort()
        _write_list(out / NO_FACE_LIST, outcome.no_face)
        _write_list(out / UNREADABLE_LIST, outcome.unreadable)
    return outcome
