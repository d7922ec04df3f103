"""The Queue tab: each job's progress and the log of the one under the cursor.

The cursor follows the running jobs until the user moves it or acts on a job.
"""

import re
import textwrap
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.events import Resize
from textual.widget import Widget
from textual.widgets import DataTable, Static

from fsl_tui.core.quantities import count, duration
from fsl_tui.core.specs.runs import JOIN
from fsl_tui.storage.db.tables import PENDING, Job, State
from fsl_tui.study.display.phrases import STATE_STYLES
from fsl_tui.study.lab import Lab
from fsl_tui.study.planning.estimate import Pace
from fsl_tui.study.queue_control import Status
from fsl_tui.tables.escaping import printable
from fsl_tui.tables.terminal import cut
from fsl_tui.tui.pane import Pane

_ORDER = (State.RUNNING, State.FAILED, State.QUEUED, State.CANCELLED, State.DONE, State.INFEASIBLE)
_MOST_OF_A_STATE = 100
_BAR = 6
_WIDTHS = {"job": 5, "state": 11, "time": 11, "device": 6}  # "what" takes the rest
_POOL = re.compile(rf"[^\s{JOIN}]+(?:\{JOIN}[^\s{JOIN},]+){{2,}}")


@dataclass(frozen=True)
class _Queue:
    stamp: tuple[int, str | None, str | None]  # the store's version, what holds the queue up, and the study
    totals: str
    jobs: list[Job]
    pace: Pace


class _Log(Widget):
    """The end of a job's log, and then its error: as many lines as fit."""

    _lines: Sequence[str] = ()
    _error = ""

    def show(self, job: Job, log: str) -> None:
        self.border_title = Text(f"Job {job.id}: {_brief(job.label)}")
        self._lines = log.splitlines()[-100:] or ([] if job.error else ["It has no log."])
        self._error = job.error or ""
        self.refresh()

    def render(self) -> Text:
        cause = map(Text, textwrap.wrap(self._error, max(20, self.size.width)))
        lines = [*(Text(printable(line), "dim") for line in self._lines), *cause]
        return Text("\n").join(lines[-max(1, self.size.height) :])


