"""What the saved model is like, and what to run next."""

import shlex
from pathlib import Path
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Static

from fsl_tui.tables.escaping import printable
from fsl_tui.tui.classify.messages import Networks, Saved
from fsl_tui.tui.classify.opening import short
from fsl_tui.tui.classify.recent import Visit

_OPTIONS = {Networks.USUAL: "", Networks.BEST: " --quality best", Networks.NONE: " --no-dino"}


def next_commands(model: Path, visit: Visit, labels: Path) -> dict[str, str]:
    def word(path: Path) -> str:
        return shlex.quote(f"./{short(path)}" if short(path).startswith("-") else short(path))

    own, folder = word(model), visit.folder
    options = _OPTIONS[visit.networks] + " --allow-outside" * (not folder.is_relative_to(labels.parent))
    return {
        "Sort copies of the images": f"fsl-tui predict {own} {word(folder)} --sort-into sorted",
        "Test it on other labelled images": f"fsl-tui evaluate {own} FOLDER",
        "Use it without PyTorch": f"fsl-tui model export {own} --onnx {word(model.with_suffix('.onnx'))}",
        "Make it again": f"fsl-tui fit {word(labels)} --out {own}{options}",
    }


class SavedScreen(ModalScreen[None]):
    AUTO_FOCUS = "VerticalScroll"
    DEFAULT_CSS = """
    SavedScreen { align: center middle; }
    SavedScreen VerticalScroll {
        width: 100; max-width: 100%; height: auto; max-height: 100%;
        border: round $border; background: $surface; padding: 0 1;
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,enter,q", "dismiss", "Close"),
        Binding("y", "copy", "Copy the commands"),
    ]

    def __init__(self, saved: Saved, commands: dict[str, str]) -> None:
        super().__init__()
        self._saved, self._commands = saved, commands

    def compose(self) -> ComposeResult:
        first, *rest = map(printable, self._saved.lines)
        text = Text.assemble((first, "bold"), "\n\n")
        for purpose, command in self._commands.items():
            text.append(f"{purpose}:\n", "dim").append(f"  {printable(command)}\n", "cyan")
        with VerticalScroll() as box:
            box.border_title, box.border_subtitle = "The model is saved", "y copies the commands, Esc closes"
            yield Static(text.append("\n" + "\n".join(rest)))

    def action_copy(self) -> None:
        self.app.copy_to_clipboard("\n".join(self._commands.values()))
        self.notify("Copied.")
