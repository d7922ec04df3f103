"""Scientific pixels: a set that is stored in any of these ways gives the images of its 8-bit twin."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fsl_tui.core.datasets import larger
from fsl_tui.core.datasets.items import find_scale
from fsl_tui.core.errors import InputError
from fsl_tui.core.images import survey
from fsl_tui.core.images.imagefile import UnreadableImage, as_image
from fsl_tui.core.images.rendering import ScaleWarnings, warning_of
from fsl_tui.core.images.scale import PixelScale, ScaleOptions

pytestmark = pytest.mark.filterwarnings("ignore:::PIL.TiffImagePlugin")  # as the product does


def scene(seed, brightest):
    """Blocks of colour from black to `brightest`."""
    blocks = np.random.RandomState(seed).randint(0, brightest + 1, (10, 12, 3)).astype(np.uint8)
    blocks[0, 0], blocks[-1, -1] = 0, brightest
    return blocks.repeat(2, 0).repeat(2, 1)


# Scaling each image by itself would brighten the dark ones.
COLOURS = np.stack([scene(seed, brightest) for seed, brightest in enumerate([255, 255, 120, 40])])
GREYS = COLOURS[..., 0]
BANDS = np.concatenate([COLOURS, COLOURS[:, ::-1], COLOURS[:, :, ::-1, :1]], axis=-1)  # seven


def in_bits(values, bits=12):
    return np.rint(values * ((2**bits - 1) / 255)).astype(np.uint16)


def first(values):
    return np.moveaxis(values, -1, 0)


def tiff(stored=lambda values: values, **options):
    return ".tif", lambda path, values: tifffile.imwrite(path, stored(values), **options)


def pillow(suffix, stored):
    return suffix, lambda path, values: Image.fromarray(stored(values)).save(path)


def page_by_page(path, values):
    with tifffile.TiffWriter(path) as file:
        for channel in first(values):
            file.write(in_bits(channel))


def saved(folder, images, form=None):
    suffix, write = form or tiff()
    paths = [folder / f"{n}{suffix}" for n in range(len(images))]
    for path, values in zip(paths, images, strict=True):
        write(path, values)
    return paths


def shown(images, **wishes):
    scale, _ = find_scale(images, ScaleOptions.of(**wishes))
    return np.stack([as_image(image, scale) for image in images]).astype(int)


def notes(images, **wishes):
    return " ".join(find_scale(images, ScaleOptions.of(**wishes))[1])


GREY_FORMS = {
    "8 bits in 16": pillow(".png", lambda v: v.astype(np.uint16)),
    "10-bit PNG": pillow(".png", lambda v: in_bits(v, 10)),
    "12-bit PNG": pillow(".png", in_bits),
    "12-bit PGM": pillow(".pgm", in_bits),
    "12-bit TIFF": tiff(in_bits),
    "14-bit, compressed": tiff(lambda v: in_bits(v, 14), compression="lzw", predictor=True),
    "16-bit, tiled": tiff(lambda v: in_bits(v, 16), tile=(16, 16), compression="zstd"),
    "split from a stack": tiff(in_bits, description="ImageJ=1.54f\nimages=3\nchannels=3\n", metadata=None),
    "big-endian BigTIFF": tiff(in_bits, byteorder=">", bigtiff=True),
    "signed": tiff(lambda v: v.astype(np.int16) * 10 - 1000),
    "32-bit": tiff(lambda v: v.astype(np.uint32) * 4000),
    "narrow and far from 0": tiff(lambda v: v.astype(np.uint16) * 2 + 29_000),
    "float to 1": tiff(lambda v: (v / 255).astype(np.float32)),
    "float to 255": tiff(lambda v: v.astype(np.float32)),
    "float around 0": tiff(lambda v: v / 127.5 - 1),
    "float, tiny": tiff(lambda v: v * 1e-9),
    "float of 16 bits": tiff(lambda v: (v / 255).astype(np.float16)),
    "on its side": tiff(lambda v: np.rot90(in_bits(v)), extratags=[(274, "H", 1, 6)]),
}
COLOUR_FORMS = {
    "12-bit RGB": tiff(in_bits, photometric="rgb"),
    "12-bit PNG": (".png", lambda path, v: path.write_bytes(imagecodecs.png_encode(in_bits(v)))),
    "12-bit PPM": (
        ".ppm",
        lambda path, v: path.write_bytes(b"P6 24 20 65535\n" + in_bits(v).astype(">u2").tobytes()),
    ),
    "float RGB": tiff(lambda v: (v / 255).astype(np.float32), photometric="rgb"),
    "planar RGB": tiff(lambda v: first(in_bits(v)), photometric="rgb", planarconfig="separate"),
    "ImageJ, 8-bit": tiff(first, imagej=True, metadata={"axes": "CYX"}),
    "ImageJ, 12-bit": tiff(lambda v: first(in_bits(v)), imagej=True, metadata={"axes": "CYX"}),
    "ImageJ with depths": tiff(
        lambda v: np.stack([first(v), first(~v)]), imagej=True, metadata={"axes": "ZCYX"}
    ),
    "OME": tiff(lambda v: first(in_bits(v)), ome=True, photometric="minisblack", metadata={"axes": "CYX"}),
    "ImageJ, tinted": tiff(
        first, imagej=True, colormap=np.ones((3, 256), np.uint16), metadata={"axes": "CYX"}
    ),
    "a page at a time": (".tif", page_by_page),
    "three bands": tiff(in_bits, photometric="minisblack", planarconfig="contig"),
}
BAND_FORMS = {
    "8-bit": tiff(photometric="minisblack", planarconfig="contig"),
    "interleaved": tiff(in_bits, photometric="minisblack", planarconfig="contig"),
    "planar": tiff(lambda v: first(v / 255), photometric="minisblack", planarconfig="separate"),
    "ImageJ": tiff(lambda v: first(in_bits(v)), imagej=True, metadata={"axes": "CYX"}),
    "an array as it is": tiff(in_bits),
    "an array with channels first": tiff(first),
    "unnamed pages": tiff(lambda v: first(in_bits(v)), metadata=None),
    "pages of a document": tiff(first, metadata=None),
}


@pytest.mark.parametrize("form", GREY_FORMS)
def test_grey_in_any_form_reads_as_its_twin(tmp_path, form):
    np.testing.assert_array_equal(shown(saved(tmp_path, GREYS, GREY_FORMS[form])), GREYS)


@pytest.mark.parametrize("form", COLOUR_FORMS)
def test_colour_in_any_form_reads_as_its_twin(tmp_path, form):
    np.testing.assert_array_equal(shown(saved(tmp_path, COLOURS, COLOUR_FORMS[form])), COLOURS)


@pytest.mark.parametrize("form", BAND_FORMS)
def test_chosen_channels_are_grey_or_red_green_and_blue(tmp_path, form):
    paths = saved(tmp_path, BANDS, BAND_FORMS[form])
    np.testing.assert_array_equal(shown(paths, channels="7,3,2"), BANDS[..., [6, 2, 1]])
    np.testing.assert_array_equal(shown(paths, channels="5"), BANDS[..., 4])
    np.testing.assert_array_equal(shown(paths, channels="4,1"), BANDS[..., [3, 0, 0]] * [1, 1, 0])


@pytest.mark.parametrize("form", sorted(BAND_FORMS.keys() - {"pages of a document"}))
def test_every_channel_counts_unless_some_are_chosen(tmp_path, form):
    paths = saved(tmp_path, BANDS, BAND_FORMS[form])
    thirds = [BANDS[..., part].mean(-1) for part in ([0, 1, 2], [3, 4], [5, 6])]
    assert np.abs(shown(paths) - np.stack(thirds, -1)).max() <= 0.5
    assert "7 channels: red is the mean of 1 to 3, green is the mean of 4 and 5" in notes(paths)


@pytest.mark.parametrize("stored", [np.asarray, in_bits])
def test_a_fourth_band_that_the_file_calls_alpha_is_data(tmp_path, stored):
    paths = saved(tmp_path, BANDS[..., :4], tiff(stored, photometric="rgb"))
    assert "4 channels" in notes(paths)
    np.testing.assert_array_equal(shown(paths)[..., 2], BANDS[..., 3])


def test_a_channel_of_ordinary_photos_can_be_chosen(tmp_path):
    paths = saved(tmp_path, COLOURS, pillow(".bmp", np.asarray))
    np.testing.assert_array_equal(shown(paths, channels=2), COLOURS[..., 1])


def test_stains_each_have_a_range_and_colours_share_one(tmp_path):
    weak_blue = in_bits(COLOURS)
    weak_blue[..., 2] = in_bits(COLOURS[..., 2], 10)
    stains = saved(tmp_path, weak_blue, tiff(first, imagej=True, metadata={"axes": "CYX"}))
    np.testing.assert_array_equal(shown(stains), COLOURS)
    assert shown(saved(tmp_path, weak_blue, tiff(photometric="rgb"))).max(axis=(0, 1, 2)).tolist() == [
        255,
        255,
        64,
    ]


def test_a_pale_set_keeps_the_contrast_of_its_twin():
    pale = GREYS // 3 + 100
    np.testing.assert_array_equal(shown(in_bits(pale)), pale)


def test_arrays_and_pillow_images_are_scaled_like_files():
    np.testing.assert_array_equal(shown([Image.fromarray(v) for v in in_bits(GREYS)]), GREYS)
    np.testing.assert_array_equal(shown([first(v) for v in in_bits(COLOURS)]), COLOURS)


def test_ink_and_paper_arent_taken_for_missing_data():
    drawing = np.array([[[0, 78, 85, 255, 255]]], np.uint8).repeat(4, 1).repeat(4, 2)
    np.testing.assert_array_equal(shown(in_bits(drawing, 16)), drawing)


def test_8_bits_after_a_stretched_set_are_named():
    assert "stretched from 29,000 to 29,255" in warning_of(
        as_image(GREYS[0], find_scale(GREYS + 29_000.0)[0])
    )
    assert not warning_of(as_image(GREYS[0], find_scale(in_bits(GREYS))[0]))


def test_a_hot_pixel_sets_no_range():
    values = in_bits(GREYS)
    values[:, 5, 5] = 65535
    assert (shown(values) != GREYS).sum() <= len(GREYS)


@pytest.mark.parametrize(
    ("mark", "options"),
    [(np.nan, {}), (-9999, {}), (-3.4e38, {}), (300, {"extratags": [(42113, "s", 0, "300")]})],
)
def test_missing_data_is_black_and_sets_no_range(tmp_path, mark, options):
    values, wanted = GREYS.astype(np.float32), GREYS.copy()
    values[:2, 4:12], wanted[:2, 4:12] = mark, 0
    paths = saved(tmp_path, values, tiff(**options))
    np.testing.assert_array_equal(shown(paths), wanted)
    assert "missing data" in notes(paths)


def test_8_bit_files_in_a_12_bit_set_are_read_as_they_are(tmp_path):
    paths = saved(tmp_path, [*in_bits(GREYS[:2]), *GREYS[2:]])
    np.testing.assert_array_equal(shown(paths), GREYS)
    assert "12-bit" in notes(paths) and "Some images have 8 bits" in notes(paths)


def test_unnamed_pages_are_no_channels_in_documents_or_if_their_number_varies(tmp_path):
    for images, form in [
        (BANDS, "pages of a document"),
        ([*BANDS[:2], *BANDS[2:, ..., :5]], "unnamed pages"),
    ]:
        paths = saved(tmp_path, images, BAND_FORMS[form])
        np.testing.assert_array_equal(shown(paths), GREYS)
        assert "the first is read. If unnamed pages are channels" in notes(paths)


def test_a_stack_of_depths_says_that_the_first_is_read(tmp_path):
    stacks = [np.stack([v, ~v]) for v in GREYS]
    paths = saved(tmp_path, stacks, tiff(in_bits, imagej=True, metadata={"axes": "ZYX"}))
    np.testing.assert_array_equal(shown(paths), GREYS)
    assert "(up to 2), the first is read" in notes(paths)


@pytest.mark.parametrize(("values", "given"), [(GREYS, "0,51"), (GREYS * np.int16(10) - 1000, (-1000, -490))])
def test_a_given_range_replaces_the_found_one(values, given):
    np.testing.assert_array_equal(shown(values, pixel_range=given), (GREYS * 5.0).clip(0, 255))


def test_the_scale_doesnt_depend_on_the_order_or_the_names(tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "SAMPLE", 3)
    images = [GREYS[0] * np.float32(20 + n) - 7 for n in range(12)]
    scales = {find_scale(saved(tmp_path, images[n:] + images[:n]))[0] for n in (0, 3, 7)}
    assert len(scales) == 1 and scales.pop().windows


@given(st.integers(-9, 9), st.floats(-1000, 1000))
def test_any_units_keep_the_order_of_values_and_a_quarter_of_the_contrast(exponent, offset):
    result = shown((GREYS + offset) * 10.0**exponent)
    assert (np.diff(result.ravel()[GREYS.argsort(axis=None)]) >= 0).all()
    assert np.ptp(result) >= 63


def test_a_stored_scale_reads_one_dark_image_as_its_set_would():
    scale = PixelScale.model_validate_json(find_scale(in_bits(GREYS))[0].model_dump_json())
    np.testing.assert_array_equal(as_image(in_bits(GREYS[3]), scale), GREYS[3])


@pytest.mark.parametrize(
    ("set_bits", "new_bits", "doubt"), [(12, 16, "far outside"), (16, 12, "almost black")]
)
def test_images_on_another_scale_are_named_and_can_be_given_theirs(set_bits, new_bits, doubt):
    scale, doubts = find_scale(in_bits(GREYS, set_bits))[0], ScaleWarnings()
    for name, bits in {"usual": set_bits, "odd": new_bits, "odd too": new_bits}.items():
        doubts.watch(name, as_image(in_bits(GREYS[0], bits), scale))
    [note] = doubts.notes()
    assert note.startswith("odd, like 1 other image,") and doubt in note and "--pixel-range" in note
    told = scale.overridden(ScaleOptions.of(pixel_range=(0, 2**new_bits - 1)))
    np.testing.assert_array_equal(as_image(in_bits(GREYS[0], new_bits), told), GREYS[0])


@pytest.mark.parametrize(("bits", "doubt"), [(12, "is almost black"), (14, "is dark"), (16, "")])
def test_fewer_than_16_bits_after_an_8_bit_set_are_doubted(bits, doubt):
    found = warning_of(as_image(in_bits(GREYS[0], bits), find_scale(GREYS)[0]))
    assert found.partition(" when")[0] == doubt


def test_other_channels_than_the_sets_are_refused():
    with pytest.raises(UnreadableImage, match="5 channels, and the other images have 7"):
        as_image(BANDS[0, ..., :5], find_scale(BANDS)[0])
    with pytest.raises(InputError, match="channel 8, but the images have 7 channels"):
        find_scale(BANDS, ScaleOptions.of("8"))


@pytest.mark.parametrize("channels", ["", "0", "red", "3-1", "1.5", "1-99999999", [], -1])
def test_bad_channels_are_refused_with_an_example(channels):
    with pytest.raises(InputError, match=r"--channels can't be.*4,3,2"):
        ScaleOptions.of(channels=channels)


@pytest.mark.parametrize("pixel_range", ["", "4095", "5,5", "9,1", "0,inf", "nan,1", "0,1,2", "a,b"])
def test_a_bad_range_is_refused_with_an_example(pixel_range):
    with pytest.raises(InputError, match=r"--pixel-range can't be.*0,4095"):
        ScaleOptions.of(pixel_range=pixel_range)


def test_damaged_scientific_files_are_read_or_named(tmp_path):
    random, refused = np.random.RandomState(0), 0
    for form in COLOUR_FORMS.values():
        [path] = saved(tmp_path, COLOURS[:1], form)
        whole = path.read_bytes()
        path.write_bytes(whole[: len(whole) // 3])
        with pytest.raises(UnreadableImage, match=path.name):
            shown([path])
        for _ in range(12):
            damaged = np.frombuffer(whole, np.uint8).copy()
            damaged[random.randint(0, 250, 2)] = random.randint(0, 256, 2)
            path.write_bytes(damaged.tobytes())
            try:
                shown([path])
            except UnreadableImage:
                refused += 1
    assert refused


# Through `data add`


def added(lab, root, images, form, **options):
    for label in range(2):
        (root / str(label)).mkdir(parents=True)
        saved(root / str(label), images[label::2], form)
    return lab.data.add(root, root.name, **options)


def test_an_imported_set_is_its_twin_and_says_how(lab, tmp_path):
    twin = added(lab, tmp_path / "twin", COLOURS, pillow(".png", np.asarray))
    bands = added(lab, tmp_path / "bands", BANDS, BAND_FORMS["ImageJ"], channels=[1, 2, 3])
    np.savez(tmp_path / "pack.npz", images=in_bits(COLOURS), labels=[0, 1, 0, 1])
    pack = lab.data.add(tmp_path / "pack.npz", "pack")
    assert twin.dataset.info.content == bands.dataset.info.content == pack.dataset.info.content
    assert "0 to 4,095 is read as black to white" in " ".join(pack.report.notes)


def test_published_networks_see_the_scaled_images(lab, home, tmp_path):
    large = GREYS.repeat(4, 1).repeat(4, 2)
    added(lab, tmp_path / "deep", large, GREY_FORMS["12-bit PNG"])
    [view] = home.rglob(larger.LARGER_FILE)
    with larger.open_view(view.parent, larger.view_hash(view.parent)) as picture:
        assert {picture(n).tobytes() for n in range(4)} == {image.tobytes() for image in large}


RELEASED_HASHES = {
    "colour": (COLOURS, pillow(".png", np.asarray), "c014b394e99f44fe8a37f580f5725e70"),
    "dark": (GREYS // 9, pillow(".png", np.asarray), "a622ef27f9d5ae4bd2ee870c397e851b"),
    "translucent": (BANDS[..., :4], pillow(".png", np.asarray), "6e21f4e31f5dfa06275f0d0fe36a49f7"),
    "premultiplied": (
        BANDS[..., :4],
        tiff(photometric="rgb", extrasamples=[1]),
        "97bf2cef9072cba5ba5888475f137f58",
    ),
    "document": (BANDS, tiff(first, metadata=None, description="scan"), "49ca634863c418eafe1507bb102a4172"),
    "16-bit": (in_bits(COLOURS, 16) // 7 * 7, tiff(photometric="rgb"), "4338fc26f9e364de9753917ffe519375"),
}


@pytest.mark.parametrize("name", RELEASED_HASHES)
def test_an_ordinary_set_has_the_hash_that_the_first_release_gave(lab, tmp_path, name):
    images, form, content = RELEASED_HASHES[name]
    assert added(lab, tmp_path / name, images, form).dataset.info.content == content


def notes_on(run, scale):
    doubts = ScaleWarnings()
    for image in run:
        doubts.watch("new", as_image(image, scale))
    return doubts.notes()


RAMPS = np.stack([np.linspace(0, 255 - n, 256).reshape(16, 16) for n in range(6)]).astype(np.uint16)


@pytest.mark.parametrize(
    ("examples", "run", "said"),
    [
        (RAMPS * 16, RAMPS * 4, "Only 25% of the range is used by 6 images when 0 to 4,095"),
        (RAMPS * 16, RAMPS + 2000, "Only 6%"),
        (RAMPS / 255, RAMPS / 1023, "Only 25%"),
        (RAMPS.astype(np.uint8), RAMPS[:1] * 4 + 32768, "the examples had 8 bits"),
        (RAMPS.astype(np.uint8), RAMPS * 128, "the examples had 8 bits"),
    ],
)
def test_a_run_in_a_narrow_part_of_the_range_is_doubted(examples, run, said):
    [note] = notes_on(run, find_scale(examples)[0])
    assert said in note and "--pixel-range" in note
    told = ScaleOptions.of(pixel_range=(run.min(), run.max()))
    assert not notes_on(run, find_scale(examples)[0].overridden(told))


@pytest.mark.parametrize(
    ("examples", "pixel_range", "run"),
    [
        (RAMPS * 16, None, RAMPS[:2] * 4),
        (RAMPS * 16, None, [*RAMPS * 4, RAMPS[0] * 16]),
        (RAMPS * 4, "0,4095", RAMPS * 4),
        (RAMPS.astype(np.uint8), None, RAMPS * 257),
        (RAMPS.astype(np.uint8), None, RAMPS / 255),
        (RAMPS.astype(np.uint8), None, RAMPS.astype(np.uint8) // 4),
    ],
)
def test_a_few_dark_images_or_ones_like_the_examples_are_not_doubted(examples, pixel_range, run):
    assert not notes_on(run, find_scale(examples, ScaleOptions.of(pixel_range=pixel_range))[0])
