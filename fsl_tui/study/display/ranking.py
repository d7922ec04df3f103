"""One target's sources in their order, each with its 95% interval as a bar."""

from collections.abc import Callable, Sequence
from math import ceil

from rich.cells import cell_len
from rich.text import Text

from fsl_tui.core.statistics import Estimate
from fsl_tui.study.display.phrases import (
    dataset_label,
    figure_text,
    half_width,
    interval_text,
    shortened_name,
)
from fsl_tui.study.results.heatmap import Heatmap
from fsl_tui.study.results.run_table import Figure

_LOSS, _GAIN = "#d9822b", "#4393c3"  # the heatmap's hues, at a lightness that shows on light and on dark
_NARROWEST_COLUMN, _WIDEST_LABEL, _WIDEST_BAR, _GAP = 36, 28, 64, 3
_WIDTH_FOR_REMARKS = 76


def ranked_values(heatmap: Heatmap, target: str) -> dict[str, Estimate]:
    """Return each source's figure: the ranked sources, the best first, and then pools, ID-PT and Self-PT."""
    sources = [*heatmap.columns[target].ranking, *sorted(heatmap.sources, key=lambda name: name == target)]
    cells = {source: heatmap.cells.get((source, target)) for source in sources}
    return {source: cell.value for source, cell in cells.items() if cell and cell.value}


def ranking(
    heatmap: Heatmap, target: str, width: int, lines: int | None = None, chosen: str | None = None
) -> Text:
    """Return the ranking within `width` and `lines`, with an arrow at the `chosen` source.

    If there are more sources than lines, they stand in several columns, and the last may be left out.
    """
    values, ranked = ranked_values(heatmap, target), heatmap.columns[target].ranking
    if not values or lines == 0:
        return Text()
    columns = max(1, min(ceil(len(values) / (lines or len(values))), width // _NARROWEST_COLUMN))
    height = min(lines or len(values), ceil(len(values) / columns))
    shown = len(values) if len(values) <= columns * height else max(1, columns * height - 1)
    rest = [Text(f"   and {len(values) - shown} more", "dim")] * (shown < min(len(values), columns * height))
    values = dict(list(values.items())[:shown])
    width = (width + _GAP) // columns - _GAP

    places = _aligned([str(ranked.index(source) + 1) if source in ranked else "" for source in values])
    labels = [
        "ID-PT" if source == target and columns > 1 else dataset_label(heatmap, source) for source in values
    ]
    label_width = min(_WIDEST_LABEL, width // 3, max(map(cell_len, labels)))
    figures = _aligned([figure_text(heatmap, value.mean) for value in values.values()])
    intervals = _aligned([interval_text(value) * (columns == 1) for value in values.values()], str.ljust)
    remarks = [_remark(heatmap, source, target) * (width >= _WIDTH_FOR_REMARKS) for source in values]
    room = width - label_width - len(f"▸{places[0]}  {figures[0]}{intervals[0]} ") - max(map(len, remarks))
    bars = _bars(list(values.values()), min(room, _WIDEST_BAR), heatmap.figure is not Figure.ACCURACY)

    entries = []
    for n, source in enumerate(values):
        label = shortened_name(labels[n], label_width)
        label.align("left", label_width)
        entry = Text.assemble("▸" if source == chosen else " ", (places[n], "dim"), " ", label, " ")
        entry.append(figures[n]).append(intervals[n], "dim").append(" ")
        entry.stylize("bold" * (source == chosen))
        entries.append(entry.append(bars[n]).append(remarks[n], "dim"))
    rows = (Text(" " * _GAP).join([*entries, *rest][row::height]) for row in range(height))
    return Text("\n", no_wrap=True, overflow="crop").join(rows)


def _aligned(texts: list[str], align: Callable[[str, int], str] = str.rjust) -> list[str]:
    width = max(map(len, texts))
    return [align(text, width) for text in texts]


def _remark(heatmap: Heatmap, source: str, target: str) -> str:
    """Say how a source stands to the best. Bars can't: sources share episodes, so their errors cancel."""
    column = heatmap.columns[target]
    if source == target:
        return "  ID-PT"
    if not column.best_source or source not in column.ranking:
        return ""
    if source == column.best_source:
        return "  best"
    gap = column.behind(source)
    return f"  {'tied, ' * (source in column.tied)}{gap.mean:z.1f}{interval_text(gap)} behind"


def _bars(values: Sequence[Estimate], width: int, gains: bool) -> list[Text]:
    """Draw each value as a dot on its interval, all on one axis. The axis of `gains` has a line at zero."""
    spans = [(v.mean - (half_width(v) or 0), v.mean, v.mean + (half_width(v) or 0)) for v in values]
    ends = [end for span in spans for end in span] + [0.0] * gains
    low, reach, width = min(ends), max(ends) - min(ends) or 1, max(width, 1)

    def place(value: float) -> int:
        return round((value - low) / reach * (width - 1))

    bars = []
    for value, span in zip(values, spans, strict=True):
        (start, middle, end), letters = map(place, span), [" "] * width
        if gains and value.seeds == 1:  # a stem in place of the interval
            start, end = sorted((middle, place(0)))
        elif gains and value.is_clear:  # rounding mustn't make it touch zero
            start, end = min(start + (start == place(0)), middle), max(end - (end == place(0)), middle)
        clear = value.is_clear or (not gains and value.seeds > 1)
        letters[start : end + 1] = ("━" if clear else "─" if value.seeds > 1 else "┄") * (end + 1 - start)
        if gains:
            letters[place(0)] = "┼" if letters[place(0)] == "─" else "│"
        letters[middle] = "●" if value.seeds > 1 else "○"
        bar = Text("".join(letters), "dim")
        bar.stylize(f"not dim {_LOSS if value.mean < 0 else _GAIN}", start, end + 1)
        bars.append(bar)
    return bars
