"""The Heatmap tab: the source x target heatmap, which follows the queue's results."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from rich.console import Group, RenderableType
from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.events import Resize
from textual.widgets import DataTable, Static

from fsl_tui.core.quantities import count, duration
from fsl_tui.storage.db.reading import Grid
from fsl_tui.storage.db.tables import PENDING, State
from fsl_tui.study.demo import DEMO
from fsl_tui.study.display import heatmap_table, phrases
from fsl_tui.study.display.network_heatmap import network_heatmap
from fsl_tui.study.display.phrases import budget_words
from fsl_tui.study.lab import Lab
from fsl_tui.study.results.accuracy_table import AccuracyTable
from fsl_tui.study.results.heatmap import Heatmap
from fsl_tui.study.results.heatmap_choice import headline, network_heatmaps
from fsl_tui.study.results.labels import TRANSDUCTIVE
from fsl_tui.study.results.run_table import Figure
from fsl_tui.tui.pane import Pane
from fsl_tui.tui.study.heatmap_filters import (
    FILTERS,
    GridFilter,
    filter_bar,
    has_choice,
    most_like,
    next_grid,
)
from fsl_tui.tui.study.heatmap_grid import HeatmapGrid, SourceBars
from fsl_tui.tui.widgets import FitWidth

WELCOME = """\
[b]No results in this workspace yet.[/]

