"""A pipeline's last stage: the exported file, its scores and the report."""

import dataclasses
import logging
from dataclasses import dataclass
from pathlib import Path

from tfface.core.errors import InputError
from tfface.core.files import MAX_TEXT_BYTES
from tfface.core.images import Encoded
from tfface.core.outputs import Outputs
from tfface.core.quiet import silenced
from tfface.core.runs import Run
from tfface.data.sources.faces import FaceSet
from tfface.evaluation.verification import Verification
from tfface.report.page import Benchmark, Report
from tfface.runtime.embedder import Embedder
from tfface.runtime.engines import read_info
from tfface.training.jobs import EmbedderJob
from tfface.workflows.common import open_model
from tfface.workflows.evaluate_pairs import embed_pairs, score_pairs
from tfface.workflows.export import export_model
from tfface.workflows.report_parts import Scorer, Subject, augmenter_parts, save_report
from tfface.workflows.scores_folder import ScoresFolder

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PipelineResult:
    #: The exported embedder.
    model: Path
    run: Run
    augmenter: Run | None
    #: The exported file's, on the pairs that `scored_on` describes.
    scores: Verification
    scored_on: str
    #: After fine-tuning, a sentence on the change in accuracy.
    gains: list[str]
    evaluation: Path
    report: Path
    #: A warning, if the faces were drawn ones.
    banner: str
    example_faces: list[str]


class Delivery:
    """Making one checks that none of the user's files is in the way, so make it before training."""

    def __init__(self, out: Path, banner: str, faces: bool) -> None:
        self.run, self._banner, self._faces = Run(out / "embedder"), banner, faces
        self._model, self._evaluation, self._page = out / "embedder.tflite", out / "evaluation", out / "report.html"
        self._outputs = Outputs(out, "pipeline", [self._model.name, self._page.name], self._is_early_output)
        self._scores = ScoresFolder(self._evaluation, "pairs", "pipeline")

    def _is_early_output(self, path: Path) -> bool:
        if not (self.run.is_finished and self.run.began_at_version_1):
            return False
        if path == self._page:
            return path.stat().st_size < MAX_TEXT_BYTES and self.run.info().model_id.encode() in path.read_bytes()
        try:
            with silenced():
                return read_info(path) == self.run.info()
        except InputError:
            return False

    def deliver(
        self, job: EmbedderJob, benchmark: Benchmark, unlabeled: FaceSet | None, scored_on: str
    ) -> PipelineResult:
        """Exports the finished embedder, and evaluates and reports on the exported file."""
        pairs = benchmark.pairs
        with self._outputs.writing() as drafts:
            export = export_model(model=job.run, out=drafts / self._model.name)
            log.info("%s", dataclasses.replace(export, path=self._model).table())
            embeddings = embed_pairs(open_model(Embedder, export.path, align=False), pairs)
            scores = score_pairs(embeddings, pairs, self._scores)
            subjects = [
                Subject("the adapted model" if job.init else self._model.name, export.path, job.run, embeddings)
            ]
            if job.init:
                subjects.insert(0, Subject("the initial model", job.init.path, job.init))
            entries = list(map(Scorer([benchmark], unlabeled).measure, subjects))
            report = Report(entries, [benchmark], *augmenter_parts(job.augmenter, self._faces), self._banner)
            findings = save_report(report, drafts / self._page.name)
        first = [pairs.images[index] for index in pairs.indices[0]]
        return PipelineResult(
            self._model,
            job.run,
            job.augmenter,
            scores,
            scored_on,
            findings if job.init else [],
            self._evaluation,
            self._page,
            self._banner,
            ["faces/a.jpg", "faces/b.jpg"] if isinstance(first[0], Encoded) else list(map(str, first)),
        )
