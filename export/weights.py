"""int8 weights, in the one form that LiteRT, onnxruntime and TensorRT all take."""

import numpy as np

INT8_LIMIT = 127
# Kernels with fewer input channels stay in float: they see raw pixels or are depthwise, so they are
# the most sensitive, and they hold few of the weights.
FEWEST_INT8_INPUTS = 16


def quantise_channels(weights: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns symmetric int8 values, and a float32 scale for each index of `axis`."""
    others = tuple(i for i in range(weights.ndim) if i != axis)
    # Weight decay can leave a channel at zero, and runtimes refuse a scale that is zero or subnormal.
    scales = np.maximum(np.abs(weights).max(axis=others, keepdims=True) / INT8_LIMIT, 1e-12).astype(
        np.float32
    )
    return np.rint(weights / scales).astype(np.int8), scales.reshape(-1)
