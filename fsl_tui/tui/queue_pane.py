"""The queue, with each job's progress."""

from collections.abc import Callable, Collection
from typing import ClassVar

from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import DataTable, Static

from core.words import count, duration
from fsl_tui.display import STATE_STYLES
from fsl_tui.lab import Status
from fsl_tui.tui.pane import Pane
from storage.tables import Job, State

_ORDER = (State.RUNNING, State.FAILED, State.QUEUED, State.CANCELLED, State.DONE, State.INFEASIBLE)
_MOST_OF_A_STATE = 200
_BAR = 10


class QueuePane(Pane):
    DEFAULT_CSS = """
    QueuePane DataTable { height: 1fr; }
    QueuePane #job { height: 3; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("c", "cancel", "Cancel job"),
        Binding("r", "retry", "Retry job"),
    ]

    _jobs: tuple[Job, ...] = ()

    def compose(self) -> ComposeResult:
        yield Static(id="totals")
        yield DataTable[Text](cursor_type="row", cursor_foreground_priority="css")
        yield Static(id="job")

    def enter(self) -> None:
        self.query_one(DataTable).focus()
        self.reload()

    def reload(self) -> None:
        def load() -> Status:
            self.lab.wake()
            return self.lab.status()

        self.in_background("load", load, self._show, skip_if_busy=True)

    def action_cancel(self) -> None:
        self._change(self.lab.cancel, "cancelled")

    def action_retry(self) -> None:
        self._change(self.lab.retry, "queued again")

    @property
    def _selected(self) -> Job | None:
        row = self.query_one(DataTable).cursor_row
        return self._jobs[row] if 0 <= row < len(self._jobs) else None

    def _change(self, operation: Callable[[Collection[int]], list[Job]], verb: str) -> None:
        def changed(jobs: list[Job]) -> None:
            self.notify(f"{count(len(jobs), 'job')} {verb}.")
            self.reload()

        if job := self._selected:
            self.in_background("change", lambda: operation([job.id]), changed)

    def _show(self, status: Status) -> None:
        totals = ", ".join(f"{n:,} {state}" for state in _ORDER if (n := len(status.in_state(state))))
        left = f" About {duration(status.seconds_left)} left." if status.pending else ""
        line = f"{totals}.{left}" if totals else "No jobs yet. Press n to set up a study."
        self.query_one("#totals", Static).update(Text(line, "bold"))

        jobs = tuple(job for state in _ORDER for job in status.in_state(state)[:_MOST_OF_A_STATE])
        if jobs == self._jobs:
            return
        table: DataTable[Text] = self.query_one(DataTable)
        selected, scroll = self._selected, table.scroll_offset
        self._jobs = jobs
        table.clear(columns=True).add_columns("job", "state", "progress", "time", "kind", "what")
        for job in jobs:
            state = Text(job.state, STATE_STYLES[State(job.state)])
            row = (Text(str(job.id)), state, _bar(job), _time(job, status), Text(job.kind), Text(job.label))
            table.add_row(*row, key=str(job.id))
        # The cursor stays with its job, so that a key can't hit the one that took its row.
        row_of = {job.id: number for number, job in enumerate(jobs)}
        table.move_cursor(row=row_of.get(selected.id, 0) if selected else 0, scroll=False)
        table.scroll_to(*scroll, animate=False)
        self._describe_job()

    @on(DataTable.RowHighlighted)
    def _describe_job(self) -> None:
        job = self._selected
        words = f"Job {job.id}: {job.label}\n{job.error or ''}" if job else ""
        self.query_one("#job", Static).update(Text(words))


def _bar(job: Job) -> Text:
    if job.state != State.RUNNING:
        return Text()
    full = round(job.progress * _BAR)
    return Text.assemble(("━" * full, "cyan"), ("─" * (_BAR - full), "dim"), f" {job.progress:4.0%}")


def _time(job: Job, status: Status) -> Text:
    if job.state == State.RUNNING:
        return Text(f"{duration(status.pace.left(job))} left")
    return Text(duration(job.seconds) if job.state == State.DONE and job.seconds is not None else "", "dim")
