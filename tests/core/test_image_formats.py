import io
import struct
import sys

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from support import faces
from tfface import InputError
from tfface.core.folders import holds_images, list_images
from tfface.core.images import IMAGE_SUFFIXES, Encoded, as_photo, encode_image, read_photo, read_reduced

RGB = faces(1)[0]
GRAINY = np.clip(RGB + np.random.default_rng(0).normal(0, 9, RGB.shape), 0, 255).astype(np.uint8)


def saved(pixels, kind, mode=None, **options):
    Image.fromarray(pixels).convert(mode).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def read(content, name="a.jpg"):
    return read_photo(Encoded(name, content))


def turn(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def distance(pixels, expected=RGB):
    return np.abs(pixels.astype(int) - expected).mean()


@pytest.mark.parametrize(("kind", "most"), [("AVIF", 3), ("TIFF", 0), ("GIF", 3)])
def test_more_formats_give_their_first_page_or_frame(kind, most):
    assert distance(read(saved(RGB, kind))) <= most
    assert distance(read(saved(RGB, kind, save_all=True, append_images=[Image.fromarray(255 - RGB)]))) <= most


@pytest.mark.parametrize("kind", ["JPEG", "AVIF", "TIFF", "PNG"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_applied_once(kind, orientation):
    wide = RGB[:64]
    upright = [wide, wide[:, ::-1], wide[::-1, ::-1], wide[::-1]]
    upright += [wide.swapaxes(0, 1), np.rot90(wide, -1), wide[::-1, ::-1].swapaxes(0, 1), np.rot90(wide)]
    content = saved(wide, kind, exif=turn(orientation), **({} if kind == "TIFF" else {"quality": 95}))
    image = Image.open(io.BytesIO(content))
    for pixels in (read(content), as_photo(image), as_photo(image), as_photo(ImageOps.exif_transpose(image))):
        assert distance(pixels, upright[orientation - 1]) < 3


def test_heic_needs_its_extra(monkeypatch):
    heif = pytest.importorskip("pillow_heif")
    heif.from_pillow(Image.fromarray(np.rot90(RGB))).save(file := io.BytesIO(), quality=90, exif=turn(6).tobytes())
    assert distance(read(file.getvalue())) < 3
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(InputError, match=r'a\.jpg: reading HEIC needs .*pip install "\.\[heic\]"'):
        read(file.getvalue())


@pytest.mark.parametrize("suffix", sorted(IMAGE_SUFFIXES - {".jpg", ".jpeg", ".jpe", ".jfif"}))
def test_a_crop_loses_nothing_under_any_name_but_a_jpegs(suffix, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    np.testing.assert_array_equal(read(encode_image(GRAINY, suffix), f"a{suffix}"), GRAINY)


def test_pictures_that_are_not_read_are_counted_and_refused_with_the_cause(tmp_path, caplog):
    for name in ("a.TIF", "a.NEF", "b.jxl", "notes.txt"):
        (tmp_path / name).write_bytes(saved(RGB, "TIFF"))
    assert list_images(tmp_path) == ["a.TIF"]
    assert "skipping 2 image(s) in camera raw or another format that tfface cannot read: a.NEF, b.jxl" in caplog.text
    assert list_images(tmp_path, unread=True) == ["a.NEF", "a.TIF", "b.jxl"]
    with pytest.raises(InputError, match=r"a\.NEF: is a camera raw file"):
        read_photo(tmp_path / "a.NEF")
    assert not holds_images(tmp_path), "a .rec in this folder must still be what it stands for"


JPEGS = {
    "baseline": saved(GRAINY, "JPEG", quality=90),
    "optimised": saved(GRAINY, "JPEG", quality=90, optimize=True),
    "progressive": saved(GRAINY, "JPEG", quality=90, progressive=True),
    "restarts": saved(GRAINY, "JPEG", quality=90, restart_marker_rows=1),
    "grey": saved(GRAINY, "JPEG", "L", quality=90),
    "cmyk": saved(GRAINY, "JPEG", "CMYK", quality=90),
}
THUMBNAIL = saved(RGB[:8, :8], "JPEG")


def oddly_headed(jpeg):
    """With a thumbnail, and then stray bytes, of which libjpeg warns before it sees the scan."""
    return jpeg[:2] + b"\xff\xe5" + struct.pack(">H", len(THUMBNAIL) + 2) + THUMBNAIL + b"\0\0" + jpeg[2:]


@pytest.mark.parametrize("form", JPEGS)
@pytest.mark.parametrize("share", [0.5, 0.7, 0.9])
def test_a_jpeg_with_a_broken_scan_is_damaged(form, share):
    whole = JPEGS[form]
    start = whole[: int(share * len(whole))]
    zeros = start.ljust(len(whole), b"\0")
    # With codes fitted to the picture, a run of zeros can be a flat patch.
    holed = [] if form in ("optimised", "progressive") else [start + bytes(256) + whole[len(start) + 256 :]]
    for content in (zeros, zeros[:-2] + whole[-2:], start + whole[-2:], oddly_headed(zeros), *holed):
        with pytest.raises(InputError, match=r"a\.jpg: .*damaged"):
            read(content)
        with pytest.raises(InputError, match=r"a\.jpg: .*damaged"):
            read_reduced(Encoded("a.jpg", content), 900, lambda _: None)
        with pytest.raises(InputError, match="damaged"):
            as_photo(Image.open(io.BytesIO(content)))


@pytest.mark.parametrize("form", JPEGS)
def test_a_sound_jpeg_reads_as_in_pillow_whatever_pads_or_follows_it(form):
    whole = JPEGS[form]
    expected = np.asarray(Image.open(io.BytesIO(whole)).convert("RGB"))
    followed = [whole + tail for tail in (b"", bytes(5000), b"\xff\xda video", whole[:999])]
    padded = [whole[:-2] + padding + whole[-2:] for padding in (bytes(3), bytes(900), b"\xff" * 99, b"0123456789")]
    for content in (*followed, *padded, oddly_headed(whole)):
        np.testing.assert_array_equal(read(content), expected)
    small = Image.open(io.BytesIO(whole))
    small.draft(None, (28, 28))
    np.testing.assert_array_equal(read_reduced(Encoded("a", whole), 28**2, lambda _: None)[0], small.convert("RGB"))


@pytest.mark.parametrize("options", [{}, {"optimize": True}, {"progressive": True}])
def test_a_flat_jpeg_is_sound_though_its_scan_is_zeros(options):
    pixels = np.pad(GRAINY, ((600, 600), (600, 600), (0, 0)))
    assert distance(read(saved(pixels, "JPEG", **options)), pixels) < 0.1


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize(
    ("suffix", "channels"), [(".png", 1), (".png", 3), (".png", 4), (".tif", 1), (".tif", 3), (".pgm", 1), (".ppm", 3)]
)
def test_fewer_bits_in_a_16_bit_file_give_the_8_bit_pixels(bits, suffix, channels):
    expected = RGB if channels > 1 else RGB[..., [1, 1, 1]]
    values = expected[..., ::-1].astype(np.uint16) << (bits - 8)
    opaque = np.dstack([values, np.full((112, 112), 65535, np.uint16)])
    content = cv2.imencode(suffix, np.ascontiguousarray(opaque[..., :channels]))[1].tobytes()
    np.testing.assert_array_equal(read(content), expected)
    np.testing.assert_array_equal(as_photo(Image.open(io.BytesIO(content))), expected)


def test_a_dark_image_stays_dark_where_its_depth_is_known():
    dark = RGB // 8
    np.testing.assert_array_equal(read(cv2.imencode(".png", dark[..., ::-1] * np.uint16(257))[1].tobytes()), dark)
    for magic, pixels in ((b"P5", dark[..., :1]), (b"P6", dark)):
        content = magic + b" 112 112 1023\n" + np.rint(pixels / 255 * 1023).astype(">u2").tobytes()
        assert distance(read(content), pixels) == 0


@pytest.mark.parametrize(("value", "cause"), [(np.float32(0.5), "floating-point"), (np.int32(70000), "over 16 bits")])
def test_pixels_of_no_known_range_are_refused(value, cause):
    with pytest.raises(InputError, match=cause):
        read(saved(np.full((8, 8), value), "TIFF"))


def test_ten_bits_of_real_faces_give_their_very_pixels(real_data):
    for path in sorted((real_data / "lfw/test").glob("*/*_0001.jpg"))[:40]:
        bgr = cv2.imread(str(path))
        np.testing.assert_array_equal(read(cv2.imencode(".png", bgr * np.uint16(4))[1].tobytes()), bgr[..., ::-1])
