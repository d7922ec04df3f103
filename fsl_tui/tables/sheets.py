"""A small table with its caption, for a terminal, Markdown or LaTeX."""

import re
import textwrap
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from rich.cells import cell_len
from rich.console import Group
from rich.text import Text

from fsl_tui.tables.escaping import latex_text, markdown_text, printable

_GAP = 2
_TIGHT = r"\smallskip\centering\small\setlength{\tabcolsep}{4pt}"
_PAGE_LETTERS = 76  # about as many as fit across an article's page in a small font
_SHRUNK_LETTERS = 130  # and as many as can still be read when they are shrunk to fit
_SHRINK = r"\providecommand{\resizebox}[3]{#3}\resizebox{\linewidth}{!}{%" + "\n"


@dataclass(frozen=True)
class Entry:
    text: str = ""
    bold: bool = False
    mark: str = ""  # stands for the bold in a terminal, where a pipe loses it


@dataclass(frozen=True)
class Heading:
    text: str
    group: str = ""  # over it, and over its neighbours of the same group
    left: bool = False  # its entries are words
    minor: bool = False  # it is left out if that keeps the rest in one piece


@dataclass(frozen=True)
class Sheet:
    """Its first column names the rows. Columns that don't fit across go below, so that no number is cut."""

    title: str
    headings: Sequence[Heading]
    rows: Sequence[Sequence[Entry]]
    notes: Sequence[str]
    rules: Collection[int] = ()  # the rows that have a line above them

    def widths(self, marks: bool) -> list[int]:
        widths = [
            max(cell_len(printable(text)) for text in (own.text, *(row[n].text for row in self.rows)))
            + (marks and any(row[n].mark for row in self.rows))
            for n, own in enumerate(self.headings)
        ]
        for group, columns in self.groups(range(len(widths))):
            widths[columns[0]] += max(0, cell_len(printable(group)) - _span(widths, columns))
        return widths

    def groups(self, columns: Sequence[int]) -> list[tuple[str, list[int]]]:
        """A column without a group is one of its own."""
        found = groupby(columns, lambda n: self.headings[n].group or n)
        return [(group if isinstance(group, str) else "", list(own)) for group, own in found]

    def blocks(self, widths: Sequence[int], room: int) -> list[list[int]]:
        """As few as fit, and about equally wide."""
        major = [n for n, own in enumerate(self.headings) if not own.minor]
        if _span(widths, major) <= room < _span(widths, range(len(widths))):
            return [major]
        room = min(room, _span(widths, range(len(widths))))
        blocks = self._filled(widths, room)
        groups = [_span(widths, [0, *columns]) for _, columns in self.groups(range(1, len(widths)))]
        while room > max(groups) and len(narrower := self._filled(widths, room - 1)) == len(blocks):
            room, blocks = room - 1, narrower
        return blocks

    def _filled(self, widths: Sequence[int], room: int) -> list[list[int]]:
        blocks = [[0]]
        for _, columns in self.groups(range(1, len(widths))):
            for part in [columns] if _span(widths, [0, *columns]) <= room else [[n] for n in columns]:
                if len(blocks[-1]) > 1 and _span(widths, blocks[-1] + part) > room:
                    blocks.append([0])
                blocks[-1] += part
        return blocks


def _span(widths: Sequence[int], columns: Sequence[int]) -> int:
    return sum(widths[n] + _GAP for n in columns) - _GAP


