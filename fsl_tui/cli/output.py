"""Data goes to standard output, as a table, CSV or JSON. Everything else goes to standard error."""

import csv
import json
import math
import sys
from collections.abc import Iterable, Sequence
from enum import StrEnum
from itertools import islice
from typing import Annotated, Any

import typer
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from fsl_tui.tables.escaping import json_text, plain_cell, printable, spreadsheet_cell

MAX_TABLE_ROWS, _BLOCK = 2000, 200


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


FormatOption = Annotated[
    Format, typer.Option("--format", case_sensitive=False, help="How to print the rows.")
]


def console(stderr: bool = False) -> Console:
    """Into a pipe or a file, lines are never wrapped."""
    terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(
        stderr=stderr, markup=False, highlight=False, emoji=False, width=None if terminal else 10_000
    )


def say(message: str, style: str = "") -> None:
    console(stderr=True).print(Text(printable(message), style))


def print_rows(
    columns: Sequence[str],
    rows: Iterable[Sequence[Any]],
    form: Format,
    endless: bool = False,
    decimals: int = 4,
) -> None:
    """A table is cut off at some length, unless it is `endless`: then it is printed a block at a time."""
    if form is Format.CSV:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(map(spreadsheet_cell, columns))
        writer.writerows(map(spreadsheet_cell, row) for row in rows)
    elif form is Format.JSON:
        _print_json(columns, rows)
    else:
        remaining = iter(rows)
        _print_table(columns, list(islice(remaining, _BLOCK if endless else MAX_TABLE_ROWS)), decimals)
        while endless and (block := list(islice(remaining, _BLOCK))):
            _print_table(columns, block, decimals, heading=False)
        if next(remaining, None) is not None:
            say(f"A table shows the first {MAX_TABLE_ROWS:,} rows. --format csv prints them all.")


def _print_json(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    # A join can give two columns one name, and an object can't hold both under it.
    keys = [
        f"{name}:{n}" if (n := columns[:place].count(name)) else name for place, name in enumerate(columns)
    ]
    opening = "["
    for row in rows:
        values = (str(v) if isinstance(v, float) and not math.isfinite(v) else v for v in row)
        record = json.dumps(dict(zip(keys, values, strict=True)), ensure_ascii=False, default=bytes.hex)
        print(f"{opening}\n  {json_text(record)}", end="")
        opening = ","
    print("[]" if opening == "[" else "\n]")


def _print_table(
    columns: Sequence[str], shown: Sequence[Sequence[Any]], decimals: int, heading: bool = True
) -> None:
    lines = [[plain_cell(value, decimals) for value in row] for row in (columns, *shown)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    numeric = [any(isinstance(row[n], int | float) for row in shown) for n in range(len(columns))]
    for number, line in list(enumerate(lines))[0 if heading else 1 :]:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        padded = (
            gap + cell if right else cell + gap for cell, gap, right in zip(line, gaps, numeric, strict=True)
        )
        text = "  ".join(padded).rstrip()
        print(typer.style(text, bold=True) if number == 0 and sys.stdout.isatty() else text)
