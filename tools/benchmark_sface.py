"""Times SFace beside OpenCV's FaceRecognizerSF, on one thread: python tools/benchmark_sface.py --lfw=DIR

DIR has aligned faces in train/, test/ and test_hard/, and pairs_test.txt. Each contender gets one decoded face a
call, in interleaved rounds, and the time is the calling thread's. --accuracy also scores each model.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

import tfface
from tfface.core.folders import list_images
from tfface.core.images import read_face
from tfface.core.pretrained import locate_model
from tfface.core.vectors import cosines, normalise
from tfface.evaluation.verification import threshold_at_far
from tfface.runtime.engines.onnx_file import drop_weight_inputs, read_onnx

OPENCV = "OpenCV's FaceRecognizerSF, float"


def write_float_model(out: Path) -> None:
    """The pinned file's operators, with its weights dequantised and stored as plain floats."""
    import onnxruntime  # after tfface, which turns its telemetry off

    model, _ = read_onnx(locate_model("sface"))
    drop_weight_inputs(model)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.log_severity_level = 3
    options.optimized_model_filepath = str(out)
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    onnxruntime.InferenceSession(model.SerializeToString(), options, disabled_optimizers=["ConvBNFusion"])


def time_rounds(calls: dict[str, Callable[[int], object]], faces: int, rounds: int) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            call(0)  # brings its weights back into the cache
            start = time.thread_time()
            for face in range(faces):
                call(face)
            times[name].append(1000 * (time.thread_time() - start) / faces)
    return times


def print_speed(models: dict[str, Path], float_model: Path, folder: Path, rounds: int) -> None:
    faces = [read_face(folder / name, 112) for name in list_images(folder)[::100][:16]]
    as_bgr = [np.ascontiguousarray(face[..., ::-1]) for face in faces]
    cv2.setNumThreads(1)
    recogniser = cv2.FaceRecognizerSF.create(str(float_model), "")
    calls: dict[str, Callable[[int], np.ndarray]] = {OPENCV: lambda face: recogniser.feature(as_bgr[face])}
    for name, path in models.items():
        embedder = tfface.Embedder(path, threads=1)
        calls[name] = lambda face, embedder=embedder: embedder.embed(faces[face])
    outputs = {name: np.vstack([call(face).copy() for face in range(len(faces))]) for name, call in calls.items()}
    times = time_rounds(calls, len(faces), rounds)
    print(f"{'':34}{'ms':>7}{'speed':>8}{'worst cosine':>14}")
    for name, taken in times.items():
        speed = statistics.median(theirs / ours for theirs, ours in zip(times[OPENCV], taken, strict=True))
        worst = cosines(outputs[OPENCV], outputs[name]).min()
        print(f"{name:34}{statistics.median(taken):7.2f}{speed:7.2f}x{worst:14.6f}")


def pair_cosines(embedder: tfface.Embedder, folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """(genuine, impostor), for one folder a person."""
    names = list_images(folder)
    vectors = normalise(embedder.embed(folder / name for name in names))
    _, people = np.unique([str(Path(name).parent) for name in names], return_inverse=True)
    cosines = vectors @ vectors.T
    return cosines[np.triu(people[:, None] == people, 1)], cosines[people[:, None] < people]


def print_accuracy(models: dict[str, Path], lfw: Path) -> None:
    print(f"{'%':34}{'test':>7}{'hard':>8}{'hard TAR at FAR 0.1%, all pairs':>34}")
    for name, path in models.items():
        test, hard = (
            tfface.evaluate_pairs(model=path, pairs=lfw / "pairs_test.txt", images=lfw / part, mirror=False).accuracy
            for part in ("test", "test_hard")
        )
        genuine, impostor = pair_cosines(tfface.Embedder(path), lfw / "test_hard")
        tar = np.mean(genuine > threshold_at_far(impostor, 1e-3))
        print(f"{name:34}{100 * test:7.2f}{100 * hard:8.2f}{100 * tar:34.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lfw", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--accuracy", action="store_true")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        run = tfface.import_weights(weights="sface", out=folder / "run")
        models: dict[str, Path] = {"the default": Path("sface")}
        for precision in ("fp32", "int8"):
            out = models[f".tflite, {precision}"] = folder / f"{precision}.tflite"
            tfface.export_model(model=run, precision=precision, calibration=flags.lfw / "train", out=out)
        write_float_model(folder / "float.onnx")
        print_speed(models, folder / "float.onnx", flags.lfw / "test", flags.rounds)
        if flags.accuracy:
            print_accuracy({**models, "the imported run": run.path}, flags.lfw)


if __name__ == "__main__":
    main()
