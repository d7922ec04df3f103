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
from fsl_tui.core.images.raster import Raster, raster_of_array
from fsl_tui.core.images.scale import PixelScale, ScaleOptions, Values, Window, number, span
from fsl_tui.core.quantities import count

Range = tuple[float, float]
Labelled = tuple[Any, str | None]  # what `as_image` takes, and its label

_BIT_DEPTHS = (8, 10, 12, 14, 16)
_FILL_VALUES = (-999, -9999, -99999, -32767, -32768)  # customary in maps and scans
_FAR = 3  # times the width of the other values' range
_FEW_LEVELS = 16  # in a drawing or a chart, a value far from the others is ink or paper
_SPECKS = 0.01  # the share of an image's pixels that may be hot or dead
_STRAYS = 0.02  # the share of a set's images that may lie far from the others
SAMPLE = 256  # images; and one from each of as many classes
_MOST_RANGES_SHOWN = 6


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
    gaps: bool
    levels: int  # about how many values it has between the lowest and the highest


@dataclass(frozen=True)
class _ImageStats:
    """What one sampled image has shown."""

    kind: Values
    extents: tuple[_Extent | None, ...]  # of each channel, alpha too; none are measured at 8 bits
    white: int
    colour: bool
    alpha_holds: _Alpha | None
    planes: int
    maybe_channels: bool
    gaps: bool

    @property
    def channel_count(self) -> int:
        return len(self.extents) - (self.alpha_holds is not None)


def survey_scale(images: Sequence[Labelled], options: ScaleOptions) -> tuple[PixelScale, list[str]]:
    """Return the scale of a set, and notes on it. Unreadable images are skipped, for the caller to name."""
    seen, ordinary = _measure_sample(images, by_channel=bool(options.channels))
    if not ordinary and all(s.maybe_channels for s in seen) and len({s.planes for s in seen}) == 1:
        seen, ordinary = _measure_sample(images, by_channel=True)
    channels, channel_count, notes = _choose_channels(seen, ordinary, options)
    deep = [kind for kind in (Values.INTEGERS, Values.FLOATS) if any(s.kind is kind for s in seen)]
    scale = PixelScale(surveyed=True, channels=channels, channel_count=channel_count, viewed=True)
    if options.pixel_range:
        scale, note = _with_range(scale, options.pixel_range, bool(deep))
        notes.append(note)
    else:
        for kind in deep:
            if measured := _find_window([s for s in seen if s.kind is kind], channels):
                window, window_notes = measured
                scale = scale.model_copy(update={"windows": (*scale.windows, window)})
                notes += window_notes
    scale = scale.model_copy(
        update={"used": min((_used_share(seen, scale, kind) for kind in deep), default=1.0)}
    )
    if deep and (ordinary or any(s.kind is Values.BYTES for s in seen)):
        notes.append("Some images have 8 bits, and are read as they are.")
    if any(s.gaps for s in seen):
        notes.append("Pixels without a value (NaN, or the file's mark for missing data) are black.")
    if planes := max((s.planes for s in seen if s.planes > 1), default=0):
        hint = "" if channels else " If unnamed pages are channels, choose among them with --channels."
        notes.append(f"Of files with several planes or pages (up to {planes:,}), the first is read.{hint}")
    return scale, notes


def _measure_sample(given: Sequence[Labelled], by_channel: bool) -> tuple[list[_ImageStats], int]:
    """Measure a sample of the images, and estimate how many ordinary 8-bit ones stand beside it."""
    unknown = [image for image in given if by_channel or not _is_ordinary(image[0])]
    # Names cost no reading, so they pick the files that tell whether there is anything to measure.
    if len(unknown) > SAMPLE and not any(_rasters(_sample(unknown, _name_checksum), by_channel)):
        return [], len(given)
    rasters = _rasters(_sample(unknown, _content_checksum), by_channel)
    stats = [raster and _measure(raster) for raster in rasters]
    sampled = min(1, SAMPLE / max(1, len(unknown)))
    ordinary = stats.count(None) + math.ceil(sampled * (len(given) - len(unknown)))
    return [measured for measured in stats if measured], ordinary


def _rasters(sources: list[Any], by_channel: bool) -> Iterator[Raster | None]:
    for source in sources:
        with suppress(InputError, ValueError):
            yield as_raster(source, by_channel)


def _sample(labelled: list[Labelled], checksum: Callable[[Any], int]) -> list[Any]:
    """Draw a sample that doesn't depend on the images' order. A page with many boxes is taken once."""
    ranked: dict[tuple[int, str], Any] = {}
    first_of_class: dict[str | None, tuple[int, str]] = {}
    of_file = cache(checksum)
    for source, label in labelled:
        rank = (of_file(source), str(source)) if _is_path(source) else (_values_checksum(source), "")
        ranked[rank] = source
        first_of_class[label] = min(rank, first_of_class.get(label, rank))
    chosen = {*heapq.nsmallest(SAMPLE, ranked), *heapq.nsmallest(SAMPLE, first_of_class.values())}
    return [ranked[rank] for rank in sorted(chosen)]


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


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _is_ordinary(source: Any) -> bool:
    """Tell, without decoding it, whether an image is certainly 8-bit grey or colour."""
    if _is_path(source):
        return "." + str(source).rpartition(".")[2].lower() in ALWAYS_8_BIT  # faster than a Path
    if isinstance(source, bytes):
        return False
    if isinstance(source, Image.Image):
        return source.mode[0] not in "IF"
    try:
        raster = raster_of_array(source)
    except (InputError, ValueError):
        return True
    return raster.kind is Values.BYTES and raster.is_grey_or_colour and not raster.alpha


