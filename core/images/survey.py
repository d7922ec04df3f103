"""Find a set's scale from a sample of its images, and describe it for the user.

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

import hashlib
import heapq
import math
import os
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fsl_tui.core.errors import InputError
from fsl_tui.core.images.imagefile import ALWAYS_8_BIT, as_raster
from fsl_tui.core.images.raster import Raster, is_deep, raster_of_array
from fsl_tui.core.images.scale import DEEP, PixelScale, ScaleOptions, Values, Window, number, span
from fsl_tui.core.quantities import count

Range = tuple[float, float]
Labelled = tuple[Any, str | None]  # what `as_image` takes, and its label
Checksum = Callable[[Any], int]  # of a file, by its path

_BIT_DEPTHS = (8, 10, 12, 14, 16)
_FILL_VALUES = (-999, -9999, -99999, -32767, -32768)  # customary in maps and scans
_FAR = 3  # times the width of the other values' range
_FEW_LEVELS = 16  # in a drawing or a chart, a value far from the others is ink or paper
_SPECKS = 0.01  # the share of an image's pixels that may be hot or dead
_STRAYS = 0.02  # the share of a set's images that may lie far from the others
SAMPLE = 256  # images; and one from each of as many classes
_MOST_RANGES_SHOWN = 6
_STILL_8_BITS = ", but the images that were sampled have 8 bits, and are read as they are"


class _Alpha(Enum):
    """What the channel that a file calls alpha holds. Libraries give that name to any fourth channel."""

    OPACITY = auto()
    DATA = auto()
    NOTHING = auto()


class _Extent(NamedTuple):
    """The range of values in one channel of one image."""

    low: float
    high: float
    next_low: float  # without the lowest and the highest value, which may be fill values
    next_high: float
    levels: int  # about how many values it has between the lowest and the highest


@dataclass(frozen=True, kw_only=True)
class _Measured(Raster):
    """A sampled image, with measurements in place of its pixels."""

    extents: list[_Extent | None]  # of each channel, alpha too; none are measured at 8 bits
    gaps: bool
    alpha_holds: _Alpha | None


def survey_scale(images: Sequence[Labelled], options: ScaleOptions) -> tuple[PixelScale, list[str]]:
    """Return the scale of a set, and notes on it. Unreadable images are skipped, for the caller to name."""
    seen, ordinary = _measure_sample(images, by_channel=bool(options.channels))
    if not ordinary and all(s.maybe_channels for s in seen) and len({s.planes for s in seen}) == 1:
        seen, ordinary = _measure_sample(images, by_channel=True)
    channels, channel_count, notes = _choose_channels(seen, ordinary, options)
    deep = {kind: group for kind in DEEP if (group := [s for s in seen if s.kind is kind])}
    windows = []
    if given := options.pixel_range:
        for_bytes = not deep and given[0] >= 0 and given[1] <= 255
        windows = [Window(values=kind, ranges=(given,)) for kind in (Values if for_bytes else DEEP)]
        but = "" if deep or for_bytes else _STILL_8_BITS
        notes.append(f"Values from {span(*given)} are read as black to white{but}.")
    else:
        for group in deep.values():
            if window := _find_window(group, channels):
                windows.append(window)
                if window.no_data or set(window.ranges) != {(0, max(s.white for s in group))}:
                    notes.append(" ".join(_describe_window(window)))
    shares = [_used_share(deep[w.values], w, channels) for w in windows if w.values in deep]
    scale = PixelScale(
        surveyed=True,
        windows=tuple(windows),
        channels=channels,
        channel_count=channel_count,
        used=min(shares, default=1.0),
        viewed=True,
    )
    if deep and (ordinary or any(s.kind is Values.BYTES for s in seen)):
        notes.append("Some images have 8 bits, and are read as they are.")
    if any(s.gaps for s in seen):
        notes.append("Pixels without a value (NaN, or the file's mark for missing data) are black.")
    if planes := max((s.planes for s in seen if s.planes > 1), default=0):
        hint = "" if channels else " If unnamed pages are channels, choose among them with --channels."
        notes.append(f"Of files with several planes or pages (up to {planes:,}), the first is read.{hint}")
    return scale, notes


def _measure_sample(given: Sequence[Labelled], by_channel: bool) -> tuple[list[_Measured], int]:
    """Measure a sample of the images, and estimate how many ordinary 8-bit ones stand beside it."""
    unknown = [image for image in given if by_channel or not _is_ordinary(image[0])]
    # Names cost no reading, so they pick the files that tell whether there is anything to measure.
    if len(unknown) > SAMPLE and not any(_sample(unknown, _name_checksum, by_channel)):
        return [], len(given)
    rasters = _sample(unknown, _content_checksum, by_channel)
    stats = [_measure(raster) if raster else None for raster in rasters]
    sampled = min(1, SAMPLE / max(1, len(unknown)))
    ordinary = stats.count(None) + math.ceil(sampled * (len(given) - len(unknown)))
    return [measured for measured in stats if measured], ordinary


def _sample(labelled: list[Labelled], checksum: Checksum, by_channel: bool) -> Iterator[Raster | None]:
    """Read a sample that doesn't depend on the images' order. A page with many boxes is taken once."""
    ranked: dict[tuple[int, str], Any] = {}
    first_of_class: dict[str | None, tuple[int, str]] = {}
    of_file = cache(checksum)
    for source, label in labelled:
        is_path = isinstance(source, str | os.PathLike)
        rank = (of_file(source), str(source)) if is_path else (_values_checksum(source), "")
        ranked[rank] = source
        first_of_class[label] = min(rank, first_of_class.get(label, rank))
    chosen = {*heapq.nsmallest(SAMPLE, ranked), *heapq.nsmallest(SAMPLE, first_of_class.values())}
    for rank in sorted(chosen):
        with suppress(InputError, ValueError):
            yield as_raster(ranked[rank], by_channel)


def _name_checksum(path: Any) -> int:
    return zlib.crc32(os.fsencode(path).rpartition(os.fsencode(os.sep))[2])


def _content_checksum(path: Any) -> int:
    """Hash some bytes from a file's middle, so that a dataset's hash doesn't depend on file names."""
    with suppress(OSError, ValueError):
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                file.seek(file.seek(0, os.SEEK_END) // 2)
                return zlib.crc32(file.read(4096))
    return 2**32


def _values_checksum(source: Any) -> int:
    with suppress(OSError, ValueError):
        return int.from_bytes(hashlib.sha256(np.asarray(source).tobytes()).digest()[:4])
    return 2**32


def _is_ordinary(source: Any) -> bool:
    """Tell, without decoding it, whether an image is certainly 8-bit grey or colour."""
    if isinstance(source, str | os.PathLike):
        return "." + str(source).rpartition(".")[2].lower() in ALWAYS_8_BIT  # faster than a Path
    if isinstance(source, bytes):
        return False
    if isinstance(source, Image.Image):
        return not is_deep(source)
    try:
        raster = raster_of_array(source)
    except (InputError, ValueError):
        return True
    return raster.kind is Values.BYTES and raster.is_grey_or_colour and not raster.alpha


def _measure(raster: Raster) -> _Measured:
    extents: list[_Extent | None] = [None] * raster.values.shape[-1]
    gaps = False
    if raster.kind in DEEP:
        for index in range(len(extents)):
            channel = raster.channel(index)
            gaps |= bool(np.isnan(channel).any())
            extents[index] = _find_extent(channel)
        gaps |= None in extents
    fields: dict[str, Any] = vars(raster) | {"values": raster.values[:0, :0].copy()}
    return _Measured(**fields, extents=extents, gaps=gaps, alpha_holds=_alpha_content(raster))


def _alpha_content(raster: Raster) -> _Alpha | None:
    """Return what the alpha channel holds. Opacity is full somewhere, and full or zero in most places."""
    if not raster.alpha:
        return None
    alpha = raster.values[..., -1]
    full, deep = alpha == raster.white, raster.kind is not Values.BYTES
    if alpha.min() == alpha.max():
        return _Alpha.NOTHING if deep and not full.any() else _Alpha.OPACITY
    return _Alpha.OPACITY if (full | (alpha == 0)).mean() > 0.5 and (full.any() or not deep) else _Alpha.DATA


def _choose_channels(
    seen: list[_Measured], ordinary: int, options: ScaleOptions
) -> tuple[tuple[int, ...], int | None, list[str]]:
    """Return the channels to read, how many the images have, and notes."""
    if options.channels:
        counts = {s.channel_count for s in seen}
        most = max((len(s.extents) for s in seen), default=max(options.channels))
        if max(options.channels) > most:
            raise InputError(
                f"--channels names channel {max(options.channels)}, but the images have "
                f"{count(most, 'channel')}. They count from 1."
            )
        only = min(counts) if len(counts) == 1 else None
        return options.channels, only, [f"{_describe_channels(options.channels).capitalize()}."]
    alphas = Counter(s.alpha_holds for s in seen if s.alpha_holds)
    alpha_holds = max(_Alpha, key=lambda alpha_holds: alphas[alpha_holds])
    forms = Counter(_channel_counts(s, alpha_holds) for s in seen) + Counter({(0, 0): ordinary})
    read, total = max(forms, key=lambda form: (forms[form], form), default=(0, 0))
    if not read:
        return (), None, []
    channels = tuple(range(1, read + 1))
    note = f"The images have {total} channels: {_describe_channels(channels)}. --channels chooses others."
    return channels, total, [note]


def _channel_counts(seen: _Measured, alpha_holds: _Alpha) -> tuple[int, int]:
    """Return how many channels are read, and how many there are. Both are 0 for grey and colour."""
    if seen.alpha_holds and alpha_holds is not _Alpha.OPACITY:
        return len(seen.extents) - (alpha_holds is _Alpha.NOTHING), len(seen.extents)
    if seen.is_grey_or_colour:
        return 0, 0
    return 3 if seen.colour and seen.kind is Values.BYTES else seen.channel_count, seen.channel_count


def _describe_channels(channels: tuple[int, ...]) -> str:
    if len(channels) == 1:
        return f"channel {channels[0]} is read as grey"
    parts = zip(("red", "green", "blue"), np.array_split(channels, min(3, len(channels))), strict=False)
    return ", ".join(f"{colour} is {_describe_mean(part.tolist())}" for colour, part in parts)


def _describe_mean(channels: list[int]) -> str:
    if len(channels) == 1:
        return f"channel {channels[0]}"
    if len(channels) > 2 and channels == list(range(channels[0], channels[-1] + 1)):
        return f"the mean of {channels[0]} to {channels[-1]}"
    return f"the mean of {' and '.join(map(str, channels))}"


def _find_window(seen: list[_Measured], channels: tuple[int, ...]) -> Window | None:
    """Return the window for images with one kind of values, or None if nothing was measured.

    Red, green and blue share a range, which keeps colours. Stains and bands each have their own.
    """
    if not channels:
        groups = [[e for s in seen for e in s.extents[: s.channel_count]]]
    else:
        groups = [[s.extents[n - 1] for s in seen if n <= len(s.extents)] for n in channels]
        if max(channels) <= 3 and all(s.colour for s in seen):
            groups = [[e for group in groups for e in group]]
    measured = [[e for e in group if e] for group in groups]
    if not any(measured):
        return None
    kind, white = seen[0].kind, max(s.white for s in seen)
    used = [_robust_range(extents) if extents else ((0.0, float(white)), []) for extents in measured]
    ranges = tuple(_usual_range(*limits, kind, white) for limits, _ in used)
    return Window(values=kind, ranges=ranges, no_data=tuple(sorted({v for _, fills in used for v in fills})))


def _used_share(seen: list[_Measured], window: Window, channels: tuple[int, ...]) -> float:
    """Return the share of their window that the sampled values span."""
    extents = [
        extent
        for s in seen
        for n, extent in enumerate(s.extents, 1)
        if extent and n in (channels or range(s.channel_count + 1))
    ]
    if not extents:
        return 1.0
    black, white = window.overall
    low, high = np.clip([min(e.low for e in extents), max(e.high for e in extents)], black, white)
    return round(float(high / 2 - low / 2) / (white / 2 - black / 2), 2)


def _describe_window(window: Window) -> Iterator[str]:
    depths = [f"{bits}-bit" for bits in _BIT_DEPTHS if set(window.ranges) == {(0, 2**bits - 1)}]
    kind = depths[0] if depths and window.values is Values.INTEGERS else window.values
    yield f"The images have {kind} values."
    if len(set(window.ranges)) == 1:
        yield f"In all of them, {span(*window.overall)} is read as black to white."
    elif len(window.ranges) <= _MOST_RANGES_SHOWN:
        ranges = "; ".join(span(*limits) for limits in window.ranges)
        yield f"In all of them, the channels' ranges are {ranges}."
    else:
        yield f"Each channel has one range for all of them, within {span(*window.overall)}."
    if window.no_data:
        yield f"Left out of that, as marking missing data: {' and '.join(map(number, window.no_data))}."
    yield "--pixel-range sets another."


def _find_extent(values: NDArray[np.floating[Any]]) -> _Extent | None:
    """Measure a channel of (height, width), which is overwritten. Return None without a finite value."""
    values[np.isinf(values)] = np.nan
    if (outer := _without_specks(values)) is None:
        return None
    values[(values <= outer[0]) | (values >= outer[1])] = np.nan
    return _Extent(*outer, *(_without_specks(values) or outer[::-1]), len(np.unique(_subsample(values))))


def _subsample(values: NDArray[np.floating[Any]]) -> NDArray[np.floating[Any]]:
    step = max(1, min(values.shape) // 256)
    sample = values[::step, ::step].ravel()
    return np.asarray(sample[~np.isnan(sample)])


def _without_specks(values: NDArray[np.floating[Any]]) -> Range | None:
    """Return the lowest and highest value, without hot or dead pixels.

    A value counts if a hundredth of the pixels reach it, or 2 x 2 neighbours, as a small spot's do.
    """
    if not (sample := _subsample(values)).size:
        return None
    sample.sort()
    specks = int(_SPECKS * sample.size)
    lows, highs = (pick(values[1:], values[:-1]) for pick in (np.maximum, np.minimum))
    low = np.fmin.reduce(np.maximum(lows[:, 1:], lows[:, :-1]), axis=None, initial=sample[specks])
    high = np.fmax.reduce(np.minimum(highs[:, 1:], highs[:, :-1]), axis=None, initial=sample[-1 - specks])
    return float(low), float(high)


def _robust_range(extents: list[_Extent]) -> tuple[Range, list[float]]:
    """Return a channel's range over all the images, and the values that were taken for fill values."""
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


def _usual_range(low: float, high: float, kind: Values, white: int) -> Range:
    """Widen a range to that of the values' type, of a convention or of a camera, if it fills a quarter.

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
