"""A table as CSV, JSON, Markdown, LaTeX or HTML."""

import csv
import io
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from fsl_tui.tables.escaping import html_text, json_text, latex_text, markdown_text, spreadsheet_cell
from fsl_tui.tables.table import Cell, Table, TableLayout, is_bold, is_underlined

_PAGE_LETTERS = 76  # about as many as fit across an article's page in a small font
_SHRUNK_LETTERS = 130  # and as many as can still be read when they are shrunk to fit
_TIGHT = r"\smallskip\centering\small\setlength{\tabcolsep}{4pt}"
_SHRINK = r"\providecommand{\resizebox}[3]{#3}\resizebox{\linewidth}{!}{%" + "\n"


def csv_lines(table: Table, ending: str = "\n") -> Iterator[str]:
    """Yield the header and then each row, with its line ending."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator=ending)
    for row in chain([table.names], table.rows):
        writer.writerow(spreadsheet_cell(_unstyled(value)) for value in row)
        yield buffer.getvalue()
        buffer.seek(0)
        buffer.truncate()


def csv_file(table: Table) -> bytes:
    """Return a file for spreadsheets. It has the byte order mark, without which Excel misreads UTF-8."""
    return "".join(csv_lines(table, "\r\n")).encode("utf-8-sig")


def json_objects(table: Table, ascii_only: bool = False) -> Iterator[str]:
    """Yield each row as a JSON object on one line. JSON has no NaN or infinity, so these become strings."""
    # A join can give two columns one name, and an object can't hold both under it.
    names = table.names
    keys = [f"{name}:{n}" if (n := names[:index].count(name)) else name for index, name in enumerate(names)]
    for row in table.rows:
        values = (str(v) if isinstance(v, float) and not math.isfinite(v) else _unstyled(v) for v in row)
        record = dict(zip(keys, values, strict=True))
        yield json_text(json.dumps(record, ensure_ascii=ascii_only, default=bytes.hex))


def json_array(table: Table) -> Iterator[str]:
    """Yield the pieces of a JSON array, with a line for each row."""
    opening = "["
    for record in json_objects(table):
        yield f"{opening}\n  {record}"
        opening = ","
    yield "[]\n" if opening == "[" else "\n]\n"


def _unstyled(value: object) -> object:
    return value.text if isinstance(value, Cell) else value


def markdown(table: Table) -> str:
    """Return a table, with its caption as a paragraph under it."""
    layout = TableLayout(table)
    rows = [
        [markdown_text(f"{column.group} {column.heading}".strip()) for column in layout.columns],
        ["---:" if right else ":---" for right in layout.right],
        *(list(map(_markdown_cell, *row)) for row in zip(layout.texts, layout.values, strict=True)),
    ]
    return "\n".join([*(f"| {' | '.join(row)} |" for row in rows), "", markdown_text(table.caption), ""])


def _markdown_cell(text: str, value: object) -> str:
    return _emphasised(markdown_text(text), value, "**%s**", "<ins>%s</ins>")  # GitHub drops <u>


def _emphasised(text: str, value: object, bold: str, underlined: str) -> str:
    """Put a value's escaped text into a format's templates, if it has that emphasis."""
    text = underlined % text if is_underlined(value) else text
    return bold % text if is_bold(value) else text


def latex_float(table: Table, label: str = "") -> str:
    """Return a table with its caption. It needs booktabs. With graphicx, a wide one shrinks to the line."""
    lines = [r"\begin{table}[t]", rf"\caption{{{latex_text(table.caption)}}}"]
    if label := "-".join(re.findall("[A-Za-z0-9]+", label)):
        lines.append(rf"\label{{tab:{label}}}")
    layout = TableLayout(table)
    if _PAGE_LETTERS < layout.span(layout.indices) <= _SHRUNK_LETTERS:
        body = _SHRINK + latex_blocks(table, _SHRUNK_LETTERS).rstrip() + "}\n"
    else:
        body = latex_blocks(table)
    return "\n".join([*lines, _TIGHT, body + r"\end{table}", ""])


def latex_blocks(table: Table, letters: int = _PAGE_LETTERS) -> str:
    """Return a table without its caption, split into tabulars that are at most `letters` wide."""
    layout = TableLayout(table)
    return "\n\\medskip\n".join(_tabular(table, layout, block) for block in layout.blocks(letters))


def latex_tabular(table: Table, long: bool = False) -> str:
    """Return a table in one piece, without its caption. A `long` one is a longtable, which crosses pages."""
    layout = TableLayout(table)
    return _tabular(table, layout, layout.indices, long)


def _tabular(table: Table, layout: TableLayout, block: Sequence[int], long: bool = False) -> str:
    environment = "longtable" if long else "tabular"
    alignment = "".join("r" if layout.right[index] else "l" for index in block)
    lines = [
        rf"\begin{{{environment}}}{{{alignment}}}",
        r"\toprule",
        *_latex_groups(layout, block),
        _latex_row(latex_text(layout.headings[index]) for index in block),
        r"\midrule\endhead" if long else r"\midrule",  # \endhead repeats the heading on every page
    ]
    for number, (texts, values) in enumerate(zip(layout.texts, layout.values, strict=True)):
        if number and number in table.rules:
            lines.append(r"\midrule")
        lines.append(_latex_row(_latex_cell(texts[i], values[i], layout.right[i]) for i in block))
    return "\n".join([*lines, r"\bottomrule", rf"\end{{{environment}}}", ""])


def _latex_groups(layout: TableLayout, block: Sequence[int]) -> list[str]:
    """Return the row of group headings and the rules under them, if there are groups."""
    cells, rules = [], []
    for group, members in layout.groups(block):
        cells.append(group and rf"\multicolumn{{{len(members)}}}{{c}}{{{latex_text(group)}}}")
        if group:
            rules.append(rf"\cmidrule(lr){{{block.index(members[0]) + 1}-{block.index(members[-1]) + 1}}}")
    return [_latex_row(cells), " ".join(rules)] if rules else []


def _latex_cell(text: str, value: object, right: bool) -> str:
    if right and text and not isinstance(value, str | Cell):
        return f"${text}$"  # a number, which gets a proper minus sign
    return _emphasised(latex_text(text), value, r"\textbf{%s}", r"\underline{%s}")


def _latex_row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def html(table: Table) -> str:
    """Return a <table> element without the caption. The cells that align right have the class "number"."""
    layout = TableLayout(table)
    classes = [' class="number"' if right else "" for right in layout.right]

    def row(texts: Sequence[str], values: Sequence[object], tag: str = "td") -> str:
        cells = (
            f"<{tag}{align}>{_emphasised(html_text(text), value, '<b>%s</b>', '<u>%s</u>')}</{tag}>"
            for align, text, value in zip(classes, texts, values, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    heading = row(layout.headings, layout.headings, "th")
    return "\n".join(["<table>", heading, *map(row, layout.texts, layout.values), "</table>"])
