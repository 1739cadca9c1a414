"""Embeddings that know which model made them, and their .npz file."""

import os
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tfface.errors import InputError
from tfface.evaluation.verification import normalise
from tfface.files import atomic, check_version

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Embeddings:
    paths: list[str]
    embeddings: np.ndarray
    #: None in a file that another program wrote.
    model_id: str | None = None
    #: The images that could not be read.
    skipped: list[str] = field(default_factory=list)

    def cosines(self, other: "Embeddings") -> np.ndarray:
        """The (self, other) matrix. Two models' spaces are unrelated, so their embeddings are refused."""
        if self.model_id is None or self.model_id != other.model_id:
            raise InputError(
                f"embeddings of model {self.model_id or 'unknown'} cannot be compared with those of model "
                f"{other.model_id or 'unknown'}; enroll the faces again with one model"
            )
        return normalise(self.embeddings) @ normalise(other.embeddings).T

    def save(self, path: str | os.PathLike[str]) -> None:
        with atomic(Path(path)) as draft, draft.open("wb") as file:
            np.savez(
                file,
                format_version=FORMAT_VERSION,
                paths=np.array(self.paths, str),
                embeddings=self.embeddings,
                model_id=self.model_id or "",
                skipped=np.array(self.skipped, str),
            )

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Embeddings":
        """Also opens any .npz that has just `paths` and `embeddings`."""
        try:
            with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as stored:
                version = stored.get("format_version", np.array(FORMAT_VERSION)).item()
                check_version(Path(path), version, FORMAT_VERSION)
                paths, vectors = (stored["paths"].astype(str), stored["embeddings"].astype(np.float32, copy=False))
                model_id, skipped = str(stored.get("model_id", "")), list(map(str, stored.get("skipped", ())))
        except InputError:
            raise
        except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, EOFError, MemoryError) as error:
            raise InputError(f"{path}: is not an .npz of plain `paths` and `embeddings` arrays ({error})") from error
        if paths.ndim != 1 or vectors.ndim != 2 or len(paths) != len(vectors):
            raise InputError(f"{path}: needs one row of embeddings a path; has {vectors.shape} for {paths.shape}")
        if not np.isfinite(vectors).all():
            raise InputError(f"{path}: has embeddings that are not finite")
        return cls(paths.tolist(), vectors, model_id or None, skipped)
