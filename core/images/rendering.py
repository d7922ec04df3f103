"""Turn an image's measured values into 8-bit grey or colour, and note where the scale may not suit it.

A model reads new images with the range and channels of its examples, so an answer doesn't depend on the other
images in the folder. It refuses or warns about an image that has other channels, lies far outside the range,
or comes out almost black. It also warns when:

- five or more images with over 8 bits span less than a third of what the examples did, as 10-bit files do for
  a 12-bit model;
- 16-bit images for an 8-bit model span less than two thirds of their range.

The remedy is to give the `--pixel-range` or `--channels` of the new images.
"""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fsl_tui.core.errors import InputError
from fsl_tui.core.images.appearance import as_viewed
from fsl_tui.core.images.raster import WHITE_OF_16_BITS, Raster
from fsl_tui.core.images.scale import PixelScale, Values, Window, span
from fsl_tui.core.quantities import count

# Keys of an image's `info`.
SCALED = "fsl_tui.scaled"  # a scale's ranges or channels have changed it
CORRECTED = "fsl_tui.corrected"  # its colours were converted, or its pale drawing darkened
WARNING = "fsl_tui.warning"  # why the scale may not suit it
_SPREAD = "fsl_tui.spread"  # of images that had more than 8 bits

_ALMOST_BLACK = 16  # of 255; 12-bit values in a 16-bit range reach this
_FEWEST_TO_JUDGE = 5  # images
_GIVE_RANGE = "Give the values of black and white with --pixel-range"
_NOT_CORRECTED = (
    "has a colour profile or a pale drawing on a transparent ground. The release that made this model or "
    "dataset ignored those, so they are still ignored. To correct them, `fit` again or `data add --replace`"
)


def rendered(raster: Raster, scale: PixelScale, profile: bytes | None = None) -> Image.Image:
    """Return the raster in mode L or RGB.

    The colour profile applies to pictures, and not to chosen channels, stretched values or deep grey.
    """
    indices = _channel_indices(raster, scale)
    window = _choose_window(raster, indices, scale)
    ranges = window.ranges if len(window.ranges) == len(indices) else (window.overall,) * len(indices)
    planes = [_to_bytes(raster, index, *limits) for index, limits in zip(indices, ranges, strict=True)]
    image = _merge_planes([255 - plane for plane in planes] if raster.inverted else planes)
    if raster.transparent is not None:
        image.putalpha(Image.fromarray((raster.values != raster.transparent).any(axis=-1) * np.uint8(255)))
    elif raster.alpha and not scale.channels:  # chosen channels are data, whatever the file calls the last
        image.putalpha(Image.fromarray(_to_bytes(raster, raster.channel_count, 0, raster.white)))
    is_picture = raster.is_grey_or_colour and (raster.colour or raster.kind is Values.BYTES)
    unchanged = not scale.channels and raster.kind is not Values.FLOATS and set(ranges) == {(0, raster.white)}
    image = flattened(image, scale, profile if is_picture and unchanged else None)
    warning = _find_warning(raster, indices, planes, window, scale)
    image.info |= {SCALED: True, WARNING: warning or warning_of(image)}
    if raster.kind is not Values.BYTES:
        image.info[_SPREAD] = _find_spread(planes, window, scale)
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
        raise InputError(f"it has NaN or infinite values. {_GIVE_RANGE}")
    finite = [values[np.isfinite(values)] for values in map(raster.channel, indices)]
    if not (finite := [values for values in finite if values.size]):
        raise InputError("it holds no value but NaN or its mark for missing data")
    low, high = float(min(map(np.min, finite))), float(max(map(np.max, finite)))
    fits = 0 <= low <= high <= raster.white
    if fits and (raster.white == 1 or not scale.surveyed):
        return whole
    for other in scale.windows:  # the same measurements in another type, as after `astype`
        if other.values is not Values.BYTES and all(white - black > 2 for black, white in other.ranges):
            return other
    if fits and (raster.white == 255 or high > raster.white / 4 or not scale.windows):
        return whole
    unlike = "unlike those of the other images" if scale.surveyed else f"outside {span(0, raster.white)}"
    raise InputError(f"its {raster.kind} values run from {span(low, high)}, {unlike}. {_GIVE_RANGE}")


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


# Warnings


