"""Sets people aside from a labeled set, and draws pairs of them to validate on."""

import logging
from collections.abc import Collection

import numpy as np

from tfface.core.errors import first_few
from tfface.data.protocols.copies import Thumbnails
from tfface.data.protocols.pairs import Pairs, balanced_pairs
from tfface.data.protocols.trained_on import TrainedOn, name_digest
from tfface.data.sources.faces import FaceSet

log = logging.getLogger(__name__)

_MOST_PEOPLE_ASIDE = 500
_MOST_FACES_EACH = 8


def _candidates(faces: FaceSet, share: float) -> tuple[np.ndarray, int]:
    """The labels of those who have two faces that were not generated, and how many of them `share` is."""
    labels = np.flatnonzero(np.bincount(faces.labels[~faces.generated()]) > 1)
    count = min(max(round(share * len(labels)), 2), _MOST_PEOPLE_ASIDE, len(faces.people) - 2)
    return labels, count if share else 0


def _two_or_none(labels: list[int]) -> list[int]:
    return labels if len(labels) > 1 else []


def choose_by_name(faces: FaceSet, share: float, earlier: TrainedOn) -> list[int]:
    """The labels of those whose name's digest falls in the lowest `share`, unless `earlier` has them.

    So other people's coming and going changes nothing, short of the limits on how many are set aside.
    """
    labels, expected = _candidates(faces, share)
    digests = ((name_digest(faces.people[label]), label) for label in labels.tolist())
    ranked = sorted((digest, label) for digest, label in digests if digest not in earlier.people)
    count = max(sum(digest < share * 2**64 for digest, _ in ranked), min(expected, 2), expected // 2)
    return _two_or_none([label for _, label in ranked[: min(count, _MOST_PEOPLE_ASIDE, len(faces.people) - 2)]])


def choose_as_version_1(faces: FaceSet, share: float) -> list[int]:
    """The labels that a run of format version 1 set aside, which it needs to resume."""
    labels, count = _candidates(faces, share)
    return _two_or_none(np.random.default_rng(0).permutation(labels)[:count].tolist())


def without_people(faces: FaceSet, labels: Collection[int]) -> FaceSet:
    return faces.subset(np.flatnonzero(~np.isin(faces.labels, list(labels), kind="table"))) if labels else faces


def _unseen_faces(faces: FaceSet, chosen: list[int], earlier: TrainedOn) -> list[int]:
    """A few different faces of each chosen person, unless any is also someone else's or has been trained on."""
    aside = np.flatnonzero(~faces.generated() & np.isin(faces.labels, chosen, kind="table"))
    picked, owners = [], faces.labels[aside]
    for label in sorted(chosen):
        own = sorted(aside[owners == label].tolist(), key=faces.name)
        picked += np.random.default_rng(0).permutation(own)[:_MOST_FACES_EACH].tolist()
    originals, others = Thumbnails(picked, faces.try_read), Thumbnails.survey(faces)
    first_of = originals.copying(originals)
    alike = [*first_of.items(), *others.copying(originals).items(), *others.twins()]
    doubled = sorted({(min(both), max(both)) for both in (faces.labels[[*two]] for two in alike) if both[0] != both[1]})
    if doubled:
        names = first_few([" and ".join(faces.people[label] for label in both) for both in doubled], 50)
        log.warning("Not validating on people who share a photo, and so may be one person: %s", names)
    # Of a large set, `earlier` may hold only each person's first face.
    firsts = Thumbnails(aside[np.unique(owners, return_index=True)[1]].tolist(), faces.try_read)
    seen = {faces.labels[i] for i, digest in (originals.digests | firsts.digests).items() if digest in earlier.images}
    seen.update(*doubled)
    return [
        index for index in originals.digests if faces.labels[index] not in seen and first_of.get(index, index) == index
    ]


def draw_pairs(faces: FaceSet, chosen: list[int], earlier: TrainedOn) -> Pairs | None:
    """Pairs of the chosen people, if both kinds can be had. They ignore the seed, so that runs can be compared."""
    kept = _unseen_faces(faces, chosen, earlier) if chosen else []
    return balanced_pairs([faces.source(index) for index in kept], [faces.people[i] for i in faces.labels[kept]])
