"""Read an image's measured values from an array, or from a file that Pillow reads only in part.

ImageJ and OME files say which pages are channels. Unnamed pages count as channels when all files have the
same number, up to 16, and either have more than 8 bits or were saved as one array by tifffile. Otherwise the
first page is read, and `--channels` chooses others.

Many programs call any fourth channel of a TIFF "alpha". It is read as transparency when most pixels are fully
opaque or fully clear, and otherwise as data. `--channels 1-3` leaves it out.
"""

import logging
import math
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from fsl_tui.core.errors import InputError
from fsl_tui.core.images.scale import MAX_CHANNELS, Values

MAX_PIXELS = 175_000_000  # just under the size at which Pillow itself gives up
MAX_VALUES = 4 * MAX_PIXELS  # of all the channels of one image
WHITE_OF_16_BITS = 65535
TOO_LARGE = f"it has over {MAX_PIXELS:,} pixels, the limit"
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


@dataclass(frozen=True)
class Raster:
    """An image's values as they were measured, before any range is applied."""

    values: NDArray[Any]  # (height, width, channels)
    white: int  # the highest usual value of its type, such as 255
    colour: bool = False  # its channels are red, green and blue, and so share one range
    alpha: bool = False  # its last channel is said to be opacity
    inverted: bool = False  # low values are white
    transparent: Any = None  # the value that marks a transparent pixel
    no_data: float | None = None  # as its file declares
    high_byte: bool = False  # 16-bit colour files lose their low byte, and datasets' hashes rest on that
    planes: int = 1  # how many depths, times or pages its file has. These values are the first
    maybe_channels: bool = False  # those planes are a few unnamed layers of one array of measurements

    @property
    def kind(self) -> Values:
        if self.values.dtype == np.uint8:
            return Values.BYTES
        return Values.FLOATS if self.values.dtype.kind == "f" else Values.INTEGERS

    @property
    def channel_count(self) -> int:
        return int(self.values.shape[-1]) - self.alpha

    @property
    def is_grey_or_colour(self) -> bool:
        return self.channel_count == (3 if self.colour else 1)

    def channel(self, index: int) -> NDArray[np.floating[Any]]:
        """Return one channel as floats, with NaN where there is no measurement."""
        stored = self.values[..., index]
        values = stored.astype(np.result_type(stored.dtype, np.float32))
        if self.no_data is not None:
            values[values == self.no_data] = np.nan
        return values


def raster_of_array(given: Any) -> Raster:
    values = np.asarray(given)
    if not values.ndim:
        raise InputError(
            f"it is of type {type(given).__name__}, not a path, a Pillow image or an array of height x width"
        )
    values = channels_last(_as_numbers(values))
    white = 1 if values.dtype.kind == "f" else WHITE_OF_16_BITS if values.dtype.name == "uint16" else 255
    _check_size(*values.shape)
    return Raster(values, white, colour=values.shape[-1] in (3, 4), alpha=values.shape[-1] == 4)