class _Spread(NamedTuple):
    """The values that some images span. One may be dark by nature, but many in a row are on another scale."""

    low: int  # of 255
    high: int
    least_width: float  # that `least_images` or more should span together
    least_images: int
    warning: str


def warning_of(image: Image.Image) -> str:
    return str(image.info.get(WARNING, ""))


class ScaleWarnings:
    """Collects the warnings of many images into a few notes."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._first: dict[str, str] = {}
        self._spreads: dict[str, tuple[_Spread, int]] = {}  # with the number of images, by their warning

    def watch(self, name: str, image: Image.Image) -> Image.Image:
        """Record an image's warning and spread, and return the image."""
        self.add(name, warning_of(image))
        if spread := image.info.get(_SPREAD):
            joint, images = self._spreads.get(spread.warning, (spread, 0))
            wider = joint._replace(low=min(joint.low, spread.low), high=max(joint.high, spread.high))
            self._spreads[spread.warning] = wider, images + (not warning_of(image))
        return image

    def add(self, name: str, warning: str) -> None:
        if warning:
            self._counts[warning] += 1
            self._first.setdefault(warning, name)

    def notes(self) -> list[str]:
        notes = []
        for warning, images in self._counts.items():
            others = f", like {count(images - 1, 'other image')}," if images > 1 else ""
            notes.append(f"{self._first[warning]}{others} {warning}.")
        for joint, images in self._spreads.values():
            if images >= joint.least_images and (width := joint.high - joint.low) < joint.least_width:
                share = f"Only {width / 255:.0%} of the range"
                notes.append(f"{share} is used by {count(images, 'image')} {joint.warning}.")
        return notes


def _find_spread(planes: list[NDArray[np.uint8]], window: Window, scale: PixelScale) -> _Spread:
    """Return the span of an image's values, with the span that a run of such images should reach.

    Two bits fewer leave a quarter of the range. For 16 bits after 8 the scale is a guess, so more is asked.
    """
    low, high = int(min(map(np.min, planes))), int(max(map(np.max, planes)))
    warning = f"when {span(*window.overall)} is read as black to white"
    remedy = "If these are stored on another scale, give that with --pixel-range"
    if scale.surveyed and not scale.windows and window.overall[1] == WHITE_OF_16_BITS:
        warning = f"of 16 bits {warning}, and the examples had 8 bits"
        return _Spread(low, high, 255 * 2 / 3, 1, f"{warning}. {remedy}")
    return _Spread(low, high, 255 * scale.used / 3, _FEWEST_TO_JUDGE, f"{warning}. {remedy}")


def _find_warning(
    raster: Raster, indices: list[int], planes: list[NDArray[np.uint8]], window: Window, scale: PixelScale
) -> str:
    """Return why the scale may not suit this image, or an empty string."""
    if not scale.channels and not raster.is_grey_or_colour:
        return f"has {raster.channel_count} channels, unlike the other images. --channels chooses among them"
    if raster.kind is Values.BYTES:
        stretched = [other for other in scale.windows if not _is_whole(other)]
        if not stretched or scale.window(Values.BYTES):
            return ""
        return (
            f"has 8 bits and is read as it is, while the other images were stretched from "
            f"{span(*stretched[0].overall)}. It may look unlike them"
        )
    remedy = "If it was stored on another scale, give that with --pixel-range"
    black, white = window.overall
    step = max(1, min(raster.values.shape[:2]) // 64)
    sample = raster.values[::step, ::step, indices].astype(float)
    sample = sample[np.isfinite(sample) & ~np.isin(sample, [*window.no_data, raster.no_data or black])]
    margin = (white - black) / 2
    if sample.size and ((sample < black - margin) | (sample > white + margin)).mean() > 0.1:
        return f"has many values far outside {span(black, white)}, which are cut off. {remedy}"
    brightest = max(plane.max() for plane in planes)
    if scale.surveyed and not scale.windows and white > 255 and _ALMOST_BLACK < brightest <= 64:
        return f"is dark when {span(black, white)} is read as black to white. {remedy}"  # such as 14 bits
    if brightest <= _ALMOST_BLACK:
        return f"is almost black when {span(black, white)} is read as black to white. {remedy}"
    return ""


def _is_whole(window: Window) -> bool:
    """Tell whether the window runs from 0 to 1 or to the end of a bit depth, as 8-bit copies do."""
    return all(black == 0 and math.log2(white + 1).is_integer() for black, white in window.ranges)
