"""Data goes to standard output, as a table, CSV or JSON. Everything else goes to standard error."""

import sys
from collections.abc import Iterable, Sequence
from enum import StrEnum
from functools import partial
from itertools import chain, islice
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.text import Text

from fsl_tui.tables import terminal, writers
from fsl_tui.tables.escaping import printable
from fsl_tui.tables.table import Table, cell_text, decimal_text

MAX_TABLE_ROWS = 2000
_BLOCK = 200  # rows of an endless table that are aligned and printed together


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


FormatOption = Annotated[
    Format, typer.Option("--format", case_sensitive=False, help="How to print the rows.")
]


def console(stderr: bool = False) -> Console:
    """Return a console that reads no markup, and never wraps the lines of a pipe or a file."""
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(
        stderr=stderr, markup=False, highlight=False, emoji=False, width=None if is_terminal else 10_000
    )


def say(message: str, style: str = "") -> None:
    """Print a message for the user on standard error."""
    console(stderr=True).print(Text(printable(message), style))


def print_rows(
    columns: Sequence[str],
    rows: Iterable[Sequence[Any]],
    form: Format,
    endless: bool = False,
    decimals: int = 4,
) -> None:
    """Print rows as they come. The table format stops after MAX_TABLE_ROWS, unless it is `endless`."""
    if form is Format.CSV:
        sys.stdout.writelines(writers.csv_lines(Table(columns, rows)))
    elif form is Format.JSON:
        sys.stdout.writelines(writers.json_array(Table(columns, rows)))
    else:
        remaining = iter(rows)
        shown = remaining if endless else islice(remaining, MAX_TABLE_ROWS)
        table = Table(columns, shown, float_text=partial(decimal_text, decimals=decimals))
        lines = terminal.lines(table, _BLOCK if endless else None)
        heading = next(lines)
        print(typer.style(heading, bold=True) if sys.stdout.isatty() else heading)
        for line in lines:
            print(line)
        if next(remaining, None) is not None:
            say(f"A table shows the first {MAX_TABLE_ROWS:,} rows. --format csv prints them all.")


def print_promptly(columns: Sequence[str], rows: Iterable[Sequence[Any]], form: Format) -> None:
    """Print and flush each row as a whole line, for a program that waits for it before asking again.

    The table format can't align rows that it hasn't seen, so it parts the cells with tabs.
    """
    if form is Format.CSV:
        for line in writers.csv_lines(Table(columns, rows)):
            print(line, end="", flush=True)
    elif form is Format.JSON:
        print("[", flush=True)
        try:
            for number, record in enumerate(writers.json_objects(Table(columns, rows), ascii_only=True)):
                print(f",\n{record}" if number else record, flush=True)
        finally:
            print("]")
    else:
        for row in chain([columns], rows):
            print("\t".join(map(cell_text, row)), flush=True)
