"""A camera whose faults were learned from its footage."""

import base64
from dataclasses import dataclass

import numpy as np

from tfface.core.errors import InputError
from tfface.core.images import to_uint8
from tfface.runtime.imaging import SIGNED, Amounts, film

LOWEST = np.array([-1.0 if name in SIGNED else 0.0 for name in Amounts._fields])
# A TensorRT engine holds 4,096 characters of metadata.
_STORED_SHOTS = 96
_LEVELS = 127


@dataclass(frozen=True)
class Camera:
    #: A row of `Amounts` for each of many shots, which vary as the footage does.
    shots: np.ndarray
    #: What is the same in every crop, such as a vignette or a border: a gain and an offset for each pixel.
    gain: np.ndarray | float = 1.0
    offset: np.ndarray | float = 0.0

    def __call__(self, face: np.ndarray, rng: np.random.Generator, shot: int | None = None) -> np.ndarray:
        amounts = self.shots[rng.integers(len(self.shots)) if shot is None else shot]
        return to_uint8(film(face, Amounts(*amounts.tolist()), rng) * self.gain + self.offset)

    def after(self, generated: np.ndarray, styles: np.ndarray) -> np.ndarray:
        """Films an augmenter's output. Each face's style code also draws its shot and its noise."""
        rngs = map(np.random.default_rng, np.ascontiguousarray(styles, np.float32).view(np.uint32))
        return np.array([self(face, rng) for face, rng in zip(to_uint8(generated), rngs, strict=True)])

    def means(self) -> dict[str, float]:
        return dict(zip(Amounts._fields, self.shots.mean(0).round(3).tolist(), strict=True))

    def to_text(self) -> str:
        """Some of the shots, for a model's metadata."""
        return base64.b64encode(np.rint(self.shots[:_STORED_SHOTS] * _LEVELS).astype(np.int8).tobytes()).decode()

    @classmethod
    def from_text(cls, text: str, source: object) -> "Camera":
        try:
            shots = np.frombuffer(base64.b64decode(text, validate=True), np.int8).reshape(-1, len(LOWEST))
        except (ValueError, TypeError) as error:
            raise InputError(f"{source}: its camera is damaged ({error})") from error
        return cls((shots / _LEVELS).clip(LOWEST, 1))
