"""The help dialog: every key, and the glossary."""

from typing import ClassVar

from rich.table import Column, Table
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.widgets import Static

from fsl_tui.tui.glossary import BASICS, CLASSIFYING, GLOSSARY
from fsl_tui.tui.widgets import Dialog

_EVERYWHERE = "Everywhere"
_COPYING = "copy the command, or the table as LaTeX or Markdown"
KEYS = {
    _EVERYWHERE: {
        "1 to 9, n": "go to a tab, or start a new study (in a text field, press Esc first)",
        "o": "pick a study; every tab then shows only its runs",
        "?, F1": "this help; F1 works in a text field too",
        "Ctrl-P": "the command palette: search for any action",
        "t": "light or dark",
        "q": "quit; queued work continues",
    },
    "Heatmap": {
        "Enter": "open the cell",
        "f": "show ΔAcc, gain over Untrained, accuracy or IDA gain",
        "a s w k i b": "next learner, strategy, way, shot, IDA recipe, budget",
        "e r c": "queue the missing runs of the cell, row or column",
    },
    "A cell": {
        "← →": "previous or next tab",
        "s": "next seed",
        "y": "copy the command that repeats it",
        "m": "show more or fewer rows in the Confusion tab",
        "Esc": "back",
    },
    "Queue": {
        "c r": "cancel or retry the job",
        "f": "move it to the front",
        "p": "pause or resume the queue",
    },
    "New study": {"Space, a, Tab": "tick, tick all, move on", "Ctrl-S": "queue it"},
    "Recommend": {"Enter": "rank the sources for the target", "m": "next method", "e": "queue the top three"},
    "Datasets": {"a": "add your meanings images", "g": "download one of the paper's datasets"},
    "SQL": {"Ctrl-R": "run the query", "Esc": "cancel it", "Ctrl-N": "next example"},
    "Compare": {"a b x": "pick A, pick B, swap them", "s": "pick the budget", "y l m": _COPYING},
    "Table": {"r": "pick the regime", "s": "pick the budget", "y l m": _COPYING},
    "Classify": {
        "a letter": "label the image with this key's class (q still quits)",
        "+": "type a class, new or old; Tab completes it",
        "Enter, ↑ ↓": "accept the marked class (the model's guess); mark another",
        "Space, ←": "skip the image; go back one",
        "Backspace, Del": "undo; remove the image's label",
        "Tab": "next view: Label, Review, Your labels",
        "F2": "rename the marked class, or merge it into another",
        "Ctrl-S, Ctrl-O": "save the model; open another folder",
        "Ctrl-G": "switch between sharp and simple pictures",
    },
}


class HelpDialog(Dialog[None]):
    AUTO_FOCUS = "VerticalScroll"
    DEFAULT_CSS = "HelpDialog > VerticalScroll { width: 84; }"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,question_mark,f1,q", "dismiss", "Close")]

    def __init__(self, place: str) -> None:
        super().__init__()
        self._place = place

    def compose(self) -> ComposeResult:
        table = Table.grid(Column(no_wrap=True), Column(), padding=(0, 1))
        # The smallest screen has room for the keys of the tab in view and for the main words.
        words = CLASSIFYING if self._place == "Classify" else BASICS
        first = {f"Keys: {self._place}": KEYS[self._place], words: GLOSSARY[words]}
        keys = {f"Keys: {place}": meanings for place, meanings in KEYS.items()}
        sections = first | {f"Keys: {_EVERYWHERE}": KEYS[_EVERYWHERE]} | GLOSSARY | keys
        for title, lines in sections.items():
            if table.rows:
                table.add_row()
            table.add_row(Text.assemble((title, "bold underline")))
            for key, meaning in lines.items():
                table.add_row(Text(key, "bold"), Text(meaning))
        with VerticalScroll() as box:
            box.border_title, box.border_subtitle = "Help", "↓ for more keys and words, Esc closes"
            yield Static(table)