[b $accent]d[/]  run a small demo on the built-in datasets
[b $accent]n[/]  set up a study of your own
[b $accent]5[/]  add your own images, or download the paper's datasets
[b $accent]9[/]  label a folder of images, and make a classifier of it
[b $accent]?[/]  see every key, and what the words mean"""
_OTHER_LINES = 5  # the title, and two each for the sentence and the cell
_WRAPPING = 12  # the letters that two wrapped lines may lose
_ROOMY_LINES = 28
_MOST_KEPT = 32  # heatmaps; one at the paper's budget holds a few megabytes
_READ_AHEAD_SECONDS = 0.1  # after a heatmap is shown, so that its painting goes first


@dataclass(frozen=True)
class _Snapshot:
    """The database as it was last read."""

    study: str | None
    version: int
    counts: dict[State, int]
    grids: list[Grid]
    heatmaps: dict[tuple[Grid, Figure], Heatmap]  # those that have been asked for
    progress: str
    networks: list[AccuracyTable] | None  # only where there are runs, but none has a source

    def heatmap(self, lab: Lab, grid: Grid, figure: Figure) -> Heatmap:
        heatmap = self.heatmaps.get((grid, figure)) or lab.reader.heatmap(grid, figure)
        self.heatmaps[grid, figure] = heatmap
        for key in list(self.heatmaps)[:-_MOST_KEPT]:
            self.heatmaps.pop(key, None)
        return heatmap


class HeatmapPane(Pane, can_focus=True):
    DEFAULT_CSS = """
    HeatmapPane { padding: 0 0 0 1; }
    HeatmapPane #welcome { padding: 2 4; }
    HeatmapPane.networks { overflow-y: auto; }
    HeatmapPane.networks #welcome { padding: 0 1 0 0; }
    HeatmapPane Horizontal { height: auto; }
    HeatmapPane #title { width: 1fr; height: 1; text-wrap: nowrap; text-overflow: ellipsis; }
    HeatmapPane #filters { link-style: none; link-color: $foreground; }
    HeatmapPane #filters, HeatmapPane #legend { height: 1; text-wrap: nowrap; text-overflow: ellipsis; }
    HeatmapPane #cell, HeatmapPane #sentence { height: 2; padding-right: 1; }
    HeatmapPane #sentence { text-style: bold; }
    HeatmapPane #progress { width: auto; padding: 0 1; color: $text-accent; }
    HeatmapPane #filled, HeatmapPane #welcome { display: none; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "open", "Open", tooltip="Open the cell", priority=True),
        Binding("f", "next_figure", "Figure", tooltip="Next figure"),
        Binding("e", "fill('cell')", "Queue cell"),
        Binding("r", "fill('row')", "row", tooltip="Queue row"),
        Binding("c", "fill('column')", "column", tooltip="Queue column"),
        Binding("d", "demo", "Demo"),
        *(Binding(key, f"scroll_{key}", show=False) for key in ("up", "down")),  # a heatmap of networks
        *(Binding(f.key, f"filter({n})", f"Next {f.name}", show=False) for n, f in enumerate(FILTERS)),
    ]
    grid: Grid | None = None
    figure = Figure.DELTA  # as chosen. A heatmap that lacks it shows ΔAcc
    _stepping: tuple[GridFilter, Grid] | None = None  # the filter that was used last, and from where
    _snapshot: _Snapshot | None = None
    _has_margins = False  # whether it has the bias and the ties, which the first paint doesn't wait for

    def __init__(self, title: str, lab: Lab, id: str) -> None:
        super().__init__(title, lab, id)
        self._last_shown: dict[str | None, Grid] = {}  # by study

    def content(self) -> ComposeResult:
        yield Static(WELCOME, id="welcome")
        with Vertical(id="filled"):
            yield Horizontal(Static(id="title"), Static(id="progress"))
            yield Static(id="filters")
            yield HeatmapGrid()
            yield Static(id="legend")
            yield Static(id="sentence")
            yield Static(id="cell")
            yield SourceBars()

    @property
    def heatmap(self) -> Heatmap | None:
        return self.query_one(HeatmapGrid).heatmap if self.ready else None

    def enter(self) -> None:
        if self._snapshot:  # otherwise `_show` places it: each move of the focus restyles the footer
            self._take_focus()
        self._load()

    def go_to(self, grids: Sequence[Grid]) -> None:
        """Go to the first of these newly queued heatmaps, unless one of them is in view."""
        self._last_shown[self.lab.study] = self.grid = (
            self.grid if self.grid and self.grid in grids else grids[0]
        )
        self._snapshot = self._stepping = None

    def on_focus(self) -> None:
        """Pass the focus on, so that a click beside the table doesn't take the arrow keys from it."""
        if self.heatmap:
            self._take_focus()

    @on(Resize)
    def _redraw(self) -> None:
        if self.heatmap:
            self._draw(self.heatmap)

    def reload(self) -> None:
        self._load(skip_if_busy=True)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        filled = bool(self._snapshot and self._snapshot.grids)
        return (
            filled if action in ("open", "next_figure", "fill", "filter") else action != "demo" or not filled
        )

    def action_demo(self) -> None:
        self.queue_study(self.named(DEMO))

    def action_next_figure(self) -> None:
        self.figure = _next_figure(self.grid, _offered(self.grid, self.figure))
        self._load()

    def action_filter(self, number: int) -> None:
        assert self._snapshot and self.grid
        if has_choice(self._snapshot.grids, along := FILTERS[number]):
            self._stepping = along, self._origin(along, self.grid)
            self.grid = next_grid(self._snapshot.grids, self.grid, *self._stepping)
            self._load()
        else:
            self.notify(f"Every heatmap here has the same {along.name}. Press n for a new study.")

    def action_fill(self, part: str) -> None:
        heatmap, table = self.heatmap, self.query_one(HeatmapGrid)
        assert heatmap
        rows = table.source_rows if part == "column" else [table.source_row] if table.source_row else []
        targets = heatmap.targets if part == "row" else [table.target] if table.target else []
        if rows and targets:
            seeds = {
                run.key.seed
                for (_, target), cell in heatmap.cells.items()
                if target in targets
                for run in cell.runs
            }
            self.queue_cells(heatmap.grid, {t: [row.sources[t] for row in rows] for t in targets}, seeds)
        else:
            self.notify(f"Move the cursor to a {part} of the heatmap first.")

    @on(DataTable.CellSelected)
    def action_open(self) -> None:
        heatmap, place = self.heatmap, self.query_one(HeatmapGrid).place
        if heatmap and place and place in heatmap.cells:
            from fsl_tui.tui.study.run_screen import RunScreen  # plotext

            self.app.push_screen(RunScreen(self.lab, heatmap, *place))

    def _origin(self, along: GridFilter, grid: Grid) -> Grid:
        """Return the grid where the steps along this filter began. Later steps keep to its other choices."""
        return self._stepping[1] if self._stepping and self._stepping[0] is along else grid

    def _take_focus(self) -> None:
        (self.query_one(HeatmapGrid) if self.heatmap else self).focus()

    def _load(self, skip_if_busy: bool = False) -> None:
        lab, seen, chosen, figure = self.lab, self._snapshot, self.grid, self.figure
        if seen and seen.study != lab.study:
            seen, chosen, self._stepping = None, self._last_shown.get(lab.study, chosen), None

        def load() -> tuple[_Snapshot, Heatmap | None]:
            snapshot = _read_snapshot(lab, seen)
            if not snapshot.grids:
                return snapshot, None
            grid = most_like(snapshot.grids, chosen) if chosen else headline(snapshot.grids)
            return snapshot, snapshot.heatmap(lab, grid, _offered(grid, figure))

        self.background.call(
            "load",
            load,
            lambda loaded: self._show(*loaded),
            skip_if_busy=skip_if_busy,
            awaited=not skip_if_busy,
        )

    def _show(self, snapshot: _Snapshot, heatmap: Heatmap | None) -> None:
        seen, before, self._snapshot = self._snapshot, self.heatmap, snapshot
        focused = self.has_focus_within or self.screen.focused is None
        if seen is None or bool(seen.grids) != bool(snapshot.grids):
            self.query_one("#filled").display = heatmap is not None
            self.query_one("#welcome").display = heatmap is None
            self.refresh_bindings()
        self.set_class(bool(snapshot.networks), "networks")
        if heatmap is None and (seen is None or seen.networks is not snapshot.networks):
            self.query_one("#welcome", Static).update(_without_heatmap(snapshot))
            self.query_one(HeatmapGrid).heatmap = None
        if seen is None or seen.progress != snapshot.progress:
            self.write("#progress", snapshot.progress)
        if heatmap and heatmap is not before:
            self._present(snapshot, heatmap)
        if (seen is None or (before is None) != (heatmap is None)) and self.display and focused:
            self._take_focus()

    def _present(self, snapshot: _Snapshot, heatmap: Heatmap) -> None:
        self._last_shown[snapshot.study] = self.grid = heatmap.grid
        budget = budget_words(heatmap.grid.setting)
        marked = f" · {TRANSDUCTIVE}" * heatmap.transductive
        title = Text.assemble((heatmap.caption, "bold"), (marked, "bold italic"), (f" · {budget}", "dim"))
        self._rewrite("#title", title)
        self._draw(heatmap)
        self.set_timer(_READ_AHEAD_SECONDS, self._read_ahead)

    def _read_ahead(self) -> None:
        """Complete the margin, and load the heatmaps one key away, unless jobs keep changing them."""
        lab, snapshot, shown = self.lab, self._snapshot, self.heatmap
        if not (snapshot and shown and snapshot.study == lab.study):
            return

        def complete(_: object) -> None:
            self._has_margins = True
            self._redraw()
            self._read_ahead()

        def load() -> None:
            grids = [
                next_grid(snapshot.grids, shown.grid, along, self._origin(along, shown.grid))
                for along in FILTERS
            ]
            near = [(grid, shown.figure) for grid in grids if shown.figure in _figures(grid)]
            for grid, figure in (*near, (shown.grid, _next_figure(shown.grid, shown.figure))):
                if (self.grid, _offered(self.grid, self.figure)) == (shown.grid, shown.figure):
                    _compute_margins(snapshot.heatmap(lab, grid, figure))

        if not self._has_margins:
            self.background.call("ahead", lambda: _compute_margins(shown), complete)
        elif not snapshot.progress:
            self.background.call("ahead", load, lambda _: None)

    def _rewrite(self, selector: str, text: Text) -> None:
        """Replace a line's text without a new layout, which would slow a change of filter."""
        self.query_one(selector, Static).update(text, layout=False)

    def _draw(self, heatmap: Heatmap) -> None:
        (columns, lines), roomy = self.size, self.size.height >= _ROOMY_LINES
        table, bar = self.query_one(HeatmapGrid), self.query_one("#filters")
        filters = filter_bar(self._snapshot.grids if self._snapshot else [], heatmap.grid, columns)
        self._rewrite("#filters", Text("\n").join(filters))
        bar.styles.height = len(filters)
        table.styles.margin = (int(roomy), 0)
        legend = heatmap_table.legend(heatmap, columns)
        self._rewrite("#legend", Text("\n").join(legend))
        self.query_one("#legend").styles.height = len(legend)
        self._rewrite("#sentence", Text(phrases.sentence(heatmap, 2 * columns - _WRAPPING)))
        taken = _OTHER_LINES + len(filters) + len(legend) + 2 * roomy
        table.show(heatmap, columns, max(3, lines - taken), self._has_margins)
        self._describe_cell()

    @on(DataTable.CellHighlighted)
    def _describe_cell(self) -> None:
        heatmap, table = self.heatmap, self.query_one(HeatmapGrid)
        if heatmap:
            place, words = table.place, ""
            if place:
                rest = phrases.cell_sum(heatmap, *place) if place in heatmap.cells else "Press e to queue it."
                words = f"{phrases.cell_line(heatmap, *place)} {rest}"
            elif row := table.margin_row:
                overlap = dict(enumerate(row.overlaps, 1)).get(table.cursor_column)
                words = f"{row.label}: {row.meaning}. {overlap or ''}"
            self._rewrite("#cell", Text(words))
            self.query_one(SourceBars).show(heatmap, table.target, place[0] if place else None)


