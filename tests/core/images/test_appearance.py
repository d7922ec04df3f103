import io
import struct
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from imagecodecs import avif_encode
from PIL import Image, ImageCms, ImageDraw, ImageFilter, PngImagePlugin

from fsl_tui import FewShotClassifier
from fsl_tui.core.datasets.items import find_scale
from fsl_tui.core.datasets.larger import open_view, view_hash
from fsl_tui.core.images.imagefile import as_image
from fsl_tui.core.images.scale import ScaleOptions
from tests.helpers import arrays
from tests.pictures import DISPLAY_P3, SRGB_CURVE, curve, drawing, icc_profile, rgb_profile, tagged

COLOURS = np.uint8([[(220, 40, 40), (50, 200, 60)], [(40, 60, 210), (230, 200, 50)]])
PHOTO = Image.fromarray(COLOURS.repeat(32, 0).repeat(32, 1))
IN_P3 = tagged(PHOTO)
NOISE = Image.fromarray(np.random.RandomState(0).randint(0, 256, (40, 40, 3), np.uint8))
SRGB_PRIMARIES = [(0.4361, 0.2225, 0.0139), (0.3851, 0.7169, 0.0971), (0.1431, 0.0606, 0.7141)]
LINEAR_GREY = icc_profile(b"GRAY", {b"kTRC": curve(1.0)})


