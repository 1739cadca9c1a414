"""How a model wants its pixels. No file records that, and a wrong guess embeds worse without any error."""

import math
import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfface.core.errors import InputError

type Channels = tuple[float, ...]


@dataclass(frozen=True)
class Convention:
    """The model takes (pixels - mean) / scale, of pixels from 0 to 255. Both are in the model's channel order."""

    mean: Channels = (0.0,) * 3
    scale: Channels = (1.0,) * 3
    bgr: bool = False
    #: Each image has its own mean and standard deviation taken out.
    per_image: bool = False

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        """Takes and returns float32 (batch, height, width, 3)."""
        if self == PIXELS:
            return pixels
        if self.per_image:
            spread = np.maximum(pixels.std((1, 2, 3), keepdims=True), pixels[0].size ** -0.5)
            return (pixels - pixels.mean((1, 2, 3), keepdims=True)) / spread
        ordered = pixels[..., ::-1] if self.bgr else pixels
        return (ordered - np.array(self.mean, np.float32)) / np.array(self.scale, np.float32)

    def __str__(self) -> str:
        """As --input takes it. Equal conventions give equal text, on which model ids depend."""
        if name := next((name for name, known in CONVENTIONS.items() if known == self), None):
            return name
        mean, scale = ("/".join(map(repr, v if len(set(v)) > 1 else v[:1])) for v in (self.mean, self.scale))
        return f"{mean},{scale},{'bgr' if self.bgr else 'rgb'}"


PIXELS = Convention()
CENTRED = Convention((127.5,) * 3, (127.5,) * 3)
CONVENTIONS = {
    "insightface": CENTRED,
    "adaface": Convention(CENTRED.mean, CENTRED.scale, bgr=True),
    "opencv": PIXELS,
    "facenet": Convention(per_image=True),
}

_CHOICES = """\
  --input=insightface        RGB, -1 to 1: InsightFace and arcface_torch
  --input=adaface            BGR, -1 to 1: AdaFace
  --input=opencv             RGB, 0 to 255: OpenCV Zoo
  --input=facenet            RGB, each image less its mean, over its standard deviation
  --input=MEAN,SCALE,ORDER   (pixel - MEAN) / SCALE, such as 127.5,128,rgb; 1/2/3 gives each channel its own"""


class UnknownConventionError(InputError):
    """The model needs --input."""


def ask_for_convention(source: object, hint: str = "") -> InputError:
    return UnknownConventionError(
        f"{source}: does not say how it wants its pixels, and a wrong guess would embed worse with no error. "
        f"{hint}Give what its makers' code does (in Python, input=):\n{_CHOICES}"
    )


def _channels(text: str) -> Channels:
    values = tuple(float(part) + 0.0 for part in text.split("/"))
    if len(values) not in (1, 3) or not all(map(math.isfinite, values)):
        raise ValueError(text)
    return values * (3 // len(values))


def parse_convention(text: str) -> Convention:
    parts = [part.strip() for part in text.lower().split(",")]
    if len(parts) == 1 and parts[0] in CONVENTIONS:
        return CONVENTIONS[parts[0]]
    try:
        mean, scale, order = parts
        convention = Convention(_channels(mean), _channels(scale), {"rgb": False, "bgr": True}[order])
    except (ValueError, KeyError) as error:
        raise InputError(f"--input={text} is none of these:\n{_CHOICES}") from error
    if min(convention.scale) < 1:
        raise InputError(f"--input={text}: SCALE divides pixels that run from 0 to 255, so it must be at least 1")
    return convention


class Given(NamedTuple):
    """What --input says of someone else's file."""

    convention: Convention | None
    #: Which of several outputs is the embedding.
    output: str = ""
    #: Of the faces, for a file that takes any size.
    side: int | None = None


def parse_input(text: str | None) -> Given:
    """The convention may be followed by `,output=NAME` and `,side=N`."""
    convention, *rest = re.split(",(output|side)=", text or "")
    extras = dict(zip(rest[::2], rest[1::2], strict=True))
    if not re.fullmatch("[1-9][0-9]{0,5}", extras.get("side", "1")):
        raise InputError(f"--input={text}: side must be a number of pixels")
    side = int(extras["side"]) if "side" in extras else None
    return Given(parse_convention(convention) if convention else None, extras.get("output", ""), side)
