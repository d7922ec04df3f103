"""What `compare` and `table` share: the options that choose runs, and how the table is written."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from fsl_tui.cli.common import Options
from fsl_tui.cli.output import Format, console, print_rows, say
from fsl_tui.cli.study.common import BudgetFilter, IdaFilter, NameFilter, dataset_in_results, filter_option
from fsl_tui.core.errors import InputError
from fsl_tui.core.specs.choices import Strategy
from fsl_tui.storage.db.reading import RunState
from fsl_tui.storage.files import OutputKind, check_output, output
from fsl_tui.study.lab import Lab
from fsl_tui.study.results.learner_names import find_recipes
from fsl_tui.study.results.methods import Filters, Weights
from fsl_tui.tables import terminal, writers
from fsl_tui.tables.table import Table


def _only(flag: str, metavar: str, what: str) -> object:
    return filter_option(metavar, f"Only {what}. May be repeated.", flag, case_sensitive=False)


@dataclass(frozen=True)
class RunOptions(Options):
    """The study's name, and the fields of Filters."""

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
    ida: IdaFilter = None
    ida_recipes: Annotated[list[str] | None, _only("--ida-recipe", "NAME", "this IDA recipe")] = None
    setting_id: BudgetFilter = None

    def read(self, lab: Lab) -> tuple[list[RunState], Filters]:
        """Return the study's runs, and the filters with every typed name resolved."""
        lab.queue.wake()
        lab = lab.within(self.name)
        runs, fields = (
            lab.reader.runs(),
            {name: value for name, value in vars(self).items() if name != "name"},
        )
        for field in ("targets", "sources"):
            fields[field] = [dataset_in_results(lab, typed) for typed in fields[field] or ()]
        stored = {run.key.recipe for run in runs if run.key.recipe}
        fields["ida_recipes"] = [
            recipe for typed in self.ida_recipes or () for recipe in find_recipes(stored, typed)
        ]
        return runs, Filters.of(**fields)


class TableFormat(StrEnum):
    TABLE = "table"
    TEXT = "text"  # the same
    MARKDOWN = "markdown"
    LATEX = "latex"
    CSV = "csv"
    JSON = "json"


_FORMAT_BY_SUFFIX = {
    ".md": TableFormat.MARKDOWN,
    ".tex": TableFormat.LATEX,
    ".csv": TableFormat.CSV,
    ".json": TableFormat.JSON,
    ".txt": TableFormat.TEXT,
}


@dataclass(frozen=True)
class OutputOptions(Options):
    form: Annotated[
        TableFormat | None,
        Option(
            "--format",
            case_sensitive=False,
            help="Default: text, or the format that matches the extension of --out.",
        ),
    ] = None
    out: Annotated[Path | None, Option("--out", metavar="FILE", help="Write it to this file.")] = None

    def __post_init__(self) -> None:
        if self.out:
            check_output(self.out, _TABLE_FILE)

    @property
    def chosen_form(self) -> TableFormat:
        form = self.form or (_FORMAT_BY_SUFFIX.get(self.out.suffix.lower()) if self.out else TableFormat.TEXT)
        if form is None:
            raise InputError(f"Give --format, or end the name of --out in {', '.join(_FORMAT_BY_SUFFIX)}.")
        return form

    def write(
        self, table: Callable[[bool], Table], records: Iterable[dict[str, object]], warnings: Iterable[str]
    ) -> None:
        """Write `table(for_print)`, or for CSV and JSON the `records`, with the `warnings` on stderr."""
        form = self.chosen_form
        with self._redirected(form):
            if form in (TableFormat.CSV, TableFormat.JSON):
                rows = list(records)
                print_rows(list(rows[0]), (list(row.values()) for row in rows), Format(form))
                for warning in warnings:
                    say(warning, "yellow")
            elif form is TableFormat.LATEX:
                print(writers.latex_float(table(True), self.out.stem if self.out else ""), end="")
            elif form is TableFormat.MARKDOWN:
                print(writers.markdown(table(True)), end="")
            else:
                console().print(terminal.captioned(table(False), console().width))

    @contextmanager
    def _redirected(self, form: TableFormat) -> Iterator[None]:
        """Send standard output to --out, if it is given."""
        if self.out is None:
            yield
            sys.stdout.flush()
            return
        encoding = "utf-8-sig" if form is TableFormat.CSV else "utf-8"  # Excel needs the byte order mark
        with (
            output(self.out, _TABLE_FILE) as partial,
            partial.open("w", encoding=encoding) as file,
            redirect_stdout(file),
        ):
            yield
        packages = " It needs \\usepackage{booktabs,graphicx}." if form is TableFormat.LATEX else ""
        say(f"Wrote {self.out}.{packages}")


# --out replaces only a file that these commands wrote. The whole file must match, so that a paper or a note
# into which a table was pasted is never taken for one.
_MOST_BYTES = 2**24
_TITLE = r"(Accuracy in percent with 95\\?% intervals|A is .*? by accuracy in percent)"
_PARAGRAPH = r"(.+\n)++"
_END = r"\\end\{table\}"
_FILE_PATTERNS = {
    "csv": r"(method,transductive,.* complete|target,n_way,k_shot,difference,low,high,.*)\n[\s\S]*",
    "json": r'\[\n(  \{("method": .*, "ci95": |"target": .*, "p_uncorrected": ).*\n)++\]\n',
    "latex": rf"\\begin\{{table\}}\[t\]\n\\caption\{{{_TITLE}((?!{_END})[\s\S])*+{_END}\n",
    "markdown": rf"(\|.*\|\n)++\n{_TITLE}.*\n",
    "text of table": rf"Accuracy in percent with 95% intervals.*\n\n{_PARAGRAPH}\n{_PARAGRAPH}",
    "text of compare": rf"A is {_PARAGRAPH}\nTarget .* Verdict\n{_PARAGRAPH}(\n{_PARAGRAPH}){{2}}",
}


def _is_table_file(path: Path) -> bool:
    if path.stat().st_size > _MOST_BYTES:
        return False
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    return any(re.fullmatch(pattern, text) for pattern in _FILE_PATTERNS.values())


_TABLE_FILE = OutputKind("a table that `table` or `compare` wrote", _is_table_file)
