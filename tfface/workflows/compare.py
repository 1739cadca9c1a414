"""Compares two faces."""

from pathlib import Path

from tfface.core.images import read_size
from tfface.runtime.embedder import Embedder, Verdict
from tfface.runtime.engines.devices import Device
from tfface.workflows.common import open_model
from tfface.workflows.interface import workflow


@workflow()
def compare_faces(
    first: Path,
    second: Path,
    *,
    model: Path | None = None,
    input: str | None = None,
    far: float | None = None,
    thresholds: Path | None = None,
    threads: int = 0,
    device: Device = "auto",
    align: bool | None = None,
    detector: Path | None = None,
) -> Verdict:
    """Gives the cosine of two faces, and a verdict if they are good enough and the model has a measured threshold.

    Args:
        first: An image file.
        second: Another.
        model: sface (the default), a run's folder, or a .tflite, .onnx or .engine file.
        input: How someone else's file wants its pixels: insightface, adaface, opencv, facenet, or MEAN,SCALE,rgb|bgr.
        far: The share of pairs of different people that may match. By default 0.001, or the model's own.
        thresholds: A file from `tfface calibrate`, in place of the model's own.
        threads: Threads to infer with. 0 is one a core, up to 8.
        device: Where an .onnx model runs. auto is a GPU if onnxruntime has one.
        align: The images are photos, or with --noalign aligned crops. By default, each one's size and face tell.
        detector: YuNet's .onnx file, to find faces with. By default it is downloaded once.

    Returns:
        The `cosine` and `same_person`, with the `threshold`, the `far` that it is for, and the faces' `qualities`.

    Example:
        >>> tfface.compare_faces("a.jpg", "b.jpg", model="sface").same_person
    """
    for path in (first, second):
        read_size(path)  # a mistyped name should cost no download, nor TensorFlow's start
    embedder = open_model(
        Embedder, model, threads, device=device, input=input, align=align, detector=detector, thresholds=thresholds
    )
    return embedder.judge(first, second, far)
