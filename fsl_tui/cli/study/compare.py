"""The `compare` command."""

from functools import partial
from typing import Annotated

from typer import Argument

from fsl_tui.cli.output import say
from fsl_tui.cli.study.common import with_lab
from fsl_tui.cli.study.table import OutputOptions, RunOptions, TableFormat
from fsl_tui.study.lab import Lab
from fsl_tui.study.results import comparison
from fsl_tui.study.results.typed_names import WORDS

_METHOD_HELP = (
    "A learner such as proto/ridge, a published network or outside scores. To choose among its runs, add a "
    f"colon and one of: {WORDS}."
)


@with_lab
def compare(
    lab: Lab,
    a: Annotated[str, Argument(metavar="A", help=_METHOD_HELP)],
    b: Annotated[str, Argument(metavar="B", help="The one to compare it with, named in the same way.")],
    chosen: RunOptions,
    output: OutputOptions,
) -> None:
    """Test whether A beats B, on the same test episodes."""
    runs, filters = chosen.read(lab)
    result = comparison.compare(runs, lab.reader.accuracies, a, b, filters, lab.reader.image_width)
    output.write(partial(comparison.as_table, result), result.records(), result.mixed)
    if output.out or output.form in (TableFormat.CSV, TableFormat.JSON):
        say(comparison.verdict(result))
    for note in comparison.left_out(result):
        say(note, "yellow")
