"""Edits and packs a .tflite model, without TensorFlow."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tfface.core.vectors import quantise_channels

#: The operators that run with int8 weights on float inputs, and the version of each that does.
DYNAMIC_VERSIONS = {
    schema.BuiltinOperator.CONV_2D: 5,
    schema.BuiltinOperator.FULLY_CONNECTED: 12,
    schema.BuiltinOperator.TRANSPOSE_CONV: 5,
}


def add_buffer(model: schema.ModelT, content: bytes) -> int:
    buffer = schema.BufferT()
    buffer.data = np.frombuffer(content, np.uint8)
    model.buffers.append(buffer)
    return len(model.buffers) - 1


def store_in_int8(model: schema.ModelT, kernel: schema.TensorT, weights: np.ndarray) -> None:
    """In a new buffer, since equal kernels may share one."""
    integers, scales = quantise_channels(weights, 0)
    kernel.type, kernel.buffer = schema.TensorType.INT8, add_buffer(model, integers.tobytes())
    kernel.quantization = schema.QuantizationParametersT()
    kernel.quantization.scale, kernel.quantization.zeroPoint = scales, np.zeros(len(scales), np.int64)


class _AlignedBuilder(flatbuffers.Builder):
    """The schema asks for weights on 16-byte boundaries, which the Python builder overlooks."""

    def CreateNumpyVector(self, x: np.ndarray) -> int:
        if x.dtype == np.uint8:
            self.Prep(16, x.nbytes)
        return super().CreateNumpyVector(x)


def pack(model: schema.ModelT) -> bytes:
    builder = _AlignedBuilder(2**16 + sum(len(buffer.data) for buffer in model.buffers if buffer.data is not None))
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())