class QueuePane(Pane):
    DEFAULT_CSS = """
    QueuePane DataTable { height: 2fr; }
    QueuePane #log {
        height: 1fr; min-height: 6; border-top: solid $secondary; border-title-color: $text;
        text-wrap: nowrap; text-overflow: ellipsis;
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("c", "cancel", "Cancel", tooltip="Cancel the job"),
        Binding("r", "retry", "Retry", tooltip="Retry the job"),
        Binding("f", "front", "To front", tooltip="Move the job to the front"),
        Binding("p", "pause", "Pause", tooltip="Pause or resume the queue"),
        Binding("escape", "follow", "Follow", tooltip="Follow the running jobs"),
    ]
    _queue: _Queue | None = None
    _logged: tuple[object, ...] = ()
    _what_width = 0
    _followed: int | None = 0  # the row where following put the cursor. None while the user steers

    def content(self) -> ComposeResult:
        yield Static(id="totals")
        yield DataTable[Text](cursor_type="row", cursor_foreground_priority="css")
        yield _Log(id="log")

    def enter(self) -> None:
        self.query_one(DataTable).focus()
        self._load()

    def reload(self) -> None:
        self._load(skip_if_busy=True)

    @on(Resize)
    def _redraw(self) -> None:
        """Draw again, since the jobs may have been loaded before the tab had a size."""
        if self._queue:
            self._show(self._queue)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "follow" or self._followed is None

    def action_follow(self) -> None:
        self.query_one(DataTable).move_cursor(row=0)  # the running jobs come first
        self._followed = 0
        self.refresh_bindings()

    def action_cancel(self) -> None:
        self._change(self.lab.cancel, "cancelled")

    def action_retry(self) -> None:
        self._change(self.lab.retry, "queued again")

    def action_front(self) -> None:
        self._change(self.lab.to_front, "moved to the front")

    def action_pause(self) -> None:
        lab = self.lab
        self.background.call(
            "pause",
            lambda: lab.resume() if lab.queue.paused else lab.pause(),
            lambda _: self._load(),
            awaited=True,
        )

    @property
    def _selected(self) -> Job | None:
        return dict(enumerate(self._queue.jobs if self._queue else ())).get(
            self.query_one(DataTable).cursor_row
        )

    def _change(self, operation: Callable[[Collection[int]], list[Job]], verb: str) -> None:
        if not (job := self._selected):
            return
        self._stop_following()  # so that the next key can undo it

        def changed(jobs: list[Job]) -> None:
            refusal = f"Job {job.id} is {job.state}, so it can't be {verb}."
            self.notify(f"{count(len(jobs), 'job')} {verb}." if jobs else refusal)
            self._load()

        self.background.call("change", lambda: operation([job.id]), changed, awaited=True)

    def _stop_following(self) -> None:
        self._followed = None
        self.refresh_bindings()

    def _load(self, skip_if_busy: bool = False) -> None:
        read = partial(self._read_queue, self.lab, self._selected if self._followed is None else None)
        self.background.call("load", read, self._show, skip_if_busy=skip_if_busy, awaited=not skip_if_busy)

    def _read_queue(self, lab: Lab, selected: Job | None) -> _Queue:
        seen = self._queue
        stamp = _, hindrance, _ = lab.database.version(), lab.queue.hindrance, lab.study
        if seen is None or any(job.state in PENDING for job in seen.jobs):
            lab.queue.wake()
        if seen and seen.stamp == stamp:
            return seen
        counts, head = lab.queue.counts(), lab.queue.head(_MOST_OF_A_STATE)
        if seen and selected and seen.stamp[2] == lab.study and selected.id not in {j.id for j in head.jobs}:
            head = Status([*head.jobs, *lab.status([selected.id]).jobs], head.pace)  # the cursor is on it
        totals = ", ".join(f"{counts[state]:,} {state}" for state in _ORDER if counts[state])
        totals = f"{totals}." if totals else "No jobs yet. Press n to set up a study."
        if lab.queue.paused:
            totals += " Paused: p resumes."
        elif hindrance:
            totals += f" {hindrance}"
        elif head.pending:
            totals += f" About {duration(lab.queue.seconds_left())} left."
        return _Queue(stamp, totals, [job for state in _ORDER for job in head.in_state(state)], head.pace)

    def _show(self, queue: _Queue) -> None:
        table: DataTable[Text] = self.query_one(DataTable)
        self._notice_move()
        seen, selected, self._queue = self._queue, self._selected, queue
        if seen is None or seen.totals != queue.totals:
            self.write("#totals", queue.totals, "bold")
        width = max(20, self.size.width - sum(_WIDTHS.values()) - 2 * len(_WIDTHS) - 3)
        widths, resized, self._what_width = _WIDTHS | {"what": width}, width != self._what_width, width
        if (
            seen
            and not resized
            and [(j.id, j.state) for j in seen.jobs] == [(j.id, j.state) for j in queue.jobs]
        ):
            for job in (job for job in queue.jobs if job.state == State.RUNNING):
                for column, cell in zip(widths, _row(job, queue.pace, width), strict=True):
                    table.update_cell(str(job.id), column, cell)
        else:
            scroll = table.scroll_offset
            table.clear(columns=True)
            for column, column_width in widths.items():
                table.add_column(column, key=column, width=column_width)
            for job in queue.jobs:
                table.add_row(*_row(job, queue.pace, width), key=str(job.id))
            # The cursor stays with its job, so that a key can't hit the one that took its row.
            following = self._followed is not None
            row_of = {j.id: n for n, j in enumerate(queue.jobs) if j.state == State.RUNNING or not following}
            row = row_of.get(selected.id, 0) if selected else 0
            table.move_cursor(row=row, scroll=False)
            self._followed = row if following else None
            table.scroll_to(*scroll, animate=False)
        self._follow_log()

    @on(DataTable.RowHighlighted)
    def _notice_move(self) -> None:
        if self._followed not in (None, self.query_one(DataTable).cursor_row):
            self._stop_following()

    @on(DataTable.RowHighlighted)
    def _follow_log(self) -> None:
        job = self._selected
        if job is None or (job.state != State.RUNNING and self._logged == (job.id, job.state)):
            return

        def show(log: str) -> None:
            self._logged = job.id, job.state
            self.query_one(_Log).show(job, log)

        self.background.call("log", lambda: self.lab.log(job.id), show)


def _row(job: Job, pace: Pace, width: int) -> tuple[Text, ...]:
    state, time = Text(job.state, STATE_STYLES[State(job.state)]), Text()
    if job.state == State.RUNNING:
        full = round(job.progress * _BAR)
        state = Text.assemble(("━" * full, "cyan"), ("─" * (_BAR - full), "dim"), f" {job.progress:4.0%}")
        time = Text(duration(pace.left(job)))
    elif job.state == State.DONE and job.seconds is not None:
        time = Text(duration(job.seconds), "dim")
    return Text(str(job.id)), state, time, Text(job.device or ""), cut(_brief(job.label), width)


def _brief(label: str) -> str:
    """Replace a pool's members by their count. They would push the rest of the label off the screen."""
    return _POOL.sub(lambda pool: f"a pool of {pool[0].count(JOIN) + 1}", label)