def _as_numbers(values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype.kind not in "fbiu":
        raise InputError(f"it holds {values.dtype} values, and must hold real numbers")
    return values * np.uint8(255) if values.dtype.kind == "b" else values


def channels_last(values: NDArray[Any]) -> NDArray[Any]:
    """Return an array as (height, width, channels).

    Channels come last in numpy and first in PyTorch. They are the side that differs, or else the shortest.
    """
    if values.size and values.ndim == 2:
        return values[..., None]
    if values.size and values.ndim == 3:
        first, middle, last = values.shape
        if last in (1, 3, 4):
            return values
        if first in (1, 3) or first != middle == last or first < min(middle, last):
            return np.moveaxis(values, 0, -1)
        if last != middle == first or last < min(first, middle):
            return values
    raise InputError(f"it must be height x width, or height x width x channels, not {values.shape}")


def _check_size(height: int, width: int, channels: int) -> None:
    if height * width > MAX_PIXELS:
        raise InputError(TOO_LARGE)
    if channels > MAX_CHANNELS or height * width * channels > MAX_VALUES:
        raise InputError(
            f"it has {channels:,} channels of {width:,} × {height:,} pixels. The limits are "
            f"{MAX_CHANNELS:,} channels and {MAX_VALUES:,} values in all"
        )


def read_raster(file: IO[bytes], image: Any, pages_are_channels: bool) -> Raster | None:
    """Read 16-bit colour or a scientific TIFF. Return None if Pillow reads the whole file correctly.

    `image` is the file as Pillow opened it, or None if it couldn't.
    """
    if image is None:
        return _read_tiff(file, pages_are_channels) if is_tiff(file) else None
    if image.format == "TIFF":
        return None if _is_plain_tiff(image, pages_are_channels) else _read_tiff(file, pages_are_channels)
    if image.format == "PNG" and image.mode[0] != "I" and image.tile[0].args.endswith(";16B"):
        from imagecodecs import png_decode

        file.seek(0)
        values = _upright(png_decode(file.read()), image.getexif().get(_TAG.Orientation))
        channels = values.shape[-1]
        return Raster(values, WHITE_OF_16_BITS, colour=channels > 2, alpha=channels != 3, high_byte=True)
    is_colour_ppm = image.format == "PPM" and image.mode == "RGB" and image.tile[0].codec_name == "ppm"
    if is_colour_ppm and image.tile[0].args[-1] == WHITE_OF_16_BITS:
        file.seek(image.tile[0].offset)
        values = np.frombuffer(file.read(), ">u2", count=image.height * image.width * 3)
        return Raster(values.reshape(image.height, image.width, 3), WHITE_OF_16_BITS, colour=True)
    return None


def is_deep(image: Image.Image) -> bool:
    """Tell whether the image has more than 8 bits a value."""
    return image.mode[0] in "IF"


def raster_of_image(image: Image.Image) -> Raster:
    if is_deep(image):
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
    """Tell whether a TIFF's alpha may be data. Libraries call any fourth band alpha, if not premultiplied."""
    return tiff.mode == "RGBA" and _PREMULTIPLIED not in tiff.tag_v2.get(_TAG.ExtraSamples, ())


def _is_plain_tiff(image: Any, pages_are_channels: bool) -> bool:
    """Tell whether Pillow's reading of a TIFF loses nothing."""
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


def _read_tiff(file: IO[bytes], pages_are_channels: bool) -> Raster:
    with _open_tiff(file) as tiff:
        series = tiff.series[0]
        if series.kind != "imagej" and _is_cut_short(tiff):  # tifffile would give the pages that it finds
            raise InputError("it is damaged (some of its pages are missing)")
        page: Any = series.keyframe
        values, planes = _first_plane(series, page, pages_are_channels)
        orientation, no_data = (page.tags.valueof(tag) for tag in (_TAG.Orientation, _GDAL_NO_DATA))
        planes += sum(map(len, tiff.series[1:]))
    values, samples = _as_numbers(values), values.shape[-1] == page.samplesperpixel
    colour = samples and page.photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO) and values.shape[-1] >= 3
    return Raster(
        _upright(values, orientation),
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


def _open_tiff(file: IO[bytes]) -> Any:
    from tifffile import TiffFile

    file.seek(0)
    # An OME-TIFF may name other files as parts of itself, and only this one is read.
    tiff = TiffFile(file, _multifile=False)
    if tiff.is_shaped and len(tiff.series) > 1 and tiff.series[0].axes == "YX":  # written a page at a time
        file.seek(0)
        return TiffFile(file, _multifile=False, is_shaped=False)
    return tiff


def _is_cut_short(tiff: Any) -> bool:
    """Tell whether a TIFF's last page points to another beyond the end of the file."""
    file = tiff.filehandle
    file.seek(tiff.pages.next_page_offset)
    next_page = int.from_bytes(file.read(tiff.tiff.offsetsize), "little" if tiff.byteorder == "<" else "big")
    return next_page >= int(file.size)


def _first_plane(series: Any, page: Any, pages_are_channels: bool) -> tuple[NDArray[Any], int]:
    """Return the first plane as (height, width, channels), and how many planes the series has."""
    axes, shape = series.axes, series.shape
    if axes == "QYX" and _ends_in_channels(*shape):
        _check_size(*shape)
        return series.asarray(), 1
    wanted = _CHANNEL_AXES
    if pages_are_channels and not set(axes) & set(wanted):
        wanted = _UNNAMED_AXES
    kept = [axis in wanted + "YX" for axis in axes]
    sides = [side if keep else 1 for side, keep in zip(shape, kept, strict=True)]
    height, width = page.imagelength, page.imagewidth
    _check_size(height, width, math.prod(sides) // (height * width))
    if len(series) * page.size == series.size and page.imagedepth == 1:
        leading = next(n for n in range(len(shape) + 1) if math.prod(shape[n:]) == page.size)
        numbers = np.arange(len(series)).reshape(shape[:leading])[tuple(map(slice, sides[:leading]))]
        values = np.stack([series[int(number)].asarray(maxworkers=1) for number in numbers.flat])
        values = values.reshape(*numbers.shape, *shape[leading:])
    else:
        _check_size(height, width, series.size // (height * width))
        values = series.asarray()
    values = np.moveaxis(values[tuple(map(slice, sides))], [axes.index("Y"), axes.index("X")], [0, 1])
    return values.reshape(height, width, -1), series.size // values.size


def _ends_in_channels(pages: int, rows: int, columns: int) -> bool:
    """Tell whether a TIFF holds height x width x channels, which tifffile saves as a page for each row."""
    return columns < min(pages, rows) and (columns <= _MOST_UNNAMED_CHANNELS or pages == rows)


def _upright(values: NDArray[Any], orientation: int | None) -> NDArray[Any]:
    """Return the values upright, given their EXIF orientation."""
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(0, 1)
    return values[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
