"""The screen for one cell: its episodes, training, hardest cases, comparisons, specification and mix-ups."""

import itertools
import json
import math
import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, ClassVar

import numpy as np
import plotext
from numpy.typing import NDArray
from rich.console import RenderableType
from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.screen import Screen
from textual.widget import Widget
from textual.widgets import Footer, OptionList, Static, TabbedContent, TabPane

from fsl_tui.core.quantities import count, duration
from fsl_tui.core.specs.study_files import command
from fsl_tui.storage.db.reading import RunRecord
from fsl_tui.study.display import phrases, run_details
from fsl_tui.study.display.phrases import heatmap_title, shortened, with_interval
from fsl_tui.study.display.run_details import HardEpisode, OtherRun, Paired
from fsl_tui.study.lab import Lab
from fsl_tui.study.results.confusion import Confusion
from fsl_tui.study.results.heatmap import Heatmap
from fsl_tui.study.results.labels import machine_notes
from fsl_tui.study.results.run_table import percent
from fsl_tui.tables.thumbnails import Thumbnails
from fsl_tui.tui.background import Background
from fsl_tui.tui.widgets import Choices, FitWidth

Drawing = Callable[[Any, int], None]  # on plotext's figure, at a width
_MOST_TICKS, _LEAST = 5, 1e-4


class Plot(Widget):
    """A histogram or a line. plotext has one global figure, so it is drawn on the UI thread."""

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


_TABS = ("episodes", "worst", "compare", "specification", "confusion")
_MOST_LISTED = 300


