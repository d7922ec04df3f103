"""An image's values as they were measured, and how they look under a Scale."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fsl_tui.core.datasets import limits
from fsl_tui.core.errors import InputError
from fsl_tui.core.images.appearance import as_viewed
from fsl_tui.core.images.doubts import CORRECTED, DOUBT, SCALED, SPREAD, Spread
from fsl_tui.core.images.scale import Scale, Values, Window, span
from fsl_tui.core.quantities import count

WHITE_OF_16_BITS = 65535
TOO_LARGE = f"it has over {limits.MAX_PIXELS:,} pixels, the limit"
_ALMOST_BLACK = 16  # of 255; 12-bit values in a 16-bit range reach this
_RUN = 5  # images
_NOT_CORRECTED = (
    "has a colour profile or a pale drawing on a transparent ground. The release that made this model or "
    "dataset ignored those, so they are still ignored. To correct them, `fit` again or `data add --replace`"
)


@dataclass(frozen=True)
class Raster:
    values: NDArray[Any]  # (height, width, channels)
    white: int  # of its type
    colour: bool = False  # its channels are red, green and blue, and so share one range
    alpha: bool = False  # its last channel is said to be opacity
    inverted: bool = False  # low values are white
    transparent: Any = None  # the value of pixels that are
    no_data: float | None = None  # as its file declares
    high_byte: bool = False  # 16-bit colour files lose their low byte, and datasets' hashes rest on that
    planes: int = 1  # of its file, which are depths, times or pages. This is the first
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
        """With NaN where there is no measurement."""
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
    if values.dtype.kind not in "fbiu":
        raise InputError(f"it holds {values.dtype} values, and must hold real numbers")
    values = channels_last(values * np.uint8(255) if values.dtype.kind == "b" else values)
    white = 1 if values.dtype.kind == "f" else WHITE_OF_16_BITS if values.dtype.name == "uint16" else 255
    check_size(*values.shape)
    return Raster(values, white, colour=values.shape[-1] in (3, 4), alpha=values.shape[-1] == 4)


def channels_last(values: NDArray[Any]) -> NDArray[Any]:
    """Channels come last in numpy and first in PyTorch. They are the odd side, or else the shortest."""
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


def check_size(height: int, width: int, channels: int) -> None:
    if height * width > limits.MAX_PIXELS:
        raise InputError(TOO_LARGE)
    if channels > limits.MAX_CHANNELS or height * width * channels > limits.MAX_VALUES:
        raise InputError(
            f"it has {channels:,} channels of {width:,} × {height:,} pixels. The limits are "
            f"{limits.MAX_CHANNELS:,} channels and {limits.MAX_VALUES:,} values in all"
        )


def picked(raster: Raster, scale: Scale) -> list[int]:
    """The indices of the channels that are read."""
    own = list(range(raster.channel_count))
    wanted = [channel - 1 for channel in scale.channels]
    if not wanted:
        return own[:3] if raster.colour else own
    if len(own) == 1 and (len(wanted) == 1 or (scale.channel_count, wanted) == (3, [0, 1, 2])):
        return own  # the one channel, saved alone; or grey among colour
    has = f"it has {count(len(own), 'channel')}"
    if scale.channel_count not in (None, len(own), raster.values.shape[-1]):
        raise InputError(f"{has}, and the other images have {scale.channel_count}. Choose with --channels")
    if max(wanted) >= raster.values.shape[-1]:
        raise InputError(f"{has}, so there is no channel {max(wanted) + 1}")
    return wanted


def rendered(raster: Raster, scale: Scale, profile: bytes | None = None) -> Image.Image:
    """Return it in mode L or RGB. Its `info[DOUBT]` says why the scale may not suit it, or is empty.

    The colour profile applies to pictures, and not to chosen channels, stretched values or deep grey.
    """
    indices = picked(raster, scale)
    window = _window(raster, indices, scale)
    ranges = window.ranges if len(window.ranges) == len(indices) else (window.overall,) * len(indices)
    planes = [_bytes(raster, index, *one) for index, one in zip(indices, ranges, strict=True)]
    doubt = _doubt(raster, indices, planes, window, scale)
    image = _merged([255 - plane for plane in planes] if raster.inverted else planes)
    if (opacity := _opacity(raster, scale)) is not None:
        image.putalpha(Image.fromarray(opacity))
    is_picture = raster.is_grey_or_colour and (raster.colour or raster.kind is Values.BYTES)
    unchanged = not scale.channels and raster.kind is not Values.FLOATS and set(ranges) == {(0, raster.white)}
    image = flattened(image, scale, profile if is_picture and unchanged else None)
    image.info |= {SCALED: True, DOUBT: doubt or image.info.get(DOUBT, "")}
    if raster.kind is not Values.BYTES:
        image.info[SPREAD] = _spread(planes, window, scale)
    return image


def flattened(image: Image.Image, scale: Scale, profile: bytes | None) -> Image.Image:
    """Return an 8-bit image of any mode as L or RGB, corrected if the scale says so."""
    if (viewed := as_viewed(image, profile)) is image:
        return on_white(image)
    flat = on_white(viewed if scale.viewed else image)
    flat.info |= {CORRECTED: True} if scale.viewed else {DOUBT: _NOT_CORRECTED}
    return flat


def on_white(image: Image.Image) -> Image.Image:
    """Return an 8-bit image of any mode as L or RGB, with white where it is transparent."""
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def _window(raster: Raster, indices: list[int], scale: Scale) -> Window:
    """A kind of values that the set doesn't have is read only where its range is beyond doubt."""
    if own := scale.window(raster.kind):
        return own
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


