"""The `logs` command."""

from typing import Annotated

from typer import Argument

from fsl_tui.cli.study.common import with_lab
from fsl_tui.study.lab import Lab
from fsl_tui.tables.escaping import printable


@with_lab
def logs(lab: Lab, job: Annotated[int, Argument(help="A number from `fsl-tui status`.")]) -> None:
    """Print a job's log."""
    stored = lab.queue.job(job)
    for line in lab.log(job).splitlines():
        print(printable(line))
    print(printable(f"Job {job} is {stored.state}" + (f": {stored.error}" if stored.error else ".")))
