"""What the comparison and the table share: they follow the store, and draw what their commands print."""

import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar, TypeVar

from rich.console import Group
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.widgets import Static

from fsl_tui.storage.reading import RunState
from fsl_tui.storage.tables import State
from fsl_tui.study.display import display
from fsl_tui.study.lab import Lab
from fsl_tui.study.results.contests.contenders import Contender, budget, contenders
from fsl_tui.study.results.contests.sides import choices, spelt_out
from fsl_tui.tables import sheets
from fsl_tui.tables.escaping import printable
from fsl_tui.tables.sheets import Sheet
from fsl_tui.tui.choices import Picker
from fsl_tui.tui.fitted import Fitted
from fsl_tui.tui.pane import Pane

K = TypeVar("K")
_FLAGS = {"r": "--regime", "s": "--setting"}  # that the notes may speak of


@dataclass(frozen=True)
class Seen:
    """The runs as they were last read."""

    stamp: tuple[object, ...]
    lab: Lab
    runs: list[RunState]
    names: dict[str, Contender]  # all that can be compared, the usual ones first
    budgets: dict[int, str]  # by the first setting that has each


@dataclass(frozen=True)
class Drawn:
    sheet: Sheet
    for_print: Sheet
    left_out: list[str]
    headline: str = ""  # over the sheet, where a small screen shows it too


class SheetPane(Pane):
    DEFAULT_CSS = """
    SheetPane #chosen { height: auto; max-height: 3; margin-bottom: 1; }
    SheetPane VerticalScroll { height: 1fr; scrollbar-gutter: stable; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("s", "pick_setting", "Setting", tooltip="Pick the budget", show=False),
        Binding("y", "copy('command')", "Copy command", tooltip="Copy the command"),
        Binding("l", "copy('LaTeX')", "LaTeX", tooltip="Copy as LaTeX"),
        Binding("m", "copy('Markdown')", "Markdown", tooltip="Copy as Markdown"),
    ]
    seen: Seen | None = None
    _setting: int | None = None
    _drawn: Drawn | None = None

    def chosen(self) -> dict[str, str]:
        """What is in view, by the key that changes it."""
        raise NotImplementedError

    def words(self) -> list[str]:
        """The command that prints the same, without the study and the setting."""
        raise NotImplementedError

    def work(self, seen: Seen) -> Callable[[], Drawn]:
        """For a thread. It holds the choices as they are now."""
        raise NotImplementedError

    @property
    def setting(self) -> int | None:
        return self._setting if self.seen and self._setting in self.seen.budgets else None

    def content(self) -> ComposeResult:
        yield Static(id="chosen")
        yield VerticalScroll(Static(Text("Reading the runs…", "dim"), id="sheet"))

    def enter(self) -> None:
        self.query_one(VerticalScroll).focus()
        if self.seen and self.seen.lab.study != self.lab.study:
            self.seen = None
            self._wait("Reading the runs…")
        self._look(awaited=True)

    def reload(self) -> None:
        if not self.background.is_busy("sheet"):
            self._look(skip_if_busy=True)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        return bool(self._drawn if action == "copy" else self.seen) or None

    def action_pick_setting(self) -> None:
        assert self.seen

        def take(setting: int | None) -> None:
            self._setting = setting

        usual: dict[int | None, str] = {None: "The one with the most results"}
        self.pick("Budget", usual | self.seen.budgets, self.setting, take)

    def action_copy(self, what: str) -> None:
        assert self._drawn
        narrowing = {"--name": self.lab.study, "--setting": self.setting}
        options = [f"{flag}={value}" for flag, value in narrowing.items() if value is not None]
        write = {"LaTeX": sheets.as_latex, "Markdown": sheets.as_markdown}.get(what)
        text = write(self._drawn.for_print) if write else shlex.join(["fsl-tui", *self.words(), *options])
        self.app.copy_to_clipboard(text)
        self.notify(f"Sent to the clipboard: {f'the table as {what}' if write else text}", markup=False)

    def pick(
        self,
        title: str,
        labels: Mapping[K, str],
        current: K,
        take: Callable[[K], None],
        picker: type[Picker[K]] = Picker,
    ) -> None:
        def picked(choice: tuple[K] | None) -> None:
            if choice:
                take(*choice)
                self.changed()

        self.app.push_screen(picker(title, labels, current), picked)

    def changed(self) -> None:
        """The user has chosen something else. Old figures never stand under the new choice."""
        self._wait("Working it out…")
        self._compute()

    def _wait(self, message: str) -> None:
        self.background.cancel("sheet")
        self._show(None, Text(message, "dim"))

    def _look(self, awaited: bool = False, skip_if_busy: bool = False) -> None:
        lab, before = self.lab, self.seen

        def took(seen: Seen) -> None:
            if seen is not self.seen:
                self.seen = seen
                self._compute()

        self.background.call(
            "runs", lambda: _read(lab, before), took, skip_if_busy=skip_if_busy, awaited=awaited
        )

    def _compute(self) -> None:
        if self.seen is None:
            return
        chosen = self.chosen() | {"s": f"setting {self.setting}" if self.setting else "default budget"}
        keys = (
            Text.assemble((f" {key} ", "reverse bold"), f" {printable(own)}") for key, own in chosen.items()
        )
        self.write("#chosen", Text("  ").join(keys))
        self.refresh_bindings()
        if not self.seen.names:
            self.background.cancel("sheet")
            self._show(None, Text("No run has finished yet. Press n to set up a study."))
        else:
            self.background.call(
                "sheet", self.work(self.seen), self._draw, lambda why: self._show(None, Text(printable(why)))
            )

    def _draw(self, drawn: Drawn) -> None:
        notes = (Text(f"\n{printable(note)}", "yellow") for note in drawn.left_out)
        flags = [f"{key} sets {flag}" for key, flag in _FLAGS.items() if flag in " ".join(drawn.left_out)]
        keys = [Text(f"Here, the key {' and '.join(flags)}.", "dim")] if flags else []
        headline = [Text(f"{printable(drawn.headline)}\n")] if drawn.headline else []
        sheet = Fitted(lambda width: sheets.in_terminal(drawn.sheet, width))
        self._show(drawn, Group(*headline, sheet, *notes, *keys))

    def _show(self, drawn: Drawn | None, what: Text | Group) -> None:
        self._drawn = drawn
        self.query_one("#sheet", Static).update(what)
        self.refresh_bindings()


def _read(lab: Lab, before: Seen | None) -> Seen:
    version, counts = lab.version(), lab.counts()
    if counts[State.QUEUED] or counts[State.RUNNING]:
        lab.wake()
    # A running job changes the store all the time, but the results only as jobs change their state.
    stamp = lab.study, counts, None if counts[State.RUNNING] else version
    if before and before.stamp == stamp:
        return before
    runs = lab.runs()
    settings = {item.run.setting_id: item.key.setting for item in runs if item.score}
    first = {tuple(budget(settings[number]).items()): number for number in sorted(settings, reverse=True)}
    budgets = {n: f"Setting {n}: {display.budget_words(settings[n])}" for n in sorted(first.values())}
    found = {spelt_out(own): own for own in contenders(runs)}
    return Seen(stamp, lab, runs, {name: found[name] for name in choices(runs)}, budgets)
