"""The `compare` and `table` commands."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fsl_tui.cli.common import Options
from fsl_tui.cli.output import Format, console, print_rows, say
from fsl_tui.cli.study.filters import NameFilter
from fsl_tui.cli.study.results import BackboneFilter, HeadFilter, name_in_results
from fsl_tui.cli.study.table_files import TABLE_FILE
from fsl_tui.core.errors import InputError
from fsl_tui.core.specs.choices import OWN_HEAD, Strategy
from fsl_tui.storage.files import check_output, output
from fsl_tui.storage.reading import RunState
from fsl_tui.study.display import accuracy_sheet, comparison_sheet
from fsl_tui.study.lab import Lab
from fsl_tui.study.results.contests import comparing
from fsl_tui.study.results.contests.accuracy_table import AccuracyTable, accuracy_table
from fsl_tui.study.results.contests.contenders import Weights
from fsl_tui.study.results.contests.filters import Filters
from fsl_tui.study.results.contests.sides import WORDS, parse_side
from fsl_tui.study.results.learner_names import find_learners, find_recipes
from fsl_tui.tables import sheets
from fsl_tui.tables.sheets import Sheet


class SheetFormat(StrEnum):
    TABLE = "table"
    TEXT = "text"  # the same
    MARKDOWN = "markdown"
    LATEX = "latex"
    CSV = "csv"
    JSON = "json"


_BY_ENDING = {
    ".md": SheetFormat.MARKDOWN,
    ".tex": SheetFormat.LATEX,
    ".csv": SheetFormat.CSV,
    ".json": SheetFormat.JSON,
    ".txt": SheetFormat.TEXT,
}
_SIDE = (
    "A learner such as proto/ridge, a published network or outside scores. To choose among its runs, add a "
    f"colon and one of: {WORDS}."
)


def _only(flag: str, metavar: str, what: str) -> object:
    return Option(flag, metavar=metavar, case_sensitive=False, help=f"Only {what}. May be repeated.")


@dataclass(frozen=True)
class Narrowing(Options):
    name: NameFilter = None
    targets: Annotated[list[str] | None, _only("--target", "NAME", "this target")] = None
    sources: Annotated[list[str] | None, _only("--source", "NAME", "this source")] = None
    ways: Annotated[list[int] | None, _only("--way", "N", "runs with N classes per episode")] = None
    shots: Annotated[list[int] | None, _only("--shot", "K", "runs with K examples per class")] = None
    seeds: Annotated[list[int] | None, _only("--seed", "S", "this seed")] = None
    regimes: Annotated[
        list[Weights] | None,
        _only(
            "--regime",
            f"<{'|'.join(Weights)}>",
            "this kind of training. Default: the first in this list that has runs",
        ),
    ] = None
    strategies: Annotated[
        list[Strategy] | None, _only("--strategy", f"<{'|'.join(Strategy)}>", "this strategy")
    ] = None
    clusters: Annotated[list[int] | None, _only("--clusters", "K", "UCKM with this --clusters")] = None
    ida: Annotated[bool | None, Option(help="Only runs with IDA, or only those without.")] = None
    ida_recipes: Annotated[list[str] | None, _only("--ida-recipe", "NAME", "this IDA recipe")] = None
    setting_id: Annotated[
        int | None,
        Option(
            "--setting",
            metavar="ID",
            help="Use this setting's budget. Default: the budget with the most results.",
        ),
    ] = None

    def applied(self, lab: Lab) -> tuple[Lab, list[RunState], Filters]:
        lab.wake()
        lab = lab.within(self.name)
        runs, given = lab.runs(), {name: value for name, value in vars(self).items() if name != "name"}
        for field in ("targets", "sources"):
            given[field] = [name_in_results(lab, typed) for typed in given[field] or ()]
        stored = {item.key.recipe for item in runs if item.key.recipe}
        given["ida_recipes"] = [
            own for typed in self.ida_recipes or () for own in find_recipes(stored, typed)
        ]
        return lab, runs, Filters.of(**given)


@dataclass(frozen=True)
class Output(Options):
    form: Annotated[
        SheetFormat | None,
        Option(
            "--format",
            case_sensitive=False,
            help="Default: text, or the format that matches the extension of --out.",
        ),
    ] = None
    out: Annotated[Path | None, Option("--out", metavar="FILE", help="Write it to this file.")] = None

    def __post_init__(self) -> None:
        if self.out:
            check_output(self.out, TABLE_FILE)

    @property
    def chosen_form(self) -> SheetFormat:
        form = self.form or (_BY_ENDING.get(self.out.suffix.lower()) if self.out else SheetFormat.TEXT)
        if form is None:
            raise InputError(f"Give --format, or end the name of --out in {', '.join(_BY_ENDING)}.")
        return form

    def write(
        self,
        sheet: Callable[[bool], Sheet],
        notes: Iterable[str],
        records: Iterable[dict[str, object]],
        for_csv: Iterable[dict[str, object]] | None = None,
    ) -> None:
        """`sheet` is told whether it is for print. With CSV and JSON, its `notes` go to stderr."""
        form = self.chosen_form
        with self._opened(form):
            if form in (SheetFormat.CSV, SheetFormat.JSON):
                rows = list(for_csv if for_csv and form is SheetFormat.CSV else records)
                print_rows(list(rows[0]), (list(row.values()) for row in rows), Format(form))
                for note in notes:
                    say(note, "yellow")
            elif form is SheetFormat.LATEX:
                print(sheets.as_latex(sheet(True), self.out.stem if self.out else ""), end="")
            elif form is SheetFormat.MARKDOWN:
                print(sheets.as_markdown(sheet(True)), end="")
            else:
                console().print(sheets.in_terminal(sheet(False), console().width))

    @contextmanager
    def _opened(self, form: SheetFormat) -> Iterator[None]:
        if self.out is None:
            yield
            sys.stdout.flush()
            return
        encoding = "utf-8-sig" if form is SheetFormat.CSV else "utf-8"  # Excel needs the mark
        with (
            output(self.out, TABLE_FILE) as partial,
            partial.open("w", encoding=encoding) as file,
            redirect_stdout(file),
        ):
            yield
        say(f"Wrote {self.out}." + " It needs \\usepackage{booktabs,graphicx}." * (form is SheetFormat.LATEX))


def compare(
    lab: Lab,
    a: Annotated[str, Argument(metavar="A", help=_SIDE)],
    b: Annotated[str, Argument(metavar="B", help="The one to compare it with, named in the same way.")],
    narrowing: Narrowing,
    output: Output,
) -> None:
    """Test whether A beats B, on the same test episodes."""
    lab, runs, filters = narrowing.applied(lab)
    found = comparing.compare(runs, lab.accuracies, a, b, filters)
    output.write(
        lambda for_print: comparison_sheet.comparison_sheet(found, for_print), found.mixed, found.records()
    )
    if output.out or output.form in (SheetFormat.CSV, SheetFormat.JSON):
        say(comparison_sheet.verdict(found))
    for note in comparison_sheet.left_out(found):
        say(note, "yellow")


def table(
    lab: Lab,
    narrowing: Narrowing,
    output: Output,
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
    lab, runs, filters = narrowing.applied(lab)
    if head is not None or backbone is not None:
        learners = find_learners({item.key.learner for item in runs}, None, head, backbone)
        runs = [item for item in runs if item.key.learner in learners]
    found = accuracy_table(runs, lab.accuracies, filters, [*(rows or ()), *(archs or ())])
    if labels and output.chosen_form is SheetFormat.JSON:
        say("--label has no effect on JSON, which gives each row's own name.", "yellow")
    renamed = dict(_label(typed, found, runs, filters) for typed in labels or ())
    output.write(
        lambda for_print: accuracy_sheet.accuracy_sheet(found, for_print, renamed),
        found.mixed,
        found.records(),
        accuracy_sheet.wide_records(found, renamed),
    )
    for note in accuracy_sheet.left_out(found):
        say(note, "dim")


def _label(typed: str, found: AccuracyTable, runs: Sequence[RunState], filters: Filters) -> tuple[int, str]:
    """A row's name and its label may both have an equals sign, so the longest name that is known counts."""
    refusal = InputError(f"Write --label {typed!r} as ROW=TEXT, such as proto/ridge=Ours.")
    for place in (n for n in reversed(range(1, len(typed) - 1)) if typed[n] == "="):
        try:
            return _row_named(typed[:place], found, runs, filters), typed[place + 1 :]
        except InputError as error:
            refusal = error
    raise refusal


def _row_named(name: str, found: AccuracyTable, runs: Sequence[RunState], filters: Filters) -> int:
    rows = [{item.run.id for item in row.runs} for row in found.rows]
    meant = parse_side(name, runs, filters).contenders(runs, baselines=True)
    for contender in sorted(meant, key=lambda own: (own.usualness, own.learner.head != OWN_HEAD)):
        if (ids := {item.run.id for item in contender.runs}) in rows:
            return rows.index(ids)
    raise InputError(f"The table has no row {name} to label.")
