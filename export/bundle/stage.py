"""Exports a bundle: converts its graphs, checks the files against the Python path, and only then keeps them."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnx
import tensorflow as tf

from tfface.core.files import write_json
from tfface.core.images import as_face, to_uint8
from tfface.core.metadata import DEFAULT_FAR, ModelInfo
from tfface.core.options import FACE_SIZE
from tfface.core.pretrained import usual_length
from tfface.core.quiet import silenced
from tfface.core.runs import Run
from tfface.export.bundle import detector, recognizer
from tfface.export.bundle.files import App, to_file
from tfface.export.bundle.frames import Frame, frame_signature
from tfface.export.checks import Agreement, Export, ExportError, latency_ms, outputs_of
from tfface.export.fp16_range import fit_in_fp16
from tfface.export.options import BUNDLE_DETECTOR, BUNDLE_RECOGNIZER, BUNDLE_SETTINGS, FLOORS, ExportOptions
from tfface.export.samples import Samples
from tfface.export.tflite import convert, count_int8_layers
from tfface.export.xnnpack import rewrite_for_xnnpack
from tfface.models.storage import load_model
from tfface.models.tracing import trace
from tfface.runtime.aligner import Aligner
from tfface.runtime.alignment import TEMPLATE, cut, move
from tfface.runtime.quality import FLOOR, Embed, QualityMeter
from tfface.runtime.thresholds import Thresholds

FORMAT_VERSION = 1
_FRAMES = 24
_FRAME_SIZES = (320, 240), (270, 480)
# In widths of the face, for the median one: a face near a rule's edge may get one look more in Python.
_MOST_LANDMARK_ERROR = 0.01
_MOST_QUALITY_ERROR = 0.05


def _scenes(faces: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Frames that each hold one of the faces, at some size and tilt, with its landmarks."""
    rng, scenes = np.random.default_rng(0), []
    for number, face in enumerate(faces[:_FRAMES]):
        size = _FRAME_SIZES[number % len(_FRAME_SIZES)]
        matrix = cv2.getRotationMatrix2D((FACE_SIZE / 2,) * 2, rng.uniform(-20, 20), rng.uniform(0.7, 1.2))
        matrix = matrix + np.outer(rng.uniform(0.2, 0.8, 2) * np.subtract(size, FACE_SIZE), (0, 0, 1))
        frame = cv2.warpAffine(as_face(to_uint8(face), FACE_SIZE), matrix, size, borderMode=cv2.BORDER_REPLICATE)
        scenes.append((frame, move(TEMPLATE, matrix)))
    return scenes


def _check_detector(app: App, aligner: Aligner, frames: Sequence[np.ndarray]) -> str:
    errors = [
        np.abs(app.detect(frame)["landmarks"][0] - face.landmarks).max() / face.box[2]
        for frame in frames
        for face in aligner.faces(frame, "main")
    ]
    if not errors:
        raise ExportError("no face was found in the images to check it on; give --calibration=DIR with real faces")
    finding = f"landmarks within {np.median(errors):.2%} of a face's width of Python's, in the median of {len(errors)}"
    if not np.median(errors) <= _MOST_LANDMARK_ERROR:
        raise ExportError(f"its detector strays: {finding}")
    return finding


def _settings(info: ModelInfo, capacity: int) -> dict[str, Any]:
    """`threshold` is null for a model that has none."""
    strict, far = Thresholds.of(info), info.far or DEFAULT_FAR
    portrait = strict and dataclasses.replace(strict, measured=strict.portrait or strict.measured)
    return {
        "format_version": FORMAT_VERSION,
        "model_id": info.model_id,
        "space": info.space_id,
        "embedding_size": info.embedding_size,
        "frame_pixels": capacity,
        "quality_floor": FLOOR,
        "far": strict and far,
        "threshold": portrait and round(portrait.at(far), 4),
        "camera_threshold": strict and round(strict.at(far), 4),
    }


def _write(
    run: Run, info: ModelInfo, meter: QualityMeter, weights: bytes, options: ExportOptions, samples: Samples, out: Path
) -> None:
    inputs, network, model = (
        frame_signature(options.frame_pixels),
        onnx.load_from_string(weights),
        load_model(run.model),
    )
    found = to_file(
        lambda *frame: detector.detect(network.graph, Frame(*frame)), inputs, detector.OUTPUTS, ExportOptions()
    )
    (out / BUNDLE_DETECTOR).write_bytes(found)

    rewrite_for_xnnpack(model, full_integer=False)
    int8_layers = 0
    if options.precision == "int8":
        plain = convert(trace(model, batch=1).get_concrete_function(), options)
        int8_layers = count_int8_layers(plain, info, samples.calibration)
    recognize = functools.partial(recognizer.recognize, model, info, meter)
    content = to_file(
        lambda pixels, size, landmarks: recognize(Frame(pixels, size), landmarks),
        [*inputs, tf.TensorSpec(TEMPLATE.shape, tf.float32, "landmarks")],
        recognizer.OUTPUTS,
        options,
        int8_layers,
    )
    (out / BUNDLE_RECOGNIZER).write_bytes(content)
    write_json(out / BUNDLE_SETTINGS, _settings(info, options.frame_pixels))


def export_bundle(run: Run, options: ExportOptions, samples: Samples, aligner: Aligner, out: Path) -> Export:
    """Writes into an empty folder. If a check fails it raises ExportError."""
    info, model = dataclasses.replace(run.info(), precision=options.precision), load_model(run.model)
    forward, meter = trace(model), QualityMeter(usual_length(info), info.quality_floor or FLOOR)
    embed: Embed = lambda faces: outputs_of(lambda batch: forward(*batch), [faces])  # noqa: E731
    scenes = _scenes(samples.check[0])
    crops = np.array([as_face(cut(*scene, TEMPLATE, FACE_SIZE, True), info.input_size) for scene in scenes], np.float32)
    expected = embed(crops)
    qualities = meter(crops, expected, embed)
    rows = {"fp16": fit_in_fp16(model, samples.check)} if options.precision == "fp16" else {}

    with silenced():
        _write(run, info, meter, aligner.detector.weights, options, samples, out)
        app = App(out)
        results = [app.recognize(*scene) for scene in scenes]
        rows["detector"] = _check_detector(app, aligner, [frame for frame, _ in scenes])
    agreement = Agreement.between(expected, np.array([result["embedding"] for result in results]))
    if not agreement.reaches(floor := FLOORS["bundle"][options.precision]):
        raise ExportError(f"it strays from the Python path: {agreement.describe(floor)}. Try a higher --precision")
    strays = np.median(np.abs(qualities - [result["quality"][0] for result in results]))
    if not strays <= _MOST_QUALITY_ERROR:
        raise ExportError(f"its qualities stray from the Python path's by {strays:.3f}. Try a higher --precision")
    (frame, landmarks), repeats = scenes[0], [np.zeros(9)]
    times = (
        latency_ms(lambda _: app.detect(frame), repeats),
        latency_ms(lambda _: app.recognize(frame, landmarks), repeats),
    )
    rows = {
        "checked": f"on {len(scenes)} frames made of {samples.source}",
        "ran": "in LiteRT on one thread",
        "agreement": agreement.describe(floor),
        "quality": f"within {strays:.3f} of Python's, in the median",
        **rows,
        "size": f"{sum(file.stat().st_size for file in out.iterdir()) / 1e6:.2f} MB",
        "latency": "{:.1f} ms a frame, and {:.1f} ms a face".format(*times),
    }
    return Export(out, options.format, info, agreement, rows)
