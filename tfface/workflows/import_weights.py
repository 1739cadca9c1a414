"""Turns someone else's weights into a run."""

import dataclasses
import hashlib
from pathlib import Path

from tfface.core.errors import require_extra
from tfface.core.quiet import start_tensorflow
from tfface.core.runs import Run, RunPlan
from tfface.importers.arcface_weights import read_backbone
from tfface.workflows.common import check_output
from tfface.workflows.interface import workflow


@workflow()
def import_weights(*, weights: Path, out: Path, part: str = "") -> Run:
    """Turns an arcface_torch backbone (IResNet or mbf) into a run that evaluates, exports and fine-tunes.

    A file that is refused leaves nothing behind.

    Args:
        weights: A state dict or a checkpoint: .pt, .pth or .safetensors.
        out: The run's folder.
        part: In a file of several backbones, the key that holds the one to take.

    Returns:
        The finished run.

    Example:
        >>> tfface.import_weights(weights="backbone.pth", out="runs/imported").info().embedding_size
    """
    check_output(out)
    require_extra("train", "Importing weights")
    run, backbone = Run(out), read_backbone(weights, part)
    with weights.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    plan = RunPlan("embedder", (), {"weights": digest, "part": backbone.prefix.removesuffix(".")}, ())
    run.check(plan)
    if run.is_finished:
        return run

    start_tensorflow()
    from tfface.importers.arcface_backbones import import_backbone
    from tfface.models.storage import save_model

    name, model = import_backbone(backbone)
    with run.claim(dataclasses.replace(plan, data={**plan.data, "backbone": name})):
        run.finish(save_model(model, run.model))
    return run
