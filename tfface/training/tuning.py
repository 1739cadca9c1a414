"""How a step is run, chosen by device."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import keras

from tfface.core.hardware import cpu_has_bf16
from tfface.core.options import LoopOptions

_POLICIES = {"fp32": "float32", "bf16": "mixed_bfloat16", "fp16": "mixed_float16"}
_GPU_STEPS_PER_CALL = 20


@dataclass(frozen=True)
class Tuning:
    precision: str = "fp32"
    xla: bool = False
    steps_per_call: int = 1
    #: A GPU also mirrors and jitters the faces. A CPU leaves that to OpenCV, and has kernels of its own.
    on_gpu: bool = False
    accumulate: int = 1

    @classmethod
    def choose(cls, loop: LoopOptions, capability: float | None, synchronized: bool) -> "Tuning":
        """`capability` is the oldest GPU's CUDA compute capability, or None on a CPU."""
        on_gpu = capability is not None
        fastest = "bf16" if cpu_has_bf16() else "fp32"
        if capability is not None:
            # Tensor cores take fp16 from capability 7, and bf16 from 8.
            fastest = "fp32" if capability < 7 else "fp16" if capability < 8 else "bf16"
        return cls(
            fastest if loop.precision == "auto" else loop.precision,
            # XLA is several times slower than oneDNN on a CPU, and cannot hold batch norm's exchange between replicas.
            on_gpu and not synchronized if loop.xla == "auto" else loop.xla == "on",
            loop.steps_per_call or (_GPU_STEPS_PER_CALL if on_gpu else 1),
            on_gpu,
            loop.accumulate,
        )

    @contextlib.contextmanager
    def policy(self) -> Iterator[None]:
        """Layers made in the block compute in this precision, and keep their weights in float32."""
        earlier = keras.config.dtype_policy()
        keras.config.set_dtype_policy(_POLICIES[self.precision])
        try:
            yield
        finally:
            keras.config.set_dtype_policy(earlier)

    def describe(self) -> str:
        return self.precision + ", XLA" * self.xla + f", {self.accumulate} passes a step" * (self.accumulate > 1)
