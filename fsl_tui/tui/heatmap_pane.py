"""The live source x target heatmap, with its filters."""

from dataclasses import dataclass
from typing import ClassVar

from rich.style import Style
from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.widgets import DataTable, Static

from core.words import count, duration
from fsl_tui import display
from fsl_tui.demo import DEMO
from fsl_tui.display import Scale
from fsl_tui.heatmap import Figure, Heatmap
from fsl_tui.lab import Lab
from fsl_tui.tui.filters import FILTERS, has_choice, next_grid
from fsl_tui.tui.heatmap_grid import HeatmapGrid
from fsl_tui.tui.pane import Pane
from storage.reading import Grid
from storage.tables import PENDING, State

WELCOME = """\
[b]No results in this workspace yet.[/]

[b $accent]d[/]  run a small demo on the built-in datasets
[b $accent]n[/]  set up a study of your own
[b $accent]5[/]  add your own images, or download the paper's datasets
[b $accent]?[/]  see every key"""


@dataclass(frozen=True)
class _Store:
    """The store as it was last seen."""

    version: int
    counts: dict[State, int]
    grids: list[Grid]
    heatmaps: dict[tuple[Grid, Figure], Heatmap]  # those that have been asked for
    progress: str


class HeatmapPane(Pane, can_focus=True):
    DEFAULT_CSS = """
    HeatmapPane { padding: 0 0 0 1; }
    HeatmapPane #welcome { padding: 2 4; }
    HeatmapPane Horizontal { height: auto; }
    HeatmapPane #title { width: 1fr; height: 1; text-wrap: nowrap; text-overflow: ellipsis; }
    HeatmapPane #filters { link-style: none; link-color: $foreground; }
    HeatmapPane #cell { height: 2; }
    HeatmapPane #progress { width: auto; padding: 0 1; color: $text-accent; }
    HeatmapPane #filled, HeatmapPane #welcome { display: none; }
    HeatmapPane.empty #welcome, HeatmapPane.filled #filled { display: block; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("f", "next_figure", "Figure", tooltip="Next figure"),
        Binding("e", "fill('cell')", "Queue cell"),
        Binding("r", "fill('row')", "row", tooltip="Queue row"),
        Binding("c", "fill('column')", "column", tooltip="Queue column"),
        Binding("d", "demo", "Demo"),
        *(Binding(f.key, f"filter({n})", f"Next {f.name}", show=False) for n, f in enumerate(FILTERS)),
    ]
    grid: Grid | None = None
    figure = Figure.DELTA
    _store: _Store | None = None

    def content(self) -> ComposeResult:
        yield Static(WELCOME, id="welcome")
        with Vertical(id="filled"):
            yield Horizontal(Static(id="title"), Static(id="progress"))
            yield Static(id="filters")
            yield HeatmapGrid()
            yield Static(id="cell")
            yield Static(id="legend")

    @property
    def heatmap(self) -> Heatmap | None:
        return self.query_one(HeatmapGrid).heatmap if self.ready else None

    def enter(self) -> None:
        self._take_focus()
        self._load()

    def on_focus(self) -> None:
        """A click beside the table mustn't take the arrow keys from it."""
        if self.heatmap:
            self._take_focus()

    def reload(self) -> None:
        self._load(skip_if_busy=True)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        filled = bool(self._store and self._store.grids)
        return {"demo": not filled, "next_figure": filled, "fill": filled, "filter": filled}.get(action, True)

    def action_demo(self) -> None:
        self.queue_study(DEMO)

    def action_next_figure(self) -> None:
        figures = _figures(self.grid)
        self.figure = figures[
            (figures.index(self.figure) + 1) % len(figures) if self.figure in figures else 0
        ]
        self._load()

    def action_filter(self, number: int) -> None:
        assert self._store and self.grid
        if has_choice(self._store.grids, FILTERS[number]):
            self.grid = next_grid(self._store.grids, self.grid, FILTERS[number])
            self._load()
        else:
            self.notify(f"Every heatmap here has the same {FILTERS[number].name}. Press n for a new study.")

    def action_fill(self, part: str) -> None:
        heatmap, (source, target) = self.heatmap, self.query_one(HeatmapGrid).place
        assert heatmap
        sources = heatmap.sources if part == "column" else [source] if source else []
        targets = heatmap.targets if part == "row" else [target] if target else []
        if sources and targets:
            seeds = max(heatmap.columns[name].seeds for name in targets)
            self.queue_study(heatmap.grid.study(targets, sources, seeds))
        else:
            self.notify(f"Move the cursor to a {part} of the heatmap first.")

    @on(DataTable.CellSelected)
    def _open(self) -> None:
        heatmap, (source, target) = self.heatmap, self.query_one(HeatmapGrid).place
        if heatmap and source and target and (source, target) in heatmap.cells:
            from fsl_tui.tui.run_screen import RunScreen  # plotext

            self.app.push_screen(RunScreen(self.lab, heatmap, source, target))

    def _take_focus(self) -> None:
        (self.query_one(HeatmapGrid) if self.heatmap else self).focus()

    def _load(self, skip_if_busy: bool = False) -> None:
        seen, chosen, figure = self._store, self.grid, self.figure

        def load() -> tuple[_Store, Heatmap | None]:
            store = _look(self.lab, seen)
            if not store.grids:
                return store, None
            grid = chosen or min(store.grids, key=lambda grid: grid.ida)
            key = grid, figure if figure in _figures(grid) else Figure.DELTA
            if key not in store.heatmaps:
                store.heatmaps[key] = self.lab.heatmap(*key)
            return store, store.heatmaps[key]

        self.background.call("load", load, lambda loaded: self._show(*loaded), skip_if_busy=skip_if_busy)

    def _show(self, store: _Store, heatmap: Heatmap | None) -> None:
        seen, before, self._store = self._store, self.heatmap, store
        if seen is None or bool(seen.grids) != bool(store.grids):
            self.set_classes("filled" if heatmap else "empty")
            self.refresh_bindings()
        if seen is None or seen.progress != store.progress:
            self.write("#progress", store.progress)
        if heatmap is None or heatmap is before:
            return
        self.grid, self.figure = heatmap.grid, heatmap.figure
        budget = display.budget_words(heatmap.grid.setting)
        self.write("#title", Text.assemble((heatmap.figure.caption, "bold"), (f" · {budget}", "dim")))
        self.write("#filters", _filter_bar(store.grids, heatmap.grid))
        self.write("#legend", display.legend(heatmap, Scale.of(heatmap)))
        self.query_one(HeatmapGrid).show(heatmap)
        self._describe_cell()
        if before is None and self.has_focus:
            self._take_focus()

    @on(DataTable.CellHighlighted)
    def _describe_cell(self) -> None:
        heatmap, (source, target) = self.heatmap, self.query_one(HeatmapGrid).place
        words = ""
        if heatmap and source and target:
            words = display.cell_line(heatmap, source, target)
            words += " Enter opens it." if (source, target) in heatmap.cells else " Press e to queue it."
        self.write("#cell", words)


