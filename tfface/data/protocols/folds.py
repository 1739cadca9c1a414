"""Which fold each pair is scored in. Folds are contiguous runs, so this is a matter of their order."""

from collections.abc import Sequence
from typing import Any

import numpy as np

DEFAULT_FOLDS = 10


def has_even_folds(same: Sequence[bool], folds: int) -> bool:
    """Whether each run has as many genuine pairs as the next, as in the benchmarks' own files."""
    return len({int(fold.sum()) for fold in np.array_split(np.array(same, bool), folds)}) == 1


def dealt(images: Sequence[Any], same: Sequence[bool]) -> tuple[list[Any], list[bool]]:
    """Puts pairs, with two `images` each, in an order that depends on them alone and spreads both kinds evenly.

    Sorting by name also keeps one person's genuine pairs together, so that few of them choose their own threshold.
    """
    pairs = sorted(zip(same, images[::2], images[1::2], strict=True), key=lambda pair: (-pair[0], sorted(pair[1:])))
    progress = [np.linspace(0, 1, count, endpoint=False) for count in (sum(same), len(same) - sum(same))]
    pairs = [pairs[place] for place in np.argsort(np.concatenate(progress), kind="stable")]
    return [image for pair in pairs for image in pair[1:]], [pair[0] for pair in pairs]
