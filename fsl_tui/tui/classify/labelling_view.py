"""The view in which a folder is labelled: its keys, and what they do to the session."""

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

from fsl_tui.classify.labelling.folder import LabelledFolder
from fsl_tui.classify.labelling.image_queue import NEXT
from fsl_tui.classify.labelling.messages import (
    Candidate,
    Embedded,
    Failure,
    Mode,
    Noted,
    Reply,
    Save,
    Saved,
    Suggested,
)
from fsl_tui.classify.labelling.session import LabellingSession
from fsl_tui.core.datasets.items import as_label
from fsl_tui.core.errors import InputError
from fsl_tui.core.quantities import count
from fsl_tui.tables.escaping import printable
from fsl_tui.tui.background import Background
from fsl_tui.tui.base_app import BaseApp, is_alive, now
from fsl_tui.tui.classify.folder_form import short, typed_path
from fsl_tui.tui.classify.image_panel import ImagePanel, has_graphics, trusts_graphics
from fsl_tui.tui.classify.saving import SavedDialog, examples_in, next_commands
from fsl_tui.tui.classify.widgets import ClassList, PromptLine, estimate_text, header
from fsl_tui.tui.widgets import FitWidth

_NOTE_SECONDS = 12
_KEPT_IMAGES = 28  # besides those in view, for going back
_FIRST_CLASS = "Press + and type this image's class."
_ADVICE = {
    Mode.LABEL: "Press the key of this image's class, or + for a new class.",
    Mode.REVIEW: "The model is least sure of these. Enter accepts its guess, and a class's key corrects it.",
    Mode.CHECK: "A class's key corrects a label, Delete removes it, and Enter keeps it.",
}


@dataclass
class _Replied(Message, bubble=False):
    reply: Reply


