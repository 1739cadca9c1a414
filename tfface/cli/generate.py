"""`tfface generate`."""

import logging
from collections.abc import Sequence

from tfface.cli.common import check_output, check_outside, declare_model, open_model
from tfface.cli.flags import Flags
from tfface.data.folders import list_images
from tfface.errors import InputError
from tfface.progress import progress_bar
from tfface.runtime.augmenter import Augmenter
from tfface.runtime.images import write_image

log = logging.getLogger(__name__)

MAX_STYLES = 1000


def main(arguments: Sequence[str]) -> None:
    flags = Flags(
        "tfface generate --model=MODEL --images=DIR --out=DIR",
        "Writes each face in random styles of an augmenter: a.jpg gives a.jpg.style0.png and so on.",
    )
    declare_model(flags)
    flags.path("images", "A folder of aligned faces, at any depth.", required=True)
    flags.path("out", "The folder to write, with the same structure.", required=True)
    flags.value("styles", 4, "Styles for each face.")
    flags.value("seed", 0, "Seed of the styles.")
    flags.parse(arguments)
    if not 1 <= flags.styles <= MAX_STYLES:
        raise InputError(f"--styles must be from 1 to {MAX_STYLES}; got {flags.styles}")
    check_output(flags.out)
    check_outside(flags.out, flags.images)
    names, styles = list_images(flags.images), range(flags.styles)

    augmenter = open_model(Augmenter, flags.model, flags.threads)
    results = augmenter.stream((flags.images / name for name in names for _ in styles), seed=flags.seed)
    skipped = 0
    for name in progress_bar("generating", len(names), "face", iterable=names, delay=1):
        for style, result in zip(styles, results, strict=False):
            if not isinstance(result, InputError):
                write_image(flags.out / f"{name}.style{style}.png", result)
            elif style == 0:
                log.warning("Skipping %s", result)
                skipped += 1
    if skipped == len(names):
        raise InputError(f"{flags.images}: none of its {len(names):,} images could be used")
    note = f"; skipped {skipped:,} unusable" if skipped else ""
    print(f"Wrote {flags.styles} styles of {len(names) - skipped:,} faces to {flags.out}{note}")