def file_of(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def tiff_of(values, profile, **options):
    tifffile.imwrite(
        file := io.BytesIO(),
        values,
        iccprofile=profile,
        photometric="rgb" if values.ndim == 3 else None,
        **options,
    )
    return file.getvalue()


def read(source, **wishes):
    """The pixels, as `fit` and `data add` read them."""
    return np.asarray(as_image(source, find_scale([source], ScaleOptions.of(**wishes))[0]), int)


def gap(source, wanted=PHOTO):
    """The largest error of a channel, in the middles of the four patches."""
    return np.abs(read(source) - wanted)[16::32, 16::32].max()


def with_cicp(*codes):
    (chunks := PngImagePlugin.PngInfo()).add(b"cICP", bytes([*codes, 0, 1]))
    return chunks


P3_FILES = {
    **{
        kind: file_of(IN_P3, kind, icc_profile=DISPLAY_P3, quality=100)
        for kind in ("JPEG", "PNG", "WEBP", "AVIF")
    },
    "TIFF": file_of(IN_P3, "TIFF"),
    "palette": file_of(IN_P3.quantize(4), icc_profile=DISPLAY_P3),
    "alpha": file_of(IN_P3.convert("RGBA")),
    "AVIF codes": avif_encode(np.asarray(IN_P3), primaries=12, transfer=13),
    "PNG codes": file_of(IN_P3, icc_profile=None, pnginfo=with_cicp(12, 13)),
}


@pytest.mark.parametrize("kind", P3_FILES)
def test_display_p3_is_converted_in_files_and_in_pillow_images(kind):
    image = Image.open(io.BytesIO(P3_FILES[kind]))
    assert gap(P3_FILES[kind]) <= 5 and gap(np.asarray(IN_P3)) > 40
    for _ in range(2):  # before and after it is loaded
        assert np.array_equal(read(image), read(P3_FILES[kind]))
    assert np.array_equal(read(as_image(image)), read(image))


def test_a_photo_of_16_bits_is_converted():
    assert gap(tiff_of(np.asarray(IN_P3) * np.uint16(257), DISPLAY_P3)) <= 2


def test_the_colour_codes_of_a_heic_file_are_converted():
    plain = (Path(__file__).parent / "files" / "plain.heic").read_bytes()
    wide = plain.replace(b"nclx\0\1\0\15", b"nclx\0\14\0\15")
    wanted = read(file_of(as_image(plain), icc_profile=DISPLAY_P3))
    assert np.abs(read(wide) - wanted).max() <= 2 < 10 < np.abs(read(plain) - wanted).max()


@pytest.mark.parametrize(
    ("code", "signal", "grey"), [(16, 0.58, 255), (16, 0.38, 101), (18, 0.75, 255), (18, 0.38, 101)]
)
def test_hdr_has_the_white_and_the_grey_card_of_bt_2408(code, signal, grey):
    file = file_of(Image.new("RGB", (4, 4), (round(255 * signal),) * 3), pnginfo=with_cicp(9, code))
    assert read(file) == pytest.approx(grey, abs=3)


def test_a_grey_profile_is_converted_and_leaves_one_channel():
    assert read(file_of(Image.new("L", (1, 1), 128), icc_profile=LINEAR_GREY)).tolist() == [[188]]


def test_inks_are_converted_by_their_profile():
    """In this profile any ink is grey, where Pillow alone would show cyan."""
    corners = bytes(value for inks in range(16) for value in (128 * (inks < 15) if inks else 255, 128, 128))
    table = struct.pack(">4s4x3Bx9i", b"mft1", 4, 3, 2, *(np.eye(3, dtype=int).ravel() << 16))
    table += bytes(range(256)) * 4 + corners + bytes(range(256)) * 3
    profile = icc_profile(b"CMYK", {b"A2B0": table}, b"prtr", b"Lab ")
    cyan = Image.new("CMYK", (8, 8), (255, 0, 0, 0))
    assert read(file_of(cyan, "JPEG", icc_profile=profile)) == pytest.approx(119, abs=4)


@pytest.mark.parametrize(
    "profile",
    [
        ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(),
        rgb_profile(SRGB_PRIMARIES, SRGB_CURVE),
        rgb_profile([(0, 0, 0)] * 3, SRGB_CURVE),
        LINEAR_GREY,
        DISPLAY_P3[:200],
        b"no profile",
    ],
    ids=["sRGB", "another maker's sRGB", "all black", "of another mode", "cut off", "text"],
)
def test_srgb_and_unusable_profiles_leave_the_pixels_as_they_are(profile):
    assert np.array_equal(read(file_of(NOISE, icc_profile=profile)), NOISE)


@given(st.integers(0, len(DISPLAY_P3) - 1), st.integers(0, 255))
def test_a_damaged_profile_never_loses_the_image(place, byte):
    profile = DISPLAY_P3[:place] + bytes([byte]) + DISPLAY_P3[place + 1 :]
    assert np.ptp(read(file_of(NOISE, icc_profile=profile))) > 100


@pytest.mark.parametrize(
    ("values", "profile", "wishes"),
    [
        (np.asarray(NOISE)[..., 0] * np.uint16(257), LINEAR_GREY, {}),
        (np.asarray(NOISE) * np.uint16(16), DISPLAY_P3, {}),
        (np.asarray(NOISE) / np.float32(255), DISPLAY_P3, {}),
        (np.asarray(NOISE), DISPLAY_P3, {"channels": "3,2,1"}),
        (np.asarray(NOISE), DISPLAY_P3, {"pixel_range": "0,100"}),
    ],
    ids=["deep grey", "12 bits", "floats", "channels", "range"],
)
def test_measurements_are_not_converted(values, profile, wishes):
    assert np.array_equal(read(tiff_of(values, profile), **wishes), read(tiff_of(values, None), **wishes))


def strokes(seed=0, width=3):
    """The opacity of a scribble."""
    canvas = Image.new("L", (64, 64))
    ImageDraw.Draw(canvas).line(np.random.RandomState(seed).randint(6, 58, 8).tolist(), 255, width)
    return np.asarray(canvas)


def ink(opacity, colour):
    return drawing(np.uint8(opacity), colour)


def keyed(ground, ink):
    """A GIF whose first colour is transparent."""
    image = Image.fromarray(strokes() // 255)
    image.putpalette([*ground, *ink])
    return file_of(image, "GIF", transparency=0)


SQUARE = np.pad(np.full((44, 44), 255), 10)
LOST = {
    "white": file_of(drawing(strokes())),
    "ivory": file_of(drawing(strokes(), "ivory")),
    "light grey": file_of(drawing(strokes(), "#d8d8d8")),
    "grey with alpha": file_of(drawing(strokes()).convert("LA")),
    "lossy": file_of(drawing(strokes()), "WEBP"),
    "palette": keyed((0, 0, 0), (255, 255, 255)),
    "one grey is clear": file_of(Image.fromarray(strokes()), transparency=0),
    "array": np.asarray(drawing(strokes())),
    "16 bits": tiff_of(np.asarray(drawing(strokes())) * np.uint16(257), None, extrasamples=[2]),
    "beside black": Image.alpha_composite(ink(strokes(1) & ~strokes(), "black"), drawing(strokes())),
}


@pytest.mark.parametrize("kind", LOST)
def test_pale_strokes_on_a_transparent_ground_come_out_dark_on_white(kind):
    pixels = read(LOST[kind])
    assert pixels[strokes() > 0].max() < 64 and pixels[(strokes() | strokes(1)) == 0].min() == 255


@given(st.integers(0, 999), st.integers(1, 30), st.tuples(*[st.integers(0, 255)] * 3), st.booleans())
def test_a_drawing_of_any_colour_shows_on_a_white_ground(seed, width, colour, cut_out):
    opacity = 255 - strokes(seed, width) if cut_out else strokes(seed, width)
    pixels = np.asarray(as_image(drawing(opacity, colour))).min(-1)
    assert (pixels[opacity == 0] == 255).all() and (pixels[opacity > 0] < 192).all()


def test_white_and_black_drawings_stay_apart():
    assert not np.array_equal(read(drawing(strokes())), read(drawing(strokes(), "black")))


WIDER = np.asarray(Image.fromarray(strokes()).filter(ImageFilter.MaxFilter(3)))
SEEN = {
    "black": drawing(strokes(), "black"),
    "yellow": drawing(strokes(), "yellow"),
    "white with an outline": Image.alpha_composite(ink(WIDER, "black"), drawing(strokes())),
    "black with a halo": Image.alpha_composite(drawing(WIDER), ink(strokes(), "black")),
    "a speck on a sheet": Image.alpha_composite(
        ink(SQUARE, "white"), ink(np.pad([[255] * 2] * 2, 31), "grey")
    ),
    "a pale photo, cut out": Image.fromarray(
        np.uint8(np.dstack([np.asarray(NOISE.resize((64, 64))) // 5 + 200, SQUARE]))
    ),
    "empty": ink(0 * SQUARE, "white"),
}


@pytest.mark.parametrize("kind", SEEN)
def test_what_shows_on_white_keeps_its_pixels(kind):
    wanted = Image.alpha_composite(Image.new("RGBA", (64, 64), "white"), SEEN[kind]).convert("RGB")
    assert np.array_equal(read(file_of(SEEN[kind])), wanted)


def test_a_dataset_stores_both_views_corrected(lab, tmp_path):
    for name, content in {"photo/a.png": P3_FILES["PNG"], "drawing/b.png": LOST["white"]}.items():
        (tmp_path / "set" / name).parent.mkdir(parents=True)
        (tmp_path / "set" / name).write_bytes(content)
    dataset = lab.data.add(tmp_path / "set", "set").dataset
    data, folder = lab.data.images(dataset), lab.files.dataset(dataset.info.content)
    drawn, photo = data.labels.argsort()
    with open_view(folder, view_hash(folder)) as picture:
        assert gap(np.asarray(picture(photo))) <= 2 and np.asarray(picture(drawn)).min() < 64
    assert np.abs(data.images[photo, 5, 5] - COLOURS[0, 0].astype(int)).max() <= 2
    assert data.images[drawn].min() < 128
    assert lab.data.add(tmp_path / "set", "set").was_there


def test_a_saved_model_answers_the_same_for_display_p3(tmp_path):
    pack = arrays(classes=3, per_class=4, colour=True)
    FewShotClassifier(dino=False).fit(pack["images"][::2], pack["labels"][::2]).save(tmp_path / "m.model")
    model, new = (
        FewShotClassifier.load(tmp_path / "m.model"),
        list(map(Image.fromarray, pack["images"][1::2])),
    )
    wanted = model.predict_proba(new)
    converted = model.predict_proba([file_of(tagged(image)) for image in new])
    unconverted = model.predict_proba([np.asarray(tagged(image)) for image in new])
    assert np.abs(converted - wanted).max() < np.abs(unconverted - wanted).max() / 3
