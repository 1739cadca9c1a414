"""`tfface embed`."""

from collections.abc import Sequence

from tfface.cli.align import declare_align, open_aligner
from tfface.cli.common import check_output, declare_model, open_model
from tfface.cli.flags import Flags
from tfface.core.folders import check_folder
from tfface.core.progress import progress_bar
from tfface.runtime.embedder import Embedder


def main(arguments: Sequence[str]) -> None:
    flags = Flags(
        "tfface embed --model=MODEL --images=DIR [--align] --out=FILE.npz",
        "Embeds every face under a folder, into `paths` and `embeddings` (float32, not normalised).",
    )
    declare_model(flags)
    flags.path("images", "A folder of aligned faces, or with --align of photos, at any depth.", required=True)
    flags.path("out", "The file to write.", required=True)
    flags.value("mirror", False, "Add the embedding of each face's mirror image, as `evaluate` does.")
    declare_align(flags)
    flags.parse(arguments)
    check_folder(flags.images)
    check_output(flags.out, ".npz")
    aligner = open_aligner(flags, flags.threads)

    result = open_model(Embedder, flags.model, flags.threads).embed_folder(
        flags.images,
        mirror=flags.mirror,
        aligner=aligner,
        progress=lambda names: iter(progress_bar("embedding", len(names), "face", iterable=names, delay=1)),
    )
    result.save(flags.out)
    skipped = f"; skipped {len(result.skipped):,} unusable, listed in its `skipped`" if result.skipped else ""
    print(f"Wrote {len(result.paths):,} embeddings to {flags.out}{skipped}")
