"""Embeds a folder."""

from pathlib import Path

from tfface.core.folders import check_folder
from tfface.runtime.embedder import Embedder
from tfface.runtime.embeddings import Embeddings
from tfface.runtime.engines.devices import Device
from tfface.workflows.common import check_output, open_model
from tfface.workflows.interface import workflow


@workflow()
def embed_images(
    *,
    model: Path | None = None,
    input: str | None = None,
    images: Path,
    out: Path,
    mirror: bool = False,
    threads: int = 0,
    device: Device = "auto",
    align: bool | None = None,
    detector: Path | None = None,
) -> Embeddings:
    """Embeds every face under a folder, into `paths` and `embeddings` (float32, not normalised).

    Args:
        model: sface (the default), a run's folder, or a .tflite, .onnx or .engine file.
        input: How someone else's file wants its pixels: insightface, adaface, opencv, facenet, or MEAN,SCALE,rgb|bgr.
        images: A folder of photos or aligned faces, at any depth.
        out: The .npz file to write.
        mirror: Add the embedding of each face's mirror image, as `evaluate` does.
        threads: Threads to infer with. 0 is one a core, up to 8.
        device: Where an .onnx model runs. auto is a GPU if onnxruntime has one.
        align: The images are photos, or with --noalign aligned crops. By default, each one's size and face tell.
        detector: YuNet's .onnx file, to find faces with. By default it is downloaded once.

    Returns:
        What the file holds. Its `skipped` names the images that could not be used.

    Example:
        >>> tfface.embed_images(model="embedder.tflite", images="people", out="people.npz").embeddings.shape
    """
    check_folder(images)
    check_output(out, ".npz")
    result = open_model(
        Embedder, model, threads, device=device, input=input, align=align, detector=detector
    ).embed_folder(images, mirror=mirror)
    result.save(out)
    return result
