"""The desk's first line: its three views, the count of labels, and the progress of the embedding."""

from rich.table import Column, Table
from rich.text import Text

from fsl_tui.tables.escaping import printable
from fsl_tui.tui.classify.adviser import Adviser
from fsl_tui.tui.classify.messages import Mode
from fsl_tui.tui.classify.work import Work


def header(mode: Mode, work: Work, adviser: Adviser, width: int) -> Table:
    views = Text()
    for own in Mode:
        view = Text(f" {own} ", "reverse bold" if own is mode else "dim")
        view.apply_meta({"@click": f"view('{own}')"})
        views.append_text(view)
    state = Text(f"{len(work.labels):,} of {len(work.items):,} labelled")
    if busy := adviser.busy:
        state = Text.assemble(
            (printable(busy.step), "yellow"), *_bar(busy.done, busy.total, width), "  ", state
        )
    elif adviser.failure:
        state = Text.assemble(("No model", "red"), "  ", state)
    rest = Column(justify="right", ratio=1, no_wrap=True, overflow="ellipsis")
    row = Table.grid(Column(no_wrap=True), rest, expand=True)
    row.add_row(views, state)
    return row


def _bar(done: int, total: int | None, width: int) -> list[tuple[str, str]]:
    if not total:
        return [("…", "yellow")]
    cells = 6 if width < 100 else 24
    full = cells * done // total
    return [
        (" " + "━" * full, "yellow"),
        ("─" * (cells - full), "dim"),
        (f" {100 * done // total}%", "yellow"),
    ]
