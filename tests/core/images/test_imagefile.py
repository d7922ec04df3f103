import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fsl_tui.core.images.imagefile import UnreadableImage, as_image, open_image
from fsl_tui.core.images.pixels import standardise
from tests.pictures import png

# Blocks on a white ground, unlike any turn or mirror image of themselves.
BLOCKS = np.full((4, 6, 3), 255, np.uint8)
BLOCKS[0, :3], BLOCKS[1:3, 1], BLOCKS[3, 4] = (200, 30, 60), (20, 90, 180), (0, 0, 0)
COLOUR = Image.fromarray(BLOCKS.repeat(16, 0).repeat(16, 1))
GREY = COLOUR.convert("L")
BLACK_AND_WHITE = GREY.point(lambda value: 255 * (value > 128))
DEEP = np.asarray(GREY).astype(np.uint16) * 257
GROUND = np.asarray(GREY) == 255


def see_through(image):
    """The ground is transparent, and black beneath."""
    pixels = np.dstack([np.asarray(image), np.full(GROUND.shape, 255, np.uint8)])
    pixels[GROUND] = 0
    return Image.fromarray(pixels)


def with_ground(pixels, value):
    return Image.fromarray(np.where(GROUND, value, pixels).astype(pixels.dtype))


PALETTE = COLOUR.quantize(4)
DARK_PALETTE = PALETTE.copy()
DARK_PALETTE.putpalette([0 if value == 255 else value for value in PALETTE.getpalette()])
CLEAR = {"transparency": PALETTE.getpixel((95, 0))}

FORMS = {
    "rgb.png": (COLOUR, COLOUR, {}),
    "rgb.BMP": (COLOUR, COLOUR, {}),
    "rgb.Tiff": (COLOUR, COLOUR, {"compression": "tiff_lzw"}),
    "rgb.webp": (COLOUR, COLOUR, {"lossless": True}),
    "rgb.JPG": (COLOUR, COLOUR, {"quality": 95, "subsampling": 0}),
    "palette.gif": (COLOUR, PALETTE, {}),
    "palette.png": (COLOUR, PALETTE, {}),
    "animated.gif": (COLOUR, PALETTE, {"save_all": True, "append_images": [GREY]}),
    "cmyk.tif": (COLOUR, COLOUR.convert("CMYK"), {}),
    "cmyk.jpeg": (COLOUR, COLOUR.convert("CMYK"), {"quality": 95}),
    "alpha.png": (COLOUR, see_through(COLOUR), {}),
    "alpha.webp": (COLOUR, see_through(COLOUR), {"lossless": True}),
    "alpha.tif": (COLOUR, see_through(COLOUR), {}),
    "clear-palette.png": (COLOUR, DARK_PALETTE, CLEAR),
    "clear-palette.gif": (COLOUR, DARK_PALETTE, CLEAR),
    "grey-as-rgb.png": (GREY, GREY.convert("RGB"), {}),
    "grey.pgm": (GREY, GREY, {}),
    "grey-alpha.png": (GREY, see_through(GREY), {}),
    "clear-grey.png": (GREY, with_ground(np.asarray(GREY), 1), {"transparency": 1}),
    "16-bit.png": (GREY, Image.fromarray(DEEP), {}),
    "16-bit.tif": (GREY, Image.fromarray(DEEP), {}),
    "16-bit-big-endian.tif": (GREY, Image.fromarray(DEEP.astype(">u2")), {}),
    "16-bit-white-is-zero.tif": (GREY, Image.fromarray(65535 - DEEP), {"tiffinfo": {262: 0}}),
    "clear-16-bit.png": (GREY, with_ground(DEEP, 300), {"transparency": 300}),
    "float.tif": (GREY, Image.fromarray((DEEP / 65535).astype(np.float32)), {}),
    "1-bit.png": (BLACK_AND_WHITE, BLACK_AND_WHITE.convert("1"), {}),
    "1-bit.tif": (BLACK_AND_WHITE, BLACK_AND_WHITE.convert("1"), {"compression": "group4"}),
}


