"""Tables, paragraphs and the colour scale of heatmaps, in a terminal.

The three writers differ in what they do with a table that is too wide: `lines` leaves it to the terminal,
`captioned` moves columns below, and `folded` continues long names on the next line.

Everything is built as Text, never as markup, so that brackets in a user's names stay brackets.
"""

import math
import os
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from rich.cells import cell_len
from rich.console import Group, RenderableType
from rich.style import Style
from rich.text import Text

from fsl_tui.tables.escaping import printable
from fsl_tui.tables.table import GAP, Cell, Table, TableLayout, is_bold, is_underlined, mark_of

PAGE_WIDTH = 80  # of paragraphs, also on a wider screen or in a pipe
_CAPTION_WIDTH = 100


def lines(table: Table, rows_at_once: int | None = None) -> Iterator[str]:
    """Yield the heading, then a line for each row. No line is ever cut.

    With `rows_at_once`, the rows are read and aligned that many at a time, so there may be any number.
    """
    rows = iter(table.rows)
    layout = TableLayout(replace(table, rows=islice(rows, rows_at_once)))
    yield _joined(layout, layout.headings)
    while layout.texts:
        yield from (_joined(layout, texts) for texts in layout.texts)
        layout = TableLayout(replace(table, rows=islice(rows, rows_at_once)))


def _joined(layout: TableLayout, texts: Sequence[str]) -> str:
    return (" " * GAP).join(_padded(layout, index, text) for index, text in enumerate(texts)).rstrip()


def _padded(layout: TableLayout, index: int, text: str) -> str:
    padding = " " * (layout.widths[index] - cell_len(text))
    return padding + text if layout.right[index] else text + padding


def captioned(table: Table, width: int) -> Group:
    """Return a table between its title and its notes. Columns that don't fit `width` go below."""
    layout, caption_width = TableLayout(table, marks=True), min(width, _CAPTION_WIDTH)
    headings = [Cell(bold=True)] * len(layout.headings)
    parts = _wrapped(table.title, caption_width, "bold")
    for block in layout.blocks(width):
        parts.append(Text())
        if (groups := _group_line(layout, block)).plain:
            parts.append(groups)
        for texts, values in zip([layout.headings, *layout.texts], [headings, *layout.values], strict=True):
            parts.append(_line([_styled(layout, index, texts[index], values[index]) for index in block]))
    for note in table.notes:
        parts += [Text(), *_wrapped(note, caption_width)]
    return Group(*parts)


def _group_line(layout: TableLayout, block: Sequence[int]) -> Text:
    headings = []
    for group, members in layout.groups(block):
        headings.append(Text(group, "bold"))
        headings[-1].align("center" if len(members) > 1 else "right", layout.span(members))
    return _line(headings)


def _styled(layout: TableLayout, index: int, text: str, value: object) -> Text:
    padded = _padded(layout, index, text + mark_of(value).ljust(layout.marked[index]))
    colours = value.style if isinstance(value, Cell) else ""
    styled = Text(padded, f"{'bold' if is_bold(value) else ''} {colours}".strip())
    if is_underlined(value):
        styled.highlight_words([text], "underline")
    return styled


def _line(cells: Sequence[Text]) -> Text:
    line = Text(" " * GAP, no_wrap=True, overflow="ignore").join(cells)
    line.rstrip()
    return line


def _wrapped(words: str, width: int, style: str = "") -> list[Text]:
    wrapped = textwrap.wrap(printable(words), width, break_on_hyphens=False, break_long_words=False)
    return [Text(line, style) for line in wrapped]


def folded(table: Table, heading_style: str = "dim") -> RenderableType:
    """Return a table that fits any width, because long names continue on the next line."""
    from rich.table import Table as RichTable  # slow to import, and most commands print only `lines`

    layout, drawn = TableLayout(table), RichTable(box=None, pad_edge=False, header_style=heading_style)
    for heading, right in zip(layout.headings, layout.right, strict=True):
        if right:
            drawn.add_column(Text(heading), justify="right", no_wrap=True)
        else:
            drawn.add_column(Text(heading), overflow="fold")
    for texts, values in zip(layout.texts, layout.values, strict=True):
        # A value that is already Text keeps its colour.
        styles = (value.style if isinstance(value, Text) else "" for value in values)
        drawn.add_row(*map(Text, texts, styles))
    return drawn


def list_title(title: str, shown: int = 0, total: int = 0) -> Text:
    """Return the title of a list. It says how many rows are shown, if that isn't all of them."""
    return Text.assemble((title, "bold"), (f" ({shown:,} of {total:,})" if shown < total else "", "dim"))


def paragraph(words: str, width: int, style: str = "") -> Text:
    return Text(textwrap.fill(words, min(width, PAGE_WIDTH), break_on_hyphens=False), style)


def cut(words: str, width: int) -> Text:
    """Return the words, ending in an ellipsis if they are wider than `width`."""
    text = Text(words)
    text.truncate(width, overflow="ellipsis")
    return text


# Orange to blue through a grey near the background: the ends stay apart under every common colour blindness.
_LIGHT_SCALE = (179, 88, 6), (236, 236, 236), (33, 102, 172)
_DARK_SCALE = (184, 92, 10), (36, 38, 42), (28, 114, 204)
_FAINTEST = 0.15  # of the full colour, so that only the centre itself looks neutral


def has_dark_background() -> bool:
    """Guess the terminal's background. Some terminals give it in COLORFGBG, and most others are dark."""
    return os.environ.get("COLORFGBG", "").rpartition(";")[2] not in ("7", "15")


@dataclass(frozen=True)
class ColourScale:
    """Grey at `centre`, fully blue at `reach` above it, and fully orange at `reach` below it."""

    centre: float
    reach: float
    dark: bool = False  # for a dark background

    def shade(self, value: float) -> float:
        """Return the strength of a value's colour, from -1 (orange) to 1 (blue)."""
        share = max(-1.0, min(1.0, (value - self.centre) / self.reach))
        return share and math.copysign(_FAINTEST, share) + (1 - _FAINTEST) * share

    def colours(self, shade: float) -> tuple[str, str]:
        """Return the colours of a shade's text and background, as #rrggbb."""
        loss, grey, gain = _DARK_SCALE if self.dark else _LIGHT_SCALE
        ends = zip(grey, gain if shade >= 0 else loss, strict=True)
        ground = "".join(f"{int(zero + (full - zero) * abs(shade)):02x}" for zero, full in ends)
        return "#ffffff" if self.dark or abs(shade) > 0.75 else "#000000", f"#{ground}"

    def shaded(self, shade: float) -> Style:
        return Style.parse(" on ".join(self.colours(shade)))

    def style(self, value: float) -> Style:
        return self.shaded(self.shade(value))

    def legend(self) -> Text:
        """Return a strip of colours between the two ends. Only a scale around zero shows its lower half."""
        steps = range(0 if self.centre else -4, 5)
        values = [self.centre + self.reach * step / 4 for step in steps]
        low, high = (f"{value:.0f}" if self.centre else f"{value:+.0f}" for value in (values[0], values[-1]))
        return Text.assemble(f"{low} ", *((" ", self.style(value)) for value in values), f" {high}")
