"""The `report` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from fsl_tui.cli.output import say
from fsl_tui.cli.progress import showing_progress
from fsl_tui.cli.study.common import (
    ARCH_METAVAR,
    BudgetFilter,
    NameFilter,
    dataset_in_results,
    filter_option,
    with_lab,
)
from fsl_tui.study.lab import Lab
from fsl_tui.tables.escaping import printable


@with_lab
def report(
    lab: Lab,
    out: Annotated[
        Path, Option("--out", metavar="DIR", help="The folder to write. An earlier report in it is replaced.")
    ],
    name: NameFilter = None,
    setting: BudgetFilter = None,
    target: Annotated[list[str] | None, filter_option("NAME", "Only these targets.")] = None,
    arch: Annotated[
        str | None,
        Option(
            metavar=ARCH_METAVAR,
            help="Draw the paper's figures for this learner. Default: the paper's three networks.",
        ),
    ] = None,
) -> None:
    """Write a report as an HTML page. Figures also come as PDF and PNG, and tables as CSV and LaTeX."""
    lab = lab.within(name)
    targets = [dataset_in_results(lab, typed) for typed in target or ()]
    from fsl_tui.study.report.writing import PAGE, write_report  # matplotlib and pandas

    with showing_progress() as progress:
        items, notes = write_report(lab, out, setting, targets, arch, progress)
    for note in notes:
        say(note)
    missing = sum(item.table is None for item in items)
    lacks = f" For {missing} more, the page gives the commands to run first." if missing else ""
    say(f"Figures and tables written: {len(items) - missing}.{lacks}")
    print(printable(str(out / PAGE)))
