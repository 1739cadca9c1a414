"""Embeddings that know which model made them, and their .npz file."""

import os
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tfface.core.errors import InputError
from tfface.core.files import atomic, check_version
from tfface.core.vectors import lengths, normalise

FORMAT_VERSION = 1

_ARRAYS = ("format_version", "paths", "embeddings", "model_id", "skipped", "origin")
# Embeddings hardly compress, so a large file that unpacks to this many times its size holds something else.
_MOST_COMPRESSION = 100
_ALWAYS_UNPACKED = 2**27


def _read_arrays(path: str | os.PathLike[str], file: BinaryIO) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(file) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
    if unpacked > max(_ALWAYS_UNPACKED, _MOST_COMPRESSION * os.path.getsize(path)):
        raise InputError(f"{path}: claims to unpack to {unpacked:,} bytes, over {_MOST_COMPRESSION} times its size")
    with np.lib.npyio.NpzFile(file) as stored:
        arrays = {name: stored[name] for name in _ARRAYS if name in stored}
    # Items of no bytes cost the file nothing, however many it claims.
    if hollow := [name for name, array in arrays.items() if not array.nbytes and array.shape[:1] != (0,)]:
        raise InputError(f"{path}: its `{hollow[0]}` has rows that hold nothing")
    return arrays


@dataclass(frozen=True)
class Embeddings:
    paths: list[str]
    embeddings: np.ndarray
    #: None in a file that another program wrote.
    model_id: str | None = None
    #: The images that could not be read.
    skipped: list[str] = field(default_factory=list)
    #: In a file that a command resumes from: a digest of the model and the images that went in.
    origin: str = ""

    def cosines(self, other: "Embeddings") -> np.ndarray:
        """The (self, other) matrix. Two models' spaces are unrelated, so their embeddings are refused."""
        if self.model_id is None or self.model_id != other.model_id:
            raise InputError(
                f"embeddings of model {self.model_id or 'unknown'} cannot be compared with those of model "
                f"{other.model_id or 'unknown'}; enroll the faces again with one model"
            )
        # A gallery may fill the memory, so it is not copied.
        products = normalise(self.embeddings, np.float32) @ other.embeddings.T
        return np.divide(products, np.maximum(lengths(other.embeddings), 1e-30), dtype=np.float64)

    def save(self, path: str | os.PathLike[str]) -> None:
        with atomic(Path(path)) as draft, draft.open("wb") as file:
            np.savez(
                file,
                format_version=FORMAT_VERSION,
                paths=np.array(self.paths, str),
                embeddings=self.embeddings,
                model_id=self.model_id or "",
                skipped=np.array(self.skipped, str),
                origin=self.origin,
            )

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Embeddings":
        """Also opens any .npz that has just `paths` and `embeddings`."""
        with open(path, "rb") as file:
            try:
                arrays = _read_arrays(path, file)
                version = arrays.get("format_version", np.array(FORMAT_VERSION)).item()
                check_version(Path(path), version, FORMAT_VERSION)
                paths, vectors = (arrays["paths"].astype(str), arrays["embeddings"].astype(np.float32, copy=False))
                model_id, skipped = str(arrays.get("model_id", "")), list(map(str, arrays.get("skipped", ())))
            except InputError:
                raise
            except Exception as error:  # zipfile and NumPy meet damaged data with errors of every type
                raise InputError(
                    f"{path}: is not an .npz of plain `paths` and `embeddings` arrays ({error})"
                ) from error
        if paths.ndim != 1 or vectors.ndim != 2 or len(paths) != len(vectors):
            raise InputError(f"{path}: needs one row of embeddings a path; has {vectors.shape} for {paths.shape}")
        if not np.isfinite(vectors).all():
            raise InputError(f"{path}: has embeddings that are not finite")
        return cls(paths.tolist(), vectors, model_id or None, skipped, str(arrays.get("origin", "")))