def difference(path, original):
    stored, wanted = (standardise(image, 40).pixels.astype(int) for image in (open_image(path), original))
    assert stored.shape == wanted.shape
    return np.abs(stored - wanted).max()


@pytest.mark.parametrize("name", FORMS)
def test_a_picture_in_any_form_gives_the_same_stored_pixels(tmp_path, name):
    original, form, options = FORMS[name]
    form.save(tmp_path / name, **options)
    assert difference(tmp_path / name, original) <= (2 if ".jp" in name.lower() else 0)


TURNS = Image.Transpose
UNDONE_BY = {
    2: TURNS.FLIP_LEFT_RIGHT,
    3: TURNS.ROTATE_180,
    4: TURNS.FLIP_TOP_BOTTOM,
    5: TURNS.TRANSPOSE,
    6: TURNS.ROTATE_90,
    7: TURNS.TRANSVERSE,
    8: TURNS.ROTATE_270,
}


@pytest.mark.parametrize("orientation", UNDONE_BY)
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
@pytest.mark.parametrize("original", [COLOUR, GREY], ids=["colour", "grey"])
def test_exif_rotation_is_applied_once(tmp_path, name, orientation, original):
    exif = Image.Exif()
    exif[0x0112] = orientation
    options = {"a.jpg": {"quality": 95, "subsampling": 0}, "a.webp": {"lossless": True}}.get(name, {})
    original.transpose(UNDONE_BY[orientation]).save(tmp_path / name, exif=exif, **options)
    assert open_image(tmp_path / name).size == original.size
    assert difference(tmp_path / name, original) <= 2


@given(st.integers(0, 65535))
def test_sixteen_bits_are_divided_by_257(value):
    assert as_image(Image.fromarray(np.array([[value]], np.uint16))).getpixel((0, 0)) == round(value / 257)


def test_half_transparent_black_is_grey():
    assert as_image(Image.new("RGBA", (1, 1), (0, 0, 0, 128))).getpixel((0, 0)) == (127, 127, 127)


def claiming(width, height):
    """A small PNG whose header claims this size."""
    file = png(0)
    header = b"IHDR" + struct.pack(">II", width, height) + file[24:29]
    return file[:12] + header + struct.pack(">I", zlib.crc32(header)) + file[33:]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.png", b"", "it is empty"),
        ("a.png", b"<html>", "isn't a PNG"),
        ("a.png", png(0, (64, 64))[:900], "damaged"),
        ("a.DCM", b"....DICM", "convert it"),
        ("a.png", claiming(13_300, 13_300), "175,000,000 pixels, the limit"),
        ("a.png", claiming(100_000, 100_000), "175,000,000 pixels, the limit"),
        ("a.png", None, "no such file"),
    ],
    ids=range(7),
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_an_unreadable_file_is_named_with_the_cause(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(UnreadableImage, match=f"{name}.*{cause}"):
        open_image(tmp_path / name)


def test_values_that_would_be_clipped_are_refused(tmp_path):
    Image.fromarray(np.array([[-1000, 3000]], np.int32)).save(tmp_path / "ct.tif")
    with pytest.raises(UnreadableImage, match="from -1,000 to 3,000"):
        open_image(tmp_path / "ct.tif")


@pytest.mark.parametrize("name", ["plain.heic", "on-its-side.heic", "10-bit.heic"])
def test_heic_is_read_upright(name):
    """The files are COLOUR as pillow-heif saves it. The package that reads HEIC can't write it."""
    assert difference(Path(__file__).with_name("files") / name, COLOUR) <= 3


@pytest.mark.parametrize("form", [COLOUR, see_through(COLOUR)], ids=["opaque", "transparent"])
def test_avif_is_read_upright(tmp_path, form):
    exif = Image.Exif()
    exif[0x0112] = 6
    form.transpose(UNDONE_BY[6]).save(tmp_path / "a.avif", exif=exif, quality=100, subsampling="4:4:4")
    assert difference(tmp_path / "a.avif", COLOUR) <= 3
