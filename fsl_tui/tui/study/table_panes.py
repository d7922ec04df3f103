"""The Compare and Table tabs. They draw what their commands print, and follow the queue's results."""

import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, TypeVar

from rich.console import Group
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.widgets import Static

from fsl_tui.core.errors import InputError
from fsl_tui.storage.db.reading import RunState
from fsl_tui.storage.db.tables import State
from fsl_tui.study.display.phrases import budget_words
from fsl_tui.study.lab import Lab
from fsl_tui.study.results import accuracy_table, comparison
from fsl_tui.study.results.comparison import compare
from fsl_tui.study.results.methods import (
    Filters,
    MethodRuns,
    Weights,
    clashes,
    group_by_method,
    setting_conditions,
)
from fsl_tui.study.results.typed_names import choices, spelt_out
from fsl_tui.tables import terminal, writers
from fsl_tui.tables.escaping import printable
from fsl_tui.tables.table import Table
from fsl_tui.tui.pane import Pane
from fsl_tui.tui.widgets import FitWidth, PickDialog

K = TypeVar("K")
_FLAGS = {"r": "--regime", "s": "--setting"}  # that the notes may speak of


@dataclass(frozen=True)
class _Runs:
    """The runs as they were last read."""

    stamp: tuple[object, ...]
    lab: Lab
    runs: list[RunState]
    names: dict[str, MethodRuns]  # all that can be compared, the usual ones first
    budgets: dict[int, str]  # by the first setting that has each


@dataclass(frozen=True)
class _Result:
    sheet: Table
    for_print: Table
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
    seen: _Runs | None = None
    _setting: int | None = None
    _drawn: _Result | None = None

    def chosen(self) -> dict[str, str]:
        """Return the current choices, by the key that changes each."""
        raise NotImplementedError

    def words(self) -> list[str]:
        """Return the command that prints the same table, without its study and setting."""
        raise NotImplementedError

    def work(self, seen: _Runs) -> Callable[[], _Result]:
        """Return a function that computes the table for the current choices, to be run in a thread."""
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
        self._reload_runs(awaited=True)

    def reload(self) -> None:
        if not self.background.is_busy("sheet"):
            self._reload_runs(skip_if_busy=True)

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
        write = {"LaTeX": writers.latex_float, "Markdown": writers.markdown}.get(what)
        text = write(self._drawn.for_print) if write else shlex.join(["fsl-tui", *self.words(), *options])
        self.app.copy_to_clipboard(text)
        self.notify(f"Sent to the clipboard: {f'the table as {what}' if write else text}", markup=False)

    def pick(
        self,
        title: str,
        labels: Mapping[K, str],
        current: K,
        take: Callable[[K], None],
        picker: type[PickDialog[K]] = PickDialog,
    ) -> None:
        def picked(choice: tuple[K] | None) -> None:
            if choice:
                take(*choice)
                self.changed()

        self.app.push_screen(picker(title, labels, current), picked)

    def changed(self) -> None:
        """Clear the table and compute it again, so that old figures never stand under a new choice."""
        self._wait("Working it out…")
        self._compute()

    def _wait(self, message: str) -> None:
        self.background.cancel("sheet")
        self._show(None, Text(message, "dim"))

    def _reload_runs(self, awaited: bool = False, skip_if_busy: bool = False) -> None:
        lab, before = self.lab, self.seen

        def took(seen: _Runs) -> None:
            if seen is not self.seen:
                self.seen = seen
                self._compute()

        self.background.call(
            "runs", lambda: _read_runs(lab, before), took, skip_if_busy=skip_if_busy, awaited=awaited
        )

    def _compute(self) -> None:
        if self.seen is None:
            return
        chosen = self.chosen() | {"s": f"setting {self.setting}" if self.setting else "default budget"}
        keys = (
            Text.assemble((f" {key} ", "reverse bold"), f" {printable(words)}")
            for key, words in chosen.items()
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

    def _draw(self, drawn: _Result) -> None:
        notes = (Text(f"\n{printable(note)}", "yellow") for note in drawn.left_out)
        flags = [f"{key} sets {flag}" for key, flag in _FLAGS.items() if flag in " ".join(drawn.left_out)]
        keys = [Text(f"Here, the key {' and '.join(flags)}.", "dim")] if flags else []
        headline = [Text(f"{printable(drawn.headline)}\n")] if drawn.headline else []
        sheet = FitWidth(lambda width: terminal.captioned(drawn.sheet, width))
        self._show(drawn, Group(*headline, sheet, *notes, *keys))

    def _show(self, drawn: _Result | None, what: Text | Group) -> None:
        self._drawn = drawn
        self.query_one("#sheet", Static).update(what)
        self.refresh_bindings()


def _read_runs(lab: Lab, before: _Runs | None) -> _Runs:
    version, counts = lab.database.version(), lab.queue.counts()
    if counts[State.QUEUED] or counts[State.RUNNING]:
        lab.queue.wake()
    # A running job changes the store all the time, but the results only as jobs change their state.
    stamp = lab.study, counts, None if counts[State.RUNNING] else version
    if before and before.stamp == stamp:
        return before
    runs = lab.reader.runs()
    settings = {item.run.setting_id: item.key.setting for item in runs if item.score}
    first = {
        tuple(setting_conditions(settings[number]).items()): number
        for number in sorted(settings, reverse=True)
    }
    budgets = {n: f"Setting {n}: {budget_words(settings[n])}" for n in sorted(first.values())}
    by_name = {spelt_out(row): row for row in group_by_method(runs)}
    return _Runs(stamp, lab, runs, {name: by_name[name] for name in choices(runs)}, budgets)


_REGIMES: dict[tuple[Weights, ...], str] = {
    (): "default regime",
    tuple(Weights): "every regime",
    **{(regime,): regime.label for regime in Weights},
    (Weights.UNTRAINED,): "Untrained or Frozen",
}


class TablePane(SheetPane):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("r", "pick_regime", "Regime", tooltip="Pick the regime", show=False)
    ]
    _regimes: tuple[Weights, ...] = ()

    def chosen(self) -> dict[str, str]:
        return {"r": _REGIMES[self._regimes]}

    def words(self) -> list[str]:
        return ["table", *(f"--regime={regime}" for regime in self._regimes)]

    def work(self, seen: _Runs) -> Callable[[], _Result]:
        return partial(_compute_table, seen, Filters(regimes=self._regimes, setting_id=self.setting))

    def action_pick_regime(self) -> None:
        def take(regimes: tuple[Weights, ...]) -> None:
            self._regimes = regimes

        self.pick("Regime: where the weights come from", _REGIMES, self._regimes, take)


