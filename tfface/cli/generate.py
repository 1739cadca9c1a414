"""`tfface generate`."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

import numpy as np

from tfface.cli.common import check_output, check_outside, declare_model, open_model
from tfface.cli.flags import Flags
from tfface.core.errors import InputError
from tfface.core.folders import list_images
from tfface.core.images import write_image
from tfface.core.progress import progress_bar
from tfface.core.quiet import silenced
from tfface.runtime.augmenter import Augmenter
from tfface.runtime.engines import read_info
from tfface.runtime.model import Result
from tfface.runtime.viewgenerator import ViewGenerator

log = logging.getLogger(__name__)

MAX_STYLES = 1000


def _styles(flags: Flags, paths: list[Path]) -> tuple[list[str], Iterator[Result]]:
    """Returns a tag for each output of an image, and each image's stack of outputs."""
    if flags.views:
        raise InputError(f"{flags.model}: --views is for view generators")
    styles = range(flags.styles)
    augmenter = open_model(Augmenter, flags.model, flags.threads)
    results = augmenter.stream((path for path in paths for _ in styles), seed=flags.seed)

    def stacks() -> Iterator[Result]:
        for _ in paths:
            group = [next(results) for _ in styles]
            yield next((result for result in group if isinstance(result, InputError)), None) or np.array(group)

    return [f"style{style}" for style in styles], stacks()


def _views(flags: Flags, paths: list[Path]) -> tuple[list[str], Iterator[Result]]:
    generator = open_model(ViewGenerator, flags.model, flags.threads)
    views = [view.strip() for view in flags.views.split(",")] if flags.views else generator.views
    # A view's name comes from the user's manifest, and must not act as a path.
    return [f"view_{quote(view, safe='')}" for view in views], generator.stream(paths, views, seed=flags.seed)


def main(arguments: Sequence[str]) -> None:
    flags = Flags(
        "tfface generate --model=MODEL --images=DIR --out=DIR",
        "Writes each image in an augmenter's styles (a.jpg.style0.png) or a view generator's views "
        "(a.jpg.view_30.png). Identity folders are kept, so `train embedder` takes --out as another --labeled.",
    )
    declare_model(flags)
    flags.path("images", "A folder of aligned images, at any depth.", required=True)
    flags.path("out", "The folder to write, with the same structure.", required=True)
    flags.value("styles", 4, "With an augmenter, how many random styles of each face.")
    flags.value("views", "", "With a view generator, the views to make, as in -30,0,30. By default, all.")
    flags.value("seed", 0, "Seed of the styles or noise.")
    flags.parse(arguments)
    if not 1 <= flags.styles <= MAX_STYLES:
        raise InputError(f"--styles must be from 1 to {MAX_STYLES}; got {flags.styles}")
    check_output(flags.out)
    check_outside(flags.out, flags.images)
    if any(flags.out.glob("[!.]*")):
        raise InputError(f"{flags.out}: is not empty, and old images would mix with the new; choose another --out")
    names = list_images(flags.images)

    with silenced():
        make = _views if read_info(flags.model).kind == ViewGenerator.kind else _styles
    tags, results = make(flags, [flags.images / name for name in names])
    skipped = 0
    for name, result in zip(
        progress_bar("generating", len(names), "image", iterable=names, delay=1), results, strict=True
    ):
        if isinstance(result, InputError):
            log.warning("Skipping %s", result)
            skipped += 1
        else:
            for tag, image in zip(tags, result, strict=True):
                write_image(flags.out / f"{name}.{tag}.png", image)
    if skipped == len(names):
        raise InputError(f"{flags.images}: none of its {len(names):,} images could be used")
    note = f"; skipped {skipped:,} unusable" if skipped else ""
    print(f"Wrote {len(tags)} versions of {len(names) - skipped:,} images to {flags.out}{note}")
