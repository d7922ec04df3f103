"""A line that asks for a name, and leaves the image in view."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.suggester import SuggestFromList
from textual.widgets import Input, Label

from fsl_tui.study.display.display import cut
from fsl_tui.tables.escaping import printable

_LONGEST, _LONGEST_QUESTION = 1000, 50


class Prompt(Horizontal):
    DEFAULT_CSS = """
    Prompt { dock: bottom; height: 1; display: none; }
    Prompt Label { padding-right: 1; text-style: bold; }
    Prompt Input { width: 1fr; }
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
