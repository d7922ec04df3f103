"""Lists to choose from, which keep the user's choice when they are filled anew."""

from collections.abc import Hashable, Mapping
from typing import ClassVar, Generic, TypeVar

from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widgets import Input, OptionList

from fsl_tui.tables.escaping import printable

K = TypeVar("K", bound=Hashable)


class Choices(OptionList, Generic[K]):
    """If the choice is missing from one filling, the cursor goes to the top, and returns with it."""

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id)
        self._keys: list[K] = []
        self._wanted: list[K] = []  # none or one, since None may be a key
        self._placed: int | None = None  # where `offer` left the cursor

    @property
    def chosen(self) -> K:
        """The one under the cursor. There must be one."""
        return self._keys[self.highlighted or 0]

    def offer(self, labels: Mapping[K, Text], *move_to: K) -> None:
        if move_to or (self._keys and self.highlighted != self._placed):
            self._wanted = list(move_to or [self.chosen])
        self._keys = list(labels)
        self.clear_options().add_options(labels.values())
        self.highlighted = next((self._keys.index(key) for key in self._wanted if key in labels), 0)
        self._placed = self.highlighted


class Picker(ModalScreen[tuple[K]]):
    """Typing narrows the list. It gives the choice in a tuple, since None says that it was closed."""

    AUTO_FOCUS = "Input"
    DEFAULT_CSS = """
    Picker { align: center middle; }
    Picker Vertical {
        width: 76; max-width: 100%; height: 18; max-height: 100%;
        border: round $border; background: $surface; padding: 0 1;
    }
    Picker Input { margin-bottom: 1; }
    Picker Choices, Picker Choices:focus { height: 1fr; border: none; padding: 0; }
    Picker Choices > .option-list--option-highlighted {
        color: $block-cursor-foreground; background: $block-cursor-background; text-style: bold;
    }
    Picker:nocolor Choices > .option-list--option-highlighted { text-style: bold underline; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "dismiss", "Close"),
        Binding("down", "move('cursor_down')", show=False),
        Binding("up", "move('cursor_up')", show=False),
        Binding("pagedown", "move('page_down')", show=False),
        Binding("pageup", "move('page_up')", show=False),
    ]

    def __init__(self, title: str, labels: Mapping[K, str], current: K) -> None:
        super().__init__()
        self._title, self._labels, self._current = title, labels, current
        self._list = Choices[K]()
        self._list.can_focus = False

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
        """One that is typed in full comes first."""
        wanted = typed.strip().casefold()
        found = [(key, label) for key, label in self._labels.items() if wanted in label.casefold()]
        return dict(sorted(found, key=lambda pair: pair[1].casefold() != wanted))

    def _matching(self, typed: str) -> dict[K, Text]:
        return {key: Text(printable(label)) for key, label in self.matches(typed).items()}

    @on(Input.Changed)
    def _narrow(self, event: Input.Changed) -> None:
        found = self._matching(event.value)
        self._list.offer(found, *(list(found)[:1] if event.value else [self._current]))

    @on(Input.Submitted)
    @on(OptionList.OptionSelected)
    def _pick(self) -> None:
        if self._list.option_count:
            self.dismiss((self._list.chosen,))
