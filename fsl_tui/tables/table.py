"""The table value that every writer takes, and how its columns are split to fit a width."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, Literal

from rich.cells import cell_len

from fsl_tui.tables.escaping import printable

if TYPE_CHECKING:
    import pandas as pd

GAP = 2  # spaces between two columns


@dataclass(frozen=True)
class Column:
    name: str
    align: Literal["left", "right"] | None = None  # by default, right if the column holds a number
    group: str = ""  # a heading over this column and its neighbours of the same group
    optional: bool = False  # it is left out if the other columns then fit side by side
    label: str = ""  # the heading for people, if it isn't the name that CSV and JSON use

    @property
    def heading(self) -> str:
        return self.label or self.name


@dataclass(frozen=True)
class Cell:
    """Text with emphasis. Any other value can stand in a row as it is."""

    text: str = ""
    bold: bool = False
    mark: str = ""  # stands for the emphasis in a terminal, since a pipe loses that
    style: str = ""  # its colours in a terminal
    underlined: bool = False


def figure_columns(*names: str) -> list[Column]:
    """Return columns for numbers that are already formatted as text."""
    return [Column(name, "right") for name in names]


def decimal_text(value: float, decimals: int = 4) -> str:
    """Format a number. A very small one keeps three significant digits, so that it doesn't read as zero."""
    return f"{value:.{decimals}f}" if value == 0 or abs(value) >= 1e-3 else f"{value:.3g}"


def cell_text(value: object, float_text: Callable[[float], str] = decimal_text) -> str:
    """Return a value as people read it, on one line and without terminal codes."""
    if isinstance(value, float):
        return float_text(value)
    if isinstance(value, bytes):
        return f"({len(value):,} bytes)"
    return "" if value is None else printable(value.text if isinstance(value, Cell) else str(value))


@dataclass(frozen=True)
class Table:
    """Rows under named columns, with a caption.

    `rows` may be an iterator if the table is written only once. CSV, JSON and `terminal.lines` then write
    the first rows before the last are computed.
    """

    columns: Sequence[Column | str]
    rows: Iterable[Sequence[object]]
    title: str = ""
    notes: Sequence[str] = ()  # paragraphs under the table
    rules: Collection[int] = ()  # the rows that have a line above them in LaTeX
    float_text: Callable[[float], str] = decimal_text  # CSV and JSON keep every digit

    @classmethod
    def from_frame(cls, frame: "pd.DataFrame") -> "Table":
        """Return a frame as a report shows it: with one decimal, and with missing values left blank.

        A column whose name starts with ± stands beside its figure, so ± alone is its heading.
        """
        import pandas as pd

        columns = [
            Column(
                name,
                "right" if pd.api.types.is_numeric_dtype(dtype) else "left",
                label="±" if name.startswith("±") else "",
            )
            for name, dtype in zip(frame.columns, frame.dtypes, strict=True)
        ]
        values = frame.astype(object).itertuples(index=False)  # as Python's numbers, which JSON needs
        rows = [[None if pd.isna(value) else value for value in row] for row in values]
        return cls(columns, rows, float_text="{:z.1f}".format)

    @property
    def names(self) -> list[str]:
        return [column if isinstance(column, str) else column.name for column in self.columns]

    @property
    def caption(self) -> str:
        return " ".join([f"{self.title}.", *self.notes])


class TableLayout:
    """A table's cells as text, with the measures that a writer needs to place them.

    Columns are referred to by their index. Column 0 names the rows.
    """

    def __init__(self, table: Table, marks: bool = False) -> None:
        """With `marks`, a column in which any cell has a mark is one character wider."""
        self.columns = [Column(column) if isinstance(column, str) else column for column in table.columns]
        self.indices = range(len(self.columns))
        self.values = list(table.rows)
        self.headings = [printable(column.heading) for column in self.columns]
        self.texts = [[cell_text(value, table.float_text) for value in row] for row in self.values]
        self.right = [
            column.align == "right"
            if column.align
            else any(isinstance(row[index], int | float) for row in self.values)
            for index, column in enumerate(self.columns)
        ]
        self.marked = [marks and any(mark_of(row[index]) for row in self.values) for index in self.indices]

    @cached_property
    def widths(self) -> list[int]:
        widths = [
            max(map(cell_len, texts)) + marked
            for texts, marked in zip(zip(self.headings, *self.texts, strict=True), self.marked, strict=True)
        ]
        for group, members in self.groups(self.indices):
            span = sum(widths[index] + GAP for index in members) - GAP
            widths[members[0]] += max(0, cell_len(group) - span)
        return widths

    def span(self, indices: Iterable[int]) -> int:
        """Return the width of these columns side by side."""
        return sum(self.widths[index] + GAP for index in indices) - GAP

    def groups(self, indices: Iterable[int]) -> list[tuple[str, list[int]]]:
        """Return each group's heading and columns. A column in no group stands alone, with no heading."""
        runs = groupby(indices, lambda index: self.columns[index].group or index)
        return [(printable(key) if isinstance(key, str) else "", list(members)) for key, members in runs]

    def blocks(self, width: int) -> list[list[int]]:
        """Split the columns into as few blocks as fit `width`, about equally wide, so that no number is cut.

        Each block repeats column 0.
        """
        required = [index for index in self.indices if not self.columns[index].optional]
        if self.span(required) <= width < self.span(self.indices):
            return [required]
        width = min(width, self.span(self.indices))
        blocks = self._fill(width)
        widest_group = max(self.span([0, *members]) for _, members in self.groups(self.indices[1:]))
        while width > widest_group and len(narrower := self._fill(width - 1)) == len(blocks):
            width, blocks = width - 1, narrower
        return blocks

    def _fill(self, width: int) -> list[list[int]]:
        """Fill each block before starting the next. A group is split only if it can't fit by itself."""
        blocks = [[0]]
        for _, members in self.groups(self.indices[1:]):
            parts = [members] if self.span([0, *members]) <= width else [[index] for index in members]
            for part in parts:
                if len(blocks[-1]) > 1 and self.span(blocks[-1] + part) > width:
                    blocks.append([0])
                blocks[-1] += part
        return blocks


def is_bold(value: object) -> bool:
    return isinstance(value, Cell) and value.bold


def is_underlined(value: object) -> bool:
    return isinstance(value, Cell) and value.underlined


def mark_of(value: object) -> str:
    return value.mark if isinstance(value, Cell) else ""
