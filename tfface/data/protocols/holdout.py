"""Sets people aside from a labeled set, and draws pairs of them to validate on."""

import itertools

import numpy as np

from tfface.data.protocols.folds import DEFAULT_FOLDS
from tfface.data.protocols.pairs import Pairs
from tfface.data.sources.faces import FaceSet

_MOST_PEOPLE_ASIDE = 500
_MOST_FACES_EACH = 8
_MOST_PAIRS_EACH_KIND = 3000


def set_aside(faces: FaceSet, share: float) -> tuple[FaceSet, Pairs | None]:
    """Splits off `share` of the people who have two faces or more: (the rest, pairs of those people).

    The choice ignores the run's seed, so that runs on the same data are scored on the same pairs.
    Generated images neither count nor enter a pair.
    There are no pairs if fewer than two people would be on either side.
    """
    rng = np.random.default_rng(0)
    is_real = ~faces.generated()
    candidates = np.flatnonzero(np.bincount(faces.labels[is_real]) > 1)
    count = min(max(round(share * len(candidates)), 2), _MOST_PEOPLE_ASIDE, len(faces.people) - 2)
    chosen = rng.permutation(candidates)[: count if share else 0]
    is_aside = np.isin(faces.labels, chosen, kind="table")
    aside = np.flatnonzero(is_real & is_aside)
    owners = faces.labels[aside]
    groups = [rng.permutation(aside[owners == label])[:_MOST_FACES_EACH] for label in chosen]
    kept = [int(index) for group in groups for index in group if faces.try_read(index) is not None]
    labels = faces.labels[kept]

    runs = itertools.groupby(range(len(kept)), key=labels.__getitem__)
    genuine = np.array([pair for _, run in runs for pair in itertools.combinations(run, 2)])
    impostor = np.flatnonzero(np.triu(labels[:, None] != labels))
    each_kind = min(len(genuine), len(impostor), _MOST_PAIRS_EACH_KIND)
    if not each_kind:
        return faces, None
    genuine, impostor = (kind[rng.choice(len(kind), each_kind, replace=False)] for kind in (genuine, impostor))
    # The kinds alternate, so that every fold has both.
    drawn = [genuine, np.transpose(np.divmod(impostor, len(kept)))]
    pairs = Pairs(
        [faces.source(index) for index in kept],
        [faces.people[label] for label in labels],
        np.stack(drawn, axis=1).reshape(-1, 2),
        min(DEFAULT_FOLDS, 2 * each_kind),
    )
    return faces.subset(np.flatnonzero(~is_aside)), pairs
