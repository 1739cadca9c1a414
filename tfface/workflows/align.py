"""Aligns a folder of photos."""

from pathlib import Path

from tfface.core.errors import InputError
from tfface.core.folders import check_folder
from tfface.data.crops.folder import Outcome, update_crops
from tfface.data.crops.videos import VideoCutter
from tfface.runtime.aligner import Aligner, Which
from tfface.runtime.embedder import Embedder
from tfface.workflows.common import check_output, check_outside, open_model
from tfface.workflows.interface import workflow


def _check_folders(images: Path, out: Path) -> None:
    check_folder(images)
    check_output(out)
    check_outside(out, images)
    if images.resolve().is_relative_to(out.resolve()):
        raise InputError(
            f"{out}: holds the photos' folder {images}, which would mix with the crops; choose another --out"
        )


def align_folder(aligner: Aligner, images: Path, out: Path, faces: Which, model: Path | None = None) -> Outcome:
    _check_folders(images, out)
    cutter = VideoCutter(lambda: aligner, lambda: open_model(Embedder, model, aligner.threads or 0, int8=True))
    outcome = update_crops(aligner, cutter, images, out, faces)
    if not outcome.crops:
        unreadable = f", of which {len(outcome.unreadable):,} cannot be read" if outcome.unreadable else ""
        raise InputError(f"{images}: no face was found in its {outcome.photos:,} images{unreadable}")
    return outcome


@workflow()
def align_photos(
    *,
    images: Path,
    out: Path,
    detector: Path | None = None,
    faces: Which = "main",
    min_score: float = 0.0,
    model: Path | None = None,
    threads: int = 0,
) -> Outcome:
    """Finds the faces in photos, and writes each as an aligned 112x112 crop under its photo's name.

    A video gives a few crops a second, named by track and time. Running it again does only the files that are new or
    changed.

    Args:
        images: A folder of photos and videos, at any depth.
        out: The folder to write, with the same structure.
        detector: YuNet's .onnx file, to find faces with. By default it is downloaded once.
        faces: Each file's subject, or everyone in it (a.jpg, a.jpg.face2.jpg).
        min_score: The lowest detector score to take for a face, up to 1. 0 is 0.6 for main and 0.4 for all.
        model: The embedder that follows people through videos: sface (the default), a run or an exported file.
        threads: Threads to work with. 0 is one a core.

    Returns:
        The counts of `photos` and `crops`, and the names in `no_face` and `unreadable`.

    Example:
        >>> tfface.align_photos(images="photos/people", out="crops").no_face
    """
    _check_folders(images, out)  # before any download
    return align_folder(Aligner(detector, threads or None, min_score=min_score or None), images, out, faces, model)
