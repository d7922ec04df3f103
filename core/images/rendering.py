"""Turn an image's measured values into 8-bit grey or colour, under its set's scale."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fsl_tui.core.errors import InputError
from fsl_tui.core.images.appearance import as_viewed
from fsl_tui.core.images.raster import WHITE_OF_16_BITS, Raster
from fsl_tui.core.images.scale import PixelScale, Values, Window, span
from fsl_tui.core.images.scale_warnings import SPREAD, WARNING, find_spread, find_warning
from fsl_tui.core.quantities import count

# Keys of an image's `info`.
SCALED = "fsl_tui.scaled"  # a scale's ranges or channels have changed it
CORRECTED = "fsl_tui.corrected"  # its colours were converted, or its pale drawing darkened

_NOT_CORRECTED = (
    "has a colour profile or a pale drawing on a transparent ground. The release that made this model or "
    "dataset ignored those, so they are still ignored. To correct them, `fit` again or `data add --replace`"
)


def rendered(raster: Raster, scale: PixelScale, profile: bytes | None = None) -> Image.Image:
    """Return the raster in mode L or RGB. Its `info[WARNING]` says why the scale may not suit it.

    The colour profile applies to pictures, and not to chosen channels, stretched values or deep grey.
    """
    indices = _channel_indices(raster, scale)
    window = _choose_window(raster, indices, scale)
    ranges = window.ranges if len(window.ranges) == len(indices) else (window.overall,) * len(indices)
    planes = [_to_bytes(raster, index, *limits) for index, limits in zip(indices, ranges, strict=True)]
    warning = find_warning(raster, indices, planes, window, scale)
    image = _merge_planes([255 - plane for plane in planes] if raster.inverted else planes)
    if (opacity := _opacity(raster, scale)) is not None:
        image.putalpha(Image.fromarray(opacity))
    is_picture = raster.is_grey_or_colour and (raster.colour or raster.kind is Values.BYTES)
    unchanged = not scale.channels and raster.kind is not Values.FLOATS and set(ranges) == {(0, raster.white)}
    image = flattened(image, scale, profile if is_picture and unchanged else None)
    image.info |= {SCALED: True, WARNING: warning or image.info.get(WARNING, "")}
    if raster.kind is not Values.BYTES:
        image.info[SPREAD] = find_spread(planes, window, scale)
    return image


def flattened(image: Image.Image, scale: PixelScale, profile: bytes | None) -> Image.Image:
    """Return an 8-bit image of any mode as L or RGB, corrected if the scale says so."""
    if (viewed := as_viewed(image, profile)) is image:
        return on_white(image)
    flat = on_white(viewed if scale.viewed else image)
    flat.info |= {CORRECTED: True} if scale.viewed else {WARNING: _NOT_CORRECTED}
    return flat


def on_white(image: Image.Image) -> Image.Image:
    """Return an 8-bit image of any mode as L or RGB, with white where it is transparent."""
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def _channel_indices(raster: Raster, scale: PixelScale) -> list[int]:
    """Return the indices of the channels that are read."""
    available = list(range(raster.channel_count))
    wanted = [channel - 1 for channel in scale.channels]
    if not wanted:
        return available[:3] if raster.colour else available
    if len(available) == 1 and (len(wanted) == 1 or (scale.channel_count, wanted) == (3, [0, 1, 2])):
        return available  # the one channel, saved alone; or grey among colour
    has = f"it has {count(len(available), 'channel')}"
    if scale.channel_count not in (None, len(available), raster.values.shape[-1]):
        raise InputError(f"{has}, and the other images have {scale.channel_count}. Choose with --channels")
    if max(wanted) >= raster.values.shape[-1]:
        raise InputError(f"{has}, so there is no channel {max(wanted) + 1}")
    return wanted


def _choose_window(raster: Raster, indices: list[int], scale: PixelScale) -> Window:
    """Return the scale's window for the raster's kind of values.

    A kind that the set doesn't have is read only if its range is certain.
    """
    if known := scale.window(raster.kind):
        return known
    whole = Window(values=raster.kind, ranges=((0, raster.white),))
    if raster.kind is Values.BYTES:
        return whole
    if not scale.surveyed and not np.isfinite(raster.values).all():
        raise InputError(
            "it has NaN or infinite values. Give the values of black and white with --pixel-range"
        )
    low, high = _extremes(raster, indices)
    fits = 0 <= low <= high <= raster.white
    if fits and (raster.white == 1 or not scale.surveyed):
        return whole
    for other in scale.windows:  # the same measurements in another type, as after `astype`
        if other.values is not Values.BYTES and all(white - black > 2 for black, white in other.ranges):
            return other
    if fits and (raster.white == 255 or high > raster.white / 4 or not scale.windows):
        return whole
    unlike = "unlike those of the other images" if scale.surveyed else f"outside {span(0, raster.white)}"
    raise InputError(
        f"its {raster.kind} values run from {span(low, high)}, {unlike}. "
        "Give the values of black and white with --pixel-range"
    )


def _extremes(raster: Raster, indices: list[int]) -> tuple[float, float]:
    finite = [values[np.isfinite(values)] for values in map(raster.channel, indices)]
    if not (finite := [values for values in finite if values.size]):
        raise InputError("it holds no value but NaN or its mark for missing data")
    return float(min(map(np.min, finite))), float(max(map(np.max, finite)))


def _to_bytes(raster: Raster, index: int, black: float, white: float) -> NDArray[np.uint8]:
    if raster.kind is Values.BYTES and (black, white) == (0, 255):
        return raster.values[..., index]
    if raster.high_byte and (black, white) == (0, WHITE_OF_16_BITS):
        return np.asarray(raster.values[..., index] >> 8, np.uint8)
    values = raster.channel(index)
    with np.errstate(over="ignore", invalid="ignore"):
        values -= black
        values *= 255 / (white - black)
    return np.asarray(np.rint(np.nan_to_num(values.clip(0, 255), copy=False)), np.uint8)


def _merge_planes(planes: list[NDArray[np.uint8]]) -> Image.Image:
    """Merge the channels. Two are red and green. Of more than three, each colour averages a third."""
    if len(planes) == 1:
        return Image.fromarray(planes[0])
    if len(planes) == 2:
        planes = [*planes, np.zeros_like(planes[0])]
    if len(planes) > 3:
        thirds = np.array_split(np.stack(planes), 3)
        planes = [np.rint(third.mean(axis=0, dtype=np.float32)).astype(np.uint8) for third in thirds]
    return Image.fromarray(np.dstack(planes))


def _opacity(raster: Raster, scale: PixelScale) -> NDArray[np.uint8] | None:
    if raster.transparent is not None:
        return np.asarray((raster.values != raster.transparent).any(axis=-1) * np.uint8(255))
    if not raster.alpha or scale.channels:  # chosen channels are data, whatever the file calls the last
        return None
    return _to_bytes(raster, raster.channel_count, 0, raster.white)
