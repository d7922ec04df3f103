"""The `worker` command."""

import signal
from typing import Annotated

import typer
from typer import Option

from fsl_tui.cli.common import INTERRUPTED
from fsl_tui.cli.output import say
from fsl_tui.cli.study.common import with_lab
from fsl_tui.cli.study.waiting import exit_if_stopped
from fsl_tui.storage.db.tables import PENDING
from fsl_tui.study.lab import Lab
from fsl_tui.study.queue_control import PAUSED


@with_lab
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
    say(PAUSED if lab.queue.paused else "The queue is empty.")
    exit_if_stopped(lab.status(pending))
