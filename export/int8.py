"""Keeps float wherever int8 would cost accuracy, in every format."""

import bisect
from collections.abc import Callable, Sequence

import numpy as np

from tfface.export.checks import Agreement, Forward, outputs_of
from tfface.export.options import Floor

# Well above an export's floors, to leave room for faces unlike the calibration set.
_COSINE_TARGET, _PSNR_TARGET = Floor(0.99, 0.998), Floor(36, 40)
_SEARCH_IMAGES = 32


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