def _compute_table(seen: _Runs, filters: Filters) -> _Result:
    reader = seen.lab.reader
    result = accuracy_table.accuracy_table(seen.runs, reader.accuracies, filters, (), reader.image_width)
    on_screen, for_print = (accuracy_table.as_table(result, printed) for printed in (False, True))
    return _Result(on_screen, for_print, list(accuracy_table.left_out(result)))


class _SideDialog(PickDialog[str]):
    """Picks a side of the comparison. It also takes a name that isn't listed, such as proto:source=greek."""

    def matches(self, typed: str) -> dict[str, str]:
        return super().matches(typed) or {typed.strip(): typed.strip()}


class ComparePane(SheetPane):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("a", "pick_side(0)", "A", tooltip="Pick A", show=False),
        Binding("b", "pick_side(1)", "B", tooltip="Pick B", show=False),
        Binding("x", "swap", "Swap", tooltip="Swap A and B"),
    ]
    _picked: tuple[str, ...] = ()
    _typed: frozenset[str] = frozenset()  # those that were in no list

    @property
    def sides(self) -> list[str]:
        """The names of A and B. A side that isn't picked, or isn't in this study, takes a listed name."""
        names = self.seen.names if self.seen else {}
        kept = [side if side in names or side in self._typed else "" for side in self._picked or ("", "")]
        spare = (name for name in names if name not in kept)
        return [side or next(spare, "") for side in kept]

    def chosen(self) -> dict[str, str]:
        return {key: side or "none" for key, side in zip("ab", self.sides, strict=True)}

    def words(self) -> list[str]:
        return ["compare", *self._exact()]

    def work(self, seen: _Runs) -> Callable[[], _Result]:
        return partial(_compute_comparison, seen, self._exact(), Filters(setting_id=self.setting))

    def _exact(self) -> list[str]:
        """Return both sides in full. In the command, a bare name would take the other side's regime."""
        assert self.seen
        ours, theirs = map(self.seen.names.get, self.sides)
        if not (ours and theirs):
            return self.sides
        return [spelt_out(side, clashes(ours.kind, theirs.kind)) for side in (ours, theirs)]

    def action_pick_side(self, number: int) -> None:
        assert self.seen
        names, sides = self.seen.names, self.sides

        def take(name: str) -> None:
            self._typed |= {name} - set(names)
            if name == sides[1 - number]:
                sides.reverse()
            sides[number] = name
            self._picked = tuple(sides)

        self.pick(f"Side {'AB'[number]}", {name: name for name in names}, sides[number], take, _SideDialog)

    def action_swap(self) -> None:
        self._picked = tuple(reversed(self.sides))
        self.changed()


def _compute_comparison(seen: _Runs, sides: list[str], filters: Filters) -> _Result:
    if not all(sides):
        raise InputError(f"Only {sides[0] or sides[1]} has results, so there is nothing to compare it with.")
    reader = seen.lab.reader
    result = compare(seen.runs, reader.accuracies, sides[0], sides[1], filters, reader.image_width)
    on_screen, for_print = (comparison.as_table(result, printed) for printed in (False, True))
    verdict = comparison.verdict(result)
    on_screen = replace(on_screen, notes=[note for note in on_screen.notes if note != verdict])
    return _Result(on_screen, for_print, list(comparison.left_out(result)), verdict)
