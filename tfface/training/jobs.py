"""What each kind of run is given. These load no TensorFlow, so that mistakes show at once."""

from dataclasses import dataclass, field

from tfface.core.options import AdaptOptions, AugmenterOptions, EmbedderOptions, LoopOptions, ViewOptions
from tfface.core.runs import Run, RunPlan
from tfface.data.batches.augmenter import AugmenterBatches
from tfface.data.batches.embedder import EmbedderBatches
from tfface.data.batches.lessons import LessonBatches, Lessons
from tfface.data.batches.selection import Augment
from tfface.data.batches.views import ViewBatches
from tfface.data.protocols.exam import Exam
from tfface.data.protocols.pairs import Pairs
from tfface.data.protocols.trained_on import TrainedOn
from tfface.data.sources.faces import FaceSet
from tfface.data.sources.views import ViewSet
from tfface.evaluation.review import Review


@dataclass(frozen=True)
class AugmenterJob:
    run: Run
    options: AugmenterOptions
    loop: LoopOptions
    labeled: FaceSet
    unlabeled: FaceSet
    recipe: str | None = None

    def plan(self) -> RunPlan:
        data = {"labeled": self.labeled.fingerprint(), "unlabeled": self.unlabeled.fingerprint()}
        return RunPlan(
            "augmenter",
            (self.options, self.loop),
            {**data},
            (*self.labeled.roots, *self.unlabeled.roots),
            recipe=self.recipe,
        )

    def batches(self, replicas: int) -> AugmenterBatches:
        parts = replicas * self.loop.accumulate
        return AugmenterBatches(self.labeled, self.unlabeled, self.options, self.loop.seed, parts)

    def describe(self) -> str:
        return f"an augmenter, from {len(self.labeled):,} labeled to {len(self.unlabeled):,} unlabeled faces"


@dataclass(frozen=True)
class EmbedderJob:
    run: Run
    options: EmbedderOptions
    loop: LoopOptions
    labeled: FaceSet
    #: Both are None unless a loss uses them.
    unlabeled: FaceSet | None = None
    augmenter: Run | None = None
    validation: Pairs | None = None
    #: The run whose backbone is fine-tuned.
    init: Run | None = None
    #: What `init` had been trained on.
    earlier: TrainedOn = field(default_factory=TrainedOn)
    recipe: str | None = None

    @property
    def augments(self) -> bool:
        return self.augmenter is not None or self.options.handwritten

    def plan(self) -> RunPlan:
        data = {
            "labeled": self.labeled.fingerprint(),
            "unlabeled": self.unlabeled.fingerprint() if self.unlabeled else None,
            "validation": self.validation.fingerprint() if self.validation else None,
            "init": self.init.info().model_id if self.init else None,
        }
        # A pipeline checks this plan before its augmenter exists.
        if self.augmenter is None or self.augmenter.is_finished:
            data["augmenter"] = self.augmenter.info().model_id if self.augmenter else None
        return RunPlan(
            "embedder",
            (self.options, self.loop),
            data,
            (*self.labeled.roots, *(self.unlabeled.roots if self.unlabeled else ())),
            idle=() if self.augments else ("augmented_share", "augment_from", "reuse"),
            recipe=self.recipe,
        )

    def batches(self, replicas: int, on_device: bool = False, augment: Augment | None = None) -> EmbedderBatches:
        return EmbedderBatches(
            self.labeled, self.unlabeled, self.augments, self.options, self.loop, replicas, on_device, augment
        )

    def describe(self) -> str:
        """Names the method as the paper's Table 1 does."""
        parts = {
            "DA": self.unlabeled and self.options.alignment_weight,
            "CR": self.unlabeled and self.options.consistency_weight,
            "AN": self.augmenter,
            "hand-written perturbation": self.options.handwritten,
        }
        method = " + ".join(name for name, used in parts.items() if used) or "supervised"
        faces = f"{len(self.labeled):,} faces of {len(self.labeled.people):,} people"
        unlabeled = f", and {len(self.unlabeled):,} unlabeled" if self.unlabeled else ""
        start = f" from {self.init.path}" if self.init else ""
        return f"{self.options.backbone}{start}, {method}, on {faces}{unlabeled}"


@dataclass(frozen=True)
class ViewJob:
    run: Run
    options: ViewOptions
    loop: LoopOptions
    data: ViewSet
    recipe: str | None = None

    def plan(self) -> RunPlan:
        images = self.data.images
        return RunPlan(
            "view generator",
            (self.options, self.loop),
            {"data": images.fingerprint()},
            (*images.roots,),
            recipe=self.recipe,
        )

    def batches(self, replicas: int) -> ViewBatches:
        return ViewBatches(self.data, self.options, self.loop.seed, replicas * self.loop.accumulate)

    def describe(self) -> str:
        parts = [name for name, used in (("CNC", self.options.cnc), ("AIM", self.options.aim)) if used]
        images = f"{len(self.data.images):,} images of {len(self.data.images.people):,} identities"
        return f"a view generator, {' + '.join(parts) or 'plain'}, on {images} in {len(self.data.view_names)} views"


@dataclass(frozen=True)
class AdaptJob:
    run: Run
    options: AdaptOptions
    loop: LoopOptions
    #: The old model.
    init: Run
    run_plan: RunPlan
    lessons: Lessons
    exam: Exam
    #: The cosine above which the old model is sure of it.
    same_person: float
    #: What is known before training.
    review: Review

    def plan(self) -> RunPlan:
        return self.run_plan

    def batches(self, replicas: int) -> LessonBatches:
        return LessonBatches(self.lessons, self.options, self.loop.seed, replicas * self.loop.accumulate)

    def describe(self) -> str:
        camera = f", and {len(self.lessons.anchors):,} clean ones through its camera" * bool(self.lessons.camera)
        return f"adapting on {len(self.lessons.clustered):,} faces in the footage's clusters{camera}"


type Job = AdaptJob | AugmenterJob | EmbedderJob | ViewJob
