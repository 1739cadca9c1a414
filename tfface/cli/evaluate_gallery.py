"""`tfface evaluate gallery`."""

from collections.abc import Sequence

import numpy as np

from tfface.cli.common import check_output, check_outside, declare_model, open_model
from tfface.cli.flags import Flags
from tfface.core.files import write_json
from tfface.core.folders import check_folder
from tfface.core.progress import progress_bar
from tfface.data.protocols.gallery import People, read_gallery
from tfface.evaluation.identification import Search, identify, pool
from tfface.evaluation.verification import METRICS_VERSION, format_table
from tfface.report.plots import can_plot, plot_searches
from tfface.runtime.embedder import Embedder


def _embed(embedder: Embedder, people: People, description: str, mirror: bool) -> np.ndarray:
    with progress_bar(description, len(people.paths), "face", iterable=people.paths, delay=1) as paths:
        return embedder.embed(paths, mirror=mirror)


def main(arguments: Sequence[str]) -> None:
    flags = Flags(
        "tfface evaluate gallery --model=MODEL --gallery=DIR --probes=DIR [--out=DIR]",
        "Searches a gallery for each probe. Both are aligned faces, in one folder a person. Probes of people who are "
        "not in the gallery give the open-set figures; probes that copy a photo in the gallery are left out.",
    )
    declare_model(flags)
    flags.path("gallery", "The faces to enroll.", required=True)
    flags.path("probes", "The faces to identify.", required=True)
    flags.path("out", "A folder for metrics.json and plots.")
    flags.choice("enroll", ("best", "mean"), "best", "Score a person by their best photo, or by their mean embedding.")
    flags.value("mirror", True, "Add the embedding of each face's mirror image.")
    flags.parse(arguments)
    for folder in (flags.gallery, flags.probes):
        check_folder(folder)
        if flags.out:
            check_outside(flags.out, folder)
    if flags.out:
        check_output(flags.out)

    embedder = open_model(Embedder, flags.model, flags.threads)
    gallery, probes, copies = read_gallery(flags.gallery, flags.probes)
    enrolled, labels = _embed(embedder, gallery, "gallery", flags.mirror), gallery.labels
    if flags.enroll == "mean":
        labels, groups = np.unique(labels, return_inverse=True)
        enrolled = pool(enrolled, np.arange(len(groups)), groups, len(labels))
    result = identify(_embed(embedder, probes, "probes", flags.mirror), probes.labels, enrolled, labels)
    search = Search([result], [result])
    if flags.out:
        metrics = {"format_version": METRICS_VERSION, **search.metrics(), "copies": len(copies)}
        write_json(flags.out / "metrics.json", metrics)
        if can_plot():
            plot_searches({f"{result.people:,} people": search}, flags.out)
    left_out = [("left out", f"{len(copies):,} probes that copy a photo in the gallery")] if copies else []
    print(format_table([*search.rows(), *left_out]))
