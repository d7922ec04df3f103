"""The values in files that Pillow reads in part or not at all: 16-bit colour, and most scientific TIFFs.

ImageJ and OME files say which pages are channels. Unnamed pages count as channels when all files have the
same number, up to 16, and either have more than 8 bits or were saved as one array by tifffile. Otherwise the
first page is read, and `--channels` chooses others.

Many programs call any fourth channel of a TIFF "alpha". It is read as transparency when most pixels are fully
opaque or fully clear, and otherwise as data. `--channels 1-3` leaves it out.
"""

import logging
import math
from dataclasses import replace
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from fsl_tui.core.errors import InputError
from fsl_tui.core.images.raster import WHITE_OF_16_BITS, Raster, check_size

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

_TAG = ExifTags.Base
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE = 0, 1, 2, 3  # a TIFF's PhotometricInterpretation
_PREMULTIPLIED, _ALPHA = 1, 2  # its ExtraSamples
_GDAL_NO_DATA, _ZEISS_LSM = 42113, 34412  # tags
# tifffile's letters for axes: channels, wavelengths and samples; and pages of which the file says nothing.
_CHANNEL_AXES, _UNNAMED_AXES = "CES", "QI"
_MOST_UNNAMED_CHANNELS = 16

# Both log what they find odd in a file, which Python would print. What matters is raised.
for _library in ("tifffile", "imagecodecs", "PIL"):
    logging.getLogger(_library).addHandler(logging.NullHandler())


def read_raster(file: IO[bytes], image: Any, pages_are_channels: bool) -> Raster | None:
    """None if Pillow's reading is whole. `image` is the file as Pillow opened it, if it could."""
    if image is None:
        return _tiff(file, pages_are_channels) if is_tiff(file) else None
    if image.format == "TIFF":
        return None if _is_plain_tiff(image, pages_are_channels) else _tiff(file, pages_are_channels)
    if image.format == "PNG" and image.mode[0] != "I" and image.tile[0].args.endswith(";16B"):
        return _png(file, image)
    if image.format == "PPM" and image.mode == "RGB" and image.tile[0].args[-1] == WHITE_OF_16_BITS:
        return _ppm(file, image) if image.tile[0].codec_name == "ppm" else None
    return None


def raster_of_image(image: Image.Image) -> Raster:
    if image.mode[0] in "IF":
        return Raster(
            np.asarray(image)[..., None],
            white=1 if image.mode == "F" else WHITE_OF_16_BITS,
            # Pillow inverts such a TIFF at 8 bits only.
            inverted=image.mode.startswith("I;16")
            and image.getexif().get(_TAG.PhotometricInterpretation) == _WHITE_IS_ZERO,
            transparent=image.info.get("transparency"),
        )
    colour, alpha = image.mode not in ("1", "L", "LA"), image.has_transparency_data
    mode = ("RGB" if colour else "L") + "A" * alpha
    return Raster(np.atleast_3d(np.asarray(image.convert(mode))), 255, colour, alpha)


def is_tiff(file: IO[bytes]) -> bool:
    file.seek(0)
    signature = file.read(4)
    file.seek(0)
    return signature in _TIFF_SIGNATURES


def may_hide_a_band(tiff: Any) -> bool:
    """Libraries call any fourth band alpha, but never premultiplied."""
    return tiff.mode == "RGBA" and _PREMULTIPLIED not in tiff.tag_v2.get(_TAG.ExtraSamples, ())


def _is_plain_tiff(image: Any, pages_are_channels: bool) -> bool:
    tags = image.tag_v2
    photometric = tags.get(_TAG.PhotometricInterpretation)
    of_imagej = "\nchannels=" in str(tags.get(_TAG.ImageDescription))  # it may list only one page
    if of_imagej and photometric == _PALETTE and image.is_animated:
        return False  # the palette only tints a channel
    if photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB):
        return True  # a palette, inks or YCbCr: a picture, not measurements
    bits = max(tags.get(_TAG.BitsPerSample, (1,)))
    if bits < 8 or _PREMULTIPLIED in tags.get(_TAG.ExtraSamples, ()):
        return True
    described = _TAG.ImageDescription in tags or _ZEISS_LSM in tags
    return (
        bits == 8
        and set(tags.get(_TAG.SampleFormat, ())) <= {1}
        and tags.get(_TAG.SamplesPerPixel, 1) == len(image.getbands())
        and not (image.is_animated and (described or pages_are_channels))
        and not of_imagej
    )


