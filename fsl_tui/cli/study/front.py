"""The `front` command."""

from typing import Annotated

from typer import Argument

from fsl_tui.cli.study.common import with_lab
from fsl_tui.cli.study.waiting import report_changed
from fsl_tui.study.lab import Lab


@with_lab
def front(
    lab: Lab, jobs: Annotated[list[int], Argument(metavar="JOB...", help="Numbers from `fsl-tui status`.")]
) -> None:
    """Move jobs to the front of the queue. The jobs that they need move too."""
    report_changed(lab, jobs, lab.to_front(jobs), "moved to the front")
