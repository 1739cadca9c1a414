"""Identifies the people in photos and videos."""

import csv
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tfface.core.errors import InputError, first_few
from tfface.core.files import atomic
from tfface.core.folders import list_footage
from tfface.core.images import write_image
from tfface.core.outputs import Outputs
from tfface.core.progress import counted
from tfface.core.threads import ending
from tfface.core.video import DEFAULT_RATE, is_video
from tfface.runtime.drawing import pictures_of, suffixes_of
from tfface.runtime.embedder import Embedder
from tfface.runtime.engines.devices import Device
from tfface.runtime.gallery import Gallery
from tfface.runtime.identifier import Appearance, Identified, Identifier
from tfface.runtime.thresholds import DEFAULT_FPIR
from tfface.workflows.common import check_output, check_outside, open_model
from tfface.workflows.interface import workflow
from tfface.workflows.keywords import Paths

log = logging.getLogger(__name__)

COLUMNS = ("source", "person", "status", "score", "quality", "left", "top", "width", "height", "start", "end")


def _cells(face: Appearance) -> list[str]:
    times = ("" if time is None else f"{time:.2f}" for time in (face.start, face.end))
    return [
        face.source,
        face.person or "",
        face.status,
        f"{face.score:.4f}",
        f"{face.quality:.2f}",
        *map(str, face.box),
        *times,
    ]


@dataclass(frozen=True)
class Identifications:
    appearances: list[Appearance]
    #: What a clear face had to exceed, for the share `fpir` of strangers.
    threshold: float
    fpir: float
    no_face: list[str]
    #: A message for each file that could not be read, or not to its end.
    unreadable: list[str]

    def rows(self) -> list[Sequence[str]]:
        """The header, and a row an appearance."""
        return [COLUMNS, *map(_cells, self.appearances)]


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts as a formula does."""
    return f"'{cell}" if cell.lstrip().startswith(tuple("=+-@")) or cell.startswith(("\t", "\r")) else cell


def _write_csv(path: Path, rows: Sequence[Sequence[str]]) -> None:
    with atomic(path) as draft, draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        csv.writer(file).writerows([*map(_as_text, cells[:2]), *cells[2:]] for cells in rows)


def _outputs(folder: Path, names: Sequence[str]) -> Outputs:
    return Outputs(folder, "identify", names, flag="--draw")


def _draw(results: Sequence[Identified], names: dict[str, str], folder: Path, rate: float) -> None:
    results = [result for result in results if result.appearances or not result.error]
    files = [names[one.source] + end for one in results for end in suffixes_of(one.source, one.appearances)]
    with _outputs(folder, files).writing() as drafts:
        for source, appearances, _ in counted(results, "drawing", "file"):
            for suffix, picture in pictures_of(source, appearances, rate):
                write_image(drafts / (names[source] + suffix), picture)


@workflow()
def identify(
    paths: Paths,
    *,
    gallery: Path,
    model: Path | None = None,
    input: str | None = None,
    out: Path | None = None,
    draw: Path | None = None,
    fpir: float = DEFAULT_FPIR,
    thresholds: Path | None = None,
    rate: float = DEFAULT_RATE,
    threads: int = 0,
    device: Device = "auto",
    align: bool | None = None,
    detector: Path | None = None,
) -> Identifications:
    """Gives each face in a photo, and each appearance in a video, a name, "unknown" or "unusable".

    A match is a lead to check, not proof.

    Args:
        paths: Photos, videos, and folders of them.
        gallery: A file from `tfface enroll`.
        model: The one that enrolled the gallery: sface (the default), a run's folder, or a file.
        input: How someone else's file wants its pixels: insightface, adaface, opencv, facenet, or MEAN,SCALE,rgb|bgr.
        out: A .csv file to write the rows to.
        draw: A folder for the photos, and each appearance's best frame, with boxes and names.
        fpir: The share of people outside the gallery who may get a name.
        thresholds: A file from `tfface calibrate`. By default they are the gallery's, or else the model's.
        rate: How many frames of each second of video to look at.
        threads: Threads to work with. 0 is one a core, up to 8.
        device: Where an .onnx model runs. auto is a GPU if onnxruntime has one.
        align: The images are photos, or with --noalign aligned crops. By default, only those of 112x112 are crops.
        detector: YuNet's .onnx file, to find faces with. By default it is downloaded once.

    Returns:
        The `appearances`, the `threshold` for a clear face, and the files in `no_face` and `unreadable`.

    Example:
        >>> tfface.identify(["party.jpg", "photos"], gallery="people.gallery").appearances
    """
    sources = list_footage(paths)
    if out:
        check_output(out, ".csv")
    if draw:
        check_output(draw, flag="--draw")
        homes = [os.path.abspath(path if path.is_dir() else path.parent) for path in paths]
        names = {source: os.path.relpath(source, os.path.commonpath(homes)) for source in sources}
        for folder in filter(Path.is_dir, paths):
            check_outside(draw, folder, "--draw")
        _outputs(draw, [name for name in names.values() if not is_video(name)])
    people = Gallery.load(gallery)
    embedder = open_model(Embedder, model, threads, device=device, input=input, int8=True)
    identifier = Identifier(
        people, embedder, threads or None, fpir=fpir, thresholds=thresholds, align=align, detector=detector
    )

    with ending(stream := identifier.stream(sources, rate)):
        results = [result for _, result in zip(counted(sources, "identifying", "file"), stream, strict=True)]
    appearances = [appearance for result in results for appearance in result.appearances]
    unreadable = [str(result.error) for result in results if result.error]
    if len(unreadable) == len(sources) and not appearances:
        raise InputError(first_few(unreadable, 1))
    for message in unreadable:
        log.warning("Could not read %s", message)
    no_face = [result.source for result in results if not (result.appearances or result.error)]
    found = Identifications(appearances, identifier.threshold(), fpir, no_face, unreadable)
    if out:
        _write_csv(out, found.rows())
    if draw:
        _draw(results, names, draw, rate)
    return found
