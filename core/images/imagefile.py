"""Open an image file as it looks in a viewer. Every image that a user brings comes through here.

PNG, JPEG, TIFF, BMP, WebP, GIF, PPM, AVIF and HEIC files are read. DICOM, JPEG 2000, JPEG XL, SVG and camera
raw files are reported as unreadable.

Every image becomes 8-bit grey or colour, upright by its EXIF orientation. Colour profiles, such as an
iPhone's Display P3, are converted to sRGB, unless they are damaged. Measurements aren't converted: chosen
channels, stretched ranges, floating-point values, and grey of more than 8 bits. Transparency becomes white,
and a drawing that is too pale to show on white is darkened. NaN, and a GeoTIFF's mark for missing data,
become black. Of several frames, depths or times, only the first is read.

Datasets and models that were made before profiles were converted keep their way of reading, also when `data
add` is repeated. `data add --replace` and a new `fit` read the files afresh.
"""

import io
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from PIL import Image, ImageOps, UnidentifiedImageError

from fsl_tui.core.errors import InputError, OutOfMemory, special_kind
from fsl_tui.core.images import raster as rasters
from fsl_tui.core.images.appearance import profile_of
from fsl_tui.core.images.raster import Raster, is_deep, raster_of_array, raster_of_image
from fsl_tui.core.images.rendering import SCALED, WARNING, flattened, on_white, rendered
from fsl_tui.core.images.scale import PixelScale, Values

FORMAT_NAMES = "PNG, JPEG, TIFF, BMP, WebP, GIF, AVIF or HEIC"
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP", "GIF", "PPM", "AVIF")
ALWAYS_8_BIT = frozenset(".jpg .jpeg .jpe .jfif .bmp .webp .gif .pbm .avif .heic .heif .hif".split())  # noqa: SIM905
_NOT_READ = frozenset({".jxl", ".jp2", ".svg", ".dcm", ".dng", ".cr2", ".nef"})
# Pictures that can't be read count as images too, so that they are named rather than passed over.
IMAGE_SUFFIXES = ALWAYS_8_BIT | {".png", ".tif", ".tiff", ".pgm", ".ppm"} | _NOT_READ
UNSCALED = PixelScale(viewed=True)

# Pillow warns of odd metadata, which isn't used, and of sizes within our limit. A filter around each call
# would be neater, but images are opened in several threads and filters are global.
warnings.filterwarnings("ignore", module=r"PIL\.TiffImagePlugin")
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
_NO_MEMORY = re.compile("out of memory|cannot allocate memory|insufficient memory", re.IGNORECASE)

File = str | os.PathLike[str] | bytes  # its path, or its content


class UnreadableImage(InputError):
    def __init__(self, name: str, cause: str) -> None:
        super().__init__(name, cause)
        self.name, self.cause = name, cause

    def __str__(self) -> str:
        return f"Can't read {self.name}: {self.cause}."


def open_image(path: File, scale: PixelScale = UNSCALED) -> Image.Image:
    """Return a file's first frame at full resolution: upright, opaque, and in mode L or RGB."""
    with _reading(path) as file:
        image = _open_header(file)
        profile = profile_of(image) if image else None
        raster = rasters.read_raster(file, image, pages_are_channels=bool(scale.channels))
        if raster and (scale.surveyed or raster.is_grey_or_colour or image is None):
            return rendered(raster, scale, profile)
        if image is None:
            raise UnidentifiedImageError
        image = _to_8_bits(_upright(image), scale, profile)
        if raster:
            warning = f"has {raster.channel_count} channels, and not all are read. Use --channels"
            image.info |= {SCALED: True, WARNING: warning}
        return image


def as_image(given: Any, scale: PixelScale = UNSCALED) -> Image.Image:
    """Return an L or RGB image for a path, a file's bytes, a Pillow image or an array."""
    if isinstance(given, str | os.PathLike | bytes):
        return open_image(given, scale)
    try:
        if isinstance(given, Image.Image):
            profile = profile_of(given)
            return _to_8_bits(ImageOps.exif_transpose(given), scale, profile)
        return rendered(raster_of_array(given), scale)
    except InputError as error:
        raise UnreadableImage("an image", str(error)) from None


