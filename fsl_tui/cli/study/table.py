"""The `table` command."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated

from typer import Argument, Option

from fsl_tui.cli.output import say
from fsl_tui.cli.study.common import BackboneFilter, HeadFilter, with_lab
from fsl_tui.cli.study.table_options import OutputOptions, RunOptions, TableFormat
from fsl_tui.core.errors import InputError
from fsl_tui.core.specs.choices import OWN_HEAD
from fsl_tui.storage.db.reading import RunState
from fsl_tui.study.display import accuracy
from fsl_tui.study.lab import Lab
from fsl_tui.study.results.accuracy_table import AccuracyTable, accuracy_table
from fsl_tui.study.results.learner_names import find_learners
from fsl_tui.study.results.method_names import parse_side
from fsl_tui.study.results.methods import Filters


@with_lab
def table(
    lab: Lab,
    chosen: RunOptions,
    output: OutputOptions,
    rows: Annotated[
        list[str] | None,
        Argument(metavar="[ROW]...", help="The rows in order, named as for `compare`. Default: all."),
    ] = None,
    archs: Annotated[list[str] | None, Option("--arch", metavar="NAME", help="The same as a ROW.")] = None,
    head: HeadFilter = None,
    backbone: BackboneFilter = None,
    labels: Annotated[
        list[str] | None, Option("--label", metavar="ROW=TEXT", help="Print this row's name as TEXT.")
    ] = None,
) -> None:
    """Print accuracies by method, dataset and shot. The best, and those tied with it, are marked."""
    runs, filters = chosen.read(lab)
    if head is not None or backbone is not None:
        learners = find_learners({run.key.learner for run in runs}, None, head, backbone)
        runs = [run for run in runs if run.key.learner in learners]
    result = accuracy_table(runs, lab.reader.accuracies, filters, [*(rows or ()), *(archs or ())])
    is_json = output.chosen_form is TableFormat.JSON
    if labels and is_json:
        say("--label has no effect on JSON, which gives each row's own name.", "yellow")
    renamed = dict(_parse_label(typed, result, runs, filters) for typed in labels or ())
    records = result.records() if is_json else accuracy.wide_records(result, renamed)
    output.write(partial(accuracy.as_table, result, labels=renamed), records, result.mixed)
    for note in accuracy.left_out(result):
        say(note, "dim")


def _parse_label(
    typed: str, result: AccuracyTable, runs: Sequence[RunState], filters: Filters
) -> tuple[int, str]:
    """Return the row's number and the TEXT of ROW=TEXT. Both may hold =, so the longest known ROW wins."""
    refusal = InputError(f"Write --label {typed!r} as ROW=TEXT, such as proto/ridge=Ours.")
    for place in (n for n in reversed(range(1, len(typed) - 1)) if typed[n] == "="):
        try:
            return _row_number(typed[:place], result, runs, filters), typed[place + 1 :]
        except InputError as error:
            refusal = error
    raise refusal


def _row_number(name: str, result: AccuracyTable, runs: Sequence[RunState], filters: Filters) -> int:
    """Return the row that holds the runs which `name` most likely means."""
    rows = [{item.run.id for item in row.runs} for row in result.rows]
    meanings = parse_side(name, runs, filters).methods(runs, baselines=True)
    for method in sorted(meanings, key=lambda method: (method.usualness, method.learner.head != OWN_HEAD)):
        if (run_ids := {item.run.id for item in method.runs}) in rows:
            return rows.index(run_ids)
    raise InputError(f"The table has no row {name} to label.")
