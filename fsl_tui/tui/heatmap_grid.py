"""A heatmap as a table of coloured cells, with a cursor."""

from rich.cells import cell_len
from rich.text import Text
from textual.widgets import DataTable

from fsl_tui import display
from fsl_tui.display import Scale
from fsl_tui.heatmap import Heatmap

_LABEL_WIDTHS = (15, 24)
_MEAN_WIDTH = 7


class HeatmapGrid(DataTable[Text]):
    DEFAULT_CSS = """
    HeatmapGrid { height: 1fr; }
    HeatmapGrid > .datatable--cursor { text-style: reverse bold; }
    HeatmapGrid > .datatable--fixed { background: transparent; }
    """
    heatmap: Heatmap | None = None

    def __init__(self) -> None:
        super().__init__(
            fixed_columns=1,
            cell_padding=0,
            cursor_foreground_priority="renderable",
            cursor_background_priority="renderable",
        )

    @property
    def place(self) -> tuple[str | None, str | None]:
        """The source and the target under the cursor. In a margin, one or both are None."""
        if self.heatmap is None:
            return None, None
        row, column = self.cursor_coordinate
        return dict(enumerate(self.heatmap.sources)).get(row), dict(enumerate(self.heatmap.targets, 1)).get(
            column
        )

    def on_resize(self) -> None:
        if self.heatmap:
            self.show(self.heatmap)

    def show(self, heatmap: Heatmap) -> None:
        """The cursor stays with its source and target where the new heatmap has them."""
        (source, target), (row, column), scroll = self.place, self.cursor_coordinate, self.scroll_offset
        self.heatmap, scale = heatmap, Scale.of(heatmap)
        labels = [display.dataset_label(heatmap, source) for source in heatmap.sources]
        room = self.screen.size.width - _MEAN_WIDTH - 2
        spare = room - len(heatmap.targets) * display.cell_width(heatmap, 0)
        label_width = max(_LABEL_WIDTHS[0], min(_LABEL_WIDTHS[1], spare, 1 + max(map(cell_len, labels))))
        width = display.cell_width(heatmap, room - label_width)

        self.clear(columns=True)
        self.add_column(Text("source \\ target", "dim"), width=label_width)
        for name in heatmap.targets:
            header = _cut(display.dataset_label(heatmap, name), width - 1)
            header.align("right", width)
            self.add_column(header, width=width)
        self.add_column(Text("mean ".rjust(_MEAN_WIDTH)), width=_MEAN_WIDTH)
        for name, label in zip(heatmap.sources, labels, strict=True):
            cells = (display.cell_text(heatmap, name, other, scale, width) for other in heatmap.targets)
            mean = display.mean_text(heatmap, heatmap.row_mean(name), _MEAN_WIDTH)
            self.add_row(_cut(label, label_width), *cells, mean)
        for label, figures in display.margin_rows(heatmap, width):
            self.add_row(Text(label, "italic"), *figures, Text())
        self.move_cursor(
            row=heatmap.sources.index(source) if source in heatmap.sources else row,
            column=1 + heatmap.targets.index(target) if target in heatmap.targets else max(1, column),
            scroll=False,
        )
        self.scroll_to(*scroll, animate=False)


def _cut(words: str, width: int) -> Text:
    text = Text(words)
    text.truncate(width, overflow="ellipsis")
    return text
