"""Plots in the terminal. plotext has one global figure, so they are drawn on the UI thread."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import plotext
from numpy.typing import NDArray
from rich.text import Text
from textual.widget import Widget

Drawing = Callable[[Any, int], None]  # on plotext's figure, at a width
_MOST_TICKS, _LEAST = 5, 1e-4


class Plot(Widget):
    DEFAULT_CSS = "Plot { width: 1fr; height: 1fr; color: $text-primary; }"
    _drawing: Drawing | None = None
    _title = ""

    def histogram(self, title: str, values: NDArray[np.float64]) -> None:
        def draw(figure: Any, width: int) -> None:
            # Accuracies are multiples of one step, and bins that ignored it would look like a comb.
            step = np.diff(np.unique(values.round(6))).min(initial=100.0)
            size = step * np.ceil((np.ptp(values) / step + 1) / max(4, width // 3))
            bins = ((values - values.min() + step / 2) // size).astype(int)
            counts = np.bincount(bins)
            centres = values.min() + (size - step) / 2 + size * np.arange(len(counts))
            figure.draw(figure.bar(centres.tolist(), counts.tolist(), width=1))
            _ticks(figure, "x", centres[0] - size / 2, centres[-1] + size / 2)
            _ticks(figure, "y", 0, counts.max())

        self._show(title, draw if len(values) else None)

    def line(self, title: str, xs: Sequence[float], ys: Sequence[float]) -> None:
        """Draw a line on a log scale, since the first losses are many times the later ones."""

        def draw(figure: Any, width: int) -> None:
            parts = min(len(xs), 2 * width)  # drawing is slow, so neighbours are averaged
            x, y = ([float(part.mean()) for part in np.array_split(np.array(v), parts)] for v in (xs, ys))
            heights = np.log10(np.maximum(y, _LEAST))
            figure.draw(figure.signal(x, heights.tolist(), marker="braille").lines())
            _ticks(figure, "x", min(x), max(x))
            marks = sorted({float(f"{v:.2g}") for v in np.logspace(heights.min(), heights.max(), 5)})
            places = np.log10(marks).clip(heights.min(), heights.max()).tolist()
            figure.ruler("y").ticks(places, [f"{mark:g}" for mark in marks])

        self._show(title, draw if xs else None)

    def _show(self, title: str, drawing: Drawing | None) -> None:
        self._title, self._drawing = title, drawing
        self.refresh()

    def render(self) -> Text:
        width, height = self.size
        if self._drawing is None or width < 12 or height < 5:
            return Text()
        figure = plotext.figure
        figure.clear()
        plotext.terminal.limit(False, False)
        figure.plot_size(width - 1, height - 1)
        self._drawing(figure, width)
        picture = Text.from_ansi(figure.build().string()).plain
        return Text.assemble((self._title, "bold"), "\n", picture.rstrip("\n"), no_wrap=True, overflow="crop")


def _ticks(figure: Any, axis: str, low: float, high: float) -> None:
    """Put ticks at round numbers."""
    if high > low:  # without limits, plotext cuts off what lies well outside the ticks
        figure.ruler(axis).lim(float(low), float(high))
    steps = (digit * 10**power for power in itertools.count() for digit in (1, 2, 5))
    step = next(step for step in steps if high - low <= _MOST_TICKS * step)
    places = list(range(math.ceil(low / step) * step, math.floor(high) + 1, step)) or [round(low)]
    figure.ruler(axis).ticks(places, [f"{place:,}" for place in places])
