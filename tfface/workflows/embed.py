"""Embeds a folder."""

from pathlib import Path

from tfface.core.folders import check_folder
from tfface.runtime.embedder import Embedder
from tfface.runtime.embeddings import Embeddings
from tfface.workflows.common import check_output, open_aligner, open_model
from tfface.workflows.interface import workflow


@workflow()
def embed_images(
    *,
    model: Path,
    images: Path,
    out: Path,
    mirror: bool = False,
    threads: int = 0,
    align: bool = False,
    detector: Path | None = None,
) -> Embeddings:
    """Embeds every face under a folder, into `paths` and `embeddings` (float32, not normalised).

    Args:
        model: A run's folder, or a .tflite, .onnx or .engine file.
        images: A folder of aligned faces, or with `align` of photos, at any depth.
        out: The .npz file to write.
        mirror: Add the embedding of each face's mirror image, as `evaluate` does.
        threads: Threads to infer with. 0 is one a core, up to 8.
        align: The images are photos: find and align their faces first.
        detector: YuNet's .onnx file, to find faces with. By default it is downloaded once.

    Returns:
        What the file holds. Its `skipped` names the images that could not be used.

    Example:
        >>> tfface.embed_images(model="embedder.tflite", images="people", out="people.npz").embeddings.shape
    """
    check_folder(images)
    check_output(out, ".npz")
    aligner = open_aligner(align, detector, threads)
    result = open_model(Embedder, model, threads).embed_folder(images, mirror=mirror, aligner=aligner)
    result.save(out)
    return result