def _tiff(file: IO[bytes], pages_are_channels: bool) -> Raster:
    with _opened(file) as tiff:
        series = tiff.series[0]
        if series.kind != "imagej" and _is_cut_short(tiff):  # tifffile would give the pages that it finds
            raise InputError("it is damaged (some of its pages are missing)")
        page: Any = series.keyframe
        values, planes = _first_plane(series, page, pages_are_channels)
        orientation, no_data = (page.tags.valueof(tag) for tag in (_TAG.Orientation, _GDAL_NO_DATA))
        planes += sum(map(len, tiff.series[1:]))
    samples = values.shape[-1] == page.samplesperpixel
    values = values * np.uint8(255) if values.dtype.kind == "b" else values
    if values.dtype.kind not in "fiu":
        raise InputError(f"it holds {values.dtype} values, and must hold real numbers")
    colour = samples and page.photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO) and values.shape[-1] >= 3
    return Raster(
        _turned(values, orientation),
        white=1 if values.dtype.kind == "f" else 255 if values.itemsize == 1 else WHITE_OF_16_BITS,
        colour=colour,
        alpha=samples and tuple(page.extrasamples) in ((_ALPHA,), (_PREMULTIPLIED,)),
        inverted=page.photometric == _WHITE_IS_ZERO,
        no_data=None if no_data is None else float(no_data),
        high_byte=colour and values.dtype == np.uint16,
        planes=planes,
        maybe_channels=series.axes in ("QYX", "IYX")
        and 1 < planes <= _MOST_UNNAMED_CHANNELS
        and (series.kind == "shaped" or values.dtype != np.uint8),
    )


def _opened(file: IO[bytes]) -> Any:
    from tifffile import TiffFile

    file.seek(0)
    # An OME-TIFF may name other files as parts of itself, and only this one is read.
    tiff = TiffFile(file, _multifile=False)
    if tiff.is_shaped and len(tiff.series) > 1 and tiff.series[0].axes == "YX":  # written a page at a time
        file.seek(0)
        return TiffFile(file, _multifile=False, is_shaped=False)
    return tiff


def _is_cut_short(tiff: Any) -> bool:
    """Its last page points to another, beyond the end of the file."""
    file, form = tiff.filehandle, tiff.tiff
    file.seek(tiff.pages.next_page_offset)
    return int.from_bytes(file.read(form.offsetsize), "little" if form.byteorder == "<" else "big") >= int(
        file.size
    )


def _first_plane(series: Any, page: Any, pages_are_channels: bool) -> tuple[NDArray[Any], int]:
    """Its values as (height, width, channels), and how many such planes the series has."""
    axes, shape = series.axes, series.shape
    if axes == "QYX" and _ends_in_channels(*shape):
        check_size(*shape)
        return series.asarray(), 1
    wanted = _CHANNEL_AXES
    if pages_are_channels and not set(axes) & set(wanted):
        wanted = _UNNAMED_AXES
    kept = [axis in wanted + "YX" for axis in axes]
    sides = [side if keep else 1 for side, keep in zip(shape, kept, strict=True)]
    height, width = page.imagelength, page.imagewidth
    check_size(height, width, math.prod(sides) // (height * width))
    if len(series) * page.size == series.size and page.imagedepth == 1:
        leading = next(n for n in range(len(shape) + 1) if math.prod(shape[n:]) == page.size)
        numbers = np.arange(len(series)).reshape(shape[:leading])[tuple(map(slice, sides[:leading]))]
        values = np.stack([series[int(number)].asarray(maxworkers=1) for number in numbers.flat])
        values = values.reshape(*numbers.shape, *shape[leading:])
    else:
        check_size(height, width, series.size // (height * width))
        values = series.asarray()
    values = np.moveaxis(values[tuple(map(slice, sides))], [axes.index("Y"), axes.index("X")], [0, 1])
    return values.reshape(height, width, -1), series.size // values.size


def _ends_in_channels(pages: int, rows: int, columns: int) -> bool:
    """Unless told otherwise, tifffile stores an array of height x width x channels as a page for each row."""
    return columns < min(pages, rows) and (columns <= _MOST_UNNAMED_CHANNELS or pages == rows)


def _png(file: IO[bytes], image: "ImageFile") -> Raster:
    from imagecodecs import png_decode

    file.seek(0)
    values = png_decode(file.read())
    channels = values.shape[-1]
    raster = Raster(values, WHITE_OF_16_BITS, colour=channels > 2, alpha=channels != 3, high_byte=True)
    return replace(raster, values=_turned(values, image.getexif().get(_TAG.Orientation)))


def _ppm(file: IO[bytes], image: "ImageFile") -> Raster:
    file.seek(image.tile[0].offset)
    values = np.frombuffer(file.read(), ">u2", count=image.height * image.width * 3)
    return Raster(values.reshape(image.height, image.width, 3), WHITE_OF_16_BITS, colour=True)


def _turned(values: NDArray[Any], orientation: int | None) -> NDArray[Any]:
    """Upright, given EXIF's number for how it is stored."""
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(0, 1)
    return values[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
