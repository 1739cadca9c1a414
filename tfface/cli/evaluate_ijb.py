"""`tfface evaluate ijb`."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfface.cli.common import check_output, declare_model, open_model
from tfface.cli.flags import Flags
from tfface.core.errors import InputError, first_few
from tfface.core.files import write_json
from tfface.data.protocols.ijb import find_protocol, read_ijb
from tfface.data.protocols.ijbs import find_crops, read_ijbs
from tfface.evaluation.ijb import Ijb, IjbResult, pool_ijb, score_ijb, score_ijbs
from tfface.report.plots import can_plot, plot_roc, plot_searches
from tfface.runtime.embedder import Embedder
from tfface.runtime.embeddings import Embeddings
from tfface.workflows.ijb_embeddings import Crops, embed_crops

log = logging.getLogger(__name__)


def _embed(flags: Flags, crops: Crops) -> tuple[np.ndarray, np.ndarray]:
    """The embeddings, and each face's row in them."""
    embedder = open_model(Embedder, flags.model, flags.threads)
    if not flags.out:
        log.warning("Without --out, the %s embeddings will not be kept", f"{len(crops.names):,}")
    store = flags.out and flags.out / "embeddings.npz"
    return embed_crops(embedder, flags.model, crops, store), np.arange(len(crops.names))


def _load(path: Path) -> Embeddings:
    stored = Embeddings.load(path)
    if len(stored.paths) and np.allclose(np.linalg.norm(stored.embeddings[:1000], axis=1), 1, atol=1e-3):
        log.warning("%s: is normalised, but IJB's pooling weights faces by length; expect lower figures", path)
    return stored


def _rows(stored: Embeddings, faces: Sequence[str], path: Path) -> np.ndarray:
    row_of = {name.removeprefix("loose_crop/"): row for row, name in enumerate(stored.paths)}
    if missing := [name for name in faces if name not in row_of]:
        raise InputError(f"{path}: lacks images that the lists name: {first_few(missing)}")
    # A list may name one crop twice, with other landmarks; only the order then tells the two apart.
    if stored.paths == faces:
        return np.arange(len(faces))
    if len(row_of) < len(stored.paths):
        raise InputError(f"{path}: has a path more than once")
    return np.array([row_of[name] for name in faces])


def _templates(flags: Flags, protocol: Ijb, lists: Path) -> np.ndarray:
    if flags.embeddings:
        stored = _load(flags.embeddings)
        return pool_ijb(protocol, stored.embeddings, _rows(stored, protocol.faces, flags.embeddings))
    folder = flags.images or lists.absolute().parent / "loose_crop"
    return pool_ijb(protocol, *_embed(flags, Crops(folder, protocol.faces, protocol.landmarks, mirror=True)))


def _evaluate(flags: Flags) -> IjbResult:
    name, lists = find_protocol(flags.root)
    if name != "IJB-S":
        protocol = read_ijb(name, lists, warp=bool(flags.model))
        return score_ijb(protocol, _templates(flags, protocol, lists))
    if flags.embeddings:
        stored = _load(flags.embeddings)
        surveillance = read_ijbs(lists, stored.paths, flags.embeddings)
        return score_ijbs(surveillance, stored.embeddings, _rows(stored, surveillance.faces, flags.embeddings))
    folder, names = find_crops(flags.images or flags.root)
    surveillance = read_ijbs(lists, names, folder)
    return score_ijbs(surveillance, *_embed(flags, Crops(folder, surveillance.faces, None, mirror=False)))


def main(arguments: Sequence[str]) -> None:
    flags = Flags(
        "tfface evaluate ijb (--model=MODEL | --embeddings=FILE.npz) --root=DIR [--out=DIR]",
        "Scores IJB-B or IJB-C (1:1 and 1:N) as InsightFace does, or IJB-S (surveillance to still and to booking) "
        "as AdaFace does. The lists under --root tell which.",
    )
    declare_model(flags, required=False)
    flags.path("embeddings", "Embeddings to score, in place of a model, such as those that --out kept.")
    flags.path("root", "The set's folder.", required=True)
    flags.path("images", "With --model, the folder of the crops, if it is not under --root.")
    flags.path("out", "A folder for metrics.json, plots and embeddings.npz. The same command resumes from it.")
    flags.parse(arguments)
    if bool(flags.model) == bool(flags.embeddings):
        raise InputError("give either --model or --embeddings")
    if flags.images and flags.embeddings:
        raise InputError("--images goes with --model, not with --embeddings")
    if flags.model and not flags.model.exists():  # before the seconds that the lists take
        raise InputError(f"{flags.model}: no such file or folder")
    if flags.out:
        check_output(flags.out)

    result = _evaluate(flags)
    if flags.out:
        write_json(flags.out / "metrics.json", result.metrics())
        if can_plot():
            if result.scores:
                plot_roc(result.scores, flags.out / "roc.png")
            if result.searches:
                plot_searches(result.searches, flags.out)
    print(result.table())
