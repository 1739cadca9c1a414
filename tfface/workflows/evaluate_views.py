"""Scores a view generator."""

import functools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfface.core.errors import InputError, first_few, require_extra
from tfface.core.images import write_image
from tfface.core.options import NOISE_SIZE
from tfface.core.quiet import start_tensorflow
from tfface.core.runs import Run
from tfface.data.sources.views import ViewSet, load_views
from tfface.evaluation.views import Labeled, ViewProtocol, ViewScores, class_counts, view_grid
from tfface.report.view_plots import plot_attention, plot_tsne
from tfface.workflows.interface import workflow
from tfface.workflows.scores_folder import ScoresFolder

log = logging.getLogger(__name__)

# All images are held in memory, the generated ones too.
_MOST_IMAGES_EACH = 64
_MOST_TRAINING_IMAGES = 5000
_GRID_ROWS = 10
_ATTENTION_EXAMPLES = 4


def _sample(data: ViewSet, identities: int | None, most_each: int) -> Labeled:
    labels, rng = data.images.labels, np.random.default_rng(0)
    # By name, so that the order of a manifest's lines changes no score.
    groups = [
        sorted(np.flatnonzero(labels == label).tolist(), key=data.images.name)
        for label in range(len(data.images.people))
    ]
    groups = [group for group in groups if identities is None or len(group) > 1][:identities]
    return Labeled(*data.subset([int(i) for group in groups for i in rng.permutation(group)[:most_each]]).read_all())


def _protocol(run: Run, data: Path, classes: Sequence[int], judge_steps: int, seed: int) -> ViewProtocol:
    info = run.info()
    info.expect("view generator", run.path)
    training, test = load_views(data, info.input_size)
    if list(test.view_names) != info.views:
        raise InputError(f"{data}: has the views {first_few(test.view_names, 20)}, which are not those of {run.path}")
    classes = class_counts(test.images.labels, classes)
    if not training.images or run.settings()["data"] != training.images.fingerprint():
        log.warning("%s trained on other data: make sure that it never saw the test identities here", run.path)
    start_tensorflow()
    from tfface.training.classifier import Classifier

    fit = functools.partial(Classifier, steps=judge_steps, seed=seed)
    tested = _sample(test, max(classes), _MOST_IMAGES_EACH)
    each = -(-_MOST_TRAINING_IMAGES // max(len(training.images.people), 1))
    teaching = _sample(training, None, each) if training.images else tested.where(np.arange(0))
    return ViewProtocol(teaching, tested, len(test.view_names), classes, fit)


def _draw(model: Any, generate: Any, protocol: ViewProtocol, generated: Labeled, out: Path) -> None:
    real, views = protocol.inputs, model.input_shapes["view"][0]
    shown = real.where(np.unique(real.identities, return_index=True)[1][:_GRID_ROWS])
    write_image(out / "views.png", view_grid(generate, shown.pixels, views))

    judge = protocol.identity_judges[max(protocol.identity_judges)]
    features = np.concatenate([judge(images.pixels)[1] for images in (real, generated)])
    identities = np.concatenate([real.identities, generated.identities])
    plot_tsne(features, identities, np.arange(len(features)) < len(real.pixels), out / "tsne.png")

    if model.cnc is not None:
        rows = np.unique(np.linspace(0, len(shown.pixels) - 1, _ATTENTION_EXAMPLES, dtype=int))
        codes = np.eye(views, dtype=np.float32)[(shown.views[rows] + max(views // 4, 1)) % views]
        inputs = [shown.pixels[rows].astype(np.float32), codes, np.zeros((len(rows), NOISE_SIZE), np.float32)]
        cell = (model.cnc_size // 2, model.cnc_size // 2)
        weights, outputs = np.asarray(model.attention_at(inputs, *cell)), np.asarray(generate(*inputs)) / 255
        plot_attention(shown.pixels[rows], outputs, weights, cell, model.cnc.radius, out / "attention.png")


@workflow()
def evaluate_views(
    *,
    model: Path,
    data: Path,
    out: Path | None = None,
    classes: tuple[int, ...] = (),
    shots: int = 2,
    judge_steps: int = 600,
    seed: int = 0,
) -> ViewScores:
    """Scores generated views of the test identities beside their real images.

    In the few-shot row, `real` learns from real images alone, and `generated` from those and their generated views.

    Args:
        model: A finished run of `train views`.
        data: A manifest, its folder, or a CompCars or Multi-PIE folder.
        out: A folder for metrics.json, views.png, attention.png and tsne.png.
        classes: Numbers of identities to tell apart, as in 20,50,80. By default, all.
        shots: Real images a class in the few-shot test. 0 skips it.
        judge_steps: Training steps of each classifier.
        seed: Seed of the classifiers.

    Returns:
        The same scores, by name, in `real` and in `generated`.

    Example:
        >>> tfface.evaluate_views(model="runs/views", data="heads").generated["view_accuracy"]
    """
    if not judge_steps:
        raise InputError("--judge_steps must be above 0")
    folder = ScoresFolder(out, "views")
    require_extra("train", "Evaluating views")
    run = Run(model)
    protocol = _protocol(run, data, classes, judge_steps, seed)
    from tfface.models.storage import load_model
    from tfface.models.tracing import trace

    generator = load_model(run.model)
    generate = trace(generator)
    generated = protocol.other_views(generate, protocol.inputs)
    scores = protocol.scores(generated, protocol.few_shot(generate, shots) if shots else None)
    folder.save(scores.metrics, lambda drafts: _draw(generator, generate, protocol, generated, drafts))
    return scores