def _bytes(raster: Raster, index: int, black: float, white: float) -> NDArray[np.uint8]:
    if raster.kind is Values.BYTES and (black, white) == (0, 255):
        return raster.values[..., index]
    if raster.high_byte and (black, white) == (0, WHITE_OF_16_BITS):
        return np.asarray(raster.values[..., index] >> 8, np.uint8)
    values = raster.channel(index)
    with np.errstate(over="ignore", invalid="ignore"):
        values -= black
        values *= 255 / (white - black)
    return np.asarray(np.rint(np.nan_to_num(values.clip(0, 255), copy=False)), np.uint8)


def _merged(planes: list[NDArray[np.uint8]]) -> Image.Image:
    """Two channels are red and green. Of more than three, each colour is the mean of a third."""
    if len(planes) == 1:
        return Image.fromarray(planes[0])
    if len(planes) == 2:
        planes = [*planes, np.zeros_like(planes[0])]
    if len(planes) > 3:
        thirds = np.array_split(np.stack(planes), 3)
        planes = [np.rint(third.mean(axis=0, dtype=np.float32)).astype(np.uint8) for third in thirds]
    return Image.fromarray(np.dstack(planes))


def _opacity(raster: Raster, scale: Scale) -> NDArray[np.uint8] | None:
    if raster.transparent is not None:
        return np.asarray((raster.values != raster.transparent).any(axis=-1) * np.uint8(255))
    if not raster.alpha or scale.channels:  # chosen channels are data, whatever the file calls the last
        return None
    return _bytes(raster, raster.channel_count, 0, raster.white)


def _is_whole(window: Window) -> bool:
    """From 0 to 1 or to the end of a bit depth, as a conversion to 8 bits would take it."""
    return all(black == 0 and math.log2(white + 1).is_integer() for black, white in window.ranges)


def _spread(planes: list[NDArray[np.uint8]], window: Window, scale: Scale) -> Spread:
    """Two bits fewer leave a quarter of the range. 16 bits after 8 are on a guessed scale, so need more."""
    low, high = int(min(map(np.min, planes))), int(max(map(np.max, planes)))
    doubt = f"when {span(*window.overall)} is read as black to white"
    remedy = "If these are stored on another scale, give that with --pixel-range"
    if scale.surveyed and not scale.windows and window.overall[1] == WHITE_OF_16_BITS:
        return Spread(low, high, 255 * 2 / 3, 1, f"of 16 bits {doubt}, and the examples had 8 bits. {remedy}")
    return Spread(low, high, 255 * scale.used / 3, _RUN, f"{doubt}. {remedy}")


def _doubt(
    raster: Raster, indices: list[int], planes: list[NDArray[np.uint8]], window: Window, scale: Scale
) -> str:
    if not scale.channels and not raster.is_grey_or_colour:
        return f"has {raster.channel_count} channels, unlike the other images. --channels chooses among them"
    if raster.kind is Values.BYTES:
        stretched = [one for one in scale.windows if not _is_whole(one)]
        if not stretched or scale.window(Values.BYTES):
            return ""
        return (
            f"has 8 bits and is read as it is, while the other images were stretched from "
            f"{span(*stretched[0].overall)}. It may look unlike them"
        )
    remedy = "If it was stored on another scale, give that with --pixel-range"
    black, white = window.overall
    step = max(1, min(raster.values.shape[:2]) // 64)
    some = raster.values[::step, ::step, indices].astype(float)
    some = some[np.isfinite(some) & ~np.isin(some, [*window.no_data, raster.no_data or black])]
    margin = (white - black) / 2
    if some.size and ((some < black - margin) | (some > white + margin)).mean() > 0.1:
        return f"has many values far outside {span(black, white)}, which are cut off. {remedy}"
    brightest = max(plane.max() for plane in planes)
    if scale.surveyed and not scale.windows and white > 255 and _ALMOST_BLACK < brightest <= 64:
        return f"is dark when {span(black, white)} is read as black to white. {remedy}"  # such as 14 bits
    if brightest <= _ALMOST_BLACK:
        return f"is almost black when {span(black, white)} is read as black to white. {remedy}"
    return ""
