"""The `cancel` command."""

from typing import Annotated

from typer import Option

from fsl_tui.cli.study.common import JobNumbers, with_lab
from fsl_tui.cli.study.waiting import report_changed
from fsl_tui.core.errors import InputError
from fsl_tui.study.lab import Lab


@with_lab
def cancel(
    lab: Lab,
    jobs: JobNumbers = None,
    everything: Annotated[bool, Option("--all", help="Every queued and running job.")] = False,
) -> None:
    """Stop jobs, and those that depend on them."""
    if bool(jobs) == everything:
        raise InputError("Name the jobs to cancel, or use --all.")
    report_changed(lab, jobs, lab.cancel(jobs or None), "cancelled")
