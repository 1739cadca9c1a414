"""Reads InsightFace's .bin benchmarks: a pickle of two encoded images and one verdict for each pair."""

from pathlib import Path
from typing import Any

from tfface.core.errors import InputError
from tfface.core.images import Encoded
from tfface.core.pickles import NUMPY_NAMES, Call, read_pickle

_ALLOWED = NUMPY_NAMES | {"__builtin__.bytes", "__builtin__.bytearray", "builtins.bytearray"}

_Raw = bytes | bytearray | str


def _unwrapped(value: Any) -> _Raw | None:
    """The bytes in a value, in any of the ways that Pythons and NumPy pickle them. Text is Latin-1."""
    for _ in range(3):  # at most an array of a bytearray of encoded text
        match value:
            case (
                Call(state=(_, shape, Call("numpy.dtype", ("u1" | "b1", *_)), _, inner))
                | Call(arguments=(inner, Call("numpy.dtype", ("u1" | "b1", *_)), shape, _))
            ):
                # Decoded pixels are not taken, as nothing says whether they are RGB or BGR.
                value = inner if isinstance(shape, tuple) and shape[1:2] in ((), (1,)) else None
            case Call(arguments=(Call("numpy.dtype", ("u1" | "b1", *_)), inner)):
                value = inner
            case Call("_codecs.encode" | "__builtin__.bytearray" | "builtins.bytearray", (inner, *_)):
                value = inner
    return value if isinstance(value, _Raw) else None


def _as_bytes(raw: _Raw) -> bytes:
    return raw.encode("latin-1", "replace") if isinstance(raw, str) else bytes(raw)


def _verdicts(path: Path, stored: Any, count: int) -> list[bool]:
    if not isinstance(stored, list | tuple):
        if (array := _unwrapped(stored)) is None:
            raise InputError(f"{path}: its verdicts are not a list of booleans")
        stored = _as_bytes(array)
    if count != 2 * len(stored):
        raise InputError(f"{path}: has {count:,} images for {len(stored):,} verdicts; each pair needs two")
    verdicts = []
    for number, value in enumerate(stored, 1):
        raw = _unwrapped(value)
        verdict = _as_bytes(raw)[0] if raw and len(raw) == 1 else value
        if verdict not in (0, 1):
            raise InputError(f"{path}: the verdict on pair {number:,} is neither true nor false")
        verdicts.append(bool(verdict))
    return verdicts


def read_bin(path: Path) -> tuple[list[Encoded], list[int], list[bool]]:
    """Returns the distinct images, two indices into them for each pair, and whether each pair is one person."""
    with path.open("rb") as file:
        match read_pickle(file, path, _ALLOWED):
            case ([*stored], stored_verdicts):
                same = _verdicts(path, stored_verdicts, len(stored))
            case _:
                raise InputError(f"{path}: is not an InsightFace .bin: a list of images and a list of verdicts")

    images: list[Encoded] = []
    indices: list[int] = []
    index_of_content: dict[bytes, int] = {}
    # So that a value which the pickle repeats by reference is not copied and compared each time.
    index_of_object: dict[int, int] = {}
    for place, value in enumerate(stored):
        name, raw = f"{path}, pair {place // 2 + 1}, {('first', 'second')[place % 2]} image", _unwrapped(value)
        if not raw:
            raise InputError(f"{name}: is not the bytes of an image file")
        if id(raw) not in index_of_object:
            data = _as_bytes(raw)
            index_of_object[id(raw)] = index_of_content.setdefault(data, len(images))
            if len(index_of_content) > len(images):
                images.append(Encoded(name, data))
        indices.append(index_of_object[id(raw)])
    return images, indices, same
