"""The people who can be identified, and their file."""

import contextlib
import glob
import json
import os
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tfface.core.errors import InputError
from tfface.core.files import atomic, check_version, writing
from tfface.core.metadata import ModelInfo
from tfface.core.vectors import lengths, nearest, normalise
from tfface.runtime.thresholds import Thresholds

FORMAT_VERSION = 1
_MAGIC = b"tfface gallery\n"
_MOST_HEADER_BYTES = 2**16
_SCORES_AT_ONCE = 2**24
#: What is kept of each face, beside its vector.
_FACE = np.dtype([("person", "<u4"), ("quality", "<f4"), ("digest", "<u8")])
# A folder's name need not be UTF-8.
_ENCODING = ("utf-8", "surrogateescape")


def canonical(name: str) -> str:
    """macOS stores accents decomposed."""
    return unicodedata.normalize("NFC", name)


def _check_exists(path: str | os.PathLike[str]) -> None:
    if not os.path.exists(path):
        raise InputError(f"{path}: no such gallery; make it with `tfface enroll`")


class Gallery:
    """Unit embeddings of one model, each with its person. `model` is how messages call that model."""

    def __init__(self, model_id: str, size: int, model: str = "") -> None:
        self.model_id, self.model = model_id, model
        self.people: list[str] = []
        self.vectors = np.empty((0, size), "<f4")
        #: A row a vector: the index of its `person`, its `quality`, and a `digest` of its file.
        self.faces = np.empty(0, _FACE)
        #: From `calibrate`.
        self.thresholds: Thresholds | None = None
        #: How messages call it.
        self.source = "the gallery"

    def __len__(self) -> int:
        return len(self.vectors)

    def person_at(self, row: int) -> str:
        return self.people[self.faces["person"][row]]

    def check_model(self, info: ModelInfo) -> None:
        if info.space_id != self.model_id:
            raise InputError(
                f"{self.source}: was enrolled with {self.model or 'another model'} (id {self.model_id}), and this "
                f"model is {info.model_id}; give that one as --model, or enroll the people into a new gallery"
            )

    def thresholds_for(self, info: ModelInfo) -> Thresholds | None:
        """Those that were measured with another model of this space do not hold for this one."""
        return self.thresholds if self.thresholds and self.thresholds.model_id == info.model_id else None

    def add(
        self,
        people: Sequence[str],
        embeddings: np.ndarray,
        qualities: Sequence[float] | float = 1.0,
        digests: Sequence[int] | int = 0,
    ) -> None:
        """Adds one face for each name. A name may come again."""
        if np.shape(embeddings) != (wanted := (len(people), self.vectors.shape[1])):
            raise InputError(f"expected embeddings of shape {wanted}; got {np.shape(embeddings)}")
        vectors = normalise(embeddings, np.float32)
        if not (abs(lengths(vectors) - 1) < 1e-3).all():
            raise InputError("an embedding to enroll is all zeros, or not finite")
        if not all(name and "\0" not in name for name in people):
            raise InputError("a person's name must be text, and not empty")
        index_of = {name: index for index, name in enumerate(self.people)}
        faces = np.empty(len(people), _FACE)
        faces["person"] = [index_of.setdefault(canonical(name), len(index_of)) for name in people]
        faces["quality"], faces["digest"] = qualities, np.array(digests, np.uint64)
        self.people, self.faces = list(index_of), np.concatenate([self.faces, faces])
        self.vectors = np.concatenate([self.vectors, vectors])

    def remove(self, person: str) -> int:
        """Takes out the name and all its faces, and returns how many those were. Raises ValueError if it is absent."""
        index = self.people.index(canonical(person))
        kept = self.faces["person"] != index
        self.vectors, self.faces = self.vectors[kept], self.faces[kept]
        self.faces["person"] -= self.faces["person"] > index
        del self.people[index]
        return int(np.sum(~kept))

    def nearest(self, embeddings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each of (n, d), the row that is most like it and their cosine. The search is exact."""
        return nearest(normalise(embeddings, np.float32), self.vectors)

    def rivals(self, rows: np.ndarray) -> Iterator[tuple[float | None, str, float]]:
        """For each row: its best cosine with its person's other faces, the nearest other person, and that cosine."""
        owners = np.ascontiguousarray(self.faces["person"])
        for block in np.array_split(rows, len(rows) * len(self) // _SCORES_AT_ONCE + 1):
            for row, scores in zip(block, self.vectors[block] @ self.vectors.T, strict=True):
                is_own = owners == owners[row]
                own = np.sort(scores[is_own])[:-1]  # the last is itself
                scores[is_own] = -1
                yield float(own[-1]) if len(own) else None, self.person_at(scores.argmax()), float(scores.max())

    def _write(self, path: Path) -> None:
        names = "\0".join(self.people).encode(*_ENCODING)
        header = {"format_version": FORMAT_VERSION, "model_id": self.model_id, "model": self.model}
        header |= {"faces": len(self), "size": self.vectors.shape[1], "name_bytes": len(names)}
        header |= {"thresholds": self.thresholds and self.thresholds.to_dict()}
        # Those of a writer that was killed may hold someone who is erased now.
        for stale in path.parent.glob(f".{glob.escape(path.stem)}.[0-9]*.draft{glob.escape(path.suffix)}"):
            stale.unlink()
        with atomic(path) as draft:
            draft.touch(0o600)
            if path.exists():
                draft.chmod(path.stat().st_mode)
            with draft.open("wb") as file:
                file.writelines([_MAGIC, json.dumps(header).encode(), b"\n", names, self.faces.data, self.vectors.data])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Replaces the file. To change one that others may be changing, use `editing`."""
        with _locked(path) as real:
            self._write(real)

    @classmethod
    @contextlib.contextmanager
    def editing(cls, path: str | os.PathLike[str], new: "Gallery | None" = None) -> Iterator["Gallery"]:
        """Yields the file's gallery, or `new` if there is no file, and saves it. Other writers wait meanwhile."""
        if new is None:
            _check_exists(path)
        with _locked(path) as real:
            gallery = new if new is not None and not real.exists() else cls.load(path)
            yield gallery
            gallery._write(real)

    @classmethod
    def _read(cls, file: BinaryIO, path: Path) -> "Gallery":
        header: dict[str, Any] = json.loads(file.readline(_MOST_HEADER_BYTES))
        check_version(path, header["format_version"], FORMAT_VERSION)
        count, size, name_bytes = (int(header[key]) for key in ("faces", "size", "name_bytes"))
        expected = file.tell() + name_bytes + count * (_FACE.itemsize + 4 * size)
        if min(count, size - 1, name_bytes) < 0 or expected != os.fstat(file.fileno()).st_size:
            raise ValueError(f"it should have {expected:,} bytes")
        gallery = cls(str(header["model_id"]), size, str(header["model"]))
        gallery.source = str(path)
        gallery.thresholds = header["thresholds"] and Thresholds.from_dict(header["thresholds"])
        gallery.people = file.read(name_bytes).decode(*_ENCODING).split("\0") if name_bytes else []
        gallery.faces = np.fromfile(file, _FACE, count)
        gallery.vectors = np.fromfile(file, "<f4", count * size).reshape(count, size)
        if (gallery.faces["person"] >= len(gallery.people)).any():
            raise ValueError("a face has no name")
        # A longer vector would match everyone.
        if not (abs(lengths(gallery.vectors) - 1) < 1e-3).all():
            raise ValueError("a vector is not of unit length")
        return gallery

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Gallery":
        _check_exists(path)
        with open(path, "rb") as file:
            if file.read(len(_MAGIC)) != _MAGIC:
                raise InputError(f"{path}: is not a gallery from `tfface enroll`")
            try:
                return cls._read(file, Path(path))
            except InputError:
                raise
            except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
                raise InputError(f"{path}: is damaged ({error})") from error


@contextlib.contextmanager
def _locked(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields the file behind any link, which must itself be replaced. The system frees a killed writer's lock."""
    import filelock  # here, as readers would wait for it

    real = Path(os.path.realpath(path))
    with writing(real), filelock.FileLock(real.with_name(f".{real.name}.lock")):
        yield real
