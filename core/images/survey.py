"""Find the Scale of a set from a sample of its images, and say what it does."""

import hashlib
import heapq
import math
import os
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fsl_tui.core.datasets.items import Item
from fsl_tui.core.datasets.walk import suffix
from fsl_tui.core.errors import InputError
from fsl_tui.core.images.imagefile import ALWAYS_8_BIT, as_raster
from fsl_tui.core.images.ranges import Extent, extent, window_of
from fsl_tui.core.images.raster import Raster, raster_of_array
from fsl_tui.core.images.scale import NO_WISHES, PixelWishes, Scale, Values, Window, number, span
from fsl_tui.core.quantities import count

SAMPLE = 256  # images; and one from each of as many classes
_MOST_RANGES_TOLD = 6


class _Last(Enum):
    """What the channel holds that a file calls alpha. Libraries give that name to any fourth channel."""

    OPACITY = auto()
    DATA = auto()
    NOTHING = auto()


@dataclass(frozen=True)
class _Seen:
    kind: Values
    extents: tuple[Extent | None, ...]  # of each channel, alpha too; none are measured at 8 bits
    white: int
    colour: bool
    last: _Last | None
    planes: int
    maybe_channels: bool
    gaps: bool

    @property
    def channel_count(self) -> int:
        return len(self.extents) - (self.last is not None)


def find_scale(images: Iterable[Any], wishes: PixelWishes = NO_WISHES) -> tuple[Scale, list[str]]:
    """`images` are Items, or what `as_image` takes. Those that can't be read are for the caller to name."""
    images = list(images)
    seen, ordinary = _surveyed(images, by_channel=bool(wishes.channels))
    if not ordinary and all(s.maybe_channels for s in seen) and len({s.planes for s in seen}) == 1:
        seen, ordinary = _surveyed(images, by_channel=True)
    channels, channel_count, notes = _channels(seen, ordinary, wishes)
    deep = [kind for kind in (Values.INTEGERS, Values.FLOATS) if any(s.kind is kind for s in seen)]
    scale = Scale(surveyed=True, channels=channels, channel_count=channel_count, viewed=True)
    if wishes.pixel_range:
        scale, told = _wished(scale, wishes.pixel_range, bool(deep))
        notes.append(told)
    else:
        for kind in deep:
            if found := _measured([s for s in seen if s.kind is kind], channels):
                scale = scale.model_copy(update={"windows": (*scale.windows, found[0])})
                notes += found[1]
    scale = scale.model_copy(update={"used": min((_used(seen, scale, kind) for kind in deep), default=1.0)})
    if deep and (ordinary or any(s.kind is Values.BYTES for s in seen)):
        notes.append("Some images have 8 bits, and are read as they are.")
    if any(s.gaps for s in seen):
        notes.append("Pixels without a value (NaN, or the file's mark for missing data) are black.")
    if planes := max((s.planes for s in seen if s.planes > 1), default=0):
        hint = "" if channels else " If unnamed pages are channels, choose among them with --channels."
        notes.append(f"Of files with several planes or pages (up to {planes:,}), the first is read.{hint}")
    return scale, notes


def _surveyed(images: Iterable[Any], by_channel: bool) -> tuple[list[_Seen], int]:
    """What a sample of the images is like, and about how many ordinary ones stand beside it."""
    given = [(i.content, i.label) if isinstance(i, Item) else (i, None) for i in images]
    unknown = [one for one in given if by_channel or not _is_ordinary(one[0])]
    # Names cost no reading, so they pick the files that tell whether there is anything to measure.
    if len(unknown) > SAMPLE and not any(_rasters(_sample(unknown, _by_name), by_channel)):
        return [], len(given)
    rasters = _rasters(_sample(unknown, _by_content), by_channel)
    looks = [raster and _look(raster) for raster in rasters]
    sampled = min(1, SAMPLE / max(1, len(unknown)))
    ordinary = looks.count(None) + math.ceil(sampled * (len(given) - len(unknown)))
    return [look for look in looks if look], ordinary


