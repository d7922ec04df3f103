"""Images in a terminal. A cell is two pixels: an upper half block in one colour, on another."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from rich.color import Color
from rich.console import Console, ConsoleOptions, RenderResult
from rich.measure import Measurement
from rich.segment import Segment
from rich.style import Style
from rich.text import Text

from fsl_tui.core.datasets.dataset import NO_LABEL, ImageSet
from fsl_tui.core.images.pixels import from_array, resized
from fsl_tui.tables.escaping import printable

Pixels = NDArray[np.uint8]  # (height, width) or (height, width, 1 or 3)

_GAP = 1
_SHADES = "@%#*+=-:. "  # for a terminal without colour, from black to white


@dataclass(frozen=True)
class Strip:
    """A row of images under a label. `captions`, if given, go under the images one by one."""

    label: str | Text
    images: Sequence[Pixels]
    captions: Sequence[str | Text] = ()


@dataclass(frozen=True)
class Thumbnails:
    """A rich renderable. Each strip shows as many of its images as fit the width, at `side` pixels."""

    strips: Sequence[Strip]
    side: int = 18

    def __rich_measure__(self, console: Console, options: ConsoleOptions) -> Measurement:
        most = max((len(strip.images) for strip in self.strips), default=1)
        return Measurement(self.side, most * (self.side + _GAP) - _GAP)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        side = max(2, min(self.side, options.max_width) // 2 * 2)
        fitting = max(1, (options.max_width + _GAP) // (side + _GAP))
        coloured = console.color_system is not None and not console.no_color and not options.ascii_only
        for strip in self.strips:
            yield _fitted(strip.label, options.max_width, "bold")
            tiles = [resized(from_array(image), side) for image in strip.images[:fitting]]
            for top in range(0, side if tiles else 0, 2):
                for number, tile in enumerate(tiles):
                    if number:
                        yield Segment(" " * _GAP)
                    yield from (_blocks if coloured else _shades)(tile[top : top + 2])
                yield Segment.line()
            if strip.captions:
                yield Text(" " * _GAP).join(_fitted(c, side, pad=True) for c in strip.captions[:fitting])


def class_strips(data: ImageSet, classes: int = 3, images: int = 8) -> list[Strip]:
    """Return a strip for each of a few classes, spread evenly over the dataset, or for unlabelled images."""
    names = data.info.class_names
    if not names:
        rows = np.flatnonzero(data.labels == NO_LABEL)[: classes * images]
        return [Strip("", list(data.images[rows[n : n + images]])) for n in range(0, len(rows), images)]
    chosen = np.linspace(0, len(names) - 1, min(classes, len(names))).round().astype(int)
    return [Strip(names[n], list(data.images[np.flatnonzero(data.labels == n)[:images]])) for n in chosen]


def _fitted(label: str | Text, width: int, style: str = "", pad: bool = False) -> Text:
    text = label.copy() if isinstance(label, Text) else Text(printable(label), style)
    text.truncate(width, overflow="ellipsis", pad=pad)
    return text


def _blocks(two_rows: Pixels) -> Iterator[Segment]:
    """Yield two rows of pixels as one line of coloured half blocks."""
    upper, lower = np.broadcast_to(two_rows, (*two_rows.shape[:2], 3)).tolist()
    for above, below in zip(upper, lower, strict=True):
        yield Segment("▀", Style.from_color(Color.from_rgb(*above), Color.from_rgb(*below)))


def _shades(two_rows: Pixels) -> Iterator[Segment]:
    """Yield two rows of pixels as one line of characters, for a terminal without colour."""
    levels = (two_rows.mean(axis=(0, 2)) * len(_SHADES) / 256).astype(int)
    yield Segment("".join(_SHADES[level] for level in levels))
