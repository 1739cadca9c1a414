"""The switch that swaps the layers' plain operations for forms that TensorFlow trains faster on a CPU."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from types import ModuleType

import keras

from tfface.layers.base import Tensor

#: For one image, TensorFlow asks oneDNN for a layout of the kernel that is 100 times slower without AVX-512.
SMALLEST_FAST_BATCH = 2

_wanted = contextvars.ContextVar("cpu_kernels", default=False)


@contextlib.contextmanager
def cpu_kernels(wanted: bool = True) -> Iterator[None]:
    """Layers that this thread calls in the block use the kernels of `tfface.layers.cpu`.

    Results and first gradients stay equal within rounding. The graphs are not for GPUs, nor for export.
    """
    token = _wanted.set(wanted)
    try:
        yield
    finally:
        _wanted.reset(token)


def kernels_for(x: Tensor, *, any_batch: bool = False) -> ModuleType | None:
    """`tfface.layers.cpu` if it is switched on and takes such maps: TensorFlow's, in float32, of a fixed shape."""
    if not (_wanted.get() and keras.backend.backend() == "tensorflow"):
        return None
    from tfface.layers import cpu

    return cpu if cpu.takes(x, any_batch) else None


def by_sample(function: Callable[..., Tensor], maps: Tensor, *others: Tensor) -> Tensor:
    """`function(maps, *others)`, for a function that treats each sample on its own."""
    cpu = kernels_for(maps)
    return cpu.unrolled(function, maps, *others) if cpu else function(maps, *others)
