"""The `retry` command."""

from typing import Annotated

from typer import Option

from fsl_tui.cli.study.common import JobNumbers, with_lab
from fsl_tui.cli.study.waiting import report_changed
from fsl_tui.core.errors import InputError
from fsl_tui.study.lab import Lab


@with_lab
def retry(
    lab: Lab,
    jobs: JobNumbers = None,
    failed: Annotated[bool, Option("--failed", help="Every failed job.")] = False,
) -> None:
    """Queue failed or cancelled jobs again. This includes jobs that they need or that need them."""
    if bool(jobs) == failed:
        raise InputError("Name the jobs to retry, or use --failed.")
    report_changed(lab, jobs, lab.retry(jobs or None), "queued again")
