"""Compares two faces."""

from dataclasses import dataclass
from pathlib import Path

from tfface.core.images import read_size
from tfface.runtime.embedder import Embedder
from tfface.workflows.common import open_model
from tfface.workflows.interface import workflow


@dataclass(frozen=True)
class Verdict:
    cosine: float
    #: These three are None if the model has no measured threshold.
    same_person: bool | None
    threshold: float | None
    far: float | None


@workflow()
def compare_faces(
    first: Path,
    second: Path,
    *,
    model: Path | None = None,
    input: str | None = None,
    threads: int = 0,
    align: bool | None = None,
    detector: Path | None = None,
) -> Verdict:
    """Gives the cosine of two faces, and a verdict if the model has a measured threshold.

    Args:
        first: An image file.
        second: Another.
        model: sface (the default), a run's folder, or a .tflite, .onnx or .engine file.
        input: How someone else's file wants its pixels: insightface, adaface, opencv, facenet, or MEAN,SCALE,rgb|bgr.
        threads: Threads to infer with. 0 is one a core, up to 8.
        align: The images are photos, or with --noalign aligned crops. By default, each one's size and face tell.
        detector: YuNet's .onnx file, to find faces with. By default it is downloaded once.

    Returns:
        The `cosine` and `same_person`, with the model's `threshold` and the `far` that it was measured for.

    Example:
        >>> tfface.compare_faces("a.jpg", "b.jpg", model="sface").same_person
    """
    for path in (first, second):
        read_size(path)  # a mistyped name should cost no download, nor TensorFlow's start
    embedder = open_model(Embedder, model, threads, input=input, align=align, detector=detector)
    return Verdict(*embedder.compare(first, second), embedder.info.threshold, embedder.info.far)
