"""The live source x target heatmap."""

from dataclasses import dataclass
from typing import ClassVar

from rich.cells import cell_len
from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.widgets import DataTable, Static

from core.words import count, duration
from fsl_tui import display
from fsl_tui.demo import DEMO
from fsl_tui.display import Scale
from fsl_tui.heatmap import Figure, Heatmap
from fsl_tui.tui.pane import Pane
from storage.reading import Grid
from storage.tables import PENDING

WELCOME = """\
[b]No results in this workspace yet.[/]

[b $accent]d[/]  run a small demo on the built-in datasets (about a minute)
[b $accent]n[/]  set up a study of your own

Add your own images with [b]fsl-tui data add[/]."""


@dataclass(frozen=True)
class _Loaded:
    grids: list[Grid]
    heatmap: Heatmap | None
    progress: str


class HeatmapPane(Pane, can_focus=True):
    DEFAULT_CSS = """
    HeatmapPane DataTable { height: 1fr; background: transparent; }
    HeatmapPane DataTable > .datatable--cursor { text-style: reverse bold; }
    HeatmapPane #welcome { height: 1fr; padding: 2 4; }
    HeatmapPane #lines { height: 2; }
    HeatmapPane #cell { width: 1fr; }
    HeatmapPane #progress { width: auto; padding-left: 1; color: $text-accent; }
    HeatmapPane.empty .filled, HeatmapPane #welcome { display: none; }
    HeatmapPane.empty #welcome { display: block; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("f", "next_figure", "Figure"),
        Binding("g", "next_grid", "Next heatmap"),
        Binding("d", "demo", "Demo"),
    ]

    grid: Grid | None = None
    figure = Figure.DELTA
    heatmap: Heatmap | None = None
    _grids: tuple[Grid, ...] = ()

    def compose(self) -> ComposeResult:
        yield Static(WELCOME, id="welcome")
        yield Static(id="title", classes="filled")
        yield DataTable[Text](
            classes="filled",
            fixed_columns=1,
            cell_padding=0,
            cursor_foreground_priority="renderable",
            cursor_background_priority="renderable",
        )
        with Horizontal(id="lines", classes="filled"):
            yield Static(id="cell")
            yield Static(id="progress")
        yield Static(id="legend", classes="filled")

    def enter(self) -> None:
        self._take_focus()
        self._load(skip_if_busy=False)

    def reload(self) -> None:
        self._load(skip_if_busy=True)

    def on_resize(self) -> None:
        if self.heatmap and self.size.width:
            self._fill(self.heatmap, Scale.of(self.heatmap))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        available = {
            "demo": not self._grids,
            "next_figure": bool(self._grids),
            "next_grid": len(self._grids) > 1,
        }
        return available.get(action, True)

    def action_demo(self) -> None:
        self.queue_study(DEMO)

    def action_next_figure(self) -> None:
        figures = [figure for figure in Figure if figure is not Figure.IDA or (self.grid and self.grid.ida)]
        self.figure = figures[
            (figures.index(self.figure) + 1) % len(figures) if self.figure in figures else 0
        ]
        self._load(skip_if_busy=False)

    def action_next_grid(self) -> None:
        if self.grid in self._grids:
            self.grid = self._grids[(self._grids.index(self.grid) + 1) % len(self._grids)]
            self._load(skip_if_busy=False)

    def _take_focus(self) -> None:
        (self.query_one(DataTable) if self.heatmap else self).focus()

    def _load(self, skip_if_busy: bool) -> None:
        chosen, figure = self.grid, self.figure

        def load() -> _Loaded:
            self.lab.wake()
            grids = self.lab.grids()
            if not grids:
                return _Loaded([], None, "")
            grid = chosen or min(grids, key=lambda grid: grid.ida)
            status = self.lab.status(states=PENDING)
            progress = (
                f"{count(len(status.jobs), 'job')}, {duration(status.seconds_left)} left"
                if status.jobs
                else ""
            )
            shown = figure if grid.ida or figure is not Figure.IDA else Figure.DELTA
            return _Loaded(grids, self.lab.heatmap(grid, shown), progress)

        self.in_background("load", load, self._show, skip_if_busy=skip_if_busy)

    def _show(self, loaded: _Loaded) -> None:
        before, heatmap = self.heatmap, loaded.heatmap
        self.heatmap = heatmap
        self.set_class(heatmap is None, "empty")
        if self._grids != tuple(loaded.grids):
            self._grids = tuple(loaded.grids)
            self.refresh_bindings()
        if heatmap is None:
            return
        self.grid, self.figure = heatmap.grid, heatmap.figure
        title = Text.assemble((heatmap.figure.caption, "bold"), f": {display.grid_title(heatmap.grid)}\n")
        title.append(display.budget_line(heatmap.grid), "dim")
        self.query_one("#title", Static).update(title)
        scale = Scale.of(heatmap)
        self.query_one("#legend", Static).update(display.legend(heatmap, scale))
        self.query_one("#progress", Static).update(loaded.progress)
        if heatmap != before:
            self._fill(heatmap, scale)
        if before is None and self.has_focus:
            self._take_focus()

    def _fill(self, heatmap: Heatmap, scale: Scale) -> None:
        table: DataTable[Text] = self.query_one(DataTable)
        cursor, scroll = table.cursor_coordinate, table.scroll_offset
        headers = [display.dataset_label(heatmap, target) for target in heatmap.targets]
        labels = [display.dataset_label(heatmap, source) for source in heatmap.sources]
        width = display.cell_width(heatmap, self.size.width - max(16, *map(cell_len, labels)) - 3)
        table.clear(columns=True)
        table.add_column(Text("source \\ target ", "dim"))
        for header in map(Text, headers):
            header.truncate(width - 1, overflow="ellipsis")
            header.align("right", width)
            table.add_column(header, width=width)
        for source, label in zip(heatmap.sources, labels, strict=True):
            cells = (display.cell_text(heatmap, source, target, scale, width) for target in heatmap.targets)
            table.add_row(Text(label + " "), *cells)
        table.add_row(*[Text()] * (len(headers) + 1))
        for label, figures in display.margin_rows(heatmap, width):
            table.add_row(Text(label), *figures)
        table.move_cursor(row=cursor.row, column=max(1, cursor.column), scroll=False)
        table.scroll_to(*scroll, animate=False)
        self._describe_cell()

    @on(DataTable.CellHighlighted)
    def _describe_cell(self) -> None:
        row, column = self.query_one(DataTable).cursor_coordinate
        heatmap, words = self.heatmap, ""
        if heatmap and row < len(heatmap.sources) and 0 < column <= len(heatmap.targets):
            source, target = heatmap.sources[row], heatmap.targets[column - 1]
            cell = heatmap.cells.get((source, target))
            words = f"{display.dataset_label(heatmap, source)} → {display.dataset_label(heatmap, target)}: "
            if cell is None:
                words += "not run"
            elif cell.value:
                figure = display.with_interval(cell.value, signed=heatmap.figure is not Figure.ACCURACY)
                words += f"{figure} on {count(cell.value.n, 'episode')}"
                offset = heatmap.columns[target].offset
                if offset and heatmap.figure is Figure.DELTA and offset.n < cell.value.n:
                    words += f", No-PT on {offset.n}"
            else:
                words += f"{cell.state}. {cell.reason or ''}"
        self.query_one("#cell", Static).update(Text(words))
