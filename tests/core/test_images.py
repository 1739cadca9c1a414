import contextlib
import itertools
import struct

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from support import faces
from tfface import InputError
from tfface.core.images import Encoded, as_face, read_face, read_photo, read_reduced, read_whole

RGB = faces(1)[0]
BGR, GREY = RGB[..., ::-1], RGB[..., 1]
GREY_AS_RGB = np.repeat(GREY[..., None], 3, axis=2)


def encoded(suffix, pixels, *options):
    return cv2.imencode(suffix, pixels, options)[1].tobytes()


def read(tmp_path, content, name="facé.JPG"):
    (tmp_path / name).write_bytes(content)
    return read_face(tmp_path / name, 112)


LOSSLESS = {
    "png": (encoded(".png", BGR), RGB),
    "bmp": (encoded(".bmp", BGR), RGB),
    "webp": (encoded(".webp", BGR, cv2.IMWRITE_WEBP_QUALITY, 101), RGB),
    "alpha": (encoded(".png", np.dstack([BGR, GREY])), RGB),
    "16-bit colour": (encoded(".png", BGR.astype(np.uint16) * 257), RGB),
    "grey": (encoded(".png", GREY), GREY_AS_RGB),
    "16-bit grey": (encoded(".png", GREY.astype(np.uint16) * 257), GREY_AS_RGB),
    "pgm": (encoded(".pgm", GREY), GREY_AS_RGB),
    "16-bit pgm": (encoded(".pgm", GREY.astype(np.uint16) * 257), GREY_AS_RGB),
    "12-bit pgm": (b"P5 112 112 4095\n" + np.rint(GREY / 255 * 4095).astype(">u2").tobytes(), GREY_AS_RGB),
    "twice the size": (encoded(".png", BGR.repeat(2, 0).repeat(2, 1)), RGB),
}


@pytest.mark.parametrize("form", LOSSLESS)
def test_every_form_gives_the_same_pixels_whatever_its_suffix(form, tmp_path):
    content, expected = LOSSLESS[form]
    np.testing.assert_array_equal(read(tmp_path, content), expected)


def test_jpeg_decodes_as_in_opencv(tmp_path):
    content = encoded(".jpg", BGR)
    expected = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]
    assert np.abs(read(tmp_path, content).astype(int) - expected).max() <= 1


@pytest.mark.parametrize(("mode", "suffix"), [("P", ".png"), ("CMYK", ".jpg")])
def test_palettes_and_cmyk(mode, suffix, tmp_path):
    image = Image.fromarray(RGB)
    (image.quantize() if mode == "P" else image.convert(mode)).save(tmp_path / f"a{suffix}")
    assert np.abs(read_face(tmp_path / f"a{suffix}", 112).astype(int) - RGB).mean() < 3


def test_exif_rotation_is_obeyed(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(RGB)).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(read_face(tmp_path / "a.png", 112), RGB)


def test_a_photo_has_any_shape_and_a_jpeg_may_decode_smaller(tmp_path):
    wide, reserved, exif = RGB[:64].repeat(8, 0).repeat(8, 1), [], Image.Exif()
    exif[0x0112] = 6
    for name in ("a.png", "a.jpg"):
        Image.fromarray(np.rot90(wide)).save(tmp_path / name, exif=exif, quality=95)
    np.testing.assert_array_equal(read_photo(Encoded("a", (tmp_path / "a.png").read_bytes())), wide)
    assert read_reduced(tmp_path / "a.png", 100, reserved.append)[1] == 1
    pixels, divisor = read_reduced(tmp_path / "a.jpg", 20_000, reserved.append)
    assert (divisor, reserved) == (4, [512 * 896, 128 * 224])
    assert np.abs(pixels - wide[::4, ::4].astype(int)).mean() < 3


def bmp_claiming(side):
    content = encoded(".bmp", BGR)
    return content[:18] + struct.pack("<ii", side, side) + content[26:]


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty, damaged"),
        (b"<html>", "is empty, damaged"),
        (encoded(".jpg", BGR)[:2000], "truncated"),
        (encoded(".png", BGR)[:2000], "truncated"),
        (encoded(".png", BGR[:, :80]), "80x112, too far from square.*align"),
        (bmp_claiming(10_000), "64,000,000 pixels"),
        (bmp_claiming(60_000), "exceeds limit"),
    ],
    ids=range(7),
)
def test_an_unusable_file_is_named_with_the_cause(content, cause, tmp_path):
    with pytest.raises(InputError, match=rf"facé\.JPG: .*{cause}"):
        read(tmp_path, content)


@pytest.mark.filterwarnings("ignore")
@given(
    st.sampled_from([".jpg", ".png", ".webp", ".bmp", ".ppm"]), st.integers(0, 200), st.binary(min_size=1, max_size=4)
)
def test_a_corrupt_header_is_read_or_refused_cleanly(tmp_path_factory, suffix, start, noise):
    content = encoded(suffix, BGR[:32, :32])
    with contextlib.suppress(InputError):
        face = read(tmp_path_factory.getbasetemp(), content[:start] + noise + content[start + len(noise) :])
        assert (face.shape, face.dtype) == ((112, 112, 3), np.uint8)


@pytest.mark.parametrize("array", [RGB / 255, GREY, RGB.transpose(2, 0, 1), RGB[:50], RGB[:0, :0]], ids=range(5))
def test_an_array_must_be_square_rgb_uint8(array):
    with pytest.raises(InputError):
        as_face(array, 112)


@pytest.mark.filterwarnings("ignore")
def test_damaged_exif_never_escapes_as_another_error(tmp_path):
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x010F: "camera", 0x011A: 72.0})
    Image.fromarray(RGB[:16, :16]).save(tmp_path / "a.jpg", exif=exif)
    content, outcomes = (tmp_path / "a.jpg").read_bytes(), set()
    for place, value in itertools.product(range(30, 100), (2, 5, 26)):
        try:
            outcomes.add(read(tmp_path, content[:place] + bytes([value]) + content[place + 1 :]).shape)
        except InputError:
            outcomes.add("refused")
    assert outcomes == {(112, 112, 3), "refused"}


@pytest.mark.parametrize(("size", "rows"), [((8064, 6048), range(14, 98)), ((9000, 2), [55])])
def test_a_whole_photo_is_padded_to_a_square(size, rows, tmp_path):
    Image.new("L", size, 255).save(tmp_path / "wall.jpg")
    expected = np.zeros((112, 112, 3), np.uint8)
    expected[rows] = 255
    np.testing.assert_array_equal(read_whole(tmp_path / "wall.jpg", 112), expected)
