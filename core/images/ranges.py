"""Which values of a set are black and white, undisturbed by hot pixels and marks for missing data.

Many cameras store 10 or 12 bits in a 16-bit file, and floating-point TIFFs hold values in any unit. One range
is found for the whole set, from a sample of up to 512 images, so a dark image stays darker than a bright one.
It is printed, unless it is the whole range of the files' type.

- If the values fill much of a usual range, such as 0 to 4,095 or 0 to 1, that range is used. The set then
  gives the same images as its 8-bit copy.
- Otherwise the range runs from the lowest value to the highest. Single hot pixels and fill values such as
  -9999 don't count.
- Red, green and blue share a range. Other channels, such as stains or satellite bands, each have their own.

`--pixel-range=-160,240` sets another range, here for soft tissue in CT, and cuts off the values outside it.
It affects 8-bit images only if all the images have 8 bits.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fsl_tui.core.images.scale import Values, Window

Range = tuple[float, float]

_BIT_DEPTHS = (8, 10, 12, 14, 16)
_FILL_VALUES = (-999, -9999, -99999, -32767, -32768)  # customary in maps and scans
_FAR = 3  # times the width of the other values' range
_FEW_LEVELS = 16  # in a drawing or a chart, a value far from the others is ink or paper
_SPECKS = 0.01  # the share of an image's pixels that may be hot or dead
_STRAYS = 0.02  # the share of a set's images that may lie far from the others


class Extent(NamedTuple):
    """Of one channel of one image."""

    low: float
    high: float
    next_low: float  # without the lowest and the highest value, which may be fill values
    next_high: float
    gaps: bool
    levels: int  # about how many values it has between the lowest and the highest


def extent(values: NDArray[np.floating[Any]]) -> Extent | None:
    """values: (height, width), which are changed. None if there is no finite one."""
    gaps = bool(np.isnan(values).any())
    values[np.isinf(values)] = np.nan
    if (outer := _without_specks(values)) is None:
        return None
    values[(values <= outer[0]) | (values >= outer[1])] = np.nan
    levels = len(np.unique(_thinned(values)))
    return Extent(*outer, *(_without_specks(values) or outer[::-1]), gaps, levels)


def window_of(kind: Values, channels: list[list[Extent]], white: int) -> tuple[Window, int | None]:
    """And the bit depth, if one accounts for every range. `white` is that of the values' type."""
    found = [_range(extents) if extents else ((0.0, float(white)), []) for extents in channels]
    ranges = tuple(_customary(*used, kind, white) for used, _ in found)
    no_data = tuple(sorted({value for _, fills in found for value in fills}))
    bits = next((bits for bits in _BIT_DEPTHS if set(ranges) == {(0, 2**bits - 1)}), None)
    return Window(values=kind, ranges=ranges, no_data=no_data), bits if kind is Values.INTEGERS else None


def _thinned(values: NDArray[np.floating[Any]]) -> NDArray[np.floating[Any]]:
    step = max(1, min(values.shape) // 256)
    some = values[::step, ::step].ravel()
    return np.asarray(some[~np.isnan(some)])


def _without_specks(values: NDArray[np.floating[Any]]) -> Range | None:
    """A value counts if a hundredth of the pixels reach it, or 2 x 2 neighbours, as a small spot's do."""
    if not (some := _thinned(values)).size:
        return None
    some.sort()
    specks = int(_SPECKS * some.size)
    lows, highs = (pick(values[1:], values[:-1]) for pick in (np.maximum, np.minimum))
    low = np.fmin.reduce(np.maximum(lows[:, 1:], lows[:, :-1]), axis=None, initial=some[specks])
    high = np.fmax.reduce(np.minimum(highs[:, 1:], highs[:, :-1]), axis=None, initial=some[-1 - specks])
    return float(low), float(high)


def _range(extents: list[Extent]) -> tuple[Range, list[float]]:
    """And the values that were taken for fill values."""
    low, high = min(e.low for e in extents), max(e.high for e in extents)
    inner_lows = [e.next_low if e.low == low else e.low for e in extents if e.low < e.high]
    inner_highs = [e.next_high if e.high == high else e.high for e in extents if e.low < e.high]
    lows, highs, fills = [e.low for e in extents], [e.high for e in extents], []
    if inner_lows and (width := max(inner_highs) - min(inner_lows)) > 0:
        far = _FAR * width if max(e.levels for e in extents) > _FEW_LEVELS else math.inf
        if min(inner_lows) - low > far or low in _FILL_VALUES:
            lows, fills = inner_lows, [low]
        if high - max(inner_highs) > far:
            highs, fills = inner_highs, [*fills, high]
    lows, highs = sorted(lows), sorted(highs, reverse=True)
    usual_low, usual_high = lows[int(_STRAYS * len(lows))], highs[int(_STRAYS * len(highs))]
    reach = _FAR * (usual_high - usual_low) if usual_high > usual_low else math.inf
    return (
        next(value for value in lows if value >= usual_low - reach),
        next(value for value in highs if value <= usual_high + reach),
    ), fills


def _customary(low: float, high: float, kind: Values, white: int) -> Range:
    """The range of their type, a convention or a camera, if the values fill a quarter of it.

    The last two are guesses, so the values must also reach halfway from 0 to each end.
    """
    customs = [(0, 1), (-1, 1)] if kind is Values.FLOATS else []
    for black, full in [(0, white), *customs, *((0, 2**bits - 1) for bits in _BIT_DEPTHS)]:
        likely = (black, full) == (0, white) or (high >= full / 2 and (not black or low <= black / 2))
        if black <= low and high <= full and (low == high or (likely and high - low >= (full - black) / 4)):
            return black, full
    if low == high:
        return (low, 0) if low < 0 else (0, high)
    digits = 2 - math.floor(math.log10(high / 2 - low / 2) + math.log10(2))  # for numbers that can be typed
    return round(low, digits), round(high, digits)
