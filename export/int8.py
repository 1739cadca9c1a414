"""What int8 means in every format: symmetric kernels, and float wherever int8 would cost accuracy."""

import bisect
from collections.abc import Callable, Sequence

import numpy as np

from tfface.export.checks import Agreement, Forward, outputs_of
from tfface.export.options import Floor

INT8_LIMIT = 127
# Kernels with fewer input channels stay in float: they see raw pixels or are depthwise, so they are
# the most sensitive, and they hold few of the weights.
FEWEST_INT8_INPUTS = 16

# Well above an export's floors, to leave room for faces unlike the calibration set.
_COSINE_TARGET, _PSNR_TARGET = Floor(0.99, 0.998), Floor(36, 40)
_SEARCH_IMAGES = 32


def quantise_channels(weights: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns symmetric int8 values, and a float32 scale for each index of `axis`."""
    others = tuple(i for i in range(weights.ndim) if i != axis)
    # Weight decay can leave a channel at zero, and runtimes refuse a scale that is zero or subnormal.
    scales = np.maximum(np.abs(weights).max(axis=others, keepdims=True) / INT8_LIMIT, 1e-12).astype(np.float32)
    return np.rint(weights / scales).astype(np.int8), scales.reshape(-1)


def bearable_layers(
    layers: int, quantised: Callable[[int], Forward], exact: Forward, calibration: Sequence[np.ndarray]
) -> int:
    """How many layers can be int8 while the output stays close. `quantised(n)` has n of them in int8."""
    sample = [batch[:_SEARCH_IMAGES] for batch in calibration]
    expected = outputs_of(exact, sample)

    def drifts(count: int) -> bool:
        agreement = Agreement.between(expected, outputs_of(quantised(count), sample))
        return not agreement.reaches(_COSINE_TARGET if agreement.is_cosine else _PSNR_TARGET)

    return bisect.bisect_left(range(1, layers), True, key=drifts) if drifts(layers) else layers
