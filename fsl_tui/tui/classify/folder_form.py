"""The form that opens a folder: type its path, or walk to it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.message import Message
from textual.widgets import Input, Label, OptionList, Select, Static

from fsl_tui.classify.labelling.folder import FolderSettings, recent_folders
from fsl_tui.classify.labelling.label_file import USUAL_NAME
from fsl_tui.classify.labelling.messages import NetworkChoice
from fsl_tui.core.datasets.items import as_text
from fsl_tui.core.datasets.walk import is_ignored, is_image
from fsl_tui.core.quantities import count
from fsl_tui.storage.workspace import Files
from fsl_tui.tables.escaping import printable
from fsl_tui.tui.background import Background
from fsl_tui.tui.widgets import LIST_KEYS, Choices

_MOST_RECENT, _MOST_FOLDERS = 5, 300
_ABOUT = "Make a classifier from a folder of images. It picks the best ones to label."
_NETWORKS = {
    "DINOv2, if it is installed": NetworkChoice.USUAL,
    "DINOv2 and SigLIP 2: often better, slower, a download of 1.5 GB": NetworkChoice.BEST,
    "None: quick, but weak on photographs": NetworkChoice.NONE,
}


@dataclass(frozen=True)
class _Place:
    path: Path
    opens: bool  # otherwise it is only browsed


def typed_path(typed: str) -> Path:
    """Return a typed path in full. One that is dragged into a terminal comes in quotes."""
    return Path(os.path.realpath(os.path.expanduser(typed.strip().strip("'\""))))  # noqa: PTH111 (Path's raises on an unknown ~user)


def short(path: Path) -> str:
    """Return the path as text, relative to the current folder if it lies below that."""
    below = path.is_relative_to(here := Path.cwd()) and path != here
    return as_text(str(path.relative_to(here) if below else path))


class FolderForm(Vertical, can_focus=True):
    DEFAULT_CSS = """
    FolderForm Horizontal { height: 1; }
    FolderForm Label { width: 10; color: $text-muted; }
    FolderForm Input, FolderForm Select { width: 1fr; }
    FolderForm #purpose { margin-bottom: 1; }
    FolderForm #refusal { color: $text-error; max-height: 4; }
    FolderForm Choices { height: 1fr; max-height: 100%; border: round $secondary; padding: 0 1; }
    FolderForm Choices { text-wrap: nowrap; text-overflow: ellipsis; border-subtitle-color: $text-muted; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [*LIST_KEYS, Binding("escape", "leave", "Leave the field")]

    @dataclass
    class Picked(Message):
        settings: FolderSettings

    class Left(Message):
        pass

    def __init__(self, files: Files) -> None:
        super().__init__()
        self._files, self._background = files, Background(self)
        self._folder = Input(placeholder="Type a path, or pick below", compact=True, select_on_focus=False)
        self._labels = Input(placeholder=f"as last time, or {USUAL_NAME} in the folder", compact=True)
        self._networks = Select(_NETWORKS.items(), prompt="As last time, or DINOv2", compact=True)
        self._list = Choices[_Place](classes="steered")
        self._list.border_subtitle = "↑ ↓ move, Enter picks"

    def compose(self) -> ComposeResult:
        yield Static(_ABOUT, id="purpose")
        yield Horizontal(Label("Folder"), self._folder)
        yield self._list
        yield Horizontal(Label("Labels in"), self._labels)
        yield Horizontal(Label("Networks"), self._networks)
        yield Static(id="refusal")

    def enter(self) -> None:
        self._folder.focus()
        self._browse()

    def say(self, text: str) -> None:
        self.query_one("#refusal", Static).update(Text(printable(text)))

    def clear(self) -> None:
        self._folder.value = self._labels.value = ""
        self._networks.clear()
        self.say("")

    async def action_move(self, action: str) -> None:
        await self._list.run_action(action)

    def action_leave(self) -> None:
        self.focus()
        self.post_message(self.Left())

    @on(Input.Changed)
    def _changed(self, event: Input.Changed) -> None:
        if event.input is self._folder:
            self._browse()

    def _browse(self) -> None:
        def offer(places: dict[_Place, Text]) -> None:
            self._list.offer(places, *list(places)[:1])

        typed = self._folder.value
        self._background.call(
            "browse", lambda: _places(typed, recent_folders(self._files)), offer, awaited=True
        )

    @on(Input.Submitted)
    @on(OptionList.OptionSelected)
    def _pick(self, event: Message) -> None:
        event.stop()
        listed = self._list.option_count and not self._background.is_busy("browse")
        place = self._list.chosen if listed else _Place(typed_path(self._folder.value), opens=True)
        if not place.opens:
            self._folder.value = short(place.path).rstrip(os.sep) + os.sep
            self._folder.action_end()
            self._folder.focus()
            return
        known = (earlier for earlier in recent_folders(self._files) if earlier.folder == place.path)
        settings = next(known, FolderSettings(folder=place.path))
        if self._labels.value.strip():
            named = typed_path(self._labels.value)
            settings.labels = named / USUAL_NAME if named.is_dir() else named
        settings.networks = self._networks.selection or settings.networks
        self.post_message(self.Picked(settings))


def _places(typed: str, recents: Sequence[FolderSettings]) -> dict[_Place, Text]:
    path, places = typed_path(typed), dict[_Place, Text]()
    for settings in [] if typed.strip() else recents[:_MOST_RECENT]:
        about = ", ".join(settings.keys) or "no labels yet"
        places[_Place(settings.folder, True)] = _row(f"Continue with {short(settings.folder)}", about)
    whole = os.path.isdir(path)  # noqa: PTH112 (False, not an error, for a name that is too long)
    home, start = (path, "") if whole else (path.parent, path.name.casefold())
    try:
        with os.scandir(home) as listing:
            entries = [entry for entry in listing if not is_ignored(entry.name)]
            folders = sorted((entry.name for entry in entries if entry.is_dir()), key=str.casefold)
    except OSError:
        return places
    if whole:
        images = sum(is_image(entry.name) for entry in entries)
        held = [count(images, "image")] * bool(images or not folders)
        held += [f"the images in {count(len(folders), 'folder')}"] * bool(folders)
        row = _row(f"Open {short(path)}", " and ".join(held))
        places.setdefault(_Place(path, True), row)
        if path.parent != path:
            places[_Place(path.parent, False)] = _row(f"..{os.sep}")
    matching = [name for name in folders if name.casefold().startswith(start)]
    return places | {
        _Place(home / name, False): _row(as_text(name) + os.sep) for name in matching[:_MOST_FOLDERS]
    }


def _row(words: str, about: str = "") -> Text:
    return Text.assemble(printable(words), "  ", (printable(about), "dim"))
