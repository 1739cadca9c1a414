"""Brings images of over 8 bits down to 8. Cameras store 10, 12 or 14 bits in a 16-bit file, and seldom say so."""

import cv2
import numpy as np
from PIL import Image, ImageFile, TiffImagePlugin

_SENSOR_BITS = (8, 10, 12, 14, 16)


def _to_8_bits(values: np.ndarray) -> np.ndarray:
    """Takes them to have the fewest bits that hold the brightest, unless they are 8 bits widened to 16."""
    brightest = int(values.max())
    if values.min() < 0 or brightest >= 2**16:
        raise OSError("its pixels are negative, or have over 16 bits")
    widened = brightest % 256 in (0, brightest // 256) and not ((values % 257).any() and (values % 256).any())
    bits = 16 if widened else next(bits for bits in _SENSOR_BITS if brightest < 2**bits)
    return (values >> (bits - 8)).astype(np.uint8)


def _stated_maximum(image: Image.Image) -> int | None:
    """A PGM's or PPM's maxval, where Pillow scales by it."""
    tiles = getattr(image, "tile", None)
    return tiles[0][3][-1] if tiles and tiles[0][0].startswith("ppm") and image.mode != "1" else None


def _has_deep_colour(image: ImageFile.ImageFile) -> bool:
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return image.mode in ("RGB", "RGBA") and 16 in image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, ())
    return ";16" in str(image.tile[0][3]) if image.format == "PNG" else _stated_maximum(image) == 2**16 - 1


def decode_deep(image: Image.Image) -> np.ndarray | None:
    """RGB uint8 pixels, or None for an image that Pillow converts well itself."""
    if image.mode.startswith("I"):
        stated, values = _stated_maximum(image), np.asarray(image)
        grey = (values >> 8).astype(np.uint8) if stated and stated < 2**16 - 1 else _to_8_bits(values)
        return cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB)
    if not (isinstance(image, ImageFile.ImageFile) and image.tile and image.fp and _has_deep_colour(image)):
        return None
    # Pillow keeps only the high byte of a colour.
    image.fp.seek(0)
    data = image.fp.read()
    if image.format != "PPM" and np.asarray(image)[..., :3].max() >= 2 ** (_SENSOR_BITS[-2] - 8):
        return None
    bgr = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if bgr is None:
        raise OSError("its 16-bit pixels cannot be decoded")
    return _to_8_bits(np.ascontiguousarray(bgr[..., 2::-1]))
