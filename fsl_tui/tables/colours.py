"""The colour scale of heatmaps and confusion matrices."""

import math
from dataclasses import dataclass

from rich.color import Color
from rich.style import Style
from rich.text import Text

# Orange to blue through a light grey: the two ends stay apart under every common colour blindness.
SCALE_COLOURS = _LOSS, _ZERO, _GAIN = (179, 88, 6), (236, 236, 236), (33, 102, 172)
_FAINTEST = 0.15  # of the full colour, so that only the centre itself looks neutral


@dataclass(frozen=True)
class ColourScale:
    """Grey at `centre`, fully blue at `reach` above it, and fully orange at `reach` below it."""

    centre: float
    reach: float

    def shade(self, value: float) -> float:
        """Return the strength of a value's colour, from -1 (orange) to 1 (blue)."""
        share = max(-1.0, min(1.0, (value - self.centre) / self.reach))
        return share and math.copysign(_FAINTEST, share) + (1 - _FAINTEST) * share

    def style(self, value: float) -> Style:
        share = abs(self.shade(value))
        end = _GAIN if value >= self.centre else _LOSS
        background = [zero + (full - zero) * share for zero, full in zip(_ZERO, end, strict=True)]
        return Style(color="#ffffff" if share > 0.75 else "#000000", bgcolor=Color.from_rgb(*background))

    def legend(self) -> Text:
        """Return a strip of colours between the two ends. Only a scale around zero shows its lower half."""
        steps = range(0 if self.centre else -4, 5)
        values = [self.centre + self.reach * step / 4 for step in steps]
        low, high = (f"{value:.0f}" if self.centre else f"{value:+.0f}" for value in (values[0], values[-1]))
        return Text.assemble(f"{low} ", *((" ", self.style(value)) for value in values), f" {high}")
