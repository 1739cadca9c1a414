"""Decodes JPEGs and notices damage. Pillow hides libjpeg's warnings, and makes up the rest of a broken scan."""

import re

import numpy as np
import simplejpeg
from PIL import ImageFile

_END = b"\xff\xd9"
# The segment of EXIF and XMP, either of which may turn the picture.
_TAGS = b"\xff\xe1"
_BROKEN = re.compile("premature end|bad huffman|bad arithmetic|instead of RST", re.IGNORECASE)
# Before a restart marker, or the end.
_LEFT_OVER = re.compile(r"(\d+) extraneous bytes before marker 0xd[0-79]")
# Webcams leave a few bytes over, and libjpeg reads a few ahead.
_FEW_BYTES = 16
_HOLE = bytes(256)
# How the standard's own Huffman table for luminance begins (T.81, K.3.3.2). The tables come just before the scan.
_USUAL_CODES = bytes.fromhex("0002010303020403050504040000017d")
# More than a scan can take. What follows it, such as a motion photo's video, is not read.
_MOST_BYTES_A_PIXEL, _MOST_HEADER_BYTES = 8, 2**25


def _scan_start(data: bytes) -> int:
    """Steps over the headers, whose thumbnail has a scan and an end of its own."""
    place = 2
    while (place := data.find(b"\xff", place)) >= 0 and (marker := data[place + 1 : place + 2]) != b"\xda":
        place += 1 if marker in (b"\xff", b"\0") else 2 + int.from_bytes(data[place + 2 : place + 4])
    return place


def _has_hole(data: bytes) -> bool:
    """Zeros, as a lost sector leaves them. They may decode with no warning, but the usual codes never make so many."""
    if _HOLE not in data:
        return False
    start = _scan_start(data)
    return _USUAL_CODES in data[max(start - 512, 0) : start] and _HOLE in data[start : data.find(_END, start)].rstrip(
        b"\0"
    )


def _is_damaged(data: bytes, warning: str) -> bool:
    """libjpeg reports only its first warning, which may be about a harmless oddity."""
    end = data.find(_END, _scan_start(data))
    if end < 0 or _BROKEN.search(warning):
        return True
    unread = int(match[1]) if (match := _LEFT_OVER.search(warning)) else 0
    # Padding is one byte repeated, and the decoder has used none of it for pixels.
    filler = end - len(data[:end].rstrip(data[end - 1 : end]))
    return unread > 0 and abs(filler - unread) > _FEW_BYTES


def plain_size(data: bytes) -> tuple[int, int] | None:
    """The width and height of a JPEG with no tags and no sign of damage, which needs nothing of Pillow. Else None."""
    if (
        not (data.startswith(b"\xff\xd8") and data.endswith(_END))
        or _TAGS in data[: _scan_start(data)]
        or _has_hole(data)
    ):
        return None
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError):
        return None
    return (width, height) if colours in ("YCbCr", "Gray") else None


def decode_plain(data: bytes) -> np.ndarray | None:
    """None at any warning, for `decode_jpeg` to judge."""
    try:
        return simplejpeg.decode_jpeg(data, "RGB")
    except ValueError:
        return None


def decode_jpeg(image: ImageFile.ImageFile) -> np.ndarray | None:
    """The RGB pixels that Pillow would give an opened JPEG, at its draft's size. None leaves a sound one to Pillow."""
    assert image.fp
    divisor = image.decoderconfig[0] if image.decoderconfig else 1
    most = min(image.fp.seek(0, 2), _MOST_HEADER_BYTES + _MOST_BYTES_A_PIXEL * image.width * image.height * divisor**2)
    image.fp.seek(0)
    data = image.fp.read(most)
    if _has_hole(data):
        raise OSError("it is damaged: a part of it is zeros")
    size = {"min_width": image.width, "min_height": image.height} if divisor > 1 else {}
    try:
        pixels = simplejpeg.decode_jpeg(data, "CMYK" if image.mode == "CMYK" else "RGB", **size)
    except ValueError as warning:
        if _is_damaged(data, str(warning)):
            raise OSError(f"it is damaged or truncated: {warning}") from warning
        return None
    return pixels if pixels.shape == (image.height, image.width, 3) else None
