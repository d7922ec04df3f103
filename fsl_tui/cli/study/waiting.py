"""Follow jobs until they end, and say what became of them."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import typer
from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from fsl_tui.cli.common import INTERRUPTED, WORK_FAILED
from fsl_tui.cli.output import console, say
from fsl_tui.core.processes import WORKERS_VARIABLE, asked_workers
from fsl_tui.core.quantities import count, duration
from fsl_tui.storage.db.queue import RACE
from fsl_tui.storage.db.reading import Grid
from fsl_tui.storage.db.tables import PENDING, Job, State
from fsl_tui.study.display.heatmap_table import brief_table
from fsl_tui.study.display.job_results import job_results
from fsl_tui.study.jobs import notices
from fsl_tui.study.lab import Lab
from fsl_tui.study.queue_control import Status
from fsl_tui.study.results.collapse import collapse_note
from fsl_tui.tables.escaping import printable

_MOST_LISTED = 5
_SHARE_FOR_READING = 0.05  # of the time, at most, so that watching takes little from the jobs


def follow(
    lab: Lab, job_ids: Iterable[int] | None = None, grid: Grid | None = None, said: Iterable[str] = ()
) -> Status:
    """Wait for jobs, with progress bars in a terminal and with a line for each job anywhere else.

    `grid` is drawn above the bars, and fills in as its cells finish. Notices about the devices are printed as
    they come, except those that were `said` already. At the end, it warns if `job_ids` had a collapse.
    """
    if asked_workers() == 0:
        say(f"{WORKERS_VARIABLE} is 0, so jobs run only while `fsl-tui worker` does.")
    errors = console(stderr=True)
    try:
        if not errors.is_terminal:
            status = lab.wait(job_ids, _Reporter(lab, said))
        else:
            with Live(console=errors, transient=True, auto_refresh=False) as live:
                status = lab.wait(job_ids, _Reporter(lab, said, live, grid))
    except KeyboardInterrupt:
        say(
            "The work continues in the background. `fsl-tui status` shows it, and `fsl-tui cancel --all` "
            "stops it."
        )
        raise typer.Exit(INTERRUPTED) from None
    if job_ids is not None:
        warn_of_collapse(lab, (job.id for job in status.jobs))
    return status


def warn_of_collapse(lab: Lab, job_ids: Iterable[int] | None = None) -> None:
    """Warn if the pre-training of these jobs' runs collapsed. Without `job_ids`, check every run."""
    if note := collapse_note(lab.reader, job_ids):
        say(note, "yellow")


def print_races(status: Status) -> None:
    """Say what the races among these jobs have decided, and what is still open."""
    for race in status.races:
        for line in ["", *race.outcome.splitlines()] if race.outcome else ():
            say(line)


def print_reasons(jobs: Sequence[Job]) -> None:
    """Print the distinct reasons why these jobs failed or are infeasible."""
    first = {job.error: job for job in reversed(jobs)}
    for job in sorted(first.values(), key=lambda job: job.id)[:_MOST_LISTED]:
        say(f"Job {job.id} {'is infeasible' if job.state == State.INFEASIBLE else job.state}: {job.error}")
    if len(first) > _MOST_LISTED:
        say(f"`fsl-tui status --all` has {count(len(first) - _MOST_LISTED, 'more reason')}.")


def report_changed(lab: Lab, named: list[int] | None, changed: list[Job], verb: str) -> None:
    """Say how many jobs a command changed, and why it left any of the `named` ones alone."""
    for job in lab.status(set(named or ()) - {job.id for job in changed}).jobs:
        say(f"Job {job.id} is {job.state}, so it wasn't {verb}.")
    say(f"{count(len(changed), 'job')} {verb}.")


def exit_if_stopped(status: Status) -> None:
    """End the command with an error if any of these jobs failed or was cancelled."""
    failed, cancelled = status.in_state(State.FAILED), status.in_state(State.CANCELLED)
    print_reasons(failed)
    if failed:
        remedy = "See `fsl-tui logs JOB`, then `fsl-tui retry --failed`."
        say(f"{count(len(failed), 'job')} failed. {remedy}", "red")
    if cancelled:
        say(f"{count(len(cancelled), 'job')} cancelled. Enqueuing the study again resumes it.", "yellow")
    if failed or cancelled:
        raise typer.Exit(WORK_FAILED)


