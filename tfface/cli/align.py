"""`tfface align`, and the flags of the commands that take --align."""

from collections.abc import Sequence
from pathlib import Path

from tfface.cli.common import check_output, check_outside
from tfface.cli.flags import Flags
from tfface.core.errors import InputError, first_few
from tfface.core.folders import check_folder
from tfface.core.progress import progress_bar
from tfface.data.crops.folder import NO_FACE_LIST, UNREADABLE_LIST, Outcome, update_crops
from tfface.runtime.aligner import MIN_SCORES, Aligner, Which


def declare_detector(flags: Flags) -> None:
    flags.path("detector", "YuNet's .onnx file, to find faces with. By default it is downloaded once.")


def declare_align(flags: Flags, images: str = "The images") -> None:
    flags.value("align", False, f"{images} are photos: find and align their faces first.")
    declare_detector(flags)


def open_aligner(flags: Flags, threads: int = 0) -> Aligner | None:
    """The aligner that `declare_align`'s flags ask for, if any."""
    if flags.detector and not flags.align:
        raise InputError("--detector has no effect without --align")
    return Aligner(flags.detector, threads or None) if flags.align else None


def _check_folders(images: Path, out: Path) -> None:
    check_folder(images)
    check_output(out)
    check_outside(out, images)
    if images.resolve().is_relative_to(out.resolve()):
        raise InputError(
            f"{out}: holds the photos' folder {images}, which would mix with the crops; choose another --out"
        )


def align_folder(aligner: Aligner, images: Path, out: Path, faces: Which = "main") -> Outcome:
    """Brings the crops in `out` up to date, and prints what it holds. Raises InputError if there is no face at all."""
    _check_folders(images, out)
    outcome = update_crops(
        aligner,
        images,
        out,
        faces,
        lambda names: iter(progress_bar("aligning", len(names), "photo", iterable=names, delay=1)),
    )
    if not outcome.crops:
        unreadable = f", of which {len(outcome.unreadable):,} cannot be read" if outcome.unreadable else ""
        raise InputError(f"{images}: no face was found in its {outcome.photos:,} images{unreadable}")
    kept = f" ({outcome.kept:,} done earlier)" if outcome.kept else ""
    print(f"{out} has {outcome.crops:,} faces from {outcome.photos:,} photos{kept}")
    for label, names, listing in [
        ("No face in", outcome.no_face, NO_FACE_LIST),
        ("Could not read", outcome.unreadable, UNREADABLE_LIST),
    ]:
        if names:
            print(f"{label} {len(names):,}, listed in {out / listing}: {first_few(names)}")
    return outcome


def main(arguments: Sequence[str]) -> None:
    flags = Flags(
        "tfface align --images=DIR --out=DIR [--detector=FILE] [--faces=main|all]",
        "Finds the faces in photos, and writes each as an aligned 112x112 crop under its photo's name. "
        "Running it again does only the photos that are new or changed.",
    )
    flags.path("images", "A folder of photos, at any depth.", required=True)
    flags.path("out", "The folder to write, with the same structure.", required=True)
    declare_detector(flags)
    flags.choice("faces", list(MIN_SCORES), "main", "Each photo's subject, or everyone in it (a.jpg, a.jpg.face2.jpg).")
    defaults = " and ".join(f"{score} for {which}" for which, score in MIN_SCORES.items())
    flags.value("min_score", 0.0, f"The lowest detector score to take for a face, up to 1. 0 is {defaults}.")
    flags.value("threads", 0, "Threads to work with. 0 is one a core.")
    flags.parse(arguments)
    _check_folders(flags.images, flags.out)  # before any download

    aligner = Aligner(flags.detector, flags.threads or None, min_score=flags.min_score or None)
    align_folder(aligner, flags.images, flags.out, flags.faces)