def as_raster(given: Any, by_channel: bool) -> Raster | None:
    """Return the measured values of what `as_image` takes, or None for an ordinary 8-bit image.

    An ordinary image isn't decoded, unless it is read `by_channel`.
    """
    if isinstance(given, Image.Image):
        return raster_of_image(given) if by_channel or is_deep(given) else None
    if not isinstance(given, str | os.PathLike | bytes):
        return raster_of_array(given)
    with _reading(given) as file:
        image = _open_header(file)
        if (raster := rasters.read_raster(file, image, pages_are_channels=by_channel)) or image is None:
            return raster
        pages = getattr(image, "n_frames", 1) if image.format == "TIFF" else 0
        if pages > 1 or (pages and rasters.may_hide_a_band(image)):
            return replace(raster_of_image(image), planes=pages)
        return as_raster(image, by_channel)


def read_image(file: IO[bytes]) -> Image.Image:
    """Read an 8-bit file of a dataset's second view, uncorrected as its job keys assume."""
    if (image := _open_header(file)) is None:
        raise UnidentifiedImageError
    return on_white(_upright(image))


def holds_image(path: Path) -> bool:
    """Tell by a file's first bytes whether it is an image, whatever its name."""
    try:
        with _reading(path) as file:
            return rasters.is_tiff(file) or _open_header(file) is not None
    except UnreadableImage:
        return False


def _to_8_bits(image: Image.Image, scale: PixelScale, profile: bytes | None) -> Image.Image:
    if is_deep(image) or scale.channels or scale.window(Values.BYTES):
        return rendered(raster_of_image(image), scale, profile)
    return flattened(image, scale, profile)


@contextmanager
def _reading(given: File) -> Iterator[IO[bytes]]:
    """Open the file, and turn any failure inside the block into UnreadableImage or OutOfMemory.

    Pillow gets the open file. Given a path, it maps an uncompressed TIFF, and garbles one that lies sideways.
    """
    path = given if isinstance(given, bytes) else Path(given)
    name = "an image given as bytes" if isinstance(path, bytes) else str(path)
    try:
        if isinstance(path, Path) and (kind := special_kind(path)):  # opening a pipe would wait for ever
            raise InputError(f"it is {kind}, not a regular file")
        with io.BytesIO(path) if isinstance(path, bytes) else path.open("rb") as file:
            yield file
    except Exception as error:  # the decoders raise a dozen kinds on damaged files
        if isinstance(error, MemoryError) or _NO_MEMORY.match(getattr(error, "strerror", None) or str(error)):
            raise OutOfMemory.of(f"reading {name}") from error
        raise UnreadableImage(name, _explain(error, path)) from None


def _open_header(file: IO[bytes]) -> Image.Image | None:
    """Open an image without decoding it. Return None if Pillow doesn't know the format or kind of TIFF."""
    formats: tuple[str, ...] = _FORMATS
    if file.read(8)[4:] == b"ftyp":  # as AVIF and HEIC files begin
        from pi_heif import register_heif_opener

        register_heif_opener()
        formats += ("HEIF",)
    try:
        image = Image.open(file, formats=formats)
    except UnidentifiedImageError:
        return None
    if image.width * image.height > rasters.MAX_PIXELS:
        raise InputError(rasters.TOO_LARGE)
    return image


def _upright(image: Image.Image) -> Image.Image:
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    return image


def _explain(error: Exception, path: Path | bytes) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, Image.DecompressionBombError):
        return rasters.TOO_LARGE
    if isinstance(path, bytes):
        return f"it isn't a whole {FORMAT_NAMES} file"
    if isinstance(error, UnidentifiedImageError):
        if path.suffix.lower() in _NOT_READ:
            return f"{path.suffix.lower()} files aren't read, so convert it to PNG or JPEG"
        return f"it isn't a {FORMAT_NAMES} image" if path.stat().st_size else "it is empty"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    return f"it is damaged ({error})"
