"""A heatmap as the commands print it: the answers, the cells, the margin under them, and the legend."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from rich.cells import cell_len, chop_cells
from rich.console import Console, Group, RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from fsl_tui.study.display import phrases
from fsl_tui.study.display.heatmap_answer import answer_table
from fsl_tui.study.display.heatmap_cells import (
    CORNER,
    cell_text,
    cell_width,
    centred,
    colour_scale,
    legend,
    source_rows,
)
from fsl_tui.study.display.heatmap_margin import MarginRow, interval_texts, margin_rows
from fsl_tui.study.display.heatmap_order import arranged
from fsl_tui.study.results.heatmap import Heatmap
from fsl_tui.study.results.reader import ResultReader
from fsl_tui.tables.terminal import PAGE_WIDTH, captioned, has_dark_background, paragraph

_WIDEST_LABEL = 22
_NARROWEST_MEANING = 30


def heatmap_table(
    heatmap: Heatmap, reader: ResultReader, out: Console, intervals: bool = False, explain: bool = True
) -> Group:
    """Return a whole heatmap for this console. With `explain`, each of the paper's terms gets its meaning."""
    page = min(out.width, PAGE_WIDTH)
    answers = answer_table(heatmap, reader, out.width)
    margin = [MarginRow("", [Text()] * len(heatmap.targets)), *margin_rows(heatmap)]
    introduction = [Text(), paragraph(phrases.introduction(heatmap), page, "dim")] if explain else []
    return Group(
        _title(heatmap),
        Text(_budget_line(heatmap), "dim"),
        *([captioned(replace(answers, notes=()), out.width)] if answers.rows else []),
        *(paragraph(note, page, "dim") for note in answers.notes),
        *_blocks(heatmap, out, margin, intervals, explain),
        Text(),
        *legend(heatmap, page, has_dark_background(), _is_plain(out)),
        *introduction,
    )


def brief_table(heatmap: Heatmap, out: Console) -> Group:
    """Return a heatmap that is short enough to stand above the progress bars on a small screen."""
    heatmap = arranged(heatmap)
    return Group(
        _title(heatmap),
        *_blocks(heatmap, out, [row for row in margin_rows(heatmap) if not row.minor]),
        *legend(heatmap, min(out.width, PAGE_WIDTH), has_dark_background(), _is_plain(out)),
    )


def _is_plain(out: Console) -> bool:
    """Whether the console lacks the scale's colours. Sixteen of them would hide some numbers."""
    return out.no_color or out.color_system not in ("256", "truecolor")


def _title(heatmap: Heatmap) -> Text:
    return Text.assemble((heatmap.caption, "bold"), f": {phrases.heatmap_title(heatmap)}")


def _budget_line(heatmap: Heatmap) -> str:
    ids = sorted({cell.runs[0].run.setting_id for cell in heatmap.cells.values()})
    settings = f"{'Settings' if len(ids) > 1 else 'Setting'} {' and '.join(map(str, ids))}"
    line = f"{settings}: {phrases.budget_words(heatmap.grid.setting)}"
    if heatmap.versions_apart:
        line += f", versions of one image kept apart (in {', '.join(heatmap.versions_apart)})"
    return f"{line}, {phrases.seed_words(heatmap)}"


def _blocks(
    heatmap: Heatmap,
    out: Console,
    margin: Sequence[MarginRow],
    intervals: bool = False,
    explain: bool = False,
) -> Iterator[RenderableType]:
    """Yield the cells and the margin. Targets that don't fit go into a further block, so no number is cut.

    With `explain`, the margin's meanings stand beside it if there is room, and under it if there isn't.
    """
    screen_width, piped = out.width, not out.is_terminal
    sources, scale = source_rows(heatmap), colour_scale(heatmap, has_dark_background())
    headers = [phrases.dataset_label(heatmap, target) for target in heatmap.targets]
    label_width = 1 + max(map(cell_len, [CORNER, *(r.label for r in sources), *(r.label for r in margin)]))
    label_width = label_width if piped else min(label_width, _WIDEST_LABEL)
    width = cell_width(heatmap, screen_width - label_width)
    per_block = max(1, (screen_width - label_width) // width)
    spare = (PAGE_WIDTH if piped else screen_width) - label_width - width * len(headers) - 2
    meanings_beside = explain and spare >= _NARROWEST_MEANING

    short = [phrases.shortened_name(name, width - 1).plain for name in headers]
    if len(set(short)) == len(short) and set(heatmap.targets) <= set(heatmap.sources):
        headers = short  # the rows spell them out

    rows: list[MarginRow] = []
    for source in sources:
        cells = [cell_text(heatmap, *place, scale, width, _is_plain(out)) for place in source.places]
        rows.append(MarginRow(source.label, cells))
        values = (cell.value if cell else None for cell in map(heatmap.cells.get, source.places))
        if intervals and any(widths := interval_texts(values, missing="")):
            rows.append(MarginRow("", widths))
    rows += margin

    for start in range(0, len(headers), per_block):
        block = slice(start, start + per_block)
        table = RichTable(box=None, padding=0)
        table.add_column(Text(CORNER, "dim not bold"), width=label_width, overflow="fold")
        for header in headers[block]:
            lines = "\n".join(chop_cells(header, width - 1))
            table.add_column(Text(lines, justify="center"), width=width, no_wrap=True)
        if meanings_beside:
            table.add_column(width=2)
            table.add_column(max_width=spare, style="dim")
        for row in rows:
            meaning = [Text(), Text(row.meaning)] if meanings_beside else []
            table.add_row(Text(row.label), *(centred(cell, width) for cell in row.cells[block]), *meaning)
        yield from (Text(), table)
    if explain and not meanings_beside:
        meanings = " ".join(f"{row.label}: {row.meaning}." for row in margin if row.meaning)
        yield from (Text(), paragraph(meanings, screen_width, "dim"))
