"""TFLite's standard metadata, without which MediaPipe and ML Kit refuse a model that takes float pixels.

Its schema, metadata_schema.fbs, comes only with those large packages. The numbers here are its fields' places.
"""

from collections.abc import Mapping, Sequence

import flatbuffers
import numpy as np

from tfface.core.metadata import ModelInfo

STANDARD_KEY = "TFLITE_METADATA"
_FEATURES, _IMAGE, _NORMALISATION, _RGB = 1, 2, 1, 1
_PIXELS = ("image", "restyled", "generated")

#: A table by its fields' places, text, floats, a list of tables, or a byte.
type _Value = Mapping[int, "_Value"] | str | np.ndarray | Sequence["_Value"] | int


def _write(builder: flatbuffers.Builder, value: _Value) -> int:
    match value:
        case int():
            return value
        case str():
            return builder.CreateString(value)
        case np.ndarray():
            return builder.CreateNumpyVector(value.astype(np.float32))
        case Mapping():
            fields = {place: _write(builder, field) for place, field in value.items()}
            builder.StartObject(max(value, default=-1) + 1)
            for place, field in fields.items():
                put = builder.PrependUint8Slot if isinstance(value[place], int) else builder.PrependUOffsetTRelativeSlot
                put(place, field, 0)
            return builder.EndObject()
    items = [_write(builder, item) for item in value]
    builder.StartVector(4, len(items), 4)
    for item in reversed(items):
        builder.PrependUOffsetTRelative(item)
    return builder.EndVector()


def _tensor(name: str) -> _Value:
    """Fields 3 to 5 are its content, its preprocessing, and its largest and smallest values."""
    if name not in _PIXELS:
        return {0: name, 3: {0: _FEATURES, 1: {}}}
    # The network normalises its own pixels.
    unchanged: _Value = {0: _NORMALISATION, 1: {0: np.zeros(1), 1: np.ones(1)}}
    return {0: name, 3: {0: _IMAGE, 1: {0: _RGB}}, 4: [unchanged], 5: {0: np.array([255]), 1: np.zeros(1)}}


def standard_metadata(info: ModelInfo) -> bytes:
    *inputs, output = map(_tensor, info.tensor_names)
    model: _Value = {0: f"tfface {info.kind}", 2: info.model_id, 3: [{2: inputs, 3: [output]}], 7: "1.0.0"}
    builder = flatbuffers.Builder()
    builder.Finish(_write(builder, model), file_identifier=b"M001")
    return bytes(builder.Output())
