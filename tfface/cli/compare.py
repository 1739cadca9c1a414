"""`tfface compare`."""

from collections.abc import Sequence

from tfface.cli.align import declare_align, open_aligner
from tfface.cli.common import declare_model, open_model
from tfface.cli.flags import Flags
from tfface.core.images import read_face
from tfface.core.options import FACE_SIZE
from tfface.runtime.embedder import Embedder


def main(arguments: Sequence[str]) -> None:
    flags = Flags(
        "tfface compare --model=MODEL [--align] A.jpg B.jpg",
        "Prints the cosine of two faces, and a verdict if the model has a measured threshold.",
    )
    declare_model(flags)
    declare_align(flags)
    paths = flags.parse(arguments, positional=2)
    aligner = open_aligner(flags, flags.threads)
    first, second = aligner.align(paths) if aligner else (read_face(path, FACE_SIZE) for path in paths)

    embedder = open_model(Embedder, flags.model, flags.threads)
    cosine, same_person = embedder.compare(first, second)
    print(f"cosine {cosine:.4f}")
    if same_person is None:
        print(
            "no verdict: no threshold was measured for this model, as it was imported or had too few validation faces"
        )
    else:
        verdict = "same person" if same_person else "different people"
        print(f"{verdict} (threshold {embedder.info.threshold:.4f}, measured for FAR {embedder.info.far:g})")
