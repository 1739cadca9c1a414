"""Times exported models beside their peers, on one thread: python tools/benchmark_inference.py

Weights are random, which does not affect speed. Run it on a quiet machine.
"""

import argparse
import dataclasses
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import tfface
from tfface.core.drawn_faces import draw_face
from tfface.core.quiet import silenced, start_tensorflow
from tfface.core.vectors import cosines
from tfface.export.options import ExportOptions

start_tensorflow()

import keras
import onnxruntime
from baselines import insightface_twin, stock_generator, stock_tflite

from tfface.export.onnx_graph import to_onnx
from tfface.export.tflite import to_tflite
from tfface.models import Generator, build_backbone
from tfface.models.storage import load_model, save_model
from tfface.runtime.engines.litert import Session

FACES = np.stack([draw_face(person, 0) for person in range(16)])
FACE, STYLE = FACES[:1], np.ones((1, 8), np.float32)

RATIOS = [
    ("mbf, tflite fp32", "mbf, InsightFace's form"),
    ("iresnet50, tflite fp32", "iresnet50, InsightFace's form"),
    ("edge, tflite fp32", "mbf, InsightFace's form"),
    ("mobilefacenet, tflite int8", "mobilefacenet, stock int8"),
    ("augmenter, tflite fp32", "augmenter, stock"),
    ("augmenter with blur, tflite fp32", "augmenter, stock"),
]


@dataclasses.dataclass
class Entry:
    megabytes: float
    run: Callable[[], np.ndarray]


def ours(model: keras.Model, folder: Path, format: str, precision: str) -> Entry:
    """Through the public API, from uint8 pixels."""
    info, path = save_model(model, folder / "model.keras"), folder / f"model.{format}"
    inputs = [batch.astype(np.float32) for batch in ([FACES] if info.kind == "embedder" else [FACE, STYLE])]
    convert = to_tflite if format == "tflite" else to_onnx
    path.write_bytes(convert(load_model(folder / "model.keras"), info, ExportOptions(format, precision), inputs))
    if info.kind == "embedder":
        embedder = tfface.Embedder(path, threads=1)
        return Entry(path.stat().st_size / 1e6, lambda: embedder.embed(FACE))
    augmenter = tfface.Augmenter(path, threads=1)
    return Entry(path.stat().st_size / 1e6, lambda: augmenter.augment(FACE, STYLE))


def in_onnxruntime(content: bytes) -> Entry:
    """The bare session, with its input prepared beforehand."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    blob = np.ascontiguousarray(FACE.transpose(0, 3, 1, 2) / 127.5 - 1, np.float32)
    return Entry(len(content) / 1e6, lambda: session.run(None, {"input": blob})[0])


def in_litert(content: bytes, *inputs: np.ndarray) -> Entry:
    session, floats = Session(content, 1), [batch.astype(np.float32) for batch in inputs]
    return Entry(len(content) / 1e6, lambda: session.run(floats))


def make_entries(folder: Path) -> dict[str, Entry]:
    entries = {}
    for name in ("edge", "mobilefacenet", "mbf", "iresnet50", "augmenter", "augmenter with blur"):
        if name.startswith("augmenter"):
            model = Generator(blurs="blur" in name)
            model([FACE, STYLE])
        else:
            model = build_backbone(name, 128 if name in ("edge", "mobilefacenet") else 512)
        for weight in model.weights:  # so that no converter can drop a bias of zeros or a scale of ones
            weight.assign(weight * np.random.default_rng(0).uniform(0.9, 1.1, weight.shape) + 1e-4)
        for format, precision in (("tflite", "fp32"), ("tflite", "int8"), ("onnx", "fp32")):
            entries[f"{name}, {format} {precision}"] = ours(model, folder, format, precision)

        expected = entries[f"{name}, tflite fp32"].run()
        if name in ("mbf", "iresnet50"):
            twin = entries[f"{name}, InsightFace's form"] = in_onnxruntime(insightface_twin(model))
            assert cosines(twin.run(), expected) > 0.9999, f"the twin of {name} is another network"
        elif name == "mobilefacenet":
            entries[f"{name}, stock int8"] = in_litert(stock_tflite(model, [FACES.astype(np.float32)], int8=True), FACE)
        elif name == "augmenter":
            stock = entries["augmenter, stock"] = in_litert(
                stock_tflite(stock_generator(model), [FACE, STYLE]), FACE, STYLE
            )
            assert np.abs(stock.run() - expected).max() < 1, "the stock augmenter is another network"
    return entries


def median_milliseconds(entries: dict[str, Entry], rounds: int) -> dict[str, float]:
    """The entries take turns, so that a slow spell of the machine falls on all alike."""
    times: dict[str, list[float]] = {name: [] for name in entries}
    for _ in range(rounds):
        for name, entry in entries.items():
            entry.run()  # brings its weights back into the cache
            for _ in range(5):
                start = time.perf_counter()
                entry.run()
                times[name].append(1000 * (time.perf_counter() - start))
    return {name: statistics.median(samples) for name, samples in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=12)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder, silenced():
        entries = make_entries(Path(folder))
    times = median_milliseconds(entries, rounds)
    for name, entry in entries.items():
        print(f"{name:<36}{entry.megabytes:8.2f} MB{times[name]:9.2f} ms")
    for name, peer in RATIOS:
        print(f"{times[peer] / times[name]:6.2f}x  {name}  against  {peer}")


if __name__ == "__main__":
    main()
