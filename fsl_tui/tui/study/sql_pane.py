"""The SQL tab: a console for read-only queries."""

import threading
from itertools import islice
from typing import Any, ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import DataTable, Static, TextArea

from fsl_tui.core.quantities import count
from fsl_tui.tables.table import cell_text
from fsl_tui.tui.pane import Pane

_MOST_ROWS, _WIDEST_CELL = 500, 120
EXAMPLES = (
    """-- Sources ranked for each target
SELECT setting_id, arch, strategy, target, source, avg(refined_delta_acc) AS gain
FROM gains WHERE regime = 'ood_pt' AND NOT ida
GROUP BY setting_id, arch, strategy, clusters_asked, target, source
ORDER BY setting_id, arch, strategy, target, gain DESC""",
    """-- The optimistic bias of each target
SELECT setting_id, arch, strategy, target, avg(optimistic_bias) AS bias
FROM gains WHERE regime = 'ood_pt' AND NOT ida AND source NOT LIKE '%+%'
GROUP BY setting_id, arch, strategy, clusters_asked, target""",
    """-- What IDA adds
SELECT setting_id, arch, strategy, ida_recipe, regime, avg(ida_gain) AS gain
FROM gains WHERE ida
GROUP BY setting_id, arch, strategy, clusters_asked, ida_recipe, regime""",
    """-- Where the time went
SELECT kind, state, count(*) AS jobs, sum(seconds) AS seconds
FROM job_status GROUP BY kind, state""",
    """-- The views and their columns
SELECT v.name AS view, group_concat(c.name, ', ') AS columns
FROM sqlite_master v, pragma_table_info(v.name) c
WHERE v.type = 'view' GROUP BY v.name""",
)


class SqlPane(Pane):
    DEFAULT_CSS = """
    SqlPane TextArea { height: 8; padding: 0; border: round $secondary; }
    SqlPane TextArea:focus { border: round $border; }
    SqlPane DataTable { height: 1fr; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+r", "run", "Run", tooltip="Run the query"),
        Binding("ctrl+n", "example", "Next example"),
        Binding("escape", "cancel", "Cancel/leave", tooltip="Cancel the query"),
    ]
    _example = 0
    _study: str | None = None  # the study that the rows in view come from
    _cancelled: threading.Event | None = None  # of the query that is running

    def content(self) -> ComposeResult:
        yield TextArea(EXAMPLES[0])
        yield Static("Ctrl-R runs the query. Nothing here can change your results.", id="outcome")
        yield DataTable[Text](cursor_type="row", zebra_stripes=True)

    def enter(self) -> None:
        self.query_one(TextArea).focus()
        if self._study != self.lab.study:
            self._study = self.lab.study
            self._stop()
            self.background.cancel("query")
            self.query_one(DataTable).clear(columns=True)
            self.write(
                "#outcome", f"Ctrl-R runs the query, on {'this study' if self._study else 'all runs'}."
            )

    def on_unmount(self) -> None:
        self._stop()

    def action_example(self) -> None:
        self._example = (self._example + 1) % len(EXAMPLES)
        editor = self.query_one(TextArea)
        editor.replace(EXAMPLES[self._example], (0, 0), editor.document.end)  # so that Ctrl-Z undoes it
        self.action_run()

    def action_cancel(self) -> None:
        self._stop()
        self.query_one(DataTable).focus()

    def action_run(self) -> None:
        self._stop()
        self._cancelled = cancelled = threading.Event()
        sql = self.query_one(TextArea).text

        def run() -> tuple[list[str], list[Any]]:
            with self.lab.reader.query(sql, cancelled=cancelled.is_set) as result:
                return list(result.columns), list(islice(result.rows, _MOST_ROWS + 1))

        self.write("#outcome", "Running… Esc cancels.")
        self.query_one(DataTable).clear(columns=True)
        self.background.call(
            "query",
            run,
            lambda result: self._show(*result),
            lambda cause: self.write("#outcome", cause, "bold red"),
        )

    def _stop(self) -> None:
        if self._cancelled:
            self._cancelled.set()

    def _show(self, columns: list[str], rows: list[Any]) -> None:
        more = f"The first {_MOST_ROWS} rows. `fsl-tui sql --format csv` prints them all."
        self.write("#outcome", more if len(rows) > _MOST_ROWS else f"{count(len(rows), 'row')}.")
        table: DataTable[Text] = self.query_one(DataTable)
        lines = [list(map(_cell, row)) for row in (columns, *rows[:_MOST_ROWS])]
        table.clear(columns=True)
        # The table measures its cells only when idle, and a paint before that would crop them for good.
        for cells in zip(*lines, strict=True):
            table.add_column(cells[0], width=max(cell.cell_len for cell in cells))
        table.add_rows(lines[1:])


def _cell(value: object) -> Text:
    text = Text(cell_text(value), justify="right" if isinstance(value, int | float) else None)
    text.truncate(_WIDEST_CELL, overflow="ellipsis")
    return text