class RunScreen(Screen[None]):
    DEFAULT_CSS = """
    RunScreen #heading { padding: 0 1; }
    RunScreen TabPane { height: 1fr; padding: 0 1; }
    RunScreen OptionList, RunScreen OptionList:focus { height: 1fr; border: none; padding: 0 1 0 0; }
    RunScreen #hard { width: 16; }
    RunScreen #rivals { width: 40%; text-wrap: nowrap; text-overflow: ellipsis; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "dismiss", "Back"),
        Binding("right", "turn(1)", "Tabs", priority=True, key_display="←→"),
        Binding("left", "turn(-1)", show=False, priority=True),
        Binding("s", "next_seed", "Seed"),
        Binding("y", "copy", "Copy command"),
        Binding("m", "more", "More"),
    ]

    def __init__(self, lab: Lab, heatmap: Heatmap, source: str, target: str) -> None:
        super().__init__()
        self._lab, self._heatmap, self._place = lab, heatmap, (source, target)
        self._background = Background(self)
        self._runs = sorted(heatmap.cells[source, target].runs, key=lambda item: item.key.seed)
        self._command = command(heatmap.grid.study([target], [source], [run.key.seed for run in self._runs]))
        self._shown = 0
        self._record: RunRecord | None = None
        self._hard: list[HardEpisode] = []
        self._rivals: dict[object, OtherRun] = {}  # by what they are on any seed
        self._confusion: Confusion | None = None
        self._listed = run_details.SHOWN

    def compose(self) -> ComposeResult:
        yield Static(id="heading")
        with TabbedContent():
            with TabPane("Episodes", id="episodes"):
                yield Static(id="figures")
                yield Horizontal(Plot(id="accuracies"), Plot(id="curve"))
            with TabPane("Worst episodes", id="worst"):
                yield Horizontal(Choices[int](id="hard"), VerticalScroll(Static(id="pictures")))
            with TabPane("Compare", id="compare"):
                yield Horizontal(
                    Choices[object](id="rivals"), Vertical(Static(id="verdict"), Plot(id="paired"))
                )
            with TabPane("Specification", id="specification"):
                yield VerticalScroll(Static(id="spec"))
            with TabPane("Confusion", id="confusion"):
                yield VerticalScroll(Static(id="classes"))
        yield Footer()

    def on_mount(self) -> None:
        self._open_seed()

    def _open_seed(self) -> None:
        title = heatmap_title(self._heatmap)
        title += f"; showing seed {self._runs[self._shown].key.seed}" * (len(self._runs) > 1)
        self._write(
            "#heading",
            Text.assemble((phrases.cell_line(self._heatmap, *self._place), "bold"), f"\n{title}"),
        )
        self._load()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "more":
            return self._confusion is not None and self.query_one(TabbedContent).active == "confusion"
        return action != "next_seed" or len(self._runs) > 1

    def action_turn(self, step: int) -> None:
        tabs = self.query_one(TabbedContent)
        self.set_focus(None)
        tabs.active = _TABS[(_TABS.index(tabs.active) + step) % len(_TABS)]

    def action_next_seed(self) -> None:
        self._shown = (self._shown + 1) % len(self._runs)
        self._open_seed()

    def action_more(self) -> None:
        self._listed = run_details.SHOWN if self._listed == _MOST_LISTED else _MOST_LISTED
        self._draw_confusion(self._confusion)

    def action_copy(self) -> None:
        self.app.copy_to_clipboard(self._command)
        self.notify(f"Sent to the clipboard: {self._command}", markup=False)

    @on(TabbedContent.TabActivated)
    def _entered(self, event: TabbedContent.TabActivated) -> None:
        event.stop()
        if event.pane.id == event.tabbed_content.active:  # focus would bring back a tab that was left since
            self.set_focus(next(iter(event.pane.query("OptionList, VerticalScroll")), None))

    def _write(self, selector: str, text: RenderableType) -> None:
        self.query_one(selector, Static).update(text)

    def _load(self) -> None:
        run_id = self._runs[self._shown].run.id
        self._background.call("record", lambda: self._lab.reader.record(run_id), self._show, awaited=True)

    def _show(self, record: RunRecord) -> None:
        self._record, job, curve = record, record.job, record.curve
        self._write("#figures", self._figures(record))
        self.query_one("#accuracies", Plot).histogram("Test episodes by accuracy, %", 100 * record.accuracies)
        self.query_one("#curve", Plot).line(
            "Loss by training episode, log scale",
            [point.episode for point in curve],
            [point.loss for point in curve],
        )
        ran = (
            f"{job.hardware}, {job.precision}, {duration(job.seconds)}"
            if job.seconds is not None
            else job.state
        )
        versions = ", ".join(f"{name} {version}" for name, version in (job.versions or {}).items())
        self._write(
            "#spec",
            Text.assemble(
                *(("To repeat it\n", "bold"), self._command),
                *((f"\n\nRun {record.run.id}, job {job.id}\n", "bold"), f"{ran}\n{versions}"),
                *(("\n\nSpecification\n", "bold"), json.dumps(json.loads(job.spec), indent=2)),
            ),
        )
        self._background.call(
            "hard",
            lambda: run_details.hardest_episodes(record, self._lab.files) if len(record.accuracies) else [],
            self._list_hard,
            lambda message: self._write("#pictures", Text(message)),
            awaited=True,
        )
        self._background.call(
            "rivals",
            lambda: run_details.rivals(record, self._lab.reader.runs(record.key)),
            self._list_rivals,
            awaited=True,
        )
        self._draw_confusion(None)
        self._background.call(
            "confusion",
            lambda: _worked_out(self._lab.reader.confusion(record.run.id)),
            self._draw_confusion,
            lambda message: self._write("#classes", Text(message)),
        )

    def _draw_confusion(self, confusion: Confusion | None) -> None:
        """Draw the tables. For None the last seed's tables stay, so that they keep their scroll position."""
        self._confusion, most = confusion, self._listed
        if confusion:
            self._write(
                "#classes", FitWidth(cache(lambda width: run_details.summary(confusion, width, most)))
            )
        self.refresh_bindings()

    def _figures(self, record: RunRecord) -> Text:
        several = len(self._runs) > 1
        seeds = Text(f"Accuracy{' by seed' * several}, % (± over episodes only):")
        for number, item in enumerate(self._runs):
            figure = with_interval(percent(item.score), signed=False) if item.score else item.state
            marked = several and number == self._shown
            seeds.append(
                f" [{item.key.seed}: {figure}]" if marked else f" {figure} ", "bold" * (number == self._shown)
            )
        if words := phrases.cell_sum(self._heatmap, *self._place, in_full=True):
            seeds.append(f"\n{'Over the seeds: ' * several}{words}")
        if record.stages:
            stages = " → ".join(f"{100 * accuracy:.1f}" for accuracy in record.stages)
            seeds.append(f"\nAfter each stage of IDA: {stages}. The last is the result.")
        return seeds.append(f"\n{record.job.error}\n" if record.job.error else "\n")

    def _list_hard(self, episodes: list[HardEpisode]) -> None:
        self._hard, choices = episodes, self.query_one("#hard", Choices)
        self._write("#pictures", Text("" if episodes else "This run has no episodes yet."))
        choices.offer({rank: Text(f"No. {e.number}: {e.accuracy:.0%}") for rank, e in enumerate(episodes)})

    @on(OptionList.OptionHighlighted, "#hard")
    def _draw_hard(self, event: OptionList.OptionHighlighted) -> None:
        self._write("#pictures", Thumbnails(self._hard[event.option_index].strips, side=14))

    def _list_rivals(self, rivals: list[OtherRun]) -> None:
        self._rivals = {(rival.name, rival.learner): rival for rival in rivals}
        self._write("#verdict", Text("" if rivals else "No other finished run shares these episodes."))
        width = self.size.width * 2 // 5 - 5  # the list's, less its margins
        labels = {key: _rival_text(rival, width) for key, rival in self._rivals.items()}
        self.query_one("#rivals", Choices).offer(labels)
        if not rivals:
            self.query_one("#paired", Plot).histogram("", np.empty(0))

    @on(OptionList.OptionHighlighted, "#rivals")
    def _compare(self) -> None:
        if not self._rivals:
            return
        record, rival = self._record, self._rivals[self.query_one("#rivals", Choices).chosen]
        label = f"{rival.name}, by {rival.learner}" if rival.learner else rival.name
        assert record

        def show(compared: tuple[Paired, list[str]]) -> None:
            paired, mixed = compared
            points, episodes = paired.points, count(paired.difference.n, "paired episode")
            verdict = f"{with_interval(paired.difference)} points on {episodes} of one seed"
            tally = " ".join([f"Better on {(points > 0).sum():,}, worse on {(points < 0).sum():,}.", *mixed])
            self._write(
                "#verdict", Text.assemble(f"This run minus {label}:\n", (verdict, "bold"), f"\n{tally}\n")
            )
            self.query_one("#paired", Plot).histogram("Episodes by difference, in points", points)

        def compare() -> tuple[Paired, list[str]]:
            mixed = machine_notes(self._lab.reader.machines([record.run.id, rival.run_id]))
            return run_details.paired(record, self._lab.reader.record(rival.run_id)), mixed

        self._background.call("paired", compare, show)


def _worked_out(confusion: Confusion) -> Confusion:
    """Compute the confusion's cached lists now, off the UI thread."""
    assert confusion.classes
    return confusion


def _rival_text(rival: OtherRun, width: int) -> Text:
    """Return a run's label. Another learner's name goes below it, a line for each part if it is long."""
    name = str(rival.learner or "")
    lines = re.split("(?=[/@])", name) if len(name) > width else [name]
    return Text.assemble(rival.name, *((f"\n  {shortened(line, width)}", "dim") for line in lines if line))
