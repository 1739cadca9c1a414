"""Turns faces into embeddings."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfface.core.errors import InputError
from tfface.core.folders import list_images
from tfface.core.metadata import DEFAULT_FAR
from tfface.core.pretrained import locate_model, usual_length
from tfface.core.progress import counted
from tfface.core.vectors import cosines, normalise
from tfface.runtime.aligner import Aligner
from tfface.runtime.cropper import Cropper
from tfface.runtime.embeddings import Embeddings
from tfface.runtime.engines.devices import Device
from tfface.runtime.model import Image, Images, Model, Result, Run, collect
from tfface.runtime.quality import FLOOR, QualityMeter, verdict
from tfface.runtime.thresholds import Thresholds, check_rate

log = logging.getLogger(__name__)


class Comparison(NamedTuple):
    cosine: float
    #: None if the faces are too poor to judge, or the model has no measured threshold.
    same_person: bool | None


@dataclass(frozen=True)
class Verdict:
    """A comparison, with what it rests on."""

    cosine: float
    same_person: bool | None
    #: These two are None if the model has no measured threshold.
    threshold: float | None
    far: float | None
    qualities: tuple[float, float]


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
        thresholds: str | os.PathLike[str] | None = None,
        int8: bool = False,
        device: Device = "auto",
    ) -> None:
        """Opens "sface" (the default), a run's folder, or a .tflite, .onnx or .engine file. It uses up to 8 cores.

        `input` is how someone else's file wants its pixels: "insightface", "adaface", "opencv", "facenet", or
        "MEAN,SCALE,ORDER" such as "127.5,128,rgb".

        `align` says whether the images are photos, whose main faces are embedded, or aligned crops. Without it, one of
        112x112 or of the model's input size is a crop, and others are judged by the `detector`, as `Aligner` takes it.

        `thresholds` is a file from `calibrate`, to use in place of the model's own. With `int8`, a pretrained model
        runs with int8 weights, which is faster; others run as they are.

        `device` is where SFace or an .onnx file runs: "cpu", "gpu", or "auto" for a GPU if onnxruntime has one.
        """
        measured = Thresholds.load(thresholds) if thresholds else None
        super().__init__(locate_model(path), threads, input=input, int8=int8, device=device)
        self._cropper = Cropper(align, detector, threads, [self.info.input_size])
        #: None if none were measured.
        self.thresholds = measured.for_model(self.info, thresholds) if measured else Thresholds.of(self.info)
        self._is_calibrated = bool(measured)
        self._quality_of = QualityMeter(usual_length(self.info), self.info.quality_floor or FLOOR)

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
        return Embeddings(kept, vectors[: len(kept)], self.info.space_id, skipped)

    def _assess(self, run: Run, pixels: np.ndarray, _places: Sequence[int]) -> np.ndarray:
        """Rows of an embedding and then its quality."""
        embeddings = run([pixels])
        quality = self._quality_of(pixels, embeddings, lambda others: run([others]))
        return np.column_stack([embeddings, quality])

    def assess(self, images: Images) -> tuple[np.ndarray, np.ndarray]:
        """What `embed` gives, and each face's quality: about 1 for a good portrait, and below 0.5 too poor to judge."""
        return self.assess_crops(self._cropper.stream(images))

    def assess_crops(self, crops: Images, *, alone: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """`alone` keeps a few faces to the caller's core, as the others are busy."""
        rows = collect(self._map(crops, self._assess, alone), (self.size + 1,), np.float32)
        return rows[:, :-1], rows[:, -1]

    def judge(self, first: Image, second: Image, far: float | None = None) -> Verdict:
        """`far` is the share of pairs of different people that may match: 0.001, or what the model was measured for."""
        threshold, rate = self.info.threshold, self.info.far
        check_rate("far", wanted := DEFAULT_FAR if far is None else far)
        embeddings, qualities = self.assess([first, second])
        if far is not None or self._is_calibrated or self.info.lean:
            rate = wanted
            threshold = self.thresholds.beside(*normalise(embeddings)).at(rate) if self.thresholds else None
        cosine, (one, other) = float(cosines(*embeddings)), qualities.tolist()
        if threshold is None:
            return Verdict(cosine, None, None, None, (one, other))
        return Verdict(cosine, verdict(cosine, threshold, one, other), threshold, rate, (one, other))

    def compare(self, first: Image, second: Image, far: float | None = None) -> Comparison:
        """`judge` in brief."""
        judged = self.judge(first, second, far)
        return Comparison(judged.cosine, judged.same_person)

    def search(self, gallery: Embeddings, images: Images) -> np.ndarray:
        """The (images, gallery) cosines. Refuses a gallery that another model enrolled."""
        vectors = self.embed(images)
        return Embeddings([""] * len(vectors), vectors, self.info.space_id).cosines(gallery)
