"""Widgets that several tabs use: lists to choose from, dialogs, and text that fits its width."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widgets import Input, OptionList, Static

from fsl_tui.tables.escaping import printable

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

# For a widget whose text field has the focus, while these keys move through the `Choices` below it.
LIST_KEYS = [
    Binding("down", "move('cursor_down')", show=False),
    Binding("up", "move('cursor_up')", show=False),
    Binding("pagedown", "move('page_down')", show=False),
    Binding("pageup", "move('page_up')", show=False),
]


class Choices(OptionList, Generic[K]):
    """A list whose cursor stays on the user's choice when the list is filled again.

    While that choice is missing, the cursor waits at the top. The class `side` frames a list beside a tab's
    content, and `steered` is for one that `LIST_KEYS` move while it has no focus.
    """

    DEFAULT_CSS = """
    Choices.side { height: 1fr; padding: 0; text-wrap: nowrap; text-overflow: ellipsis; }
    Choices.side { border: round $secondary; border-title-color: $text; }
    Choices.side:focus { border: round $border; }
    Choices.steered > .option-list--option-highlighted {
        color: $block-cursor-foreground; background: $block-cursor-background; text-style: bold;
    }
    Choices.steered:nocolor > .option-list--option-highlighted { text-style: bold underline; }
    """

    def __init__(self, id: str | None = None, classes: str = "") -> None:
        super().__init__(id=id, classes=classes)
        self.can_focus = not self.has_class("steered")
        self._keys: list[K] = []
        self._wanted: list[K] = []  # none or one, since None may be a key
        self._placed: int | None = None  # where `offer` left the cursor

    @property
    def chosen(self) -> K:
        """The key of the option under the cursor. The list must not be empty."""
        return self._keys[self.highlighted or 0]

    def offer(self, labels: Mapping[K, Text], *move_to: K) -> None:
        """Replace the options, and move the cursor to `move_to` if that is given."""
        if move_to or (self._keys and self.highlighted != self._placed):
            self._wanted = list(move_to or [self.chosen])
        self._keys = list(labels)
        self.clear_options().add_options(labels.values())
        self.highlighted = next((self._keys.index(key) for key in self._wanted if key in labels), 0)
        self._placed = self.highlighted


class Dialog(ModalScreen[T]):
    """A framed box in the middle of the screen. A subclass composes it as one container."""

    DEFAULT_CSS = """
    Dialog { align: center middle; }
    Dialog > Vertical, Dialog > VerticalScroll {
        max-width: 100%; height: auto; max-height: 100%;
        border: round $border; background: $surface; padding: 0 1;
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss", "Close")]


class ConfirmDialog(Dialog[bool]):
    """A question. Enter doesn't answer it, since pressing Enter twice is an easy mistake."""

    DEFAULT_CSS = "ConfirmDialog > Vertical { width: 60; padding: 1 2; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "dismiss(True)", "Yes"),
        Binding("n", "dismiss", "No"),
        Binding("q", "app.quit", "Quit"),
    ]

    def __init__(self, question: str, details: str) -> None:
        super().__init__()
        self._text = Text.assemble((printable(question), "bold"), "\n", printable(details), "\n")

    def compose(self) -> ComposeResult:
        answers = "[b $accent]y[/] [@click=screen.dismiss(True)]Yes[/]"
        answers += "    [b $accent]n[/] [@click=screen.dismiss]No[/]"
        yield Vertical(Static(self._text), Static(answers))


class PickDialog(Dialog[tuple[K]]):
    """A list that typing narrows. It returns the choice in a tuple, since None means that it was closed."""

    AUTO_FOCUS = "Input"
    DEFAULT_CSS = """
    PickDialog > Vertical { width: 76; height: 18; }
    PickDialog Input { margin-bottom: 1; }
    PickDialog Choices, PickDialog Choices:focus { height: 1fr; border: none; padding: 0; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [*LIST_KEYS]

    def __init__(self, title: str, labels: Mapping[K, str], current: K) -> None:
        super().__init__()
        self._title, self._labels, self._current = title, labels, current
        self._list = Choices[K](classes="steered")

    def compose(self) -> ComposeResult:
        with Vertical() as box:
            box.border_title, box.border_subtitle = self._title, "↑ ↓ move, Enter picks, Esc closes"
            yield Input(placeholder="Type to narrow the list", compact=True)
            yield self._list

    def on_mount(self) -> None:
        self._list.offer(self._matching(""), self._current)

    async def action_move(self, action: str) -> None:
        await self._list.run_action(action)

    def matches(self, typed: str) -> dict[K, str]:
        """Return the options that contain the typed text. An exact match comes first."""
        wanted = typed.strip().casefold()
        matching = [(key, label) for key, label in self._labels.items() if wanted in label.casefold()]
        return dict(sorted(matching, key=lambda pair: pair[1].casefold() != wanted))

    def _matching(self, typed: str) -> dict[K, Text]:
        return {key: Text(printable(label)) for key, label in self.matches(typed).items()}

    @on(Input.Changed)
    def _narrow(self, event: Input.Changed) -> None:
        matching = self._matching(event.value)
        self._list.offer(matching, *(list(matching)[:1] if event.value else [self._current]))

    @on(Input.Submitted)
    @on(OptionList.OptionSelected)
    def _pick(self) -> None:
        if self._list.option_count:
            self.dismiss((self._list.chosen,))


@dataclass(frozen=True)
class FitWidth:
    """A rich renderable that is drawn anew for the width that it gets."""

    draw: Callable[[int], RenderableType]

    def __rich_console__(self, _: Console, options: ConsoleOptions) -> RenderResult:
        yield self.draw(options.max_width)
