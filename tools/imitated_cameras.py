"""Cameras to test `adapt` on. They share no code with the one that it fits, and each has a fault that that one lacks.

Each takes a 112x112 RGB face and a generator of noise.
"""

import io

import av
import numpy as np
from PIL import Image, ImageFilter
from scipy import ndimage

SIDE = 112


def _bytes(pixels: np.ndarray) -> np.ndarray:
    return np.rint(pixels).clip(0, 255).astype(np.uint8)


def _resized(pixels: np.ndarray, side: int, how: Image.Resampling) -> np.ndarray:
    return np.asarray(Image.fromarray(pixels).resize((side, side), how))


def _saved(pixels: np.ndarray, kind: str, quality: float) -> np.ndarray:
    Image.fromarray(pixels).save(file := io.BytesIO(), kind, quality=int(quality))
    return np.asarray(Image.open(file).convert("RGB"))


def shaken(face: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A body camera: a curved shake, mostly up and down, a bright picture under cool light, and WebP."""
    times, kernel = np.linspace(-1, 1, 60), np.zeros((31, 31))
    down, across = rng.uniform(3.5, 7) * times, rng.normal(0, 2) * (times**2 - 1 / 3) + rng.normal(0, 1.5) * times
    np.add.at(kernel, tuple(np.rint(15 + np.clip([down, across], -15, 15)).astype(int)), 1 / len(times))
    light = ndimage.convolve((face / 255.0) ** 2.2, kernel[..., None], mode="nearest") * rng.uniform(1.1, 1.7)
    exposed = 255 * (light * [0.8, 1, 1.3]).clip(0, 1) ** (1 / 2.2) + rng.normal(0, 3, face.shape)
    return _saved(_bytes(exposed), "WEBP", rng.uniform(30, 60))


def infrared(face: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A doorbell at night: grey, lit from the lens, with photon noise that its filter turns into blotches."""
    side = int(rng.integers(64, 90))
    grey = _resized(face, side, Image.Resampling.BOX) @ [0.8, 0.2, 0]
    radius = np.hypot(*(np.indices((side, side)) / side - rng.normal(0.55, 0.04, (2, 1, 1))))
    photons = rng.poisson(grey * np.exp(-((radius / 0.6) ** 2)) * rng.uniform(0.8, 1.3) / 1.2) * 1.2
    filtered = Image.fromarray(_bytes(photons + 12)).filter(ImageFilter.SMOOTH).filter(ImageFilter.EDGE_ENHANCE)
    return _resized(np.asarray(filtered.convert("RGB")), SIDE, Image.Resampling.BICUBIC)


def distant(face: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A camera across a car park: few pixels, a Bayer mosaic, and H.264."""
    side = 2 * int(rng.integers(17, 24))
    small, sites = _resized(face, side, Image.Resampling.LANCZOS), np.zeros((side, side, 3))
    sites[::2, ::2, 0] = sites[::2, 1::2, 1] = sites[1::2, ::2, 1] = sites[1::2, 1::2, 2] = 1
    tent = np.outer([1, 2, 1], [1, 2, 1])[..., None]
    mosaic = (small * 0.8 + 20 + rng.normal(0, 2, small.shape)) * sites
    picture = _bytes(ndimage.convolve(mosaic, tent, mode="mirror") / ndimage.convolve(sites, tent, mode="mirror"))
    encoder = av.CodecContext.create("libx264", "w")
    encoder.width, encoder.height, encoder.pix_fmt, encoder.thread_count = side, side, "yuv420p", 1
    encoder.options = {"qp": str(rng.integers(26, 33))}
    packets = encoder.encode(av.VideoFrame.from_ndarray(picture, "rgb24")) + encoder.encode()
    decoder = av.CodecContext.create("h264", "r")
    (frame,) = [frame for packet in (*packets, None) for frame in decoder.decode(packet)]
    return _resized(frame.to_ndarray(format="rgb24"), SIDE, Image.Resampling.BILINEAR)


def analogue(face: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A tape recorder's camera: smeared and shifted colour, ringing edges, lines that wobble, and streaks of snow.

    It was written after the defaults of `adapt` were fixed.
    """
    planes = np.asarray(Image.fromarray(face).convert("YCbCr"), float)
    taps = np.arange(-12, 13)
    ringing = np.sinc(taps / rng.uniform(4, 5.5)) * np.exp(-abs(taps) / 9)
    luma = ndimage.convolve1d(planes[..., 0], ringing / ringing.sum(), axis=1, mode="nearest")
    luma += ndimage.gaussian_filter1d(rng.normal(0, 22, luma.shape), 1.5, axis=1)
    chroma = ndimage.shift(ndimage.uniform_filter1d(planes[..., 1:], 17, axis=1), (0, 4, 0), order=0, mode="nearest")
    lines = np.dstack([0.8 * luma + 15, 128 + 0.7 * (chroma - 128)])[::2]
    wobbling = [np.roll(line, round(rng.normal(0, 0.8)), axis=0) for line in lines]
    picture = Image.frombytes("YCbCr", (SIDE, SIDE), _bytes(np.repeat(wobbling, 2, axis=0)).tobytes())
    return np.asarray(picture.convert("RGB"))


CAMERAS = {camera.__name__: camera for camera in (shaken, infrared, distant, analogue)}
