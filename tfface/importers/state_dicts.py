"""Reads tensors from what `torch.save` and safetensors write, without PyTorch."""

import io
import math
import os
import struct
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from tfface.core.errors import InputError
from tfface.core.pickles import MAX_VALUE_BYTES, NUMPY_NAMES, Call, ForeignNameError, read_pickle

#: Of the tensors that are read. IResNet-100 has 261 MB.
MAX_BYTES = 2**30
MAX_TENSORS = 100_000

_MAX_NESTING = 4
_MAX_RANK = 8
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C

# PyTorch's name for a type, safetensors' name, and its bytes in NumPy. NumPy has no bfloat16.
_TYPES = (
    ("Double", "F64", "<f8"),
    ("Float", "F32", "<f4"),
    ("Half", "F16", "<f2"),
    ("BFloat16", "BF16", "<u2"),
    ("Long", "I64", "<i8"),
    ("Int", "I32", "<i4"),
    ("Short", "I16", "<i2"),
    ("Char", "I8", "i1"),
    ("Byte", "U8", "u1"),
    ("Bool", "BOOL", "?"),
)
_KIND_OF_CLASS = {f"torch.{name}Storage": kind for name, kind, _ in _TYPES}
_DTYPES = {kind: np.dtype(code) for _, kind, code in _TYPES}
_TENSOR, _PARAMETER = "torch._utils._rebuild_tensor_v2", "torch._utils._rebuild_parameter"

_ALLOWED = NUMPY_NAMES | {*_KIND_OF_CLASS, _TENSOR, _PARAMETER, "collections.OrderedDict"}
# What a checkpoint's optimizer and schedule may hold.
_ALLOWED |= {"collections.Counter", "torch.Size", "torch.device"}
# AdaFace trains with Lightning, whose earlier versions file a callback's state under its class.
_ALLOWED |= {"pytorch_lightning.callbacks.model_checkpoint.ModelCheckpoint"}


class _Storage(NamedTuple):
    key: str
    kind: str
    length: int

    @property
    def size(self) -> int:
        return self.length * _DTYPES[self.kind].itemsize


class _Tensor(NamedTuple):
    """A view of a storage, counted in elements."""

    storage: _Storage
    shape: Any
    offset: Any
    strides: Any


#: The tensors by name, and a function that gives a storage's bytes.
type _Contents = tuple[dict[str, _Tensor], Callable[[_Storage], bytes]]
type _Chooser = Callable[[list[str]], Iterable[str]]


def _are_counts(values: Any) -> bool:
    return (
        isinstance(values, tuple | list)
        and len(values) <= _MAX_RANK
        and all(isinstance(value, int) and 0 <= value < 2**60 for value in values)
    )


def _tensors_in(stored: Any) -> dict[str, _Tensor]:
    """Names the tensors of nested dicts by their keys, joined with dots."""
    tensors: dict[str, _Tensor] = {}
    visited: set[int] = set()

    def visit(keys: tuple[str, ...], value: Any) -> None:
        if isinstance(value, Call) and value.name == _PARAMETER and value.arguments:
            value = value.arguments[0]
        match value:
            case dict() if len(keys) < _MAX_NESTING and id(value) not in visited:
                visited.add(id(value))
                for key, item in value.items():
                    visit((*keys, key), item)
            case Call(name, (_Storage() as storage, offset, shape, strides, *_)) if name == _TENSOR:
                tensors[".".join(keys)] = _Tensor(storage, shape, offset, strides)
                if len(tensors) > MAX_TENSORS:
                    raise ValueError(f"it has more than {MAX_TENSORS:,} tensors")

    visit((), stored)
    return tensors


def _unpickle(stream: IO[bytes], path: Path) -> tuple[dict[str, _Tensor], dict[str, _Storage]]:
    storages: dict[str, _Storage] = {}

    def resolve(identifier: Any) -> _Storage:
        match identifier:
            case ("storage", Call(name), str(key), _, length) | ("storage", Call(name), str(key), _, length, None):
                if name in _KIND_OF_CLASS and _are_counts([length]) and len(key) < 100:
                    return storages.setdefault(key, _Storage(key, _KIND_OF_CLASS[name], length))
        raise ValueError("it refers to something that is not a tensor's data")

    return _tensors_in(read_pickle(stream, path, _ALLOWED, resolve)), storages


def _open_zip(file: IO[bytes], path: Path) -> _Contents:
    archive = zipfile.ZipFile(file)
    names = archive.namelist()
    folder = next((name.removesuffix("data.pkl") for name in names if name.endswith("/data.pkl")), None)
    if folder is None:
        raise ValueError("it is a zip archive without PyTorch's data.pkl")

    def read(name: str, most: int) -> bytes:
        entry = archive.getinfo(folder + name)
        if entry.compress_type != zipfile.ZIP_STORED:
            raise ValueError("it is compressed, which torch.save never does")
        if entry.file_size > most:
            raise ValueError(f"its {name} claims {entry.file_size:,} bytes")
        with archive.open(entry) as stream:
            return stream.read(entry.file_size)

    if folder + "byteorder" in names and read("byteorder", 16) != b"little":
        raise ValueError("it is not little-endian")
    tensors, _ = _unpickle(io.BytesIO(read("data.pkl", MAX_VALUE_BYTES)), path)
    return tensors, lambda storage: read(f"data/{storage.key}", storage.size)