def _measure(raster: Raster) -> _ImageStats:
    channels = range(raster.values.shape[-1])
    extents = tuple(
        None if raster.kind is Values.BYTES else _find_extent(raster.channel(n)) for n in channels
    )
    gaps = raster.kind is not Values.BYTES and any(e is None or e.gaps for e in extents)
    return _ImageStats(
        raster.kind,
        extents,
        raster.white,
        raster.colour,
        _alpha_content(raster),
        raster.planes,
        raster.maybe_channels,
        gaps,
    )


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
    seen: list[_ImageStats], ordinary: int, options: ScaleOptions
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
    return (
        channels,
        total,
        [f"The images have {total} channels: {_describe_channels(channels)}. --channels chooses others."],
    )


def _channel_counts(seen: _ImageStats, alpha_holds: _Alpha) -> tuple[int, int]:
    """Return how many channels are read, and how many there are. Both are 0 for grey and colour."""
    if seen.alpha_holds and alpha_holds is not _Alpha.OPACITY:
        return len(seen.extents) - (alpha_holds is _Alpha.NOTHING), len(seen.extents)
    if seen.channel_count == (3 if seen.colour else 1):
        return 0, 0
    return 3 if seen.colour and seen.kind is Values.BYTES else seen.channel_count, seen.channel_count


def _describe_channels(channels: tuple[int, ...]) -> str:
    if len(channels) == 1:
        return f"channel {channels[0]} is read as grey"
    parts = [_describe_mean(part.tolist()) for part in np.array_split(channels, min(3, len(channels)))]
    return ", ".join(
        f"{colour} is {part}" for colour, part in zip(("red", "green", "blue"), parts, strict=False)
    )


def _describe_mean(channels: list[int]) -> str:
    if len(channels) == 1:
        return f"channel {channels[0]}"
    if len(channels) > 2 and channels == list(range(channels[0], channels[-1] + 1)):
        return f"the mean of {channels[0]} to {channels[-1]}"
    return f"the mean of {' and '.join(map(str, channels))}"


def _with_range(
    scale: PixelScale, pixel_range: tuple[float, float], has_deep: bool
) -> tuple[PixelScale, str]:
    """Apply the user's --pixel-range, and return the scale with a note."""
    scale = scale.overridden(ScaleOptions(pixel_range=pixel_range))
    note = f"Values from {span(*pixel_range)} are read as black to white"
    if has_deep:
        return scale, f"{note}."
    if pixel_range[0] < 0 or pixel_range[1] > 255:
        return scale, f"{note}, but the images that were sampled have 8 bits, and are read as they are."
    windows = (Window(values=Values.BYTES, ranges=(pixel_range,)), *scale.windows)
    return scale.model_copy(update={"windows": windows}), f"{note}."


def _find_window(seen: list[_ImageStats], channels: tuple[int, ...]) -> tuple[Window, list[str]] | None:
    """Return the window for one kind of values, with notes, or None if nothing was measured.

    Red, green and blue share a range, which keeps colours. Stains and bands each have their own.
    """
    kind = seen[0].kind
    if not channels:
        groups = [[e for s in seen for e in s.extents[: s.channel_count]]]
    else:
        groups = [[s.extents[n - 1] for s in seen if n <= len(s.extents)] for n in channels]
        if max(channels) <= 3 and all(s.colour for s in seen):
            groups = [[e for group in groups for e in group]]
    measured = [[e for e in group if e] for group in groups]
    if not any(measured):
        return None
    white = max(s.white for s in seen)
    window, bits = _window_of(kind, measured, white)
    as_usual = set(window.ranges) == {(0, white)} and not window.no_data
    return window, [] if as_usual else [" ".join(_describe_window(window, bits))]


def _used_share(seen: list[_ImageStats], scale: PixelScale, kind: Values) -> float:
    """Return the share of their window that the sampled values span."""
    extents = [
        extent
        for s in seen
        for n, extent in enumerate(s.extents, 1)
        if extent and s.kind is kind and n in (scale.channels or range(s.channel_count + 1))
    ]
    if not (extents and (window := scale.window(kind))):
        return 1.0
    black, white = window.overall
    low, high = np.clip([min(e.low for e in extents), max(e.high for e in extents)], black, white)
    return round(float(high / 2 - low / 2) / (white / 2 - black / 2), 2)


def _describe_window(window: Window, bits: int | None) -> Iterator[str]:
    yield f"The images have {f'{bits}-bit' if bits else window.values} values."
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


# The values of black and white


def _find_extent(values: NDArray[np.floating[Any]]) -> _Extent | None:
    """Measure a channel of (height, width), which is overwritten. Return None without a finite value."""
    gaps = bool(np.isnan(values).any())
    values[np.isinf(values)] = np.nan
    if (outer := _without_specks(values)) is None:
        return None
    values[(values <= outer[0]) | (values >= outer[1])] = np.nan
    levels = len(np.unique(_subsample(values)))
    return _Extent(*outer, *(_without_specks(values) or outer[::-1]), gaps, levels)


def _window_of(kind: Values, channels: list[list[_Extent]], white: int) -> tuple[Window, int | None]:
    """Return the window, and the bit depth if one explains every range. `white` is the type's."""
    measured = [_robust_range(extents) if extents else ((0.0, float(white)), []) for extents in channels]
    ranges = tuple(_usual_range(*used, kind, white) for used, _ in measured)
    no_data = tuple(sorted({value for _, fills in measured for value in fills}))
    bits = next((bits for bits in _BIT_DEPTHS if set(ranges) == {(0, 2**bits - 1)}), None)
    return Window(values=kind, ranges=ranges, no_data=no_data), bits if kind is Values.INTEGERS else None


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
