"""Writes the files that torch.save and safetensors write, without either."""

import collections
import io
import json
import pickle
import sys
import types
import zipfile
from dataclasses import dataclass
from unittest import mock

import numpy as np

# uint16 stands for bfloat16.
CLASSES = {"float32": "Float", "float16": "Half", "uint16": "BFloat16", "int64": "Long", "int8": "Char"}
KINDS = {"float32": "F32", "float16": "F16", "uint16": "BF16", "int64": "I64"}


def _stand_ins():
    modules = {name: types.ModuleType(name) for name in ("torch", "torch._utils")}
    names = {"torch": [f"{name}Storage" for name in CLASSES.values()], "torch._utils": ["_rebuild_tensor_v2"]}
    for module, members in names.items():
        for name in members:
            setattr(modules[module], name, type(name, (), {"__module__": module}))
    return modules


MODULES = _stand_ins()


@dataclass
class Storage:
    values: np.ndarray
    claimed_length: int | None = None

    @property
    def length(self):
        return self.claimed_length or len(self.values)


@dataclass
class View:
    storage: Storage
    offset: int
    shape: tuple
    strides: tuple


class _Pickler(pickle.Pickler):
    def __init__(self, file, legacy):
        super().__init__(file, 2)
        self.storages, self.keys, self.legacy = {}, {}, legacy

    def persistent_id(self, value):
        if not isinstance(value, Storage):
            return None
        key = self.keys.setdefault(id(value), str(len(self.keys)))
        self.storages[key] = value
        cls = getattr(MODULES["torch"], f"{CLASSES[value.values.dtype.name]}Storage")
        return ("storage", cls, key, "cuda:0", value.length, *[None] * self.legacy)

    def reducer_override(self, value):
        if isinstance(value, np.ndarray):
            strides = tuple(int(np.prod(value.shape[axis + 1 :])) for axis in range(value.ndim))
            value = View(Storage(value.ravel()), 0, value.shape, strides)
        if not isinstance(value, View):
            return NotImplemented
        arguments = (value.storage, value.offset, value.shape, value.strides, False, collections.OrderedDict())
        return MODULES["torch._utils"]._rebuild_tensor_v2, arguments


def _pickled(content, legacy):
    stream = io.BytesIO()
    pickler = _Pickler(stream, legacy)
    with mock.patch.dict(sys.modules, MODULES):
        pickler.dump(content)
    return stream.getvalue(), pickler.storages


def save_zip(content, path, compression=zipfile.ZIP_STORED):
    data, storages = _pickled(content, legacy=False)
    entries = {"data.pkl": data, "byteorder": b"little"}
    entries |= {f"data/{key}": storage.values.tobytes() for key, storage in storages.items()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, entry in entries.items():
            archive.writestr(zipfile.ZipInfo(f"model/{name}"), entry, compression)
    return path


def save_legacy(content, path):
    data, storages = _pickled(content, legacy=True)
    opening = [pickle.dumps(part, 2) for part in (0x1950A86A20F9469CFC6C, 1001, {"little_endian": True})]
    keys = sorted(storages, reverse=True)
    values = [storages[key].length.to_bytes(8, "little") + storages[key].values.tobytes() for key in keys]
    path.write_bytes(b"".join([*opening, data, pickle.dumps(keys, 2), *values]))
    return path


def save_safetensors(tensors, path, **claims):
    header, start = {"__metadata__": {"format": "pt"}}, 0
    for name, values in tensors.items():
        offsets = [start, start := start + values.nbytes]
        header[name] = {"dtype": KINDS[values.dtype.name], "shape": values.shape, "data_offsets": offsets, **claims}
    text = json.dumps(header).encode()
    path.write_bytes(b"".join([len(text).to_bytes(8, "little"), text, *(t.tobytes() for t in tensors.values())]))
    return path