class _Reporter:
    """Prints a line when a job ends. With `live`, it draws bars instead, under the heatmap if that fits."""

    def __init__(
        self, lab: Lab, said: Iterable[str], live: Live | None = None, grid: Grid | None = None
    ) -> None:
        self._lab, self._said, self._live, self._grid = lab, set(said), live, grid
        self._awaited: dict[int, float] = {}  # the work of each job that was pending at first, or came later
        self._cached: set[int] | None = None  # the jobs that had ended at first
        self._unsaid: set[int] = set()  # the awaited jobs that have no line yet
        self._next_reading = 0.0
        self._hindrance: str | None = None
        self._states: list[str] = []  # of the jobs, when the heatmap was drawn
        self._heatmap = Group()

    def __call__(self, status: Status) -> None:
        for note in notices.read(self._lab.files):
            if note not in self._said:
                self._said.add(note)
                (self._live.console if self._live else console(stderr=True)).print(_warning(note))
        was_hindered, self._hindrance = self._hindrance, self._lab.queue.hindrance
        if self._cached is None:
            self._cached = {job.id for job in status.jobs if job.state not in PENDING}
        for job in status.jobs:  # a race adds jobs as it goes
            if job.id not in self._cached and job.id not in self._awaited:
                self._awaited[job.id] = job.work
                self._unsaid.add(job.id)
        if self._live:
            self._draw(self._live, status)
            return
        if self._hindrance and not was_hindered:
            say(self._hindrance, "yellow")
        unsaid = [job for job in status.jobs if job.id in self._unsaid and job.state not in PENDING]
        if unsaid and self._may_read(status):
            with self._reading():
                results = job_results(self._lab.reader, [job.id for job in unsaid], self._grid)
            left = f" (about {duration(status.seconds_left)} left)" if status.pending else ""
            for job in sorted(unsaid, key=lambda job: job.kind == RACE):
                self._unsaid.remove(job.id)
                number = f"{len(self._awaited) - len(self._unsaid)}/{len(self._awaited)}"
                result = f": {results[job.id]}" if job.id in results else ""
                say(f"[{number}] {job.state}: {job.label}{result}{left}")

    def _may_read(self, status: Status) -> bool:
        return time.monotonic() >= self._next_reading or not status.pending

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Time a reading of results. The slower it is, the later the next one comes."""
        start = time.monotonic()
        yield
        self._next_reading = start + (time.monotonic() - start) / _SHARE_FOR_READING

    def _draw(self, live: Live, status: Status) -> None:
        states, screen = [job.state for job in status.jobs], live.console
        if self._grid and states != self._states and not status.removed and self._may_read(status):
            self._states = states
            with self._reading():
                heatmap = self._lab.reader.heatmap(self._grid)
            self._heatmap = Group(brief_table(heatmap, screen), Text())
        bars = Group(*([_warning(self._hindrance)] if self._hindrance else []), self._bars(status))
        both = Group(self._heatmap, bars)
        live.update(both if len(screen.render_lines(both)) < screen.height else bars, refresh=True)

    def _bars(self, status: Status) -> Table:
        table = Table.grid(padding=(0, 1), expand=True)
        table.add_column(ratio=1, no_wrap=True, overflow="ellipsis")
        table.add_column(width=16)
        table.add_column(width=4, justify="right")
        table.add_column(width=16, justify="right", no_wrap=True)

        def add(label: Text, share: float, seconds: float) -> None:
            table.add_row(label, ProgressBar(1, share), f"{share:.0%}", f"{duration(seconds)} left")

        to_do = sum(job.work * (1 - job.progress) for job in status.pending)
        ended = f"{len(self._awaited) - len(status.pending):,} of {count(len(self._awaited), 'job')}"
        add(Text(ended, "bold"), max(0, 1 - to_do / (sum(self._awaited.values()) or 1)), status.seconds_left)
        for job in status.in_state(State.RUNNING):
            add(Text(job.label), job.progress, status.pace.left(job))
        return table


def _warning(text: str) -> Text:
    return Text(printable(text), "yellow")
