"""Compares two faces."""

from dataclasses import dataclass
from pathlib import Path

from tfface.core.images import read_face
from tfface.core.options import FACE_SIZE
from tfface.runtime.embedder import Embedder
from tfface.workflows.common import open_aligner, open_model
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
    first: Path, second: Path, *, model: Path, threads: int = 0, align: bool = False, detector: Path | None = None
) -> Verdict:
    """Gives the cosine of two faces, and a verdict if the model has a measured threshold.

    Args:
        first: An image file.
        second: Another.
        model: A run's folder, or a .tflite, .onnx or .engine file.
        threads: Threads to infer with. 0 is one a core, up to 8.
        align: The images are photos: find and align their faces first.
        detector: YuNet's .onnx file, to find faces with. By default it is downloaded once.

    Returns:
        The `cosine` and `same_person`, with the model's `threshold` and the `far` that it was measured for.

    Example:
        >>> tfface.compare_faces("a.jpg", "b.jpg", model="embedder.tflite").same_person
    """
    aligner = open_aligner(align, detector, threads)
    one, other = aligner.align([first, second]) if aligner else (read_face(path, FACE_SIZE) for path in (first, second))
    embedder = open_model(Embedder, model, threads)
    return Verdict(*embedder.compare(one, other), embedder.info.threshold, embedder.info.far)
