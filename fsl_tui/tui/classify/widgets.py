"""The small parts of the labelling view: its header, the list of classes, the estimate and the prompt."""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

from rich.table import Column, Table
from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.suggester import SuggestFromList
from textual.widgets import Input, Label, OptionList

from fsl_tui.classify.labelling.messages import Estimated, Mode
from fsl_tui.classify.labelling.session import LabellingSession
from fsl_tui.tables.escaping import printable
from fsl_tui.tables.terminal import cut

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
    """Return the estimated accuracy, with its course so far. `history` goes by the number of labels."""
    if last is None:
        return Text("None yet.", "dim")
    if last.accuracy is None:
        return Text("Label images of at least two classes. One class needs two images.", "dim")
    mean, low, high = last.accuracy
    course = "".join(_BARS[min(int(history[n] * len(_BARS)), len(_BARS) - 1)] for n in sorted(history))
    text = Text.assemble((f"{mean:.0%}", "bold"), (f"  ({low:.0%} to {high:.0%})\n", "dim"))
    text.append(course[-width:], "cyan")
    if last.doubled and last.doubled - mean >= 0.02:
        text.append(f"\n≈{last.doubled:.0%} at {2 * last.labels:,} labels", "dim")
    return text


def header(session: LabellingSession, width: int) -> Table:
    """Return the first line: the three views, the progress of the embedding, and the count of labels."""
    views = Text()
    for mode in Mode:
        view = Text(f" {mode} ", "reverse bold" if mode is session.mode else "dim")
        view.apply_meta({"@click": f"view('{mode}')"})
        views.append_text(view)
    state = Text(f"{len(session.folder.labels):,} of {len(session.folder.items):,} labelled")
    if busy := session.busy:
        state = Text.assemble(
            (printable(busy.step), "yellow"), *_bar(busy.done, busy.total, width), "  ", state
        )
    elif session.failure:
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


_LONGEST, _LONGEST_QUESTION = 1000, 50


class PromptLine(Horizontal):
    """A line that asks for a name, and leaves the image in view."""

    DEFAULT_CSS = """
    PromptLine { dock: bottom; height: 1; display: none; }
    PromptLine Label { padding-right: 1; text-style: bold; }
    PromptLine Input { width: 1fr; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "close", "Cancel"),
        Binding("tab", "complete", "Complete"),
    ]

    def __init__(self, closed: Callable[[], object]) -> None:
        super().__init__()
        self._after_closing = closed
        self._then: Callable[[str], object] = lambda _: None
        self._known: Sequence[str] = ()
        self.field = Input(compact=True, max_length=_LONGEST)

    def compose(self) -> ComposeResult:
        yield Label()
        yield self.field

    def ask(
        self, question: str, then: Callable[[str], object], value: str = "", known: Sequence[str] = ()
    ) -> None:
        self._then, self._known, self.display = then, known, True
        self.query_one(Label).update(cut(printable(question), _LONGEST_QUESTION))
        self.field.suggester = SuggestFromList(known, case_sensitive=False)
        self.field.value = value
        self.field.focus()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "complete" or bool(self._known)

    def action_close(self) -> None:
        self.display = False
        self._after_closing()

    def action_complete(self) -> None:
        typed = self.field.value
        self.field.value = next((n for n in self._known if n.casefold().startswith(typed.casefold())), typed)
        self.field.action_end()

    @on(Input.Submitted)
    def _answer(self, event: Input.Submitted) -> None:
        event.stop()
        self.action_close()
        if event.value.strip():
            self._then(event.value)
