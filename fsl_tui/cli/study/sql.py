"""The `sql` command."""

from typing import Annotated

from typer import Argument

from fsl_tui.cli.output import Format, FormatOption, print_rows
from fsl_tui.cli.study.common import NameFilter, with_lab
from fsl_tui.study.lab import Lab


@with_lab
def sql(
    lab: Lab,
    query: Annotated[str, Argument(help="For example: SELECT target, source, delta_acc FROM gains")],
    name: NameFilter = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Run a read-only SQL query on the results."""
    lab.queue.wake()
    with lab.within(name).reader.query(query) as result:
        print_rows(result.columns, result.rows, form)
