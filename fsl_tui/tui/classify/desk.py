"""Where a folder is labelled: the keys, and what each does to the work and to the line of images."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar

from PIL.Image import Image
from rich.text import Text
from textual import events, on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.message import Message
from textual.notifications import SeverityLevel
from textual.widgets import OptionList, Static

from fsl_tui.core.datasets.items import as_label
from fsl_tui.core.errors import InputError
from fsl_tui.core.quantities import count
from fsl_tui.study.lab import Lab
from fsl_tui.tables.escaping import printable
from fsl_tui.tui.background import Background
from fsl_tui.tui.base_app import BaseApp, is_alive, now
from fsl_tui.tui.classify.adviser import Adviser
from fsl_tui.tui.classify.album import Album
from fsl_tui.tui.classify.class_list import ClassList, estimate_text
from fsl_tui.tui.classify.header import header
from fsl_tui.tui.classify.line import NEXT, Line
from fsl_tui.tui.classify.messages import Answer, Card, Chosen, Embedded, Failed, Mode, Noted, Save, Saved
from fsl_tui.tui.classify.old_model import examples_in
from fsl_tui.tui.classify.opening import short, typed_path
from fsl_tui.tui.classify.picture import has_graphics, trusts_graphics
from fsl_tui.tui.classify.prompt import Prompt
from fsl_tui.tui.classify.saved import SavedScreen, next_commands
from fsl_tui.tui.classify.stage import Stage
from fsl_tui.tui.classify.work import Work
from fsl_tui.tui.widgets import FitWidth

_NOTE_SECONDS = 12
_FIRST_CLASS = "Press + and type this image's class."
_ADVICE = {
    Mode.LABEL: "Press the key of this image's class, or + for a new class.",
    Mode.REVIEW: "The model is least sure of these. Enter accepts its guess, and a class's key corrects it.",
    Mode.CHECK: "A class's key corrects a label, Delete removes it, and Enter keeps it.",
}


@dataclass
class Answered(Message, bubble=False):
    answer: Answer


class Desk(Vertical, can_focus=True):
    DEFAULT_CSS = """
    Desk #header { height: 1; link-style: none; link-background-hover: transparent; }
    Desk #status { height: 1; dock: bottom; text-wrap: nowrap; text-overflow: ellipsis; }
    Desk #next, Desk ClassList, Desk #estimate { border-title-color: $text-muted; }
    Desk #estimate { border-subtitle-color: $text-muted; }
    Desk #side { width: 24%; min-width: 25; }
    Desk #estimate { height: 5; border: round $secondary; padding: 0 1; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("plus,slash", "name", "Class", key_display="+", tooltip="Type a class, new or old"),
        Binding("enter", "agree", "Agree", show=False, tooltip="Label with the marked class"),
        Binding("space,right", "skip", "Skip", key_display="␣", tooltip="Skip this image"),
        Binding("backspace,ctrl+z", "undo", "Undo", key_display="⌫"),
        Binding("tab", "next_view(1)", "View", tooltip="Next view: Label, Review, Your labels"),
        Binding("shift+tab", "next_view(-1)", show=False),
        Binding("ctrl+s", "save", "Save", tooltip="Save the model"),
        Binding("left", "back", "Back", show=False, tooltip="Go back one image"),
        Binding("delete", "unlabel", "Unlabel", show=False, tooltip="Remove this image's label"),
        Binding("f2", "rename", "Rename", show=False, tooltip="Rename or merge the marked class"),
        Binding("ctrl+g", "graphics", "Graphics", show=False, tooltip="Sharp or simple pictures"),
        Binding("ctrl+o", "leave", "Folder", show=False, tooltip="Open another folder"),
        Binding("down", "mark('cursor_down')", show=False),
        Binding("up", "mark('cursor_up')", show=False),
    ]

    class Left(Message):
        pass

    def __init__(self, lab: Lab, work: Work) -> None:
        super().__init__()
        self.work, self.line, self.mode = work, Line(), Mode.LABEL
        self.adviser = Adviser(lab.files.root, work, lambda answer: self.post_message(Answered(answer)))
        self._album, self._background = Album(work.items, work.scale), Background(self)
        self._stage, self._class_list = Stage(trusts_graphics(self.app)), ClassList()
        self._prompt = Prompt(self.focus)
        self._skipped = set[int]()
        self._clicked_at = 0.0
        self._marked_for: object = None
        self._saving = False
        self._trouble = ""

    def compose(self) -> ComposeResult:
        self._class_list.border_title = "Classes"
        yield Static(id="header")
        with Horizontal():
            yield self._stage
            with Vertical(id="side"):
                yield self._class_list
                yield (estimate := Static(id="estimate"))
        estimate.border_title = "Estimated accuracy"
        yield Static(id="status")
        yield self._prompt

    def on_mount(self) -> None:
        self._advance()
        where = f"Labels go to {short(self.work.file.path)}."
        self._say(where if self.work.keys else f"{_FIRST_CLASS} {where}", "")
        self.enter()

    def on_unmount(self) -> None:
        self.adviser.close()
        with suppress(InputError, OSError):  # the next opening tries again
            self.work.refresh(at_once=True)

    def reload(self, at_once: bool = False) -> None:
        """Take in what a spreadsheet or another dashboard has saved."""
        try:
            if self.work.refresh(at_once) or self.work.notes:
                self._advance()
            self._trouble = ""
        except (InputError, OSError) as error:
            if self._trouble != str(error):  # or it would be said every second
                self._trouble = str(error)
                self._note(self._trouble)

    def on_resize(self) -> None:
        self.call_after_refresh(self._draw)

    def enter(self) -> None:
        (self._prompt.field if self._prompt.display else self).focus()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return not self._prompt.display and (action != "graphics" or has_graphics())

    @property
    def _typed(self) -> float:
        """When the user asked for what is being done, by a key here or in the palette, or by a click."""
        assert isinstance(self.app, BaseApp)
        return max(self.app.typed_at, self._clicked_at)

    def on_key(self, event: events.Key) -> None:
        key = event.character or ""
        if self._prompt.display or not key.isalnum():
            return
        if label := next((name for name, own in self.work.keys.items() if own == key), None):
            event.stop()
            self._give(label)
        elif key.isalpha() and key != "q":
            event.stop()  # a slip onto n would leave the tab
            self._say(f"No class has the key {key}. Press + to make one.", "yellow")

    @on(OptionList.OptionSelected)
    def _clicked(self) -> None:
        assert isinstance(self.app, BaseApp)
        self._clicked_at = self.app.clicked_at
        self._prompt.action_close()
        self._give(self._class_list.chosen)

    def action_name(self) -> None:
        self._prompt.ask("Class", lambda typed: self._give(as_label(typed)), known=list(self.work.keys))

    def action_agree(self) -> None:
        if self.line.current is None and self._skipped and not self.adviser.is_choosing:
            self._skipped.clear()
            self.action_view(self.mode)
        elif self._class_list.chosen is None:
            self._say(_ADVICE[Mode.LABEL] if self.work.keys else _FIRST_CLASS, "yellow")
        else:
            self._give(self._class_list.chosen)

    def action_unlabel(self) -> None:
        if self.line.current and self.line.current.number in self.work.labels:
            self._give(None)

    def action_skip(self) -> None:
        if (card := self.line.current) and self._was_seen(card):
            if card.number not in self.work.labels:
                self._skipped.add(card.number)
                self._say(self.work.skip(self.mode, card))
            self.line.forward(self._typed)
            self._advance()

    def action_back(self) -> None:
        if self.line.behind:
            self._say(f"Back to {self.work.items[self.line.behind[-1].number].name}")
            self.line.back()
            self._draw()

    def action_undo(self) -> None:
        def undo() -> str:
            if (step := self.work.undo()) is None:
                return "There is nothing to undo."
            if step.card:
                if step.mode is not self.mode:
                    self.mode, self.line = step.mode, Line()
                self._skipped.discard(step.card.number)
                self.line.return_to(step.card)
            return f"Undone: {step.words}"

        last = self.work.last_step
        if last is None or self._was_seen(self.line.current, last.card or self.line.current):
            self._change(undo)

    def action_rename(self) -> None:
        def rename(old: str, typed: str) -> None:
            if as_label(typed) != old:
                self._change(partial(self.work.rename, self.mode, old, as_label(typed)))

        if (old := self._class_list.chosen) is None:
            self._say("Mark a class with ↑ and ↓ first.", "yellow")
        else:
            self._prompt.ask(f"Rename {old} to", partial(rename, old), old, list(self.work.keys))

    async def action_mark(self, action: str) -> None:
        await self._class_list.run_action(action)

    def action_next_view(self, step: int) -> None:
        modes = list(Mode)
        self.action_view(modes[(modes.index(self.mode) + step) % len(modes)])

    def action_view(self, mode: str) -> None:
        self.mode, self.line = Mode(mode), Line()
        self._say(_ADVICE[self.mode])
        self._advance()

    async def action_graphics(self) -> None:
        self._stage.graphics = not self._stage.graphics
        await self._stage.recompose()
        self._stage.on_resize()
        self._say(
            "Sharp pictures, drawn with the terminal's graphics."
            if self._stage.graphics
            else "Simple pictures, drawn with text characters."
        )
        self._draw()

    def action_leave(self) -> None:
        self.post_message(self.Left())

    def action_save(self) -> None:
        self.reload(at_once=True)
        visit = self.work.visit
        if self.adviser.failure:
            self._note(self.adviser.failure)
        elif len(self.work.counts) < 2:
            self._say("A model needs labels of two classes or more.", "yellow")
        elif not self._saving:
            self._ask_to_save(visit.model or typed_path(f"./{visit.folder.name}.model"))

    def _ask_to_save(self, offered: Path) -> None:
        def save(typed: str) -> None:
            if short(path := typed_path(typed)) != short(offered) and examples_in(path):
                self._ask_to_save(path)
                return
            self._saving = True
            self._say(
                "Fitting and saving the model… Quitting now would lose the model, but not your labels.",
                "yellow",
            )
            self.adviser.save(path)

        if examples := examples_in(offered):
            question = f"Replace the model? Its {examples:,} examples aren't kept"
        else:
            question = "Replace the model" if offered.exists() else "Save the model as"
        self._prompt.ask(question, save, short(offered))

    def _give(self, label: str | None) -> None:
        def give() -> str:
            assert card
            words = self.work.label(self.mode, card, label)
            self._skipped.discard(card.number)
            self.line.forward(self._typed)
            return words

        if (card := self.line.current) is None:
            self._say("There is no image to label.", "yellow")
        elif self._was_seen(card):
            self._change(give)

    def is_shown(self, card: Card | None, time: float) -> bool:
        """Return whether the card's image was the large one on the terminal at that time."""
        return self._stage.shown_at(time) == (card.number if card else None)

    def _was_seen(self, *cards: Card | None) -> bool:
        """Return whether one of the cards was shown when the key was pressed. If not, say so."""
        if not (seen := any(self.is_shown(card, self._typed) for card in cards)):
            self._say("Some keys were ignored: you pressed them before the image was shown.", "yellow")
            self._stage.refresh()  # Textual drops the frames that it makes during a batch
        return seen

    def _change(self, change: Callable[[], str]) -> None:
        before = set(self.work.keys)
        try:
            self._say(change())
        except (InputError, OSError) as error:
            self._say("Nothing was changed.", "red")
            self._note(str(error), "error")
            self._draw()
        else:
            for new in self.work.keys.keys() - before:
                if twins := [
                    own for own in self.work.keys if own != new and own.casefold() == new.casefold()
                ]:
                    self._note(f"{new} and {twins[0]} are two classes. To merge them, rename one with F2.")
            self._advance()

    @property
    def _passed(self) -> set[int]:
        skipped = () if self.mode is Mode.CHECK else self._skipped
        return {*self.line.passed, *skipped, *self._album.unreadable}

    def _advance(self) -> None:
        """After anything that may change the choice of the next images."""
        while self.work.notes:
            self._note(self.work.notes.pop(0))
        if self.mode is not Mode.CHECK:
            self.line.drop_ahead(self.work.labels)  # labelled elsewhere
        self.adviser.choose(self.mode, self._passed)
        if len(self.line.ahead) < NEXT:
            self.line.extend(self.adviser.cards(self._passed))
        self._draw()

    @on(Answered)
    def _take(self, event: Answered) -> None:
        self.adviser.take(answer := event.answer)
        match answer:
            case Embedded(_, unreadable):
                self._album.unreadable |= unreadable
                if not self.adviser.busy and unreadable:
                    number, cause = next(iter(unreadable.items()))
                    first = f"{self.work.items[number].name} ({cause})"
                    self._note(f"Left out {count(len(unreadable), 'unreadable image')}, such as {first}.")
                if self.adviser.is_behind:
                    self.adviser.choose(self.mode, self._passed)
            case Chosen():
                self.line.offer(self.adviser.cards(self._passed), now())
            case Saved(path):
                self._saving, self.work.visit.model = False, path
                self.work.remember()
                self._say(f"Saved {short(path)}.", "green")
                commands = next_commands(path, self.work.visit, self.work.file.path)
                self.app.push_screen(SavedScreen(answer, commands))
            case Noted(text):
                self._note(text)
            case Failed(cause, of):
                if self._saving and (of is Save or self.adviser.failure):
                    self._saving = False
                    self._say("The model wasn't saved.", "red")
                self._note(cause, "error")
                self.line.extend(self.adviser.cards(self._passed))
        self._draw(pictures=isinstance(answer, Chosen | Failed))

    def _draw(self, pictures: bool = True) -> None:
        if not is_alive(self):
            return
        adviser, estimate = self.adviser, self.query_one("#estimate", Static)
        self.query_one("#header", Static).update(
            FitWidth(partial(header, self.mode, self.work, adviser)), layout=False
        )
        estimate.update(FitWidth(partial(estimate_text, adviser.history, adviser.estimate)), layout=False)
        estimate.border_subtitle = "often too low" if adviser.history else ""  # suggestions are hard images
        if not pictures:
            return
        self.line.drop(self._album.unreadable)
        card, labels = self.line.current, self.work.labels
        name = self.work.items[card.number].name if card else ""
        self._stage.draw(self.line, self._album, labels, name, "" if card else self._why_nothing())
        self._class_list.fill(self.work.keys, self.work.counts)
        marked = labels.get(card.number, card.guess) if card else None
        if self._marked_for != (own := (card, marked, len(self.work.keys))):  # or ↑ and ↓ would be undone
            self._marked_for = own
            self._class_list.point_at(marked)
        self._read_ahead()

    def _read_ahead(self) -> None:
        """The image in hand comes first. The rest come together, since each arrival costs a paint."""

        def keep(found: dict[int, Image | str]) -> None:
            for number, read in found.items():
                self._album.keep(number, read, wanted)
            self.call_later(self._advance if found.keys() & self._album.unreadable.keys() else self._draw)

        def read() -> dict[int, Image | str]:
            return {number: self._album.read(number) for number in missing}

        wanted = [card.number for card in (self.line.current, *self.line.ahead[: NEXT + 1]) if card]
        if missing := self._album.missing(wanted[:1]) or self._album.missing(wanted):
            self._background.call("read", read, keep, skip_if_busy=True)

    def _why_nothing(self) -> str:
        if self.mode is Mode.CHECK:
            if self.adviser.is_choosing and not self.adviser.busy:
                return "Looking for labels that seem wrong…"
            return "That was the last label." if self.work.labels else "There are no labels yet."
        if self.mode is Mode.REVIEW and len(self.work.counts) < 2:
            return "There is nothing to review until two classes have labels."
        if self.adviser.failure and self.mode is Mode.REVIEW:
            return self.adviser.failure
        if self.adviser.is_choosing or self.adviser.busy:
            return "Choosing…"
        again = f"\nEnter brings back {count(len(self._skipped), 'skipped image')}." * bool(self._skipped)
        if self.mode is Mode.LABEL and len({*self.work.labels, *self._passed}) < len(self.work.items):
            return f"The rest are near copies, which Review shows. Ctrl-S saves the model.{again}"
        return f"No image is left. Ctrl-S saves the model.{again}"

    def _say(self, words: str, style: str = "dim") -> None:
        text = Text.assemble((printable(words), style))  # only a span's colour follows the theme
        self.query_one("#status", Static).update(text, layout=False)

    def _note(self, words: str, severity: SeverityLevel = "warning") -> None:
        self.notify(printable(words), severity=severity, markup=False, timeout=_NOTE_SECONDS)
