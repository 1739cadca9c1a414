"""The one reader of images. Training, evaluation and devices all get their pixels here."""

import contextlib
import hashlib
import io
import math
import os
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, JpegImagePlugin, UnidentifiedImageError

from tfface.core.bit_depth import decode_deep
from tfface.core.errors import InputError, MissingExtraError, is_out_of_memory, require_extra
from tfface.core.files import atomic
from tfface.core.jpeg import decode_jpeg, decode_plain, plain_size

#: All that 0.3.0 and earlier took for images.
FIRST_SUFFIXES = frozenset({".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".pgm", ".ppm"})
IMAGE_SUFFIXES = FIRST_SUFFIXES | {".avif", ".gif", ".tif", ".tiff", ".heic", ".heif", ".hif"}
_RAW = "3fr arw cr2 cr3 crw dng erf iiq kdc mrw nef nrw orf pef raf raw rw2 rwl sr2 srf srw x3f"
_RARE = "dcm exr hdr j2k jp2 jxl jxr pcx psd qoi tga wsq xcf"
#: Pictures, but in formats that are not read.
UNREAD_SUFFIXES = frozenset(f".{suffix}" for suffix in f"{_RAW} {_RARE}".split())
FORMAT_NAMES = "JPEG, PNG, WebP, AVIF, HEIC, TIFF, GIF, BMP or PGM"
MAX_PIXELS = 64_000_000
# A "64-megapixel" camera makes a little more than that.
MAX_PHOTO_PIXELS = 80_000_000
# Stretching by a tenth is within what a face's pose does anyway.
MAX_ASPECT = 1.1
ARRAY_NAME = "an image array"

#: (left, top, right, bottom), as for slices.
type Box = tuple[int, int, int, int]

_MOST_CROP_BYTES = 2**16
_PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "PPM", "GIF", "TIFF", "AVIF")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_JPEG_OPTIONS: dict[str, Any] = {"format": "JPEG", "quality": 95, "subsampling": 0}
# Harder compression would take longer than finding the face.
_PNG_OPTIONS: dict[str, Any] = {"format": "PNG", "compress_level": 1}
_SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    # A GIF has too few colours, and the others are slow and lossy. Readers go by the content.
    **dict.fromkeys((".png", ".gif", ".avif", ".heic", ".heif", ".hif"), _PNG_OPTIONS),
    ".tif": {"format": "TIFF"},
    ".tiff": {"format": "TIFF"},
    ".webp": {"format": "WEBP", "lossless": True, "method": 0, "quality": 0},
    ".bmp": {"format": "BMP"},
    ".pgm": {"format": "PPM"},
    ".ppm": {"format": "PPM"},
}


@dataclass(frozen=True)
class Encoded:
    """An image file's bytes, out of an archive. Messages call it `name`."""

    name: str
    data: bytes = field(repr=False)

    def __str__(self) -> str:
        return self.name


type Source = str | os.PathLike[str] | Encoded
SOURCE_TYPES = (str, os.PathLike, Encoded)


def _check_size(name: object, width: int, height: int, most: int = MAX_PIXELS) -> None:
    if min(width, height) < 1 or width * height > most:
        raise InputError(f"{name}: is {width}x{height}; an image may have from 1 to {most:,} pixels")


def is_square(width: int, height: int) -> bool:
    return max(width, height) <= MAX_ASPECT * min(width, height)


def _check_shape(name: object, width: int, height: int) -> None:
    _check_size(name, width, height)
    if not is_square(width, height):
        raise InputError(
            f"{name}: is {width}x{height}, too far from square for a face crop; "
            "align the photo first, with `tfface align` or --align"
        )


def _square_around(path: Source, box: Box) -> Box:
    left, top, right, bottom = box
    _check_size(f"{path}: its box", right - left, bottom - top)
    side = max(right - left, bottom - top)
    _check_size(f"{path}: its box", side, side)
    left, top = (left + right - side) // 2, (top + bottom - side) // 2
    return left, top, left + side, top + side


