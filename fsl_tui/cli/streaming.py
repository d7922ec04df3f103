"""Print each row as soon as it is there, for a program that waits for it."""

import csv
import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from fsl_tui.cli.output import Format
from fsl_tui.tables.escaping import plain_cell, spreadsheet_cell


def print_promptly(columns: Sequence[str], rows: Iterable[Sequence[Any]], form: Format) -> None:
    """A table's cells are parted by tabs. JSON is an array, with each object on a line of its own."""
    writer = csv.writer(sys.stdout, lineterminator="\n")

    def show(row: Sequence[Any]) -> None:
        if form is Format.CSV:
            writer.writerow(map(spreadsheet_cell, row))
        else:
            print("\t".join(plain_cell(value, 4) for value in row))
        sys.stdout.flush()

    if form is not Format.JSON:
        show(columns)
        for row in rows:
            show(row)
        return
    print("[", flush=True)
    try:
        for number, row in enumerate(rows):
            print(",\n" * bool(number) + json.dumps(dict(zip(columns, row, strict=True))), flush=True)
    finally:
        print("]")
