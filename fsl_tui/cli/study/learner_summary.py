"""A study's learners side by side by accuracy, in a few lines."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd
from rich.cells import cell_len
from rich.table import Table
from rich.text import Text

from fsl_tui.cli.output import console
from fsl_tui.cli.study.heatmap_table import prose
from fsl_tui.storage.reading import RunState
from fsl_tui.study.display.display import SEEN
from fsl_tui.study.display.margins import SEEN_MARK
from fsl_tui.study.lab import Lab
from fsl_tui.study.results import mixing
from fsl_tui.study.results.budgets import by_budget
from fsl_tui.study.results.labels import interval_meaning
from fsl_tui.study.results.learner_table import MEAN, LearnerTable, learner_table

_WHY = "Learners are compared by accuracy, since each has its own No-PT and so its own ΔAcc."
_CHANGE = (
    "OOD-PT is the mean over the other sources. Its change is the difference from the first row on the "
    "same episodes, with a 95% interval."
)
_NEXT = "`fsl-tui compare A B` tests a difference, and `fsl-tui table` shows them all in one table."
_GAIN = "OOD-PT over reference"
_HEADINGS = {"Untrained": "Untrained", "No-PT": "No-PT", "ID-PT": "ID-PT", "mean OOD-PT": "OOD-PT"}
_Column = list[str]  # its heading, then its figures


def print_comparison(lab: Lab, runs: Sequence[RunState]) -> None:
    """A table for each task in which several learners have finished."""
    out, notes = console(), list[str]()
    for budget in by_budget(runs, lab.accuracies)[0]:
        found = learner_table(budget)
        for title, rows in _tasks(found.table):
            out.print()
            out.print(Text.assemble(("Accuracy, in percent", "bold"), f": {title}"))
            for table in _tables(*_columns(found, rows), out.width):
                out.print()
                out.print(table)
            seeds = len({item.key.seed for item in budget.pretrained})
            notes += [_WHY, *[_CHANGE, interval_meaning([seeds]), _NEXT] * (_GAIN in rows)]
            notes += [f"{SEEN_MARK}."] * any(
                found.published.get(name) in found.overlaps for name in rows.columns
            )
            if found.unmatched:
                notes.append(f"Left out where they share no run: {', '.join(map(str, found.unmatched))}.")
    if notes:
        notes += mixing.notes(mixing.machines_of(runs))
        out.print()
        out.print(prose(" ".join(dict.fromkeys(notes)), out.width, "dim"))


def _tasks(table: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """The means over targets, or each target's rows where the learners have no target in common."""
    for (task, variant), own in table.groupby(["task", "pre-training"], sort=False) if len(table) else ():
        several = own.target.nunique() > 1 and own.target.iloc[-1] == MEAN
        for target, rows in (own[own.target == MEAN] if several else own).groupby("target", sort=False):
            if len(rows) > 1:
                where = "mean over targets" if several else target
                yield (
                    ", ".join(map(str, [where, task, variant, "no IDA"])),
                    rows.dropna(axis="columns", how="all"),
                )


def _columns(found: LearnerTable, rows: pd.DataFrame) -> tuple[list[_Column], list[_Column]]:
    """Our own, and the published networks'."""

    def figures(values: Any, form: str) -> list[str]:
        return ["" if pd.isna(value) else form.format(value) for value in values]

    columns = [["learner", *rows.learner]]
    columns += [[shown, *figures(rows[name], "{:.1f}")] for name, shown in _HEADINGS.items() if name in rows]
    if _GAIN in rows:
        widths = figures(rows.get(f"± {_GAIN}", [None] * len(rows)), " ± {:.1f}")
        columns.append(["its change", *map(str.__add__, figures(rows[_GAIN], "{:+z.1f}"), widths)])
    return columns, [
        [name, *figures(rows[column], SEEN * (name in found.overlaps) + "{:.1f}")]
        for column, name in found.published.items()
        if column in rows
    ]


def _tables(own: list[_Column], published: list[_Column], screen_width: int) -> Iterator[Table]:
    """Columns that don't fit go into a further table, so that no number is cut. The published go together."""

    def fit(columns: list[_Column]) -> bool:
        return sum(2 + max(map(cell_len, column)) for column in columns) - 2 <= screen_width

    names, *rest = own
    blocks: list[list[_Column]] = []
    for group in [rest + published] if fit(own + published) else [rest, published]:
        for column in group:
            if column is group[0] or not fit([*blocks[-1], column]):
                blocks.append([names])
            blocks[-1].append(column)
    for block in blocks:
        table = Table(box=None, pad_edge=False)
        table.add_column(names[0], overflow="fold")
        for heading, *_ in block[1:]:
            table.add_column(Text(heading), justify="right", no_wrap=True)
        for row in list(zip(*block, strict=True))[1:]:
            table.add_row(*map(Text, row))
        yield table
