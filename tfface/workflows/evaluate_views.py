"""Scores a view generator."""

from pathlib import Path
from typing import Any

import numpy as np

from tfface.core.errors import InputError, require_extra
from tfface.core.images import write_image
from tfface.core.options import NOISE_SIZE
from tfface.core.quiet import start_tensorflow
from tfface.core.runs import Run
from tfface.evaluation.face_views import FaceProtocol
from tfface.evaluation.views import Generate, Labeled, ViewProtocol, ViewScores, copy_input, view_grid
from tfface.report.view_plots import plot_attention, plot_tsne
from tfface.runtime.detector import Detector
from tfface.runtime.embedder import Embedder
from tfface.runtime.pose import all_facing
from tfface.workflows.common import open_model
from tfface.workflows.interface import workflow
from tfface.workflows.scores_folder import ScoresFolder
from tfface.workflows.view_judges import Subject, face_protocol, object_protocol, shows_faces, split_for

_GRID_ROWS = 10
_ATTENTION_EXAMPLES = 4


def _mirroring(generate: Generate, detector: Detector, views: list[str]) -> Generate:
    """As `tfface.ViewGenerator` runs a generator of aligned faces."""
    yaws = np.array(views, float)
    return lambda pixels, codes, noise: generate(all_facing(detector, pixels, codes @ yaws), codes, noise)


def _draw(model: Any, generate: Any, protocol: FaceProtocol | ViewProtocol, generated: Labeled, out: Path) -> None:
    real, views = protocol.inputs, model.input_shapes["view"][0]
    shown = real.where(np.unique(real.identities, return_index=True)[1][:_GRID_ROWS])
    write_image(out / "views.png", view_grid(generate, shown.pixels, views))

    features = np.concatenate([protocol.features(images.pixels) for images in (real, generated)])
    identities = np.concatenate([real.identities, generated.identities])
    plot_tsne(features, identities, np.arange(len(features)) < len(real.pixels), out / "tsne.png")

    if model.cnc is not None:
        rows = np.unique(np.linspace(0, len(shown.pixels) - 1, _ATTENTION_EXAMPLES, dtype=int))
        # A step away from the middle view, so that no face is mirrored first.
        steps = np.where(shown.views[rows] < views // 2, -1, 1) * max(views // 4, 1)
        codes = np.eye(views, dtype=np.float32)[(shown.views[rows] + steps).clip(0, views - 1)]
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
    subject: Subject = "auto",
    judge: Path | None = None,
    input: str | None = None,
    detector: Path | None = None,
    shots: int = 2,
    judge_steps: int = 600,
    seed: int = 0,
) -> ViewScores:
    """Scores generated views of the test identities, beside their real images and beside copies of the input.

    Faces are judged by a pretrained embedder and their landmarks, and objects by small classifiers. In the few-shot
    row, `real` learns from real images alone, and `generated` from those and their generated views.

    Args:
        model: A finished run of `train views`.
        data: What `train views` takes. Of a folder of faces that the run did not train on, everyone counts.
        out: A folder for metrics.json, views.png, attention.png and tsne.png.
        classes: Numbers of identities to tell apart, as in 20,50,80. By default, all, or up to 200 people.
        subject: What the images show. auto looks for faces in a manifest's.
        judge: For faces, the embedder: sface (the default), a run's folder, or a .tflite or .onnx file.
        input: How someone else's judge wants its pixels, as for `tfface embed`.
        detector: YuNet's .onnx file, to find faces with. By default it is downloaded once.
        shots: For objects, real images a class in the few-shot test. 0 skips it.
        judge_steps: For objects, training steps of each classifier.
        seed: Seed of the classifiers.

    Returns:
        The same scores, by name, in `real`, `copied` and `generated`.

    Example:
        >>> tfface.evaluate_views(model="runs/views", data="heads", subject="objects").generated["view_accuracy"]
    """
    if not judge_steps:
        raise InputError("--judge_steps must be above 0")
    folder = ScoresFolder(out, "views")
    require_extra("train", "Evaluating views")
    run = Run(model)
    (training, test), views = split_for(run, data), run.info().views or []
    protocol: FaceProtocol | ViewProtocol
    if shows_faces(subject, data, test, detector):
        protocol = face_protocol(
            test, classes, open_model(Embedder, judge, input=input, align=False), Detector(detector)
        )
    else:
        protocol = object_protocol(training, test, classes, judge_steps, seed)
    start_tensorflow()
    from tfface.models.storage import load_model
    from tfface.models.tracing import trace

    generate, mirrored = trace(generator := load_model(run.model)), None
    if run.info().turns_crops:
        generate, mirror = (_mirroring(some, Detector(detector), views) for some in (generate, copy_input))
        mirrored = protocol.score(protocol.other_views(mirror))
    generated = protocol.other_views(generate)
    real, made, copied = map(protocol.score, (protocol.inputs, generated, protocol.other_views(copy_input)))
    if shots and isinstance(protocol, ViewProtocol) and (few_shot := protocol.few_shot(generate, shots)):
        real["few_shot_accuracy"], made["few_shot_accuracy"] = few_shot
    identities = len(np.unique(protocol.inputs.identities))
    scores = ViewScores(identities, len(views), len(generated.pixels), real, made, copied, mirrored)
    folder.save(scores.metrics, lambda drafts: _draw(generator, generate, protocol, generated, drafts))
    return scores
