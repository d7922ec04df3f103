"""The table of accuracies, with the caption that a reviewer needs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fsl_tui.core.quantities import count
from fsl_tui.study.display import contender_words
from fsl_tui.study.display.contender_words import listed, span
from fsl_tui.study.display.display import BEST, TIED
from fsl_tui.study.results.contests.accuracy_table import MEAN, AccuracyTable, Cell
from fsl_tui.study.results.contests.contenders import Column
from fsl_tui.study.results.contests.sides import spelt_out
from fsl_tui.study.results.display_names import dataset_name
from fsl_tui.study.results.labels import GENERATED, TRANSDUCTIVE, data_label, interval_meaning
from fsl_tui.tables.sheets import Entry, Heading, Sheet

INCOMPLETE, SEES_QUERIES = "~", "‡"


def accuracy_sheet(
    table: AccuracyTable, for_print: bool = False, labels: Mapping[int, str] | None = None
) -> Sheet:
    """`for_print` uses a paper's names, and not those that are typed. `labels` renames rows, by number."""
    names = contender_words.row_names(table.rows, for_print)
    names = [(labels or {}).get(number, name) for number, name in enumerate(names)]
    rows = [
        [
            Entry(name + SEES_QUERIES * row.transductive),
            *(_entry(table.cells.get((row, c))) for c in table.columns),
        ]
        for name, row in zip(names, table.rows, strict=True)
    ]
    ways, tasks = {own.way for own in table.columns}, {own.task for own in table.columns}

    def heading(column: Column) -> Any:
        name = "Mean" if column.target == MEAN else data_label(column.target)
        name = dataset_name(name) if for_print else name
        return (
            Heading(name)
            if len(tasks) == 1
            else Heading(column.task if len(ways) > 1 else f"{column.shot}-shot", name)
        )

    task = f", {tasks.copy().pop()}" if len(tasks) == 1 else f", {min(ways)}-way" * (len(ways) == 1)
    families = [row.weights for row in table.rows]
    return Sheet(
        title=f"Accuracy in percent with 95% intervals{task}",
        headings=[Heading("Method", left=True), *map(heading, table.columns)],
        rows=rows,
        notes=[" ".join(_notes(table, names, for_print))],
        rules=[n for n in range(1, len(families)) if families[n] is not families[n - 1]],
    )


def _entry(cell: Cell | None) -> Entry:
    if cell is None:
        return Entry("-")
    own = cell.accuracy
    text = (
        f"{INCOMPLETE * (not cell.complete)}{own.mean:.1f}{'' if own.ci95 is None else f' ± {own.ci95:.1f}'}"
    )
    return Entry(text, cell.bold, BEST if cell.best else TIED * cell.bold)


def _notes(table: AccuracyTable, names: list[str], for_print: bool) -> Iterator[str]:
    plain = [cell.accuracy for (_, column), cell in table.cells.items() if column.target != MEAN]
    seeds = {own.seeds for own in plain}
    if any(cell.bold for cell in table.cells.values()):
        marks = (
            "Bold marks the best of a column, and"
            if for_print
            else f"{BEST} marks a column's best, and {TIED}"
        )
        yield (
            f"{marks} those tied with it: no row beats them in a paired test on the same episodes at the 5% "
            "level."
        )
    yield from contender_words.trainings(table.rows, names, for_print)
    episodes = {own.n // own.seeds for own in plain}
    yield f"A cell has {span(seeds, 'seed')} of {span(episodes, 'test episode')}."
    yield interval_meaning(seeds)
    if not all(cell.complete for cell in table.cells.values()):
        yield (
            f"{INCOMPLETE} marks a cell that lacks some seeds or sources. It is ranked on those that the "
            "rows share, not by the number shown."
        )
    if any(row.transductive for row in table.rows):
        yield f"{SEES_QUERIES} is {TRANSDUCTIVE}: it sees all of an episode's queries at once."
    sources = {source for row in table.rows for source in row.sources}
    if any(GENERATED in str(name) for name in (*table.columns, *sources)):
        yield f"{GENERATED} is generated data."
    for column in table.columns:
        entries = (row.entries.get(column, {}) for row in table.rows if row.weights)
        sizes = {
            item.key.setting.image_size for own in entries for runs in own.values() for item in runs.values()
        }
        if len(sizes) > 1:
            yield f"On {column}, rows saw images of {listed(map(str, sorted(sizes)))} pixels."
    yield from contender_words.overlaps(table.rows, (column.target for column in table.columns))
    yield from table.mixed


def left_out(table: AccuracyTable) -> Iterator[str]:
    """For the user, and no part of the table."""
    if unfinished := sum(row.unfinished for row in table.rows):
        yield f"These rows have {count(unfinished, 'unfinished run')}. `fsl-tui status` says why."
    if 1 < max(cell.accuracy.seeds for cell in table.cells.values()) < 4:
        yield "So few seeds give wide intervals and many ties. Five are a good number for a paper."
    if table.other_settings:
        settings = " or ".join(map(str, table.other_settings))
        yield f"Runs at another budget are left out. For those, give --setting {settings}."
    if table.other_weights:
        yield f"For other rows, give --regime {' or '.join(table.other_weights)}. It may be repeated."


def wide_records(table: AccuracyTable, labels: Mapping[int, str]) -> Iterator[dict[str, object]]:
    """The same grid for a spreadsheet, in percent, with four columns for each of the table's."""
    for number, row in enumerate(table.rows):
        record: dict[str, object] = {"method": labels.get(number, spelt_out(row))}
        record[TRANSDUCTIVE] = int(row.transductive)
        for column in table.columns:
            values: Sequence[object] = [None] * 4
            if cell := table.cells.get((row, column)):
                mean, width = cell.accuracy.mean, cell.accuracy.ci95
                values = [round(mean, 4), width and round(width, 4), int(cell.bold), int(cell.complete)]
            record |= zip(
                (f"{column}{end}" for end in ("", " ci95", " bold", " complete")), values, strict=True
            )
        yield record
