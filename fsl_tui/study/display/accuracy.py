"""The table that `fsl-tui table` prints, with the caption that a reviewer needs."""

from collections.abc import Iterator, Mapping, Sequence

from fsl_tui.core.quantities import count
from fsl_tui.study.display import captions
from fsl_tui.study.display.phrases import BEST, INCOMPLETE, SEES_QUERIES, TIED, count_range, listed
from fsl_tui.study.results.accuracy_table import MEAN, AccuracyCell, AccuracyTable
from fsl_tui.study.results.labels import GENERATED, TRANSDUCTIVE, data_label, dataset_name
from fsl_tui.study.results.method_names import spelt_out
from fsl_tui.study.results.notes import interval_meaning
from fsl_tui.study.results.run_table import TargetTask
from fsl_tui.tables.table import Cell, Column, Table


def as_table(
    result: AccuracyTable, for_print: bool = False, labels: Mapping[int, str] | None = None
) -> Table:
    """Return the accuracies by method and target.

    `for_print` uses a paper's names, and not those that are typed. `labels` renames rows, by their number.
    """
    names = captions.row_names(result.rows, for_print)
    names = [(labels or {}).get(number, name) for number, name in enumerate(names)]
    rows = [
        [
            name + SEES_QUERIES if row.transductive else name,
            *(_cell(result.cells.get((row, column))) for column in result.columns),
        ]
        for name, row in zip(names, result.rows, strict=True)
    ]
    weights = [row.weights for row in result.rows]
    return Table(
        ["Method", *(_column(column, result.columns, for_print) for column in result.columns)],
        rows,
        title=f"Accuracy in percent with 95% intervals{captions.shared_task(result.columns)}",
        notes=[" ".join(_caption(result, names, for_print))],
        rules=[n for n in range(1, len(weights)) if weights[n] is not weights[n - 1]],
    )


def _column(column: TargetTask, columns: Sequence[TargetTask], for_print: bool) -> Column:
    target = "Mean" if column.target == MEAN else data_label(column.target)
    target = dataset_name(target) if for_print else target
    task = captions.distinct_task(column, columns)
    return Column(task, "right", group=target) if task else Column(target, "right")


def _cell(cell: AccuracyCell | None) -> Cell:
    if cell is None:
        return Cell("-")
    text = f"{'' if cell.complete else INCOMPLETE}{cell.accuracy.mean:.1f}"
    if cell.accuracy.ci95 is not None:
        text += f" ± {cell.accuracy.ci95:.1f}"
    return Cell(text, cell.bold, BEST if cell.best else TIED if cell.bold else "")


def _caption(result: AccuracyTable, names: list[str], for_print: bool) -> Iterator[str]:
    accuracies = [cell.accuracy for (_, column), cell in result.cells.items() if column.target != MEAN]
    seeds = {accuracy.seeds for accuracy in accuracies}
    episodes = {accuracy.n // accuracy.seeds for accuracy in accuracies}
    if any(cell.bold for cell in result.cells.values()):
        marks = (
            "Bold marks the best of a column, and"
            if for_print
            else f"{BEST} marks a column's best, and {TIED}"
        )
        yield (
            f"{marks} those tied with it: no row beats them in a paired test on the same episodes at the 5% "
            "level."
        )
    yield from captions.trainings(result.rows, names, for_print)
    yield f"A cell has {count_range(seeds, 'seed')} of {count_range(episodes, 'test episode')}."
    yield interval_meaning(seeds)
    if not all(cell.complete for cell in result.cells.values()):
        yield (
            f"{INCOMPLETE} marks a cell that lacks some seeds or sources. It is ranked on those that the "
            "rows share, not by the number shown."
        )
    if any(row.transductive for row in result.rows):
        yield f"{SEES_QUERIES} is {TRANSDUCTIVE}: it sees all of an episode's queries at once."
    sources = {source for row in result.rows for source in row.sources}
    if any(GENERATED in str(name) for name in (*result.columns, *sources)):
        yield f"{GENERATED} is generated data."
    for column in result.columns:
        entries = (row.entries.get(column, {}) for row in result.rows if row.weights)
        sizes = {
            run.key.setting.image_size
            for entry in entries
            for runs in entry.values()
            for run in runs.values()
        }
        if len(sizes) > 1:
            yield f"On {column}, rows saw images of {listed(map(str, sorted(sizes)))} pixels."
    yield from captions.overlaps(result.rows, (column.target for column in result.columns))
    yield from result.mixed


def left_out(result: AccuracyTable) -> Iterator[str]:
    """Yield notes on what the table lacks. They are for the user, and aren't part of the caption."""
    if unfinished := sum(row.unfinished for row in result.rows):
        yield f"These rows have {count(unfinished, 'unfinished run')}. `fsl-tui status` says why."
    if 1 < max(cell.accuracy.seeds for cell in result.cells.values()) < 4:
        yield "So few seeds give wide intervals and many ties. Five are a good number for a paper."
    if result.other_settings:
        settings = " or ".join(map(str, result.other_settings))
        yield f"Runs at another budget are left out. For those, give --setting {settings}."
    if result.other_weights:
        yield f"For other rows, give --regime {' or '.join(result.other_weights)}. It may be repeated."


def wide_records(result: AccuracyTable, labels: Mapping[int, str]) -> Iterator[dict[str, object]]:
    """Yield the same rows for a spreadsheet, in percent, with four columns for each of the table's."""
    for number, row in enumerate(result.rows):
        record: dict[str, object] = {"method": labels.get(number, spelt_out(row))}
        record[TRANSDUCTIVE] = int(row.transductive)
        for column in result.columns:
            values: Sequence[object] = [None] * 4
            if cell := result.cells.get((row, column)):
                mean, ci95 = cell.accuracy.mean, cell.accuracy.ci95
                values = [round(mean, 4), ci95 and round(ci95, 4), int(cell.bold), int(cell.complete)]
            names = (f"{column}{ending}" for ending in ("", " ci95", " bold", " complete"))
            record |= zip(names, values, strict=True)
        yield record
