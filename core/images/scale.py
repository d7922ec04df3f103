"""How the values and channels of a set's images become 8-bit grey or colour. A model stores its set's.

One channel is grey, two are red and green, and three are red, green and blue. More are averaged in three
groups, in their order, which can hide what one of them shows. `--channels` chooses among them, counting from
1: `2` for grey, `4,3,2` for red, green and blue, or `1-6`. In Python the options are `channels=[4, 3, 2]` and
`pixel_range=(0, 4095)`. Arrays follow the same rules as files.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Self

from pydantic import FiniteFloat, PositiveInt, model_validator

from fsl_tui.core.errors import InputError
from fsl_tui.core.specs.base import Spec

MAX_CHANNELS = 1000


class Values(StrEnum):
    BYTES = "8-bit"
    INTEGERS = "integer"
    FLOATS = "floating-point"


DEEP = (Values.INTEGERS, Values.FLOATS)  # of more than 8 bits


class Window(Spec):
    """The values shown as black and as white: one range for all channels, or one for each that is read."""

    values: Values
    ranges: tuple[tuple[FiniteFloat, FiniteFloat], ...]
    no_data: tuple[FiniteFloat, ...] = ()  # fill values, which had no say in the ranges

    @model_validator(mode="after")
    def _rising(self) -> Self:
        if not self.ranges or any(black >= white for black, white in self.ranges):
            raise ValueError("black must lie below white")
        return self

    @property
    def overall(self) -> tuple[float, float]:
        return min(black for black, _ in self.ranges), max(white for _, white in self.ranges)


@dataclass(frozen=True)
class ScaleOptions:
    """The user's --channels and --pixel-range. None means that it is detected. Channels count from 1."""

    channels: tuple[int, ...] | None = None
    pixel_range: tuple[float, float] | None = None

    @classmethod
    def of(cls, channels: Any = None, pixel_range: Any = None) -> Self:
        """Parse the options from text, such as "4,3,2" and "0,4095", or from numbers."""
        return cls(
            None if channels is None else _parse_channels(channels),
            None if pixel_range is None else _parse_range(pixel_range),
        )


DETECT_SCALE = ScaleOptions()


class PixelScale(Spec):
    """The channels and ranges under which a set's images are read.

    The default knows nothing of a set: it reads a file's first frame, over the whole range of its type.
    """

    surveyed: bool = False
    windows: tuple[Window, ...] = ()
    channels: tuple[PositiveInt, ...] = ()  # none: each image's own grey or colour
    channel_count: PositiveInt | None = None  # of the set's images, if `channels` were picked from so many
    used: FiniteFloat = 1.0  # the share of their range that the set's values of more than 8 bits span
    # Whether appearance.py is applied. Datasets and models from before it are read as they were then.
    viewed: bool = False

    def window(self, values: Values) -> Window | None:
        return next((window for window in self.windows if window.values is values), None)

    def overridden(self, options: ScaleOptions) -> Self:
        """Return the scale with the user's options, for new images that are stored unlike the set's."""
        changes: dict[str, object] = {}
        if options.channels:
            changes |= {"surveyed": True, "channels": options.channels, "channel_count": None}
        if options.pixel_range:
            deep = [Window(values=v, ranges=(options.pixel_range,)) for v in DEEP]
            kept = [window for window in self.windows if window.values is Values.BYTES]
            changes |= {"surveyed": True, "windows": (*kept, *deep)}
        return self.model_copy(update=changes)


def span(low: float, high: float) -> str:
    return f"{number(low)} to {number(high)}"


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) < 1e10 and value == round(value) else f"{value:,.6g}"


def _split_option(given: Any) -> list[str]:
    if isinstance(given, str):
        return re.split(r"[\s,;:]+", given.strip())
    several = isinstance(given, Sequence) or int(getattr(given, "ndim", 0)) > 0
    return [str(word) for word in (given if several else [given])]


def _parse_channels(given: Any) -> tuple[int, ...]:
    channels: list[int] = []
    for word in _split_option(given) or [""]:
        match = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", word)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        if not 1 <= first <= last <= MAX_CHANNELS:
            raise InputError(
                f"--channels can't be {given!r}. Give numbers from 1 to {MAX_CHANNELS:,}: "
                "one for grey, as in 2, or several for red, green and blue, as in 4,3,2."
            )
        channels += range(first, last + 1)
    return tuple(channels)


def _parse_range(given: Any) -> tuple[float, float]:
    try:
        black, white = map(float, _split_option(given))
    except ValueError:
        black = white = math.nan
    if not 0 < white - black < math.inf:
        raise InputError(
            f"--pixel-range can't be {given!r}. Give the value of black and then a higher one for white, "
            "as in 0,4095."
        )
    return black, white
