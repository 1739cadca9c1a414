"""Exports a run: convert, check the new file against the Keras model, and only then keep it."""

import dataclasses
import tempfile
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np

from tfface.core.files import atomic
from tfface.core.metadata import ModelInfo
from tfface.core.quiet import silenced
from tfface.core.runs import Run
from tfface.export.checks import Agreement, Export, ExportError, latency_ms, outputs_of
from tfface.export.fp16_range import fit_in_fp16
from tfface.export.options import FLOORS, ExportOptions
from tfface.export.samples import Samples
from tfface.export.tflite import to_tflite
from tfface.models.storage import load_model
from tfface.models.tracing import trace
from tfface.runtime.engines import open_engine
from tfface.runtime.engines.base import Engine
from tfface.runtime.engines.tensorrt import NoGpuError, OtherGpuError


def _write(
    model: keras.Model, info: ModelInfo, options: ExportOptions, calibration: Sequence[np.ndarray], path: Path
) -> tuple[Engine, str]:
    """Returns an engine to check, and a note of what that engine is."""
    if options.format == "tflite":
        path.write_bytes(to_tflite(model, info, options, calibration))
        return open_engine(path, 1), "in LiteRT on one thread"

    from tfface.export.onnx_graph import to_onnx
    from tfface.export.tensorrt_engine import build_engine

    content = to_onnx(model, info, options, calibration)
    if options.format == "onnx":
        path.write_bytes(content)
        return open_engine(path, 1), "in onnxruntime on one thread"

    path.write_bytes(build_engine(content, info, options.max_batch, options.turing))
    try:
        return open_engine(path, 1), "in TensorRT on the GPU"
    except (NoGpuError, OtherGpuError):
        with tempfile.TemporaryDirectory() as folder:
            stand_in = Path(folder, "model.onnx")
            stand_in.write_bytes(content)
            note = "as its ONNX, in onnxruntime on one thread. The engine was built but NOT RUN: no GPU here takes it"
            return open_engine(stand_in, 1), note


def export(run: Run, options: ExportOptions, samples: Samples, out: Path) -> Export:
    """If a check fails it raises ExportError, and leaves whatever `out` was."""
    info = dataclasses.replace(run.info(), precision=options.precision, convention=options.convention)
    model, floor = load_model(run.model), FLOORS[info.kind][options.precision]
    forward = trace(model)
    expected = outputs_of(lambda batch: forward(*batch), samples.check)
    rows = {"fp16": fit_in_fp16(model, samples.check)} if options.precision == "fp16" else {}

    with atomic(out) as draft:
        with silenced():
            engine, how = _write(model, info, options, samples.calibration, draft)
        agreement = Agreement.between(expected, outputs_of(engine.run, samples.check, engine.chunk))
        if not agreement.reaches(floor):
            remedy = "without --full_integer" if options.full_integer else "a higher --precision"
            raise ExportError(f"it strays from the Keras model: {agreement.describe(floor)}. Try {remedy}")
        rows = {
            "checked": f"on {len(expected)} {samples.source}",
            "ran": how,
            "agreement": agreement.describe(floor),
            **rows,
            "size": f"{draft.stat().st_size / 1e6:.2f} MB",
            "latency": f"{latency_ms(engine.run, samples.check):.2f} ms an image",
        }
    return Export(out, options.format, info, agreement, rows)
