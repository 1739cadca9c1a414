"""`tfface evaluate pairs`."""

import dataclasses
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tfface.cli.align import declare_align, open_aligner
from tfface.cli.common import check_output, declare_model, open_model
from tfface.cli.flags import Flags
from tfface.core.errors import InputError, first_few
from tfface.core.files import write_json
from tfface.core.images import Encoded, Source, encode_image, read_whole
from tfface.core.options import FACE_SIZE
from tfface.core.progress import progress_bar
from tfface.data.protocols.pairs import Pairs, load_pairs, read_pairs
from tfface.evaluation.verification import verify
from tfface.report.plots import can_plot, plot_roc
from tfface.runtime.aligner import Aligner, NoFaceError
from tfface.runtime.embedder import Embedder
from tfface.runtime.embeddings import Embeddings

log = logging.getLogger(__name__)


def aligned_faces(aligner: Aligner, photos: Sequence[Source]) -> Iterator[np.ndarray]:
    """A photo without a face is taken whole, so that its pairs count against the score and do not drop out."""
    faceless = []
    for photo, face in zip(photos, aligner.stream(photos), strict=True):
        if isinstance(face, NoFaceError):
            faceless.append(photo)
            yield read_whole(photo, FACE_SIZE)
        elif isinstance(face, InputError):
            raise face
        else:
            yield face
    if faceless:
        log.warning(
            "No face was found in %d image(s), which were embedded whole: %s", len(faceless), first_few(faceless)
        )


def cropped_pairs(aligner: Aligner | None, pairs: Pairs) -> Pairs:
    """With an aligner, each photo gives way to its crop, in memory. A .bin's are crops already."""
    if not aligner or isinstance(pairs.images[0], Encoded):
        return pairs
    faces = aligned_faces(aligner, pairs.images)
    with progress_bar("aligning", len(pairs.images), "photo", iterable=faces, delay=1) as counted:
        crops = [encode_image(face, ".png") for face in counted]
    return dataclasses.replace(pairs, images=list(map(Encoded, map(str, pairs.images), crops)))


def embed_pairs(embedder: Embedder, pairs: Pairs, mirror: bool = True) -> np.ndarray:
    """Unlike `embed`, this stops at an unreadable image: a score without its pairs is another protocol's."""
    with progress_bar("embedding", len(pairs.images), "face", iterable=pairs.images, delay=1) as counted:
        return embedder.embed(counted, mirror=mirror)


def score_pairs(embeddings: np.ndarray, pairs: Pairs, out: Path | None) -> str:
    """Returns the table, and writes metrics.json and roc.png in `out`."""
    result = verify(embeddings, pairs.indices, pairs.same, pairs.folds)
    if out:
        write_json(out / "metrics.json", result.metrics())
        if can_plot():
            plot_roc(result, out / "roc.png")
    return result.table()


def pairs(arguments: Sequence[str]) -> None:
    flags = Flags(
        "tfface evaluate pairs (--model=MODEL [--images=DIR] | --embeddings=FILE.npz) --pairs=PATH [--out=DIR]",
        "Scores verification on pairs of faces, as InsightFace does.",
    )
    declare_model(flags, required=False)
    flags.path("images", "The folder of the faces that --pairs names. A .bin holds its own.")
    flags.path("embeddings", "Embeddings to score, in place of a model.")
    flags.path("pairs", "LFW's pairs.txt, a .bin, CFP's Split/FF or Split/FP folder, or a CSV.", required=True)
    flags.path("out", "A folder for metrics.json and roc.png.")
    flags.value("mirror", True, "With --model, add the embedding of each face's mirror image.")
    declare_align(flags)
    flags.parse(arguments)
    if bool(flags.model) == bool(flags.embeddings):
        raise InputError("give either --model or --embeddings")
    if flags.embeddings and (flags.images or flags.align or flags.detector):
        raise InputError("--images, --align and --detector go with --model, not with --embeddings")
    if flags.out:
        check_output(flags.out)

    if flags.embeddings:
        stored = Embeddings.load(flags.embeddings)
        protocol = read_pairs(flags.pairs, stored.paths, flags.embeddings)
        row_of: dict[Source, int] = {path: row for row, path in enumerate(stored.paths)}
        embeddings = stored.embeddings[[row_of[path] for path in protocol.images]]
    else:
        protocol = load_pairs(flags.pairs, flags.images)
        aligner, embedder = open_aligner(flags, flags.threads), open_model(Embedder, flags.model, flags.threads)
        embeddings = embed_pairs(embedder, cropped_pairs(aligner, protocol), flags.mirror)
    print(score_pairs(embeddings, protocol, flags.out))