@contextlib.contextmanager
def _naming(name: object) -> Iterator[None]:
    """Whatever goes wrong in the block names the image and the cause."""
    try:
        yield
    except InputError:
        raise
    except MissingExtraError as error:
        raise InputError(f"{name}: {error}") from error
    except UnidentifiedImageError as error:
        raise InputError(f"{name}: is empty, damaged, or not {FORMAT_NAMES}") from error
    except Exception as error:  # Pillow meets damaged data, such as bad EXIF, with errors of every type
        traceback.clear_frames(error.__traceback__)  # its decoder holds the pixels
        if is_out_of_memory(error):  # no fault of the image, which must not be skipped for it
            raise MemoryError(f"reading {name}") from error
        raise InputError(f"{name}: cannot be read ({getattr(error, 'strerror', None) or error})") from error


def _identify(path: Source, file: IO[bytes]) -> Image.Image:
    suffix = os.path.splitext(path.name if isinstance(path, Encoded) else path)[1].lower()
    # Most raw files would open as a TIFF, and give their thumbnail.
    if suffix in UNREAD_SUFFIXES:
        kind = "camera raw" if suffix[1:] in _RAW.split() else suffix
        raise InputError(f"{path}: is a {kind} file, which tfface cannot read; save it as JPEG or PNG")
    try:
        return Image.open(file, formats=_PILLOW_FORMATS)
    except UnidentifiedImageError:
        file.seek(4)
        if file.read(4) != b"ftyp" or file.read(4) not in _HEIF_BRANDS:
            raise
    require_extra("heic", "reading HEIC")
    from pillow_heif import HeifImageFile

    file.seek(0)
    return HeifImageFile(file)


@contextlib.contextmanager
def _opened(path: Source, most_pixels: int) -> Iterator[Image.Image]:
    """Yields the image, or the first of its pages or frames, with only its header read."""
    with (
        _naming(path),
        io.BytesIO(path.data) if isinstance(path, Encoded) else open(path, "rb") as file,
        contextlib.closing(_identify(path, file)) as image,  # an error that is kept must not keep its pixels
    ):
        _check_size(path, *image.size, most_pixels)
        yield image


def _rgb(image: Image.Image) -> np.ndarray:
    if image.mode == "F":
        raise OSError("it holds floating-point pixels; save it as JPEG or PNG")
    unread_jpeg = isinstance(image, JpegImagePlugin.JpegImageFile) and image.tile and image.fp and not image.tell()
    if (pixels := decode_jpeg(image) if unread_jpeg else decode_deep(image)) is not None:  # type: ignore[arg-type]
        return pixels
    if image.mode == "P":  # Pillow warns when it drops a palette's transparency
        image = image.convert("RGBA")
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _upright_rgb(image: Image.Image) -> np.ndarray:
    """Leaves the image as it is, since it may be the caller's."""
    pixels = _rgb(image)
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    if orientation == 1:
        return pixels
    turned = Image.fromarray(pixels)
    del pixels
    turned.info = dict(image.info)
    turned.getexif()[ExifTags.Base.Orientation] = orientation
    ImageOps.exif_transpose(turned, in_place=True)
    return np.asarray(turned)


def _resize(pixels: np.ndarray, size: int) -> np.ndarray:
    if pixels.shape[:2] == (size, size):
        return pixels
    method = cv2.INTER_AREA if min(pixels.shape[:2]) > size else cv2.INTER_LINEAR
    return cv2.resize(pixels, (size, size), interpolation=method)


def _small_jpeg(path: Source) -> bytes:
    """The start of what may be a crop's JPEG, and else nothing. Pillow would take most of its time."""
    if isinstance(path, Encoded):
        return path.data
    try:
        if os.fspath(path).endswith((".jpg", ".jpeg")):
            with open(path, "rb", buffering=0) as file:
                return file.read(_MOST_CROP_BYTES)
    except (OSError, ValueError):
        pass
    return b""


def read_face(path: Source, size: int, box: Box | None = None) -> np.ndarray:
    """Returns a square crop as (size, size, 3) RGB uint8, or raises InputError with the file and cause.

    With a `box`, the file may have any shape: the square around the box is cut out, padded with black.
    """
    if not box and plain_size(data := _small_jpeg(path)) == (size, size) and (crop := decode_plain(data)) is not None:
        return crop
    with _opened(path, MAX_PIXELS) as image:
        if not box:
            _check_shape(path, *image.size)
        pixels = _upright_rgb(image)
        return _resize(np.asarray(Image.fromarray(pixels).crop(_square_around(path, box))) if box else pixels, size)