def in_terminal(sheet: Sheet, room: int, prose_width: int = 100) -> Group:
    widths, lines = sheet.widths(marks=True), list(_wrapped(sheet.title, min(room, prose_width), "bold"))
    marked = [any(row[n].mark for row in sheet.rows) for n in range(len(widths))]

    def line(entries: Sequence[Entry], columns: Sequence[int]) -> Text:
        cells = []
        for n in columns:
            own = entries[n]
            cells.append(Text(printable(own.text) + own.mark.ljust(marked[n]), "bold" * own.bold))
            cells[-1].align("left" if sheet.headings[n].left else "right", widths[n])
        return _joined(cells)

    for columns in sheet.blocks(widths, room):
        groups = [Text(printable(group), "bold") for group, _ in sheet.groups(columns)]
        for text, (_, own) in zip(groups, sheet.groups(columns), strict=True):
            text.align("center" if len(own) > 1 else "right", _span(widths, own))
        lines += [Text(), *[_joined(groups)] * any(text.plain.strip() for text in groups)]
        lines.append(line([Entry(own.text, bold=True) for own in sheet.headings], columns))
        lines += (line(row, columns) for row in sheet.rows)
    for note in sheet.notes:
        lines += [Text(), *_wrapped(note, min(room, prose_width))]
    return Group(*lines)


def _joined(cells: Sequence[Text]) -> Text:
    text = Text(" " * _GAP, no_wrap=True, overflow="ignore").join(cells)
    text.rstrip()
    return text


def _wrapped(words: str, width: int, style: str = "") -> Iterator[Text]:

    lines = textwrap.wrap(printable(words), width, break_on_hyphens=False, break_long_words=False)
    return (Text(line, style) for line in lines)


def as_markdown(sheet: Sheet) -> str:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(cells)} |"

    lines = [
        line([markdown_text(f"{own.group} {own.text}".strip()) for own in sheet.headings]),
        line([":---" if own.left else "---:" for own in sheet.headings]),
        *(
            line([f"**{markdown_text(e.text)}**" if e.bold else markdown_text(e.text) for e in row])
            for row in sheet.rows
        ),
    ]
    return "\n".join([*lines, "", markdown_text(_caption(sheet)), ""])


def as_latex(sheet: Sheet, label: str = "") -> str:
    """A float that needs only the booktabs package. With graphicx, a wide one shrinks to the line."""
    head = [r"\begin{table}[t]", rf"\caption{{{latex_text(_caption(sheet))}}}"]
    head += [rf"\label{{tab:{name}}}" for name in ["-".join(re.findall("[A-Za-z0-9]+", label))] if name]
    widths = sheet.widths(marks=False)
    if _PAGE_LETTERS < _span(widths, range(len(widths))) <= _SHRUNK_LETTERS:
        body = _SHRINK + tabulars(sheet, _SHRUNK_LETTERS).rstrip() + "}\n"
    else:
        body = tabulars(sheet)
    return "\n".join([*head, _TIGHT, body + r"\end{table}", ""])


def tabulars(sheet: Sheet, room: int = _PAGE_LETTERS) -> str:
    blocks = ("\n".join(_tabular(sheet, own)) for own in sheet.blocks(sheet.widths(marks=False), room))
    return "\n\n\\medskip\n".join(blocks) + "\n"


def _tabular(sheet: Sheet, columns: Sequence[int]) -> Iterator[str]:
    def line(cells: Sequence[str]) -> str:
        return " & ".join(cells) + r" \\"

    yield rf"\begin{{tabular}}{{{''.join('l' if sheet.headings[n].left else 'r' for n in columns)}}}"
    yield r"\toprule"
    groups = sheet.groups(columns)
    if any(group for group, _ in groups):
        yield line(
            [group and rf"\multicolumn{{{len(own)}}}{{c}}{{{latex_text(group)}}}" for group, own in groups]
        )
        ends = ((columns.index(own[0]) + 1, columns.index(own[-1]) + 1) for group, own in groups if group)
        yield " ".join(rf"\cmidrule(lr){{{first}-{last}}}" for first, last in ends)
    yield line([latex_text(sheet.headings[n].text) for n in columns])
    for number, row in enumerate(sheet.rows):
        yield from [r"\midrule"] * (number == 0 or number in sheet.rules)
        yield line(
            [
                rf"\textbf{{{latex_text(row[n].text)}}}" if row[n].bold else latex_text(row[n].text)
                for n in columns
            ]
        )
    yield r"\bottomrule"
    yield r"\end{tabular}"


def _caption(sheet: Sheet) -> str:
    return " ".join([f"{sheet.title}.", *sheet.notes])
