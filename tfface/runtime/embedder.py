"""Turns faces into embeddings."""

import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfface.core.errors import InputError
from tfface.core.folders import list_images
from tfface.core.pretrained import locate_model
from tfface.core.progress import counted
from tfface.core.vectors import cosines
from tfface.runtime.aligner import Aligner
from tfface.runtime.cropper import Cropper
from tfface.runtime.embeddings import Embeddings
from tfface.runtime.model import Image, Images, Model, Result, Run, collect

log = logging.getLogger(__name__)


class Comparison(NamedTuple):
    cosine: float
    #: None if the model has no measured threshold.
    same_person: bool | None


class Embedder(Model):
    """An embedder: a pretrained one, a run or a file. One instance may be shared between threads."""

    kind = "embedder"

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        threads: int | None = None,
        *,
        input: str | None = None,
        align: bool | None = None,
        detector: str | os.PathLike[str] | None = None,
    ) -> None:
        """Opens "sface" (the default), a run's folder, or a .tflite, .onnx or .engine file. It uses up to 8 cores.

        `input` is how someone else's file wants its pixels: "insightface", "adaface", "opencv", "facenet", or
        "MEAN,SCALE,ORDER" such as "127.5,128,rgb".

        `align` says whether the images are photos, whose main faces are embedded, or aligned crops. Without it, one of
        112x112 or of the model's input size is a crop, and others are judged by the `detector`, as `Aligner` takes it.
        """
        super().__init__(locate_model(path), threads, input=input)
        self._cropper = Cropper(align, detector, threads, [self.info.input_size])

    @property
    def size(self) -> int:
        """The length of an embedding."""
        return self.info.embedding_size or 0

    def stream(self, images: Images, *, mirror: bool = False) -> Iterator[Result]:
        """Yields each image's embedding or, if it is unreadable or a photo of no face, the InputError that says so."""
        return self._embed_crops(self._cropper.stream(images), mirror)

    def _embed_crops(self, crops: Images, mirror: bool) -> Iterator[Result]:
        def compute(run: Run, pixels: np.ndarray, _places: Sequence[int]) -> np.ndarray:
            embeddings = run([pixels])
            return embeddings + run([np.ascontiguousarray(pixels[:, :, ::-1])]) if mirror else embeddings

        return self._map(crops, compute)

    def embed(self, images: Images, *, mirror: bool = False) -> np.ndarray:
        """Takes crops or photos, as RGB uint8 arrays or file paths, and returns (n, d) float32, not normalised.

        `mirror` adds the embedding of each face's mirror image, as benchmarks do.
        """
        return collect(self.stream(images, mirror=mirror), (self.size,), np.float32)

    def embed_folder(
        self, folder: str | os.PathLike[str], *, mirror: bool = False, aligner: Aligner | None = None
    ) -> Embeddings:
        """Embeds every image under a folder. Unusable ones are logged, and listed in `skipped`.

        With an `aligner` they are photos, and each one's main face is embedded.
        """
        names = list_images(Path(folder), unread=True)
        vectors = np.empty((len(names), self.size), np.float32)
        kept: list[str] = []
        skipped: list[str] = []
        paths = (os.path.join(folder, name) for name in names)
        results = self._embed_crops((aligner or self._cropper).stream(paths), mirror)
        for name, result in zip(counted(names, "embedding", "face"), results, strict=True):
            if isinstance(result, InputError):
                log.warning("Skipping %s", result)
                skipped.append(name)
            else:
                vectors[len(kept)] = result
                kept.append(name)
        if not kept:
            raise InputError(f"{folder}: none of its {len(names):,} images could be used")
        return Embeddings(kept, vectors[: len(kept)], self.info.model_id, skipped)

    def compare(self, first: Image, second: Image) -> Comparison:
        """The verdict uses `info.threshold`, which was measured for the false-accept rate `info.far`."""
        cosine = float(cosines(*self.embed([first, second])))
        return Comparison(cosine, None if self.info.threshold is None else cosine > self.info.threshold)

    def search(self, gallery: Embeddings, images: Images) -> np.ndarray:
        """The (images, gallery) cosines. Refuses a gallery that another model enrolled."""
        vectors = self.embed(images)
        return Embeddings([""] * len(vectors), vectors, self.info.model_id).cosines(gallery)