class LabellingView(Vertical, can_focus=True):
    DEFAULT_CSS = """
    LabellingView #header { height: 1; link-style: none; link-background-hover: transparent; }
    LabellingView #status { height: 1; dock: bottom; text-wrap: nowrap; text-overflow: ellipsis; }
    LabellingView #next, LabellingView ClassList, LabellingView #estimate { border-title-color: $text-muted; }
    LabellingView #estimate { border-subtitle-color: $text-muted; }
    LabellingView #side { width: 24%; min-width: 25; }
    LabellingView #estimate { height: 5; border: round $secondary; padding: 0 1; }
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

    def __init__(self, workspace: Path, folder: LabelledFolder) -> None:
        super().__init__()
        self.session = LabellingSession(workspace, folder, lambda reply: self.post_message(_Replied(reply)))
        self._folder, self._background = folder, Background(self)
        self._images: dict[int, Image] = {}
        self._panel, self._class_list = ImagePanel(trusts_graphics(self.app)), ClassList()
        self._prompt = PromptLine(self.focus)
        self._clicked_at = 0.0
        self._marked_for: object = None
        self._saving = False
        self._trouble = ""

    def compose(self) -> ComposeResult:
        self._class_list.border_title = "Classes"
        yield Static(id="header")
        with Horizontal():
            yield self._panel
            with Vertical(id="side"):
                yield self._class_list
                yield (estimate := Static(id="estimate"))
        estimate.border_title = "Estimated accuracy"
        yield Static(id="status")
        yield self._prompt

    def on_mount(self) -> None:
        self._advance()
        where = f"Labels go to {short(self._folder.file.path)}."
        self._say(where if self._folder.keys else f"{_FIRST_CLASS} {where}", "")
        self.enter()

    def on_unmount(self) -> None:
        self.session.close()
        with suppress(InputError, OSError):  # the next opening tries again
            self._folder.refresh(at_once=True)

    def reload(self, at_once: bool = False) -> None:
        """Take in what a spreadsheet or another dashboard has saved."""
        try:
            if self._folder.refresh(at_once) or self._folder.notes:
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
        if label := next((name for name, letter in self._folder.keys.items() if letter == key), None):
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
        self._prompt.ask("Class", lambda typed: self._give(as_label(typed)), known=list(self._folder.keys))

    def action_agree(self) -> None:
        if self.session.queue.current is None and self.session.skipped and not self.session.is_choosing:
            self.session.skipped.clear()
            self.action_view(self.session.mode)
        elif self._class_list.chosen is None:
            self._say(_ADVICE[Mode.LABEL] if self._folder.keys else _FIRST_CLASS, "yellow")
        else:
            self._give(self._class_list.chosen)

    def action_unlabel(self) -> None:
        if self.session.queue.current and self.session.queue.current.number in self._folder.labels:
            self._give(None)

    def action_skip(self) -> None:
        if (candidate := self.session.queue.current) and self._was_seen(candidate):
            if done := self.session.skip(candidate, self._typed):
                self._say(done)
            self._advance()

    def action_back(self) -> None:
        if self.session.queue.behind:
            self._say(f"Back to {self._folder.items[self.session.queue.behind[-1].number].name}")
            self.session.queue.back()
            self._draw()

    def action_undo(self) -> None:
        last = self._folder.last_step
        if last is None or self._was_seen(
            self.session.queue.current, last.candidate or self.session.queue.current
        ):
            self._change(self.session.undo)

    def action_rename(self) -> None:
        def rename(old: str, typed: str) -> None:
            if as_label(typed) != old:
                self._change(partial(self._folder.rename, self.session.mode, old, as_label(typed)))

        if (old := self._class_list.chosen) is None:
            self._say("Mark a class with ↑ and ↓ first.", "yellow")
        else:
            self._prompt.ask(f"Rename {old} to", partial(rename, old), old, list(self._folder.keys))

    async def action_mark(self, action: str) -> None:
        await self._class_list.run_action(action)

    def action_next_view(self, step: int) -> None:
        modes = list(Mode)
        self.action_view(modes[(modes.index(self.session.mode) + step) % len(modes)])

    def action_view(self, mode: str) -> None:
        self.session.switch(Mode(mode))
        self._say(_ADVICE[self.session.mode])
        self._advance()

    async def action_graphics(self) -> None:
        self._panel.graphics = not self._panel.graphics
        await self._panel.recompose()
        self._panel.on_resize()
        self._say(
            "Sharp pictures, drawn with the terminal's graphics."
            if self._panel.graphics
            else "Simple pictures, drawn with text characters."
        )
        self._draw()

    def action_leave(self) -> None:
        self.post_message(self.Left())

    def action_save(self) -> None:
        self.reload(at_once=True)
        settings = self._folder.settings
        if self.session.failure:
            self._note(self.session.failure)
        elif len(self._folder.counts) < 2:
            self._say("A model needs labels of two classes or more.", "yellow")
        elif not self._saving:
            self._ask_to_save(settings.model or typed_path(f"./{settings.folder.name}.model"))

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
            self.session.save(path)

        if examples := examples_in(offered):
            question = f"Replace the model? Its {examples:,} examples aren't kept"
        else:
            question = "Replace the model" if offered.exists() else "Save the model as"
        self._prompt.ask(question, save, short(offered))

    def _give(self, label: str | None) -> None:
        if (candidate := self.session.queue.current) is None:
            self._say("There is no image to label.", "yellow")
        elif self._was_seen(candidate):
            self._change(partial(self.session.label, candidate, label, self._typed))

    def is_shown(self, candidate: Candidate | None, time: float) -> bool:
        """Return whether the candidate's image was the large one on the terminal at that time."""
        return self._panel.shown_at(time) == (candidate.number if candidate else None)

    def _was_seen(self, *candidates: Candidate | None) -> bool:
        """Return whether one of the candidates was shown when the key was pressed. If not, say so."""
        if not (seen := any(self.is_shown(candidate, self._typed) for candidate in candidates)):
            self._say("Some keys were ignored: you pressed them before the image was shown.", "yellow")
            self._panel.refresh()  # Textual drops the frames that it makes during a batch
        return seen

    def _change(self, change: Callable[[], str]) -> None:
        """Make a change to the labels, and say what it did or why it was refused."""
        before = set(self._folder.keys)
        try:
            self._say(change())
        except (InputError, OSError) as error:
            self._say("Nothing was changed.", "red")
            self._note(str(error), "error")
            self._draw()
        else:
            for new in self._folder.keys.keys() - before:
                if twins := [
                    old for old in self._folder.keys if old != new and old.casefold() == new.casefold()
                ]:
                    self._note(f"{new} and {twins[0]} are two classes. To merge them, rename one with F2.")
            self._advance()

    def _advance(self) -> None:
        """Show the folder's notes and the next image. Call it after any change to the session."""
        while self._folder.notes:
            self._note(self._folder.notes.pop(0))
        self.session.refill()
        self._draw()

    @on(_Replied)
    def _take(self, event: _Replied) -> None:
        self.session.take(reply := event.reply, now())
        match reply:
            case Embedded(_, unreadable) if unreadable and not self.session.busy:
                number, cause = next(iter(unreadable.items()))
                first = f"{self._folder.items[number].name} ({cause})"
                self._note(f"Left out {count(len(unreadable), 'unreadable image')}, such as {first}.")
            case Saved(path):
                self._saving, self._folder.settings.model = False, path
                self._folder.remember()
                self._say(f"Saved {short(path)}.", "green")
                commands = next_commands(path, self._folder.settings, self._folder.file.path)
                self.app.push_screen(SavedDialog(reply, commands))
            case Noted(text):
                self._note(text)
            case Failure(cause, request):
                if self._saving and (request is Save or self.session.failure):
                    self._saving = False
                    self._say("The model wasn't saved.", "red")
                self._note(cause, "error")
        self._draw(pictures=isinstance(reply, Suggested | Failure))

    def _draw(self, pictures: bool = True) -> None:
        if not is_alive(self):
            return
        session, estimate = self.session, self.query_one("#estimate", Static)
        self.query_one("#header", Static).update(FitWidth(partial(header, session)), layout=False)
        estimate.update(FitWidth(partial(estimate_text, session.history, session.estimate)), layout=False)
        estimate.border_subtitle = "often too low" if session.history else ""  # suggestions are hard images
        if not pictures:
            return
        self.session.queue.drop(session.unreadable)
        candidate, labels = self.session.queue.current, self._folder.labels
        name = self._folder.items[candidate.number].name if candidate else ""
        self._panel.draw(
            self.session.queue, self._images, labels, name, "" if candidate else self.session.why_no_image()
        )
        self._class_list.fill(self._folder.keys, self._folder.counts)
        marked = labels.get(candidate.number, candidate.guess) if candidate else None
        if self._marked_for != (
            state := (candidate, marked, len(self._folder.keys))
        ):  # or ↑ and ↓ would be undone
            self._marked_for = state
            self._class_list.point_at(marked)
        self._read_ahead()

    def _read_ahead(self) -> None:
        """Read the current image first, and then the next ones together, since each arrival costs a paint."""

        def keep(results: dict[int, Image | str]) -> None:
            for number, result in results.items():
                if isinstance(result, str):
                    self.session.unreadable[number] = result
                else:
                    self._images[number] = result
            for old in [number for number in self._images if number not in wanted][:-_KEPT_IMAGES]:
                del self._images[old]
            self.call_later(self._advance if results.keys() & self.session.unreadable.keys() else self._draw)

        queue = self.session.queue
        wanted = [candidate.number for candidate in (queue.current, *queue.ahead[: NEXT + 1]) if candidate]
        missing = [n for n in wanted if n not in self._images and n not in self.session.unreadable]
        if missing:
            numbers = missing[:1] if missing[0] == wanted[0] else missing
            self._background.call(
                "read", lambda: {n: self._folder.picture(n) for n in numbers}, keep, skip_if_busy=True
            )

    def _say(self, words: str, style: str = "dim") -> None:
        text = Text.assemble((printable(words), style))  # only a span's colour follows the theme
        self.query_one("#status", Static).update(text, layout=False)

    def _note(self, words: str, severity: SeverityLevel = "warning") -> None:
        self.notify(printable(words), severity=severity, markup=False, timeout=_NOTE_SECONDS)
