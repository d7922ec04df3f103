"""To be deleted: use fsl_tui.tables.table, terminal and writers."""

from typing import Any

from fsl_tui.tables import terminal, writers
from fsl_tui.tables.table import Cell, Column, Table

Entry = Cell
in_terminal = terminal.captioned
as_markdown, as_latex, tabulars = writers.markdown, writers.latex_float, writers.latex_blocks


def Heading(text: str, group: str = "", left: bool = False, minor: bool = False) -> Column:
    return Column(text, "left" if left else "right", group, minor)


class Sheet(Table):
    def __init__(self, title: str, headings: Any, rows: Any, notes: Any, rules: Any = ()) -> None:
        super().__init__(headings, rows, title, notes, rules)