def _open_legacy(file: IO[bytes], path: Path, size: int) -> _Contents:
    """Five pickles, then each storage behind its length. PyTorch wrote this before 1.6."""
    if read_pickle(file, path, _ALLOWED) != _LEGACY_MAGIC:
        raise ValueError("it is a pickle that torch.save did not write")
    for _ in ("protocol version", "system"):
        read_pickle(file, path)
    tensors, storages = _unpickle(file, path)
    starts = {}
    match read_pickle(file, path):
        case [*keys] if all(isinstance(key, str) for key in keys):
            for key in keys:
                length = int.from_bytes(file.read(8), "little")
                starts[key] = file.tell()
                if starts[key] + storages[key].size > size:
                    raise ValueError("it ends before its tensors do")
                if length != storages[key].length:
                    raise ValueError("it gives two lengths for one tensor")
                file.seek(storages[key].size, os.SEEK_CUR)

    def read(storage: _Storage) -> bytes:
        file.seek(starts[storage.key])
        return file.read(storage.size)

    return tensors, read


def _elements(storage: _Storage, data: bytes) -> np.ndarray:
    if len(data) != storage.size:
        raise ValueError("it ends before its tensors do")
    values = np.frombuffer(data, _DTYPES[storage.kind])
    # A bfloat16 is the upper half of a float32.
    return np.left_shift(values, 16, dtype=np.uint32).view(np.float32) if storage.kind == "BF16" else values


def _view(name: str, tensor: _Tensor, elements: np.ndarray) -> np.ndarray:
    _, shape, offset, strides = tensor
    if not (_are_counts(shape) and _are_counts([offset]) and _are_counts(strides)):
        raise ValueError(f"{name} has an impossible shape")
    if math.prod(shape) * elements.itemsize > MAX_BYTES:
        raise ValueError(f"{name} claims {math.prod(shape):,} values")
    # Python's integers cannot overflow, as NumPy's own check of the bounds could.
    last = offset + sum((side - 1) * stride for side, stride in zip(shape, strides, strict=True))
    if all(shape) and last >= len(elements):
        raise ValueError(f"{name} reaches past its data")
    return np.lib.stride_tricks.as_strided(elements[offset:], shape, [step * elements.itemsize for step in strides])


def _check_size(storages: Iterable[_Storage], file_size: int) -> None:
    if (claimed := sum(storage.size for storage in storages)) > (most := min(file_size, MAX_BYTES)):
        raise ValueError(f"its tensors claim {claimed:,} bytes; at most {most:,} can be read")


def _read_torch(contents: _Contents, size: int, choose: _Chooser) -> dict[str, np.ndarray]:
    tensors, read = contents
    chosen = {name: tensors[name] for name in choose(list(tensors))}
    storages = {tensor.storage for tensor in chosen.values()}
    _check_size(storages, size)
    elements = {storage: _elements(storage, read(storage)) for storage in storages}
    return {name: _view(name, tensor, elements[tensor.storage]) for name, tensor in chosen.items()}


def _read_safetensors(path: Path, size: int, choose: _Chooser) -> dict[str, np.ndarray]:
    # Here, as the base install lacks them. ml_dtypes teaches NumPy bfloat16.
    from ml_dtypes import bfloat16
    from safetensors import SafetensorError, safe_open

    try:
        file = safe_open(path, "numpy")
    except SafetensorError as error:
        raise ValueError(error) from error
    with file:
        parts = {name: file.get_slice(name) for name in choose(file.keys())}
        storages = [_Storage(name, part.get_dtype(), math.prod(part.get_shape())) for name, part in parts.items()]
        if odd := next((storage for storage in storages if storage.kind not in _DTYPES), None):
            raise ValueError(f"{odd.key[:100]} has the unknown type {odd.kind}")
        _check_size(storages, size)
        tensors = ((name, file.get_tensor(name)) for name in parts)
        return {name: values.astype(np.float32) if values.dtype == bfloat16 else values for name, values in tensors}


def read_tensors(path: Path, choose: _Chooser = list) -> dict[str, np.ndarray]:
    """Reads the tensors whose names `choose` picks out of all the file's. They may share memory.

    So a checkpoint's optimizer and class weights, which may be far larger than its backbone, cost no memory.
    """
    with path.open("rb") as file:
        size, opening = path.stat().st_size, file.read(9)
        file.seek(0)
        try:
            if opening[8:] == b"{":
                return _read_safetensors(path, size, choose)
            if opening.startswith(b"PK"):
                return _read_torch(_open_zip(file, path), size, choose)
            if opening.startswith(b"\x80"):
                return _read_torch(_open_legacy(file, path, size), size, choose)
            raise InputError(f"{path}: is {'neither a PyTorch file nor safetensors' if opening else 'empty'}")
        except ForeignNameError as error:
            raise InputError(f"{error}. Save the backbone's state_dict() alone") from error
        except InputError:
            raise
        except (KeyError, EOFError) as error:
            raise InputError(f"{path}: is cut off or damaged (a tensor's data is missing)") from error
        except (ValueError, zipfile.BadZipFile, struct.error, RuntimeError, OverflowError, OSError) as error:
            raise InputError(f"{path}: is cut off, damaged, or another kind of file ({str(error)[:200]})") from error
