"""A face's way through a camera: light, lens, sensor, processing and codec."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from tfface.core.images import to_uint8


class Amounts(NamedTuple):
    """Of each fault: 0 is none of it, and 1 more than any usable camera has. Those in SIGNED go down to -1."""

    side_light: float = 0.0
    top_light: float = 0.0
    defocus: float = 0.0
    #: Motion as a vector at twice its angle, since a streak has no head or tail.
    motion_level: float = 0.0
    motion_slant: float = 0.0
    interlace: float = 0.0
    shrink: float = 0.0
    squeeze: float = 0.0
    aliasing: float = 0.0
    exposure: float = 0.0
    gamma: float = 0.0
    haze: float = 0.0
    fading: float = 0.0
    red: float = 0.0
    blue: float = 0.0
    noise: float = 0.0
    colour_noise: float = 0.0
    shot_noise: float = 0.0
    row_noise: float = 0.0
    column_noise: float = 0.0
    dead_pixels: float = 0.0
    denoising: float = 0.0
    sharpening: float = 0.0
    banding: float = 0.0
    compression: float = 0.0
    #: How it is enlarged: from bicubic, through bilinear at 0, to square pixels.
    blocks: float = 0.0
    #: These two act on the enlarged crop.
    grain: float = 0.0
    recompression: float = 0.0


SIGNED = frozenset({"side_light", "top_light", "motion_level", "motion_slant", "squeeze", "blocks"}).union(
    {"exposure", "gamma", "haze", "red", "blue"}
)

# An amount below this is not worth its time.
_FAINT = 0.02
_LONGEST_STREAK = 28
_MOST_HALVINGS = 3.3
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def _blend(first: np.ndarray, second: np.ndarray, share: float) -> np.ndarray:
    return cv2.addWeighted(first, 1 - share, second, share, 0)


def _streak(level: float, slant: float) -> np.ndarray:
    """The kernel of a straight motion."""
    length, angle = _LONGEST_STREAK * min(math.hypot(level, slant), 1), math.atan2(slant, level) / 2
    reach = math.ceil(length / 2)
    y, x = np.mgrid[-reach : reach + 1, -reach : reach + 1].astype(np.float32)
    along, across = x * math.cos(angle) + y * math.sin(angle), y * math.cos(angle) - x * math.sin(angle)
    kernel = (length / 2 + 0.5 - abs(along)).clip(0, 1) * (1 - abs(across)).clip(0)
    return kernel / kernel.sum()


def _optics(x: np.ndarray, a: Amounts) -> np.ndarray:
    ramp = np.linspace(-1, 1, len(x), dtype=np.float32)
    # A face is round, so light falls off across its middle more than at its sides.
    rows, columns = (np.exp(1.5 * amount * np.tanh(2.5 * ramp) - abs(amount)) for amount in (a.top_light, a.side_light))
    x = x * cv2.merge([np.outer(rows, columns)] * 3)
    if a.defocus > _FAINT:
        x = cv2.GaussianBlur(x, (0, 0), 5 * a.defocus)
    if math.hypot(a.motion_level, a.motion_slant) > 2 * _FAINT:
        x = cv2.filter2D(x, -1, _streak(a.motion_level, a.motion_slant))
    if shift := round(10 * a.interlace):
        x[::2], x[1::2] = np.roll(x[::2], shift // 2, 1), np.roll(x[1::2], shift // 2 - shift, 1)
    return x


def _sample(x: np.ndarray, a: Amounts) -> np.ndarray:
    halvings = np.clip(_MOST_HALVINGS * a.shrink + np.array([1.5, -1.5]) * a.squeeze, 0, _MOST_HALVINGS + 0.5)
    size = np.rint(len(x) / 2**halvings).astype(int).tolist()
    averaged, picked = (cv2.resize(x, size, interpolation=how) for how in (cv2.INTER_AREA, cv2.INTER_LINEAR))
    return _blend(averaged, picked, a.aliasing)


def _tone(x: np.ndarray, a: Amounts) -> np.ndarray:
    # Fading is complete well before 1, as a grey camera is exactly grey.
    fading, gains = min(1.25 * a.fading, 1), np.exp(2 * a.exposure + 0.8 * np.array([a.red, 0, a.blue]))
    mix = gains[:, None] * (fading * _LUMA + (1 - fading) * np.eye(3))
    x = cv2.pow(np.maximum(x, 1e-3) / 128, math.exp(1.1 * a.gamma)) * 128
    return cv2.transform(x, np.column_stack([mix * (1 - 0.7 * a.haze), np.full(3, 140 * a.haze)]))


def _sensor(x: np.ndarray, a: Amounts, rng: np.random.Generator) -> np.ndarray:
    def strength(amount: float) -> float:
        return 10 * math.expm1(2 * amount)

    height, width, _ = x.shape
    if max(a.noise, a.colour_noise) > _FAINT:
        mix = np.column_stack([strength(a.colour_noise) * np.eye(3), np.full(3, strength(a.noise))])
        noise = cv2.transform(rng.standard_normal((height, width, 4), np.float32), mix)
        x += noise * np.sqrt(1 + a.shot_noise * (np.maximum(x, 0) / max(float(x.mean()), 1) - 1))
    for amount, shape in ((a.row_noise, (height, 1, 1)), (a.column_noise, (1, width, 1))):
        if amount > _FAINT:
            x += strength(amount) / 2 * rng.standard_normal(shape, np.float32)
    dead = rng.integers(height * width, size=round(0.15 * a.dead_pixels**3 * height * width))
    x[dead // width, dead % width] = 255 * rng.integers(2, size=(len(dead), 1))
    return x.clip(0, 255)


def _processing(x: np.ndarray, a: Amounts) -> np.ndarray:
    if a.denoising > _FAINT:
        x = _blend(x, cv2.medianBlur(x, 3), a.denoising)
    if a.sharpening > _FAINT:
        x = _blend(x, cv2.GaussianBlur(x, (0, 0), 1.2), -4 * a.sharpening)
    step = round(48**a.banding)
    return to_uint8(np.rint(x / step) * step if step > 2 else x)


def _compressed(pixels: np.ndarray, amount: float) -> np.ndarray:
    if amount <= _FAINT:
        return pixels
    quality = [cv2.IMWRITE_JPEG_QUALITY, round(100 * 0.03**amount)]
    _, content = cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), quality)
    return cv2.cvtColor(np.asarray(cv2.imdecode(content, cv2.IMREAD_COLOR)), cv2.COLOR_BGR2RGB)


def film(face: np.ndarray, a: Amounts, rng: np.random.Generator) -> np.ndarray:
    """A square uint8 RGB face as such a camera would give it, enlarged to its size again."""
    x = _sample(_optics(face.astype(np.float32), a), a)
    small = _compressed(_processing(_sensor(_tone(x, a), a, rng), a), a.compression)
    ways = cv2.INTER_LINEAR, cv2.INTER_NEAREST_EXACT if a.blocks > 0 else cv2.INTER_CUBIC
    bilinear, other = (cv2.resize(small, face.shape[:2], interpolation=way) for way in ways)
    crop = _blend(bilinear, other, min(1.5 * abs(a.blocks), 1))
    if a.grain > _FAINT:
        crop = to_uint8(_sensor(crop.astype(np.float32), Amounts(noise=a.grain), rng))
    return _compressed(crop, a.recompression)
