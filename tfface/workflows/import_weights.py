"""Turns someone else's weights into a run."""

import dataclasses
import hashlib
from pathlib import Path
from typing import TYPE_CHECKING

from tfface.core.conventions import CENTRED, ask_for_convention, parse_convention
from tfface.core.errors import InputError, require_extra
from tfface.core.metadata import ModelInfo
from tfface.core.options import FACE_SIZE, IMPORTED
from tfface.core.pretrained import PRETRAINED, locate_model, names_pretrained
from tfface.core.quiet import start_tensorflow
from tfface.core.runs import Run, RunPlan
from tfface.importers.arcface_weights import read_backbone
from tfface.runtime.engines import FORMAT_OF_SUFFIX, open_engine
from tfface.workflows.common import check_output
from tfface.workflows.interface import workflow

if TYPE_CHECKING:
    import keras


def _is_done(run: Run, plan: RunPlan) -> bool:
    run.check(plan)
    return run.is_finished


def _store(run: Run, plan: RunPlan, backbone: str, model: "keras.Model", original: ModelInfo | None = None) -> None:
    """A model that was checked against its `original` file takes that one's id and threshold."""
    from tfface.models.storage import save_model

    with run.claim(dataclasses.replace(plan, data={**plan.data, "backbone": backbone})):
        info = save_model(model, run.model)
        run.finish(dataclasses.replace(original, precision=info.precision) if original else info)


def _import_onnx(path: Path, run: Run, input: str | None) -> None:
    from tfface.importers.onnx_steps import read_steps

    engine = open_engine(path, 1, input)
    if not engine.foreign:
        raise InputError(f"{path}: was exported by tfface; use the run that it came from")
    plan = RunPlan("embedder", (), {"weights": engine.foreign.sha256, "model": engine.info.model_id}, ())
    if _is_done(run, plan):
        return
    output = read_steps(path, engine.foreign)
    start_tensorflow()
    from tfface.importers.imported_models import build_checked

    _store(run, plan, IMPORTED, build_checked(output, engine, path), engine.info)


def _import_tensors(path: Path, run: Run, input: str | None, part: str) -> None:
    backbone = read_backbone(path, part)
    if not input:
        maker = "adaface" if backbone.family == "adaface" else "insightface"
        raise ask_for_convention(path, f"Its network's own code trains with --input={maker}, but forks differ. ")
    convention = parse_convention(input)
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    # Runs from before --input have none, and took InsightFace's.
    source = {"weights": digest, "input": None if convention == CENTRED else str(convention)}
    plan = RunPlan("embedder", (), {**source, "part": backbone.prefix.removesuffix(".")}, ())
    if _is_done(run, plan):
        return
    start_tensorflow()
    from tfface.importers.adaface_steps import read_adaface
    from tfface.importers.arcface_backbones import import_backbone
    from tfface.importers.imported_models import build_imported

    if backbone.family == "adaface":
        output, size = read_adaface(backbone, convention)
        _store(run, plan, IMPORTED, build_imported(output, FACE_SIZE, size))
    else:
        _store(run, plan, *import_backbone(backbone, convention))


@workflow()
def import_weights(*, weights: Path, out: Path, input: str | None = None, part: str = "") -> Run:
    """Turns someone else's embedder into a run that evaluates, exports and fine-tunes.

    A file that is refused leaves nothing behind.

    Args:
        weights: sface; a convolutional .onnx embedder; or the PyTorch or safetensors file of an arcface_torch or
            AdaFace network.
        out: The run's folder.
        input: How the model wants its pixels: insightface, adaface, opencv, facenet, or MEAN,SCALE,rgb|bgr.
        part: In a PyTorch file of several backbones, the key that holds the one to take.

    Returns:
        The finished run.

    Example:
        >>> tfface.import_weights(weights="w600k_r50.onnx", input="insightface", out="runs/r50").info()
    """
    check_output(out)
    require_extra("train", "Importing weights")
    # A run is never weights, so here the name always means the pretrained model.
    run, path = Run(out), locate_model(weights, "--weights", runs_first=False)
    match FORMAT_OF_SUFFIX.get(path.suffix.lower()):
        case None:
            _import_tensors(path, run, input, part)
        case "onnx" if not part:
            _import_onnx(path, run, input)
        case "onnx":
            raise InputError("--part is for PyTorch files; choose an ONNX file's output with --input=...,output=NAME")
        case _:
            raise InputError(f"{path}: only ONNX and PyTorch files can be imported. It runs as it is, with --model")
    return run


def open_run(model: Path) -> Run:
    """For what needs a Keras model. A pretrained one is imported once, into the cache."""
    if names_pretrained(model):
        file = PRETRAINED[str(model)].file
        return import_weights(weights=model, out=file.cache_path.with_name(f"{model}-{file.sha256[:8]}"))
    if model.is_file():
        importable = FORMAT_OF_SUFFIX.get(model.suffix.lower(), "onnx") == "onnx"
        way = f"Make one: tfface import --weights={model} --out=RUN" if importable else "Give the one that it came from"
        raise InputError(f"{model}: is a file, and a run is needed. {way}")
    return Run(model)
