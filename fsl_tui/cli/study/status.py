"""The `status` command."""

from collections.abc import Sequence
from typing import Annotated

from typer import Option

from fsl_tui.cli.output import Format, FormatOption, print_rows, say
from fsl_tui.cli.study.common import NameFilter, with_lab
from fsl_tui.cli.study.waiting import exit_if_stopped, follow, print_races, warn_of_collapse
from fsl_tui.core.quantities import duration
from fsl_tui.storage.db.queue import RACE
from fsl_tui.storage.db.tables import Job, State
from fsl_tui.study.jobs import notices
from fsl_tui.study.lab import Lab

_MOST_OF_A_STATE = 10
_FIELDS = ("kind", "state", "error", "label", "progress", "attempt", "device", "seconds")


@with_lab
def status(
    lab: Lab,
    name: NameFilter = None,
    wait: Annotated[bool, Option("--wait", help="Show progress until the pending jobs end.")] = False,
    everything: Annotated[bool, Option("--all", help="List every job, as CSV and JSON always do.")] = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """Show what is running, queued and failed."""
    lab.queue.wake()
    lab = lab.within(name)
    awaited = follow(lab).jobs if wait else []
    now = lab.status()
    if form is Format.TABLE:
        states = (State.RUNNING, State.QUEUED, State.FAILED, State.CANCELLED, State.INFEASIBLE)
        brief = [job for state in states for job in now.in_state(state)[:_MOST_OF_A_STATE]]
        _print_jobs(now.jobs if everything else brief)
        totals = ", ".join(f"{n:,} {state}" for state in State if (n := len(now.in_state(state))))
        left = f" About {duration(now.seconds_left)} left." if now.pending and not lab.queue.hindrance else ""
        print(f"Jobs: {totals}.{left}" if totals else "No jobs yet. Try `fsl-tui demo` or `fsl-tui enqueue`.")
    else:
        rows = ([job.id, *(getattr(job, field) for field in _FIELDS)] for job in now.jobs)
        print_rows(["job_id", *_FIELDS], rows, form)
    for note in [] if wait else notices.read(lab.files):
        say(note, "yellow")
    warn_of_collapse(lab)
    latest = max(now.jobs, key=lambda job: job.finished_at or 0, default=None)
    print_races(lab.status({job.id for job in (*awaited, latest) if job and job.kind == RACE}))
    if hindrance := lab.queue.hindrance:
        say(hindrance, "yellow")
    elif now.pending and lab.queue.unattended:
        say("FSL_TUI_WORKERS is 0, so these jobs wait for `fsl-tui worker`.", "yellow")
    if wait:  # a job may have failed before this command began, and a script must not miss that
        exit_if_stopped(lab.status({job.id for job in (*awaited, *now.in_state(State.FAILED))}))


def _print_jobs(jobs: Sequence[Job]) -> None:
    def state(job: Job) -> str:
        return f"running {job.progress:.0%}" if job.state == State.RUNNING else job.state

    if jobs:
        rows = (
            [job.id, job.kind, state(job), job.label + (f": {job.error}" if job.error else "")]
            for job in jobs
        )
        print_rows(["job", "kind", "state", "what"], rows, Format.TABLE)
