"""A study's learners side by side by accuracy, as `enqueue --wait` prints them."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd
from rich.console import RenderableType
from rich.text import Text

from fsl_tui.storage.db.reading import RunState
from fsl_tui.study.display.phrases import SEEN, SEEN_MARK
from fsl_tui.study.results.budgets import by_budget
from fsl_tui.study.results.notes import interval_meaning, machine_notes, machines_of
from fsl_tui.study.results.paired_tables import MEAN, LearnerTable, learner_table
from fsl_tui.study.results.run_table import ReadEpisodes
from fsl_tui.tables.table import Table, TableLayout, figure_columns
from fsl_tui.tables.terminal import folded, paragraph

_WHY = "Learners are compared by accuracy, since each has its own No-PT and so its own ΔAcc."
_CHANGE = (
    "OOD-PT is the mean over the other sources. Its change is the difference from the first row on the "
    "same episodes, with a 95% interval."
)
_NEXT = "`fsl-tui compare A B` tests a difference, and `fsl-tui table` shows them all in one table."
_GAIN = "OOD-PT over reference"
_HEADINGS = {"Untrained": "Untrained", "No-PT": "No-PT", "ID-PT": "ID-PT", "mean OOD-PT": "OOD-PT"}
_Figures = tuple[str, list[str]]  # a column's heading, and its text for each learner


def learner_summary(runs: Sequence[RunState], read: ReadEpisodes, width: int) -> Iterator[RenderableType]:
    """Yield the paragraphs: a title and a table for each task that several learners finished, then notes."""
    notes = list[str]()
    for budget in by_budget(runs, read)[0]:
        result = learner_table(budget)
        for title, rows in _tasks(result.table):
            yield Text.assemble(("Accuracy, in percent", "bold"), f": {title}")
            for table in _tables(list(rows.learner), _our_figures(rows), _published(result, rows), width):
                yield folded(table, heading_style="bold")
            notes.append(_WHY)
            if _GAIN in rows:
                notes += [
                    _CHANGE,
                    interval_meaning([len({run.key.seed for run in budget.pretrained})]),
                    _NEXT,
                ]
            if any(result.published.get(name) in result.overlaps for name in rows.columns):
                notes.append(f"{SEEN_MARK}.")
            if result.unmatched:
                notes.append(f"Left out where they share no run: {', '.join(map(str, result.unmatched))}.")
    if notes:
        notes += machine_notes(machines_of(runs))
        yield paragraph(" ".join(dict.fromkeys(notes)), width, "dim")


def _tasks(table: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each task's title and its means over targets, or each target's rows if there is no mean."""
    if table.empty:
        return
    for (task, variant), task_rows in table.groupby(["task", "pre-training"], sort=False):
        has_mean = task_rows.target.nunique() > 1 and task_rows.target.iloc[-1] == MEAN
        shown = task_rows[task_rows.target == MEAN] if has_mean else task_rows
        for target, rows in shown.groupby("target", sort=False):
            if len(rows) > 1:
                where = "mean over targets" if has_mean else target
                yield f"{where!s}, {task!s}, {variant!s}, no IDA", rows.dropna(axis="columns", how="all")


def _our_figures(rows: pd.DataFrame) -> list[_Figures]:
    columns = [(heading, _texts(rows[name], "{:.1f}")) for name, heading in _HEADINGS.items() if name in rows]
    if _GAIN in rows:
        gains = _texts(rows[_GAIN], "{:+z.1f}")
        intervals = _texts(rows.get(f"± {_GAIN}", [None] * len(rows)), " ± {:.1f}")
        columns.append(("its change", [gain + ci95 for gain, ci95 in zip(gains, intervals, strict=True)]))
    return columns


def _published(result: LearnerTable, rows: pd.DataFrame) -> list[_Figures]:
    return [
        (name, _texts(rows[column], (SEEN if name in result.overlaps else "") + "{:.1f}"))
        for column, name in result.published.items()
        if column in rows
    ]


def _texts(values: Any, template: str) -> list[str]:
    return ["" if pd.isna(value) else template.format(value) for value in values]


def _tables(learners: list[str], ours: list[_Figures], published: list[_Figures], width: int) -> list[Table]:
    """Split the columns over tables that fit `width`. If it takes several, published networks go apart."""

    def table(columns: list[_Figures]) -> Table:
        headings = figure_columns(*(heading for heading, _ in columns))
        return Table(
            ["learner", *headings], list(zip(learners, *(texts for _, texts in columns), strict=True))
        )

    def fit(columns: list[_Figures]) -> bool:
        layout = TableLayout(table(columns))
        return layout.span(layout.indices) <= width

    blocks: list[list[_Figures]] = []
    for group in [ours + published] if fit(ours + published) else [ours, published]:
        for column in group:
            if column is group[0] or not fit([*blocks[-1], column]):
                blocks.append([])
            blocks[-1].append(column)
    return list(map(table, blocks))
