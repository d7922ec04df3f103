"""A heatmap as printed text."""

import textwrap
from collections.abc import Iterator

from rich.cells import cell_len, chop_cells
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from fsl_tui.core.quantities import count
from fsl_tui.study.display import display, heatmap_words
from fsl_tui.study.display import heatmap_table as margins
from fsl_tui.study.display.display import Scale
from fsl_tui.study.display.heatmap_table import MarginRow
from fsl_tui.study.results.heatmap import Heatmap

PAGE_WIDTH = 80  # of prose and the legend, also on a wider screen or in a pipe
_CORNER = "source \\ target"
_MOST_LABEL_WIDTH, _LEAST_MEANING_WIDTH = 22, 30


def heatmap_table(
    heatmap: Heatmap, screen_width: int, intervals: bool = False, explain: bool = True
) -> Group:
    """With `explain`, each of the paper's words gets its meaning."""
    seeds, page = max(column.seeds for column in heatmap.columns.values()), min(screen_width, PAGE_WIDTH)
    return Group(
        _title(heatmap),
        Text(f"{display.budget_line(heatmap)}, {count(seeds, 'seed')}", "dim"),
        *[Text(), prose(heatmap_words.introduction(heatmap), page)] * explain,
        *_blocks(heatmap, screen_width, [_gap(heatmap), *margins.margin_rows(heatmap)], intervals, explain),
        Text(),
        *margins.legend(heatmap, page),
        Text(),
        prose(heatmap_words.sentence(heatmap), page, "bold"),
    )


def brief_table(heatmap: Heatmap, screen_width: int) -> Group:
    """Short enough to fill in above the progress bars on a small screen."""
    margin = [row for row in margins.margin_rows(heatmap) if not row.minor]
    legend = margins.legend(heatmap, min(screen_width, PAGE_WIDTH))
    return Group(_title(heatmap), *_blocks(heatmap, screen_width, margin), *legend)


def _title(heatmap: Heatmap) -> Text:
    return Text.assemble((heatmap.figure.caption, "bold"), f": {display.heatmap_title(heatmap)}")


def _gap(heatmap: Heatmap) -> MarginRow:
    return MarginRow("", [Text()] * len(heatmap.targets))


def prose(words: str, width: int, style: str = "") -> Text:
    return Text(textwrap.fill(words, min(width, PAGE_WIDTH), break_on_hyphens=False), style)


def _blocks(
    heatmap: Heatmap,
    screen_width: int,
    margin: list[MarginRow],
    intervals: bool = False,
    explain: bool = False,
) -> Iterator[RenderableType]:
    """Targets that don't fit go into a further block, so that no number is ever cut."""
    sources, scale = display.rows(heatmap), Scale.of(heatmap)
    headers = [display.dataset_label(heatmap, target) for target in heatmap.targets]
    label_width = max(map(cell_len, [_CORNER, *(row.label for row in sources), *(r.label for r in margin)]))
    if screen_width < 200:
        label_width = min(label_width, _MOST_LABEL_WIDTH)
    width = display.cell_width(heatmap, screen_width - label_width)
    per_block = max(1, (screen_width - label_width) // width)
    spare = min(screen_width, 200) - label_width - width * len(headers) - 2
    if screen_width >= 200:
        spare = min(spare, PAGE_WIDTH - label_width - width * len(headers) - 2)
    beside = explain and spare >= _LEAST_MEANING_WIDTH

    rows: list[MarginRow] = []
    for row in sources:
        rows.append(MarginRow(row.label, [display.cell_text(heatmap, *p, scale, width) for p in row.places]))
        if intervals:
            rows.append(MarginRow("", [_interval(heatmap, *place) for place in row.places]))
    rows += margin

    for start in range(0, len(headers), per_block):
        part = slice(start, start + per_block)
        table = Table(box=None, padding=0)
        table.add_column(Text(_CORNER, "dim not bold"), width=label_width, overflow="fold")
        for header in headers[part]:
            table.add_column(_header(header, width), width=width, no_wrap=True)
        if beside:
            table.add_column(width=2)
            table.add_column(max_width=spare, style="dim")
        for own in rows:
            cells = (display.padded(cell, width) for cell in own.cells[part])
            table.add_row(Text(own.label), *cells, *[Text(), Text(own.meaning)] * beside)
        yield from (Text(), table)
    if explain and not beside:
        meanings = " ".join(f"{own.label.strip()}: {own.meaning}." for own in margin if own.meaning)
        yield from (Text(), prose(meanings, screen_width, "dim"))


def _header(name: str, width: int) -> Text:
    return Text("\n".join(" " * (width - cell_len(line)) + line for line in chop_cells(name, width - 1)))


def _interval(heatmap: Heatmap, source: str, target: str) -> Text:
    cell = heatmap.cells.get((source, target))
    ci95 = cell.value.ci95 if cell and cell.value else None
    return Text("" if ci95 is None else f"±{ci95:.1f} ", "dim")