def _rasters(sources: list[Any], by_channel: bool) -> Iterator[Raster | None]:
    for source in sources:
        with suppress(InputError, ValueError):
            yield as_raster(source, by_channel)


def _sample(labelled: list[tuple[Any, str | None]], checksum: Callable[[Any], int]) -> list[Any]:
    """The same whatever their order. A page with many boxes is taken once."""
    ranked: dict[tuple[int, str], Any] = {}
    first_of_class: dict[str | None, tuple[int, str]] = {}
    of_file = cache(checksum)
    for source, label in labelled:
        rank = (of_file(source), str(source)) if _is_path(source) else (_of_values(source), "")
        ranked[rank] = source
        first_of_class[label] = min(rank, first_of_class.get(label, rank))
    chosen = {*heapq.nsmallest(SAMPLE, ranked), *heapq.nsmallest(SAMPLE, first_of_class.values())}
    return [ranked[rank] for rank in sorted(chosen)]


def _by_name(path: Any) -> int:
    return zlib.crc32(os.fsencode(path).rpartition(os.fsencode(os.sep))[2])


def _by_content(path: Any) -> int:
    """Of a little from its middle, so that a dataset's hash doesn't depend on its files' names."""
    with suppress(OSError, ValueError):
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                file.seek(file.seek(0, os.SEEK_END) // 2)
                return zlib.crc32(file.read(4096))
    return 2**32


def _of_values(source: Any) -> int:
    with suppress(OSError, ValueError):
        return int.from_bytes(hashlib.sha256(np.asarray(source).tobytes()).digest()[:4])
    return 2**32


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _is_ordinary(source: Any) -> bool:
    if _is_path(source):
        return suffix(str(source)) in ALWAYS_8_BIT
    if isinstance(source, bytes):
        return False
    if isinstance(source, Image.Image):
        return source.mode[0] not in "IF"
    try:
        raster = raster_of_array(source)
    except (InputError, ValueError):
        return True
    return raster.kind is Values.BYTES and raster.is_grey_or_colour and not raster.alpha


def _look(raster: Raster) -> _Seen:
    channels = range(raster.values.shape[-1])
    extents = tuple(None if raster.kind is Values.BYTES else extent(raster.channel(n)) for n in channels)
    gaps = raster.kind is not Values.BYTES and any(e is None or e.gaps for e in extents)
    return _Seen(
        raster.kind,
        extents,
        raster.white,
        raster.colour,
        _last(raster),
        raster.planes,
        raster.maybe_channels,
        gaps,
    )


def _last(raster: Raster) -> _Last | None:
    """Opacity is full somewhere, and either full or none in most places."""
    if not raster.alpha:
        return None
    alpha = raster.values[..., -1]
    full, deep = alpha == raster.white, raster.kind is not Values.BYTES
    if alpha.min() == alpha.max():
        return _Last.NOTHING if deep and not full.any() else _Last.OPACITY
    return _Last.OPACITY if (full | (alpha == 0)).mean() > 0.5 and (full.any() or not deep) else _Last.DATA


def _channels(
    seen: list[_Seen], ordinary: int, wishes: PixelWishes
) -> tuple[tuple[int, ...], int | None, list[str]]:
    """The channels to read, how many the images have, and notes."""
    if wishes.channels:
        counts = {s.channel_count for s in seen}
        most = max((len(s.extents) for s in seen), default=max(wishes.channels))
        if max(wishes.channels) > most:
            raise InputError(
                f"--channels names channel {max(wishes.channels)}, but the images have "
                f"{count(most, 'channel')}. They count from 1."
            )
        only = min(counts) if len(counts) == 1 else None
        return wishes.channels, only, [f"{_shown(wishes.channels).capitalize()}."]
    lasts = Counter(s.last for s in seen if s.last)
    last = max(_Last, key=lambda last: lasts[last])
    forms = Counter(_form(s, last) for s in seen) + Counter({(0, 0): ordinary})
    read, of = max(forms, key=lambda form: (forms[form], form), default=(0, 0))
    if not read:
        return (), None, []
    channels = tuple(range(1, read + 1))
    return channels, of, [f"The images have {of} channels: {_shown(channels)}. --channels chooses others."]


def _form(seen: _Seen, last: _Last) -> tuple[int, int]:
    """How many channels are read, and of how many. Both are 0 for grey and colour."""
    if seen.last and last is not _Last.OPACITY:
        return len(seen.extents) - (last is _Last.NOTHING), len(seen.extents)
    if seen.channel_count == (3 if seen.colour else 1):
        return 0, 0
    return 3 if seen.colour and seen.kind is Values.BYTES else seen.channel_count, seen.channel_count


def _shown(channels: tuple[int, ...]) -> str:
    if len(channels) == 1:
        return f"channel {channels[0]} is read as grey"
    parts = [_listed(part.tolist()) for part in np.array_split(channels, min(3, len(channels)))]
    return ", ".join(
        f"{colour} is {part}" for colour, part in zip(("red", "green", "blue"), parts, strict=False)
    )


def _listed(channels: list[int]) -> str:
    if len(channels) == 1:
        return f"channel {channels[0]}"
    if len(channels) > 2 and channels == list(range(channels[0], channels[-1] + 1)):
        return f"the mean of {channels[0]} to {channels[-1]}"
    return f"the mean of {' and '.join(map(str, channels))}"


def _wished(scale: Scale, pixel_range: tuple[float, float], has_deep: bool) -> tuple[Scale, str]:
    scale = scale.overridden(PixelWishes(pixel_range=pixel_range))
    told = f"Values from {span(*pixel_range)} are read as black to white"
    if has_deep:
        return scale, f"{told}."
    if pixel_range[0] < 0 or pixel_range[1] > 255:
        return scale, f"{told}, but the images that were sampled have 8 bits, and are read as they are."
    windows = (Window(values=Values.BYTES, ranges=(pixel_range,)), *scale.windows)
    return scale.model_copy(update={"windows": windows}), f"{told}."


def _measured(seen: list[_Seen], channels: tuple[int, ...]) -> tuple[Window, list[str]] | None:
    """Red, green and blue share a range, which keeps colours. Stains and bands each have their own."""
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
    window, bits = window_of(kind, measured, white)
    as_usual = set(window.ranges) == {(0, white)} and not window.no_data
    return window, [] if as_usual else [" ".join(_told(window, bits))]


def _used(seen: list[_Seen], scale: Scale, kind: Values) -> float:
    extents = [
        own
        for s in seen
        for n, own in enumerate(s.extents, 1)
        if own and s.kind is kind and n in (scale.channels or range(s.channel_count + 1))
    ]
    if not (extents and (window := scale.window(kind))):
        return 1.0
    black, white = window.overall
    low, high = np.clip([min(e.low for e in extents), max(e.high for e in extents)], black, white)
    return round(float(high / 2 - low / 2) / (white / 2 - black / 2), 2)


def _told(window: Window, bits: int | None) -> Iterator[str]:
    yield f"The images have {f'{bits}-bit' if bits else window.values} values."
    if len(set(window.ranges)) == 1:
        yield f"In all of them, {span(*window.overall)} is read as black to white."
    elif len(window.ranges) <= _MOST_RANGES_TOLD:
        yield f"In all of them, the channels' ranges are {'; '.join(span(*one) for one in window.ranges)}."
    else:
        yield f"Each channel has one range for all of them, within {span(*window.overall)}."
    if window.no_data:
        yield f"Left out of that, as marking missing data: {' and '.join(map(number, window.no_data))}."
    yield "--pixel-range sets another."
