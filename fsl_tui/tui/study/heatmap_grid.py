"""The widgets that draw a heatmap: its coloured cells with a cursor, and one target's ranking."""

from rich.cells import cell_len
from rich.text import Text
from textual.coordinate import Coordinate
from textual.widget import Widget
from textual.widgets import DataTable

from fsl_tui.study.display.heatmap_cells import (
    CORNER,
    NARROWEST_CELL,
    SourceRow,
    cell_text,
    cell_width,
    centred,
    colour_scale,
    mean_text,
    source_rows,
)
from fsl_tui.study.display.heatmap_margin import MarginRow
from fsl_tui.study.display.phrases import dataset_label, shortened_name
from fsl_tui.study.display.ranking import ranked_values, ranking
from fsl_tui.study.results.heatmap import Heatmap
from fsl_tui.tables.terminal import cut

_LABEL_WIDTHS = (15, 28)
_SCROLLING_WIDTH, _NARROWEST_MEANING = 10, 40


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
    # The cursor swaps the theme's text and background, so it stands out on any cell and needs no hue.
    DEFAULT_CSS = """
    HeatmapGrid, HeatmapGrid:focus { background-tint: transparent; }
    HeatmapGrid > .datatable--fixed { background: transparent; }
    HeatmapGrid > .datatable--header, HeatmapGrid:focus > .datatable--header {
        background: transparent; background-tint: transparent;
    }
    HeatmapGrid > .datatable--cursor, HeatmapGrid:focus > .datatable--cursor {
        color: $background; background: $foreground; text-style: none;
    }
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

    @property
    def nearest_target(self) -> str:
        """The cursor's target. Beside the cells, it is that of the nearest column."""
        assert self.heatmap
        return self.heatmap.targets[max(0, min(self.cursor_column, len(self.heatmap.targets)) - 1)]

    def show(self, heatmap: Heatmap, margin: list[MarginRow], columns: int, lines: int) -> None:
        """Draw the heatmap within `columns` and `lines`. The cursor stays with its row and its target."""
        rows, scale = source_rows(heatmap), colour_scale(heatmap, self.app.current_theme.dark)
        room = columns - NARROWEST_CELL - 1  # for the means and a scroll bar
        spare = room - len(heatmap.targets) * cell_width(heatmap, 0)
        longest = 1 + max(map(cell_len, [CORNER, *(row.label for row in rows), *(r.label for r in margin)]))
        scrolls = spare < _LABEL_WIDTHS[0]  # then there is no gain in cutting names short
        label_width = max(_LABEL_WIDTHS[0], min(_LABEL_WIDTHS[1], room // 4 if scrolls else spare, longest))
        width = cell_width(
            heatmap, _SCROLLING_WIDTH * len(heatmap.targets) if scrolls else room - label_width
        )
        table = [
            [
                shortened_name(row.label, label_width - 1),
                *(cell_text(heatmap, *place, scale, width) for place in row.places),
                centred(mean_text(heatmap, heatmap.mean_out_of_domain(row.places)), NARROWEST_CELL),
            ]
            for row in rows
        ]
        fixed = 1 + (label_width + width * len(heatmap.targets) > room)  # the header, and a scroll bar
        if fixed + len(table) + len(margin) > lines:
            margin = [row for row in margin if not row.minor]
        table += [[Text()] * len(table[0])] * (fixed + len(table) + len(margin) < lines)
        self._margin = dict(enumerate(margin, len(table)))
        # Where there is room, the last column is widened to say what the margin's rows mean.
        left_over = columns - label_width - width * len(heatmap.targets) - 1
        explains = left_over >= _NARROWEST_MEANING
        widths = label_width, width, left_over if explains else NARROWEST_CELL
        for row in margin:
            meaning = cut(f"  {row.meaning}" * explains, left_over)
            meaning.style = "dim"
            cells = (centred(cell, width) for cell in row.cells)
            table.append([shortened_name(row.label, label_width), *cells, meaning])
        self.styles.height = min(lines, fixed + len(table))

        headers = [dataset_label(heatmap, name) for name in heatmap.targets]
        labels = [row.label for row in rows] + [""] * (len(table) - len(rows) - len(margin))
        labels += [row.label for row in margin]
        shape = labels, headers, widths
        if shape == self._shape:  # the usual case, and it needs no new layout
            for number, texts in enumerate(table):
                for column, cell in enumerate(texts):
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
        self.add_column(Text(CORNER, "dim not bold"), width=label_width)
        for name in headers:
            header = shortened_name(name, width - 1)
            header.align("center", width - 1)
            self.add_column(Text(" ") + header, width=width)
        self.add_column(Text("mean ".rjust(NARROWEST_CELL), "dim not bold"), width=last_width)
        self.add_rows(table)
        self.move_cursor(
            row=self._rows.among(labels, row, len(source_rows(heatmap)) - 1),
            column=self._columns.among(["", *heatmap.targets, ""], max(1, column), len(heatmap.targets)),
            scroll=False,
        )
        self.scroll_to(*scroll, animate=False)


class Ranking(Widget):
    """One target's sources, the best first, in the lines that the heatmap leaves over."""

    DEFAULT_CSS = "Ranking { height: 1fr; min-height: 0; padding-right: 1; }"
    _shown: tuple[Heatmap, str, str | None] | None = None

    def show(self, heatmap: Heatmap, target: str, source: str | None) -> None:
        self._shown = heatmap, target, source
        self.refresh()

    def render(self) -> Text:
        if self._shown is None:
            return Text()
        (heatmap, target, source), (width, height) = self._shown, self.size
        values = ranked_values(heatmap, target)
        if len(values) < 2:
            return Text()
        bars = any(value.seeds > 1 for value in values.values())
        title = Text(f"Sources for {dataset_label(heatmap, target)}", "bold")
        title.append(", with 95% intervals for these images " if bars else " so far ", "dim not bold")
        title.append("─" * (width - title.cell_len), "dim not bold")
        title.truncate(width)
        heading = [Text(), title] if height > len(values) + 1 else [title]
        body = ranking(heatmap, target, width, max(1, height - len(heading)), source)
        return Text("\n", no_wrap=True, overflow="crop").join([*heading, body])
