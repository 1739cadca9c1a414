"""Hand-written changes to a face. Each takes its randomness as `noise`, uniform in 0 to 1."""

import math

import cv2
import numpy as np

NOISE_SIZE = 10


def _affine(side: int, shift: np.ndarray, zoom: float, radians: float) -> np.ndarray:
    matrix = cv2.getRotationMatrix2D(((side - 1) / 2, (side - 1) / 2), math.degrees(radians), zoom)
    matrix[:, 2] += shift * side
    return matrix


def _warp(pixels: np.ndarray, shift: np.ndarray, zoom: float = 1.0, radians: float = 0.0) -> np.ndarray:
    side = len(pixels)
    return cv2.warpAffine(pixels, _affine(side, shift, zoom, radians), (side, side), borderMode=cv2.BORDER_REPLICATE)


def mirror(pixels: np.ndarray, noise: float) -> np.ndarray:
    return cv2.flip(pixels, 1) if noise < 0.5 else pixels


def _misalignment(noise: np.ndarray, amount: float) -> tuple[np.ndarray, float, float]:
    signed = (2 * noise - 1) * amount
    # A zoom or turn of 2 * amount moves the border, half a side from the centre, by `amount`.
    return signed[1:3], math.exp(2 * signed[3]), 2 * signed[4]


def jitter(pixels: np.ndarray, noise: np.ndarray, amount: float) -> np.ndarray:
    """Mirrors half of the faces, and imitates imperfect alignment."""
    pixels = mirror(pixels, noise[0])
    return _warp(pixels, *_misalignment(noise, amount)) if amount else pixels


def jitter_matrix(side: int, noise: np.ndarray, amount: float) -> np.ndarray:
    """`jitter` for `layers.warp` to do on the device: from an output pixel's (x, y, 1) to its source."""
    matrix = cv2.invertAffineTransform(_affine(side, *_misalignment(noise, amount)))
    if noise[0] < 0.5:
        matrix[0] = (0, 0, side - 1) - matrix[0]
    return matrix.astype(np.float32)


def vary(pixels: np.ndarray, noise: np.ndarray, amount: float) -> np.ndarray:
    """Makes a new subject of an old one, by colour, size and place. Nothing here changes the view."""
    if not amount:
        return pixels
    signed = (2 * noise - 1) * amount
    tone = np.linspace(0, 1, 256)[:, None] ** np.exp(2 * signed[0])
    curves = 255 * (tone * np.exp(signed[1] + signed[2:5] / 2) + signed[5] / 4)
    return _warp(cv2.LUT(pixels, curves.clip(0, 255).astype(np.uint8)[None]), signed[6:8] / 5, math.exp(signed[8] / 2))


def random_crop(pixels: np.ndarray, noise: np.ndarray, side: int) -> np.ndarray:
    top, left = (noise[1:3] * (len(pixels) - side + 1)).astype(int)
    return mirror(pixels[top : top + side, left : left + side], noise[0])


def perturb(pixels: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """A in equation 4: a shift, and each with probability 0.5 a flip, a loss of resolution, an occlusion."""
    side = len(pixels)
    pixels = _warp(mirror(pixels, noise[0]), (2 * noise[1:3] - 1) * 0.1)
    if noise[3] < 0.5:
        small = round(side * (0.25 + 0.75 * noise[4]))
        pixels = cv2.resize(cv2.resize(pixels, (small, small), interpolation=cv2.INTER_AREA), (side, side))
    if noise[5] < 0.5:
        area, aspect = (0.05 + 0.2 * noise[6]) * side**2, 2 ** (2 * noise[7] - 1)
        height, width = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        top, left = int(noise[8] * (side - height + 1)), int(noise[9] * (side - width + 1))
        pixels[top : top + height, left : left + width] = 0
    return pixels