def _compute_margins(heatmap: Heatmap) -> object:
    """Compute each column's bias and ties, which the column then caches."""
    return [(column.bias, column.tied) for column in heatmap.columns.values()]


def _figures(grid: Grid | None) -> list[Figure]:
    return [figure for figure in Figure if figure is not Figure.IDA or (grid and grid.ida)]


def _next_figure(grid: Grid | None, figure: Figure) -> Figure:
    figures = _figures(grid)
    return figures[(figures.index(figure) + 1) % len(figures)]


def _offered(grid: Grid | None, figure: Figure) -> Figure:
    return figure if figure in _figures(grid) else Figure.DELTA


def _without_heatmap(snapshot: _Snapshot) -> RenderableType:
    if tables := snapshot.networks:
        return FitWidth(lambda width: Group(*(Group(network_heatmap(one, width), "") for one in tables)))
    if tables is not None:
        return Text("No run has finished yet. Press 2 for the queue.")
    return WELCOME if snapshot.study is None else Text("This study has no runs. Press o to pick another.")


def _read_snapshot(lab: Lab, seen: _Snapshot | None) -> _Snapshot:
    version = lab.database.version()
    if seen and seen.progress:
        lab.queue.wake()
    elif seen and seen.version == version:
        return seen
    counts = lab.queue.counts()
    pending = sum(counts[state] for state in PENDING)
    progress = ""
    if pending:
        held = "paused" if lab.queue.paused else "disk full" if lab.queue.hindrance else None
        progress = f"{count(pending, 'job')}, {held or f'{duration(lab.queue.seconds_left())} left'}"
    # A running job changes the database all the time, but a heatmap only as jobs change their state.
    if seen and seen.counts == counts and (counts[State.RUNNING] or seen.version == version):
        return _Snapshot(lab.study, version, counts, seen.grids, seen.heatmaps, progress, seen.networks)
    grids, networks = lab.reader.grids(), None
    if not grids and (runs := lab.reader.network_runs()):
        networks = list(network_heatmaps(runs, lab.reader.accuracies))
    return _Snapshot(lab.study, version, counts, grids, {}, progress, networks)
