"""Saving a model from the Classify tab: what it would replace, and the commands to run next."""

import json
import shlex
from pathlib import Path
from typing import ClassVar

from rich.text import Text
from safetensors import SafetensorError, safe_open
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.widgets import Static

from fsl_tui.classify.labelling.folder import FolderSettings
from fsl_tui.classify.labelling.messages import NetworkChoice, Saved
from fsl_tui.tables.escaping import printable
from fsl_tui.tui.classify.folder_form import short
from fsl_tui.tui.widgets import Dialog

_OPTIONS = {NetworkChoice.USUAL: "", NetworkChoice.BEST: " --quality best", NetworkChoice.NONE: " --no-dino"}


def next_commands(model: Path, settings: FolderSettings, labels: Path) -> dict[str, str]:
    def word(path: Path) -> str:
        return shlex.quote(f"./{short(path)}" if short(path).startswith("-") else short(path))

    file, folder = word(model), settings.folder
    options = _OPTIONS[settings.networks] + " --allow-outside" * (not folder.is_relative_to(labels.parent))
    return {
        "Sort copies of the images": f"fsl-tui predict {file} {word(folder)} --sort-into sorted",
        "Test it on other labelled images": f"fsl-tui evaluate {file} FOLDER",
        "Use it without PyTorch": f"fsl-tui model export {file} --onnx {word(model.with_suffix('.onnx'))}",
        "Make it again": f"fsl-tui fit {word(labels)} --out {file}{options}",
    }


class SavedDialog(Dialog[None]):
    AUTO_FOCUS = "VerticalScroll"
    DEFAULT_CSS = "SavedDialog > VerticalScroll { width: 100; }"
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


def examples_in(path: Path) -> int | None:
    """Return how many examples a model file keeps, or None. Only the header is read, which needs no torch."""
    try:
        if not path.is_file():
            return None
        with safe_open(path, "numpy") as file:
            return len(json.loads(file.metadata()["fsl-tui model"])["examples"])
    except (OSError, SafetensorError, KeyError, TypeError, ValueError):
        return None