def read_size(path: Source) -> tuple[int, int]:
    """The width and height as stored, from the header alone."""
    if (size := plain_size(_small_jpeg(path))) and math.prod(size) <= MAX_PHOTO_PIXELS:
        return size
    with _opened(path, MAX_PHOTO_PIXELS) as image:
        return image.size


def read_photo(path: Source) -> np.ndarray:
    """Returns an image of any shape, upright, as (height, width, 3) RGB uint8, or raises InputError."""
    return read_reduced(path, math.inf, lambda _: None)[0]


def read_reduced(path: Source, area: float, reserve: Callable[[int], object]) -> tuple[np.ndarray, int]:
    """Like `read_photo`, but a JPEG decodes at down to 1/8 of its sides, if about `area` pixels remain.

    Returns the pixels and that divisor. `reserve` gets the number of pixels before they take any memory.
    """
    with _opened(path, MAX_PHOTO_PIXELS) as image:
        width, height = image.size
        scale = min(1, math.sqrt(area / (width * height)))
        draft = image.draft(None, (math.ceil(width * scale), math.ceil(height * scale)))
        # A progressive JPEG holds all its coefficients, however small the result.
        reserve(width * height if image.info.get("progressive") else image.width * image.height)
        return _upright_rgb(image), round(width / draft[1][2]) if draft else 1


def read_whole(path: Source, size: int) -> np.ndarray:
    """Returns all of a photo in the middle of a black square, as (size, size, 3) RGB uint8."""
    pixels = read_reduced(path, size**2, lambda _: None)[0]
    height, width = (max(round(side * size / max(pixels.shape[:2])), 1) for side in pixels.shape[:2])
    margins = [(spare // 2, spare - spare // 2) for spare in (size - height, size - width, 0)]
    return np.pad(cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA), margins)


def as_photo(image: np.ndarray | Image.Image) -> np.ndarray:
    """Returns the array if it is an RGB uint8 image of any shape. A PIL image gives what its file would."""
    if isinstance(image, Image.Image):
        name = getattr(image, "filename", "") or "a PIL image"
        with _naming(name):
            _check_size(name, *image.size, MAX_PHOTO_PIXELS)
            return _upright_rgb(image)
    pixels = np.asarray(image)
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3:
        raise InputError(f"an image must be RGB uint8 of shape (height, width, 3); got {pixels.dtype} {pixels.shape}")
    _check_size(ARRAY_NAME, pixels.shape[1], pixels.shape[0], MAX_PHOTO_PIXELS)
    return pixels


def as_face(image: np.ndarray | Image.Image | Source, size: int) -> np.ndarray:
    """Like `read_face`, for a path, a PIL image or an RGB uint8 array."""
    if isinstance(image, SOURCE_TYPES):
        return read_face(image, size)
    pixels = as_photo(image)
    _check_shape(ARRAY_NAME, pixels.shape[1], pixels.shape[0])
    return _resize(pixels, size)


def encode_image(pixels: np.ndarray, suffix: str) -> bytes:
    """The file for a suffix among IMAGE_SUFFIXES. Only JPEG loses anything, and little."""
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, **_SAVE_OPTIONS.get(suffix.lower(), _JPEG_OPTIONS))
    return content.getvalue()


def write_image(path: Path, pixels: np.ndarray) -> None:
    # Waiting for the disk would take longer than making the image.
    with atomic(path, sync=False) as draft:
        Image.fromarray(pixels).save(draft)


def pixel_digest(pixels: np.ndarray) -> int:
    return int.from_bytes(hashlib.sha256(pixels.tobytes()).digest()[:8])


def to_uint8(pixels: np.ndarray) -> np.ndarray:
    return np.clip(np.rint(pixels), 0, 255).astype(np.uint8)


def tile(images: np.ndarray, gap: int = 2) -> np.ndarray:
    """Lays (rows, columns, height, width, 3) out as one picture, with white between."""
    spaced = np.pad(images, ((0, 0), (0, 0), (0, gap), (0, gap), (0, 0)), constant_values=255)
    return np.vstack([np.hstack(list(row)) for row in spaced])[:-gap, :-gap]
