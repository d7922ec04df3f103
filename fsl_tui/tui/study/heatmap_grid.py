"""The widgets that draw a heatmap: its coloured cells with a cursor, and the cursor's column as bars."""

from rich.cells import cell_len
from rich.text import Text
from textual.coordinate import Coordinate
from textual.widget import Widget
from textual.widgets import DataTable

from fsl_tui.study.display.heatmap_table import (
    MarginRow,
    SourceRow,
    cell_text,
    cell_width,
    colour_scale,
    figure_text,
    margin_rows,
    mean_text,
    padded,
    source_rows,
)
from fsl_tui.study.display.phrases import dataset_label
from fsl_tui.study.results.heatmap import Heatmap
from fsl_tui.study.results.labels import UNSURE
from fsl_tui.study.results.short_names import shortest
from fsl_tui.tables.terminal import cut

_LABEL_WIDTHS = (15, 24)
_MEAN_WIDTH, _SCROLLING_WIDTH = 7, 12
_ENDING = 3


class _StickyCursor:
    """Remembers the row or column that the user moved to, so that the cursor can return to it."""

    def __init__(self) -> None:
        self._labels: list[str] = []
        self._wanted, self._placed = "", -1

    def among(self, labels: list[str], cursor: int, last_cell: int) -> int:
        """Return the cursor's index among new labels. If its label is gone, it keeps its index if it can."""
        if self._labels and (cursor != self._placed or not self._wanted):
            self._wanted = self._labels[cursor]
        if not self._wanted:  # a line without a name
            self._placed = min(cursor, len(labels) - 1)
        else:
            self._placed = labels.index(self._wanted) if self._wanted in labels else min(cursor, last_cell)
        self._labels = labels
        return self._placed