def _figures(grid: Grid | None) -> list[Figure]:
    return [figure for figure in Figure if figure is not Figure.IDA or (grid and grid.ida)]


def _look(lab: Lab, seen: _Store | None) -> _Store:
    version = lab.version()
    if seen and seen.progress:
        lab.wake()
    elif seen and seen.version == version:
        return seen
    counts = lab.counts()
    pending = sum(counts[state] for state in PENDING)
    progress = ""
    if pending:
        progress = (
            f"{count(pending, 'job')}, {'paused' if lab.paused else f'{duration(lab.seconds_left())} left'}"
        )
    # A running job changes the store all the time, but a heatmap only as jobs change their state.
    if seen and seen.counts == counts and (counts[State.RUNNING] or seen.version == version):
        return _Store(version, counts, seen.grids, seen.heatmaps, progress)
    return _Store(version, counts, lab.grids(), {}, progress)


def _filter_bar(grids: list[Grid], grid: Grid) -> Text:
    parts = []
    for number, along in enumerate(FILTERS):
        key = Text(f" {along.key} ", "reverse bold" if has_choice(grids, along) else "dim")
        part = Text.assemble(key, f" {along.words(grid)}")
        part.stylize(Style.from_meta({"@click": f"app.filter({number})"}))
        parts.append(part)
    return Text(" ").join(parts)
