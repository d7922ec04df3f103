"""The classes with their keys and counts, and the estimate under them."""

from collections.abc import Mapping

from rich.table import Column, Table
from rich.text import Text
from textual.widgets import OptionList

from fsl_tui.tables.escaping import printable
from fsl_tui.tui.classify.messages import Estimated

_BARS = "▁▂▃▄▅▆▇█"


class ClassList(OptionList, can_focus=False):
    DEFAULT_CSS = """
    ClassList { height: 1fr; max-height: 100%; border: round $secondary; padding: 0; }
    ClassList > .option-list--option-highlighted { color: $foreground; background: $primary 40%; }
    ClassList:nocolor > .option-list--option-highlighted { text-style: bold underline; }
    """
    _rows: tuple[tuple[str, str, int], ...] = ()

    @property
    def chosen(self) -> str | None:
        return None if self.highlighted is None else self._rows[self.highlighted][0]

    def fill(self, keys: Mapping[str, str], counts: Mapping[str, int]) -> None:
        rows = tuple((name, key, counts[name]) for name, key in keys.items())
        if [row[:2] for row in rows] != [row[:2] for row in self._rows]:
            self._rows = rows
            self.clear_options().add_options(_row(*row) for row in rows)
        for number, (row, old) in enumerate(zip(rows, self._rows, strict=True)):
            if row != old:
                self.replace_option_prompt_at_index(number, _row(*row))
        self._rows = rows

    def point_at(self, name: str | None) -> None:
        self.highlighted = next((n for n, row in enumerate(self._rows) if row[0] == name), None)


def _row(name: str, key: str, images: int) -> Table:
    columns = Column(width=3), Column(ratio=1, no_wrap=True, overflow="ellipsis"), Column(justify="right")
    row = Table.grid(*columns, expand=True)
    cap = Text(f" {key} ", "reverse bold") if key else Text()
    row.add_row(cap, Text(f" {printable(name)}"), Text(f" {images:,} ", "dim"))
    return row


def estimate_text(history: Mapping[int, float], last: Estimated | None, width: int) -> Text:
    """`history` has the earlier accuracies, by the number of labels."""
    if last is None:
        return Text("None yet.", "dim")
    if last.accuracy is None:
        return Text("It needs two classes, and two labels in one of them.", "dim")
    mean, low, high = last.accuracy
    course = "".join(_BARS[min(int(history[n] * len(_BARS)), len(_BARS) - 1)] for n in sorted(history))
    text = Text.assemble((f"{mean:.0%}", "bold"), (f"  ({low:.0%} to {high:.0%})\n", "dim"))
    text.append(course[-width:], "cyan")
    if last.doubled and last.doubled - mean >= 0.02:
        text.append(f"\n≈{last.doubled:.0%} at {2 * last.labels:,} labels", "dim")
    return text