class HeatmapGrid(DataTable[Text]):
    # The cursor's purple is on no scale. Without colour it would be one more grey, so it is also underlined.
    DEFAULT_CSS = """
    HeatmapGrid > .datatable--fixed { background: transparent; }
    HeatmapGrid > .datatable--cursor, HeatmapGrid:focus > .datatable--cursor {
        color: white; background: #7b2cbf; text-style: bold;
    }
    HeatmapGrid:nocolor:focus > .datatable--cursor { background: black; text-style: bold underline; }
    """
    heatmap: Heatmap | None = None

    def __init__(self) -> None:
        super().__init__(fixed_columns=1, cell_padding=0, cursor_background_priority="css")
        self.source_rows: list[SourceRow] = []
        self._margin: dict[int, MarginRow] = {}  # by its row in the table
        self._shape: tuple[object, ...] = ()
        self._rows, self._columns = _StickyCursor(), _StickyCursor()

    @property
    def margin_row(self) -> MarginRow | None:
        """The margin's row under the cursor. A row without a meaning belongs to the row above it."""
        named = [row for number, row in self._margin.items() if number <= self.cursor_row and row.meaning]
        return named[-1] if named else None

    @property
    def source_row(self) -> SourceRow | None:
        """The source's row under the cursor. Like `target` and `place`, it is None in a margin."""
        return dict(enumerate(self.source_rows)).get(self.cursor_row)

    @property
    def target(self) -> str | None:
        return dict(enumerate(self.heatmap.targets if self.heatmap else (), 1)).get(self.cursor_column)

    @property
    def place(self) -> tuple[str, str] | None:
        row, target = self.source_row, self.target
        return (row.sources[target], target) if row and target else None

    def show(self, heatmap: Heatmap, columns: int, lines: int, paired: bool) -> None:
        """Draw the heatmap within `columns` and `lines`. The cursor stays with its row and its target."""
        rows, scale = source_rows(heatmap), colour_scale(heatmap)
        margin = list(margin_rows(heatmap, paired))
        room = columns - _MEAN_WIDTH - 1  # for a scroll bar
        spare = room - len(heatmap.targets) * cell_width(heatmap, 0)
        longest = 1 + max(
            map(cell_len, [*(row.label for row in rows), *shortest(heatmap.published).values()])
        )
        scrolls = spare < _LABEL_WIDTHS[0]  # then there is no gain in cutting names short
        label_width = max(_LABEL_WIDTHS[0], min(_LABEL_WIDTHS[1], room // 4 if scrolls else spare, longest))
        width = cell_width(
            heatmap, _SCROLLING_WIDTH * len(heatmap.targets) if scrolls else room - label_width
        )
        table = [
            [
                _shortened_name(row.label, label_width),
                *(cell_text(heatmap, *place, scale, width, paired) for place in row.places),
                mean_text(heatmap, heatmap.mean_out_of_domain(row.places), _MEAN_WIDTH),
            ]
            for row in rows
        ]
        fixed = 1 + (label_width + width * len(heatmap.targets) > room)  # the header, and a scroll bar
        if fixed + len(table) + len(margin) > lines:
            margin = [row for row in margin if not row.minor]
        table += [[Text()] * len(table[0])] * (fixed + len(table) + len(margin) < lines)
        self._margin = dict(enumerate(margin, len(table)))
        # Where there is room, the last column is widened to say what the margin's rows mean.
        explained = 2 + max(len(row.meaning) for row in margin)
        fits = label_width + width * len(heatmap.targets) + explained < columns
        widths = label_width, width, explained if fits else _MEAN_WIDTH
        for row in margin:
            label = _shortened_name(row.label, label_width)
            label.style, meaning = "italic", Text(f"  {row.meaning}" * fits, "dim")
            table.append([label, *(padded(cell, width) for cell in row.cells), meaning])
        self.styles.height = min(lines, fixed + len(table))

        headers = [dataset_label(heatmap, name) for name in heatmap.targets]
        labels = [row.label for row in rows] + [""] * (len(table) - len(rows) - len(margin))
        labels += [row.label for row in margin]
        shape = labels, headers, widths
        if shape == self._shape:  # the usual case, and it needs no new layout
            for number, cells in enumerate(table):
                for column, cell in enumerate(cells):
                    self.update_cell_at(Coordinate(number, column), cell)
        else:
            self._rebuild(heatmap, labels, headers, table, widths)
        self.heatmap, self.source_rows, self._shape = heatmap, rows, shape

    def _rebuild(
        self,
        heatmap: Heatmap,
        labels: list[str],
        headers: list[str],
        table: list[list[Text]],
        widths: tuple[int, int, int],
    ) -> None:
        label_width, width, last_width = widths
        (row, column), scroll = self.cursor_coordinate, self.scroll_offset
        self.clear(columns=True)
        self.add_column(Text("source \\ target", "dim"), width=label_width)
        for name in headers:
            header = _shortened_name(name, width - 1)
            header.align("right", width)
            self.add_column(header, width=width)
        self.add_column(Text("mean ".rjust(_MEAN_WIDTH)), width=last_width)
        self.add_rows(table)
        self.move_cursor(
            row=self._rows.among(labels, row, len(source_rows(heatmap)) - 1),
            column=self._columns.among(["", *heatmap.targets, ""], max(1, column), len(heatmap.targets)),
            scroll=False,
        )
        self.scroll_to(*scroll, animate=False)


def _shortened_name(name: str, width: int) -> Text:
    """Shorten a name, and keep its ending where there is room: names often differ only there."""
    if cell_len(name) <= width or width < 3 * _ENDING:
        return cut(name, width)
    return cut(name, width - cell_len(name[-_ENDING:])).append(name[-_ENDING:])


_FEWEST_LINES, _MOST_LABEL_WIDTH, _MOST_BAR_WIDTH, _FIGURE_WIDTH = 6, 28, 72, 16
_LOSS, _GAIN = "#d9822b", "#4393c3"  # the scale's hues, at a lightness that shows on light and on dark


class SourceBars(Widget):
    """One target's sources as bars, best first, in the lines that the heatmap leaves over."""

    DEFAULT_CSS = "SourceBars { height: 1fr; min-height: 0; }"
    _shown: tuple[Heatmap, str, str | None] | None = None

    def show(self, heatmap: Heatmap, target: str | None, source: str | None) -> None:
        self._shown = (heatmap, target, source) if target else None
        self.refresh()

    def render(self) -> Text:
        if self._shown is None or self.size.height < _FEWEST_LINES:
            return Text()
        heatmap, target, chosen = self._shown
        cells = (
            (source, heatmap.cells.get((source, target)))
            for source in heatmap.sources
            if source != heatmap.own_images
        )
        values = {source: cell.value for source, cell in cells if cell and cell.value}
        if len(values) < 2:
            return Text()
        labels = {s: dataset_label(heatmap, s) + " (ID-PT)" * (s == target) for s in values}
        label_width = min(_MOST_LABEL_WIDTH, max(map(cell_len, labels.values())))
        scale = colour_scale(heatmap)
        spans = [0, *(value.mean - scale.centre for value in values.values())]
        room = min(_MOST_BAR_WIDTH, self.size.width - label_width - _FIGURE_WIDTH - 5)
        per_point = room / (max(spans) - min(spans) or 1)
        left = round(-min(spans) * per_point)

        ranked = sorted(values, key=lambda source: -values[source].mean)[: self.size.height - 2]
        title = f"Sources for {dataset_label(heatmap, target)}"
        rest = f", the best {len(ranked)} of {len(values)}" * (len(ranked) < len(values))
        lines = [Text(), Text.assemble((title, "bold"), (rest, "dim"))]
        for source in ranked:
            value = values[source]
            length = round((value.mean - scale.centre) * per_point)
            label = cut(labels[source], label_width)
            label.align("left", label_width)
            unsure = heatmap.may_be_zero(source, target)
            figure = UNSURE * unsure + figure_text(heatmap, value.mean)
            interval = "" if value.ci95 is None else f" ± {value.ci95:.1f}"
            lines.append(
                Text.assemble(
                    "▸ " if source == chosen else "  ",
                    label,
                    f"{figure:>7}{interval}".ljust(_FIGURE_WIDTH),
                    (("■" * -length).rjust(left), "dim" if unsure else _LOSS),
                    ("│", "dim"),
                    ("■" * length, "dim" if unsure else _GAIN),
                    style="bold" if source == chosen else "",
                )
            )
        return Text("\n", no_wrap=True, overflow="crop").join(lines)
