"""Embeds a benchmark's crops. That can take hours, so the work is kept, and resumed."""

import hashlib
import logging
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tfface.core.errors import InputError, first_few
from tfface.core.folders import check_folder
from tfface.core.images import read_photo
from tfface.core.metadata import AS_PUBLISHED
from tfface.core.progress import progress_bar
from tfface.core.threads import default_threads, ending, in_threads
from tfface.runtime.alignment import align_face
from tfface.runtime.embedder import Embedder
from tfface.runtime.embeddings import Embeddings
from tfface.runtime.model import Image

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_SAVES = 600


@dataclass(frozen=True)
class Crops:
    folder: Path
    names: Sequence[str]
    #: (crops, 5, 2) for loose crops; None for aligned ones.
    landmarks: np.ndarray | None
    mirror: bool

    def stamps(self) -> np.ndarray:
        """Each file's size and time of change. A missing one is refused now, not hours later."""
        check_folder(self.folder)
        stamps, missing = np.empty((len(self.names), 2), np.int64), []
        for row, name in enumerate(self.names):
            try:
                status = os.stat(os.path.join(self.folder, name))
                stamps[row] = status.st_size, status.st_mtime_ns
            except (FileNotFoundError, ValueError):  # a name with a NUL is a ValueError
                missing.append(name)
        if missing:
            raise InputError(f"{self.folder}: lacks images that the lists name: {first_few(missing)}")
        return stamps

    def images(self, start: int) -> Iterator[Image]:
        paths = (os.path.join(self.folder, name) for name in self.names[start:])
        if self.landmarks is None:
            return paths
        jobs = zip(paths, self.landmarks[start:], strict=True)
        return in_threads(lambda job: align_face(read_photo(job[0]), job[1]), jobs, default_threads())


def _model_digest(embedder: Embedder, path: Path) -> str:
    """All exports of a run share a `model_id`, but an int8 one gives other embeddings."""
    if path.is_dir() or embedder.info.precision == AS_PUBLISHED:
        return embedder.info.model_id
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def embed_crops(embedder: Embedder, model: Path, crops: Crops, store: Path | None) -> np.ndarray:
    """Returns a row a crop, and keeps them in `store`. Until they are whole, they lie beside it as .partial.npz."""
    stamps, model_digest = crops.stamps(), _model_digest(embedder, model)
    partial = store and store.with_suffix(".partial.npz")

    def origin(count: int) -> str:
        # Only of the crops done, so that mending the one that stopped the work loses nothing.
        digest = hashlib.sha256(repr((model_digest, crops.mirror, list(crops.names[:count]))).encode())
        for array in (stamps, crops.landmarks):
            digest.update(b"" if array is None else array[:count].tobytes())
        return digest.hexdigest()

    def save(path: Path | None) -> None:
        if path and done:
            Embeddings(list(crops.names[:done]), vectors[:done], embedder.info.model_id, origin=origin(done)).save(path)

    vectors, done = np.empty((len(crops.names), embedder.size), np.float32), 0
    if earlier := next((path for path in (store, partial) if path and path.exists()), None):
        kept = Embeddings.load(earlier)
        done = len(kept.paths)
        if kept.origin != origin(done):
            raise InputError(f"{earlier}: is of another model or other crops; give another --out, or delete it")
        log.info("Reusing the %s embeddings in %s", f"{done:,}", earlier)
        if done == len(vectors) and earlier == store:
            return kept.embeddings
        vectors[:done] = kept.embeddings
        del kept

    saved_at = time.monotonic()
    try:
        with (
            progress_bar("embedding", len(vectors), "face", initial=done, delay=1) as bar,
            ending(crops.images(done)) as images,
            ending(embedder.stream(images, mirror=crops.mirror)) as results,
        ):
            for result in results:
                if isinstance(result, InputError):
                    raise result
                if not np.isfinite(result).all():
                    raise InputError(f"{model}: its embedding of {crops.names[done]} is not finite")
                vectors[done] = result
                done += 1
                bar.update()
                if time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:
                    save(partial)
                    saved_at = time.monotonic()
    except BaseException:
        save(partial)
        raise
    save(store)
    if partial:
        partial.unlink(missing_ok=True)
    return vectors
