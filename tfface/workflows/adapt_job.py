"""Turns footage into a job for `adapt`: finds its people, sets some aside, and fits its camera."""

import dataclasses
import hashlib
import logging
from dataclasses import dataclass

import numpy as np

from tfface.core.errors import InputError
from tfface.core.images import read_face
from tfface.core.options import FACE_SIZE, AdaptOptions, LoopOptions
from tfface.core.runs import Run, RunPlan
from tfface.core.vectors import nearest
from tfface.data.batches.lessons import FEWEST_IN_A_CLUSTER, Lessons
from tfface.data.batches.stand_ins import stand_ins
from tfface.data.camera.fit import SHOTS, fit_camera
from tfface.data.protocols.copies import Thumbnails
from tfface.data.protocols.exam import set_exam
from tfface.data.protocols.pairs import Pairs
from tfface.data.sources.footage import Footage, read_footage
from tfface.evaluation.review import Review
from tfface.runtime.embedder import Embedder
from tfface.runtime.scanner import Scanner
from tfface.training.jobs import AdaptJob
from tfface.workflows import planning

log = logging.getLogger(__name__)

#: Some are trained on, and at least three are set aside.
FEWEST_PEOPLE = 8
_FEWEST_FACES = 50
_SHARE_ASIDE, _MOST_FOOTAGE_ASIDE, _MOST_CLEAN_ASIDE = 0.15, 600, 200


@dataclass(frozen=True)
class Preparation:
    """It gives the same job each time, so a run that resumes needs to have stored no face and no embedding."""

    run: Run
    options: AdaptOptions
    loop: LoopOptions
    init: Run
    plan: RunPlan
    #: These two have the old model.
    embedder: Embedder
    scanner: Scanner
    tested_on: Pairs | None

    def _read(self, files: list[str], task: str) -> tuple[Footage, int]:
        faces, junk = read_footage(self.scanner, files, self.options.most_faces, task)
        if not (self.tested_on and faces):
            return faces, junk
        images = self.tested_on.images
        originals = Thumbnails(range(len(images)), lambda place: read_face(images[place], FACE_SIZE))
        if copies := list(Thumbnails(range(len(faces)), faces.read).copying(originals)):
            log.warning("Leaving out %d of the %s, which the labeled pairs have too", len(copies), task)
        return faces[np.delete(np.arange(len(faces)), copies)], junk

    def _read_clean(self, files: list[str]) -> Footage:
        clean, _ = self._read(files, "clean faces")
        if (people := len(np.unique(clean.people))) < FEWEST_PEOPLE:
            raise InputError(
                f"--clean has usable faces of about {people} people, and at least {FEWEST_PEOPLE} are needed; "
                "add portraits of anyone, or leave it out"
            )
        return clean

    def prepare(self, unlabeled: list[str], clean_files: list[str]) -> AdaptJob | Review:
        """The job, or else the reason that there is nothing to learn."""
        clean = self._read_clean(clean_files) if clean_files else None
        footage, junk = self._read(unlabeled, "unlabeled faces")
        review = Review(len(footage), footage.count_people(), junk)
        if review.people < FEWEST_PEOPLE or review.faces < _FEWEST_FACES:
            noun = "person" if review.people == 1 else "people"
            found = f"{review.faces:,} usable faces of about {review.people:,} {noun}"
            needed = f"{_FEWEST_FACES} faces of {FEWEST_PEOPLE} people"
            return dataclasses.replace(review, failure=f"the footage has {found}, and adapting takes {needed} or more")
        trained, aside = footage.split(_SHARE_ASIDE, _MOST_FOOTAGE_ASIDE, self.loop.seed)

        clean_aside, camera, sure = None, None, self.scanner.same_person[1]
        if clean:
            review = dataclasses.replace(review, clean=len(clean))
            # The gallery's people are in the footage too, and one who is set aside must be so in both.
            also_aside = nearest(clean.vectors, aside.vectors)[1] > sure
            clean, clean_aside = clean.split(_SHARE_ASIDE, _MOST_CLEAN_ASIDE, self.loop.seed, also_aside)
            camera = fit_camera(clean[:SHOTS].pixels(), trained[:SHOTS].pixels(), self.loop.seed)
        lessons = Lessons.of(trained, clean or stand_ins(trained, self.embedder, self.loop.seed), camera)
        review = dataclasses.replace(review, coverage=lessons.coverage, camera=camera.means() if camera else {})
        if not (camera or lessons.clustered):
            reason = f"nobody is seen {FEWEST_IN_A_CLUSTER} times in the footage, so adapting needs --clean faces"
            return dataclasses.replace(review, failure=reason)
        exam = set_exam(self.embedder, aside, clean_aside, camera, trained, self.loop.seed)
        review = dataclasses.replace(review, told_apart=exam.told_apart)
        # A run that resumed with another split would be judged on people whom it has seen.
        split = hashlib.sha256(b"".join(aside.crops)).hexdigest()[:12]
        plan = dataclasses.replace(self.plan, data=self.plan.data | {"set_aside": split})
        return planning.checked(
            AdaptJob(self.run, self.options, self.loop, self.init, plan, lessons, exam, sure, review)
        )
