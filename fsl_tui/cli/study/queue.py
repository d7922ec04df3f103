"""Commands that watch and steer the queue."""

import signal
from collections.abc import Sequence
from typing import Annotated

import typer
from typer import Argument, Option

from fsl_tui.cli.common import INTERRUPTED
from fsl_tui.cli.output import Format, FormatOption, print_rows, say
from fsl_tui.cli.study.filters import NameFilter
from fsl_tui.cli.study.waiting import exit_if_stopped, follow
from fsl_tui.core.errors import InputError
from fsl_tui.core.quantities import count, duration
from fsl_tui.storage.tables import PENDING, Job, State
from fsl_tui.study.jobs import notices
from fsl_tui.study.lab import PAUSED, Lab
from fsl_tui.tables.escaping import printable

Jobs = Annotated[list[int] | None, Argument(metavar="[JOB]...", help="Numbers from `fsl-tui status`.")]

_MOST_OF_A_STATE = 10
_FIELDS = ("kind", "state", "error", "label", "progress", "attempt", "device", "seconds")


def status(
    lab: Lab,
    name: NameFilter = None,
    wait: Annotated[bool, Option("--wait", help="Show progress until the pending jobs end.")] = False,
    everything: Annotated[bool, Option("--all", help="List every job, as CSV and JSON always do.")] = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """Show what is running, queued and failed."""
    lab.wake()
    lab = lab.within(name)
    awaited = follow(lab).jobs if wait else []
    now = lab.status()
    if form is Format.TABLE:
        states = (State.RUNNING, State.QUEUED, State.FAILED, State.CANCELLED, State.INFEASIBLE)
        brief = [job for state in states for job in now.in_state(state)[:_MOST_OF_A_STATE]]
        _print_jobs(now.jobs if everything else brief)
        totals = ", ".join(f"{n:,} {state}" for state in State if (n := len(now.in_state(state))))
        left = f" About {duration(now.seconds_left)} left." if now.pending and not lab.hindrance else ""
        print(f"Jobs: {totals}.{left}" if totals else "No jobs yet. Try `fsl-tui demo` or `fsl-tui enqueue`.")
    else:
        rows = ([job.id, *(getattr(job, field) for field in _FIELDS)] for job in now.jobs)
        print_rows(["job_id", *_FIELDS], rows, form)
    for note in [] if wait else notices.read(lab.files):
        say(note, "yellow")
    if hindrance := lab.hindrance:
        say(hindrance, "yellow")
    elif now.pending and lab.unattended:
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


def logs(lab: Lab, job: Annotated[int, Argument(help="A number from `fsl-tui status`.")]) -> None:
    """Print a job's log."""
    found = lab.job(job)
    for line in lab.log(job).splitlines():
        print(printable(line))
    print(printable(f"Job {job} is {found.state}" + (f": {found.error}" if found.error else ".")))


def cancel(
    lab: Lab,
    jobs: Jobs = None,
    everything: Annotated[bool, Option("--all", help="Every queued and running job.")] = False,
) -> None:
    """Stop jobs, and those that depend on them."""
    if bool(jobs) == everything:
        raise InputError("Name the jobs to cancel, or use --all.")
    _report(lab, jobs, lab.cancel(jobs or None), "cancelled")


def retry(
    lab: Lab,
    jobs: Jobs = None,
    failed: Annotated[bool, Option("--failed", help="Every failed job.")] = False,
) -> None:
    """Queue failed or cancelled jobs again. This includes jobs that they need or that need them."""
    if bool(jobs) == failed:
        raise InputError("Name the jobs to retry, or use --failed.")
    _report(lab, jobs, lab.retry(jobs or None), "queued again")


def pause(lab: Lab) -> None:
    """Stop all jobs until `fsl-tui resume`. Their saved progress is kept."""
    lab.pause()
    say(PAUSED)


def resume(lab: Lab) -> None:
    """Continue a paused queue."""
    say("The queue is running again." if lab.paused else "The queue wasn't paused.")
    lab.resume()


def front(
    lab: Lab, jobs: Annotated[list[int], Argument(metavar="JOB...", help="Numbers from `fsl-tui status`.")]
) -> None:
    """Move jobs to the front of the queue. The jobs that they need move too."""
    _report(lab, jobs, lab.to_front(jobs), "moved to the front")


def _report(lab: Lab, named: list[int] | None, changed: list[Job], verb: str) -> None:
    for job in lab.status(set(named or ()) - {job.id for job in changed}).jobs:
        say(f"Job {job.id} is {job.state}, so it wasn't {verb}.")
    say(f"{count(len(changed), 'job')} {verb}.")


def worker(
    lab: Lab,
    workers: Annotated[
        int | None,
        Option(min=1, max=256, metavar="N", help="CPU jobs at once. Default: one per core, up to 8."),
    ] = None,
    stay: Annotated[bool, Option("--stay", help="Wait for more jobs when the queue is empty.")] = False,
    dask: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run the jobs on the cluster of this Dask scheduler.")
    ] = None,
) -> None:
    """Run the queue in the foreground. The jobs run on this machine, or on a Dask cluster."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    pending = [job.id for job in lab.status(states=PENDING).jobs]
    try:
        if not lab.work(workers, stay, say, dask):
            say("Another worker is running this workspace's queue. Waiting for it to finish.")
            while not lab.work(workers, stay, say, dask):
                pass
    except KeyboardInterrupt:
        say("Stopped. Unfinished jobs stay queued, and resume from their saved progress.")
        raise typer.Exit(INTERRUPTED) from None
    say(PAUSED if lab.paused else "The queue is empty.")
    exit_if_stopped(lab.status(pending))
