"""Parts a run's faces, so that it validates on nobody whom it, or the model that it starts from, has trained on."""

import contextlib
import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tfface.core.errors import InputError, first_few
from tfface.core.images import read_face
from tfface.core.options import FACE_SIZE
from tfface.core.runs import Run
from tfface.data.protocols import holdout
from tfface.data.protocols.copies import Thumbnails
from tfface.data.protocols.pairs import Pairs
from tfface.data.protocols.trained_on import TrainedOn
from tfface.data.sources.faces import FaceSet
from tfface.data.sources.files import open_source

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Split:
    labeled: FaceSet
    unlabeled: FaceSet | None
    pairs: Pairs | None
    #: What the first model had been trained on.
    earlier: TrainedOn


def _work_out_training(init: Run, labeled: FaceSet) -> TrainedOn:
    """For a run of version 1, which kept only its folders and a fingerprint. In doubt, it saw everyone."""
    stored, found = init.stored(), []
    for folder in stored.folders[: -1 if stored.settings.get("unlabeled") else None]:
        with contextlib.suppress(InputError, OSError):
            found.append(FaceSet([folder], [open_source(folder, labeled=True)]))
    # A model before it may have seen those whom it set aside.
    for faces in [] if stored.settings["init"] else filter(len, map(FaceSet.as_version_1_listed, [labeled, *found])):
        for aside in (holdout.choose_as_version_1(faces, stored.settings["holdout"]), []):
            if (trained := holdout.without_people(faces, aside)).fingerprint() == stored.settings["labeled"]:
                return TrainedOn().plus(trained)
    doubted = found or [labeled]
    roots = first_few([root for faces in doubted for root in faces.roots])
    log.warning("%s: kept no record of whom it was trained on, so everyone in %s counts as such", init.path, roots)
    return TrainedOn().plus(*doubted)


def _trained_on(init: Run | None, labeled: FaceSet) -> TrainedOn:
    if init and init.trained_on.exists():
        return TrainedOn.load(init.trained_on)
    return _work_out_training(init, labeled) if init and "labeled" in init.settings() else TrainedOn()


def _originals(pairs: Pairs) -> Thumbnails:
    return Thumbnails(range(len(pairs.images)), lambda place: read_face(pairs.images[place], FACE_SIZE))


def _without_the_people_of(pairs: Pairs, originals: Thumbnails, labeled: FaceSet) -> FaceSet:
    named = pairs.names()
    labels = {label for label, person in enumerate(labeled.people) if person in named}
    labels.update(labeled.labels[list(Thumbnails.survey(labeled).copying(originals))].tolist())
    names = first_few([labeled.people[label] for label in sorted(labels)])
    if len(labeled.people) - len(labels) < max(len(labels), 2):
        raise InputError(f"--pairs has most of the people of --labeled ({names}); validate on others, or leave it out")
    if labels:
        log.warning("Not training on the %d people whose names or photos are in --pairs: %s", len(labels), names)
    return holdout.without_people(labeled, labels)


def _without_copies(unlabeled: FaceSet, originals: Thumbnails) -> FaceSet:
    if not (copies := list(Thumbnails.survey(unlabeled).copying(originals))):
        return unlabeled
    if len(copies) == len(unlabeled):
        raise InputError(f"{first_few(unlabeled.roots)}: has only faces that are validated on; give others")
    log.info("Not training on the %d unlabeled faces that are validated on", len(copies))
    return unlabeled.subset(np.delete(np.arange(len(unlabeled)), copies))


def _set_aside(labeled: FaceSet, chosen: list[int], earlier: TrainedOn, share: float) -> tuple[FaceSet, Pairs | None]:
    if pairs := holdout.draw_pairs(labeled, chosen, earlier):
        log.info("Set %d people aside for validation", len(set(pairs.people)))
    elif share:
        new = " and are new to --init, by name and by photo," if earlier.images else ""
        log.warning("Too few people have two faces or more%s to set any aside: there is no validation", new)
    return holdout.without_people(labeled, chosen), pairs


def _split_as_begun(given: Split, share: float) -> Split:
    """A run that version 1 began goes on with the faces that it had."""
    if given.pairs is None:
        chosen = holdout.choose_as_version_1(given.labeled, share)
        labeled, pairs = _set_aside(given.labeled, chosen, given.earlier, share)
        return Split(labeled, given.unlabeled, pairs, given.earlier)
    return given


def split_faces(
    labeled: FaceSet, unlabeled: FaceSet | None, pairs: Pairs | None, share: float, init: Path | None, *runs: Run
) -> Split:
    """Keeps the user's `pairs` out of training or, without any, sets `share` of the people aside for `runs`."""
    earlier = _trained_on(Run(init) if init else None, labeled)
    if any(run.began_at_version_1 for run in runs):
        labeled, unlabeled = labeled.as_version_1_listed(), unlabeled and unlabeled.as_version_1_listed()
        return _split_as_begun(Split(labeled, unlabeled, pairs, earlier), share)
    if pairs:
        if seen := earlier.seen_in(pairs):
            raise InputError(f"{init}: was trained on some of --pairs ({first_few(seen)}); validate on other people")
        originals = _originals(pairs)
        labeled = _without_the_people_of(pairs, originals, labeled)
    else:
        labeled, pairs = _set_aside(labeled, holdout.choose_by_name(labeled, share, earlier), earlier, share)
        if pairs is None:
            return Split(labeled, unlabeled, None, earlier)
        originals = _originals(pairs)
    unlabeled = unlabeled and _without_copies(unlabeled, originals)
    for faces in filter(None, (labeled, unlabeled)):
        # Only a sample of a large set has been looked at.
        faces.withheld = frozenset(originals.digests.values())
    return Split(labeled, unlabeled, pairs, earlier)
