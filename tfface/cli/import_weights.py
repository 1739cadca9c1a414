"""`tfface import`."""

import dataclasses
import hashlib
from collections.abc import Sequence
from pathlib import Path

from tfface.cli.common import check_output
from tfface.cli.flags import Flags
from tfface.core.errors import require_extra
from tfface.core.quiet import start_tensorflow
from tfface.core.runs import Run, RunPlan
from tfface.importers.arcface_weights import read_backbone


def import_run(path: Path, run: Run, part: str = "") -> None:
    """Makes `run` a finished embedder. A file that is refused leaves nothing behind."""
    weights = read_backbone(path, part)
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    plan = RunPlan("embedder", (), {"weights": digest, "part": weights.prefix.removesuffix(".")}, ())
    run.check(plan)
    if run.is_finished:
        return

    start_tensorflow()
    from tfface.importers.arcface_backbones import import_backbone
    from tfface.models.storage import save_model

    name, model = import_backbone(weights)
    with run.claim(dataclasses.replace(plan, data={**plan.data, "backbone": name})):
        run.finish(save_model(model, run.model))


def main(arguments: Sequence[str]) -> None:
    flags = Flags(
        "tfface import --weights=FILE --out=RUN",
        "Turns an arcface_torch backbone (IResNet or mbf) into a run that evaluates, exports and fine-tunes.",
    )
    flags.path("weights", "A state dict or a checkpoint: .pt, .pth or .safetensors.", required=True)
    flags.path("out", "The run's folder.", required=True)
    flags.value("part", "", "In a file of several backbones, the key that holds the one to take.")
    flags.parse(arguments)
    check_output(flags.out)
    require_extra("train", "Importing weights")

    run = Run(flags.out)
    import_run(flags.weights, run, flags.part)
    print(f"{run.path}: {run.settings()['backbone']}, with embeddings of {run.info().embedding_size}")
