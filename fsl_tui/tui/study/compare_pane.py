"""Whether A beats B, as `fsl-tui compare` prints it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import ClassVar

from textual.binding import Binding, BindingType

from fsl_tui.core.errors import InputError
from fsl_tui.study.display import comparison_sheet
from fsl_tui.study.results.contests.comparing import compare
from fsl_tui.study.results.contests.contenders import clashes
from fsl_tui.study.results.contests.filters import Filters
from fsl_tui.study.results.contests.sides import spelt_out
from fsl_tui.tui.choices import Picker
from fsl_tui.tui.study.sheet_pane import Drawn, Seen, SheetPane


class SidePicker(Picker[str]):
    """It also takes what is in no list, such as proto:source=greek."""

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
        """The first that there are stand in for those that aren't picked, or that this study lacks."""
        names = self.seen.names if self.seen else {}
        kept = [own if own in names or own in self._typed else "" for own in self._picked or ("", "")]
        spare = (name for name in names if name not in kept)
        return [own or next(spare, "") for own in kept]

    def chosen(self) -> dict[str, str]:
        return {key: side or "none" for key, side in zip("ab", self.sides, strict=True)}

    def words(self) -> list[str]:
        return ["compare", *self._exact()]

    def work(self, seen: Seen) -> Callable[[], Drawn]:
        return partial(_compared, seen, self._exact(), Filters(setting_id=self.setting))

    def _exact(self) -> list[str]:
        """A bare name would follow the other side in its regime, and here it means the row of the list."""
        assert self.seen
        ours, theirs = map(self.seen.names.get, self.sides)
        if not (ours and theirs):
            return self.sides
        return [spelt_out(own, clashes(ours.kind, theirs.kind)) for own in (ours, theirs)]

    def action_pick_side(self, number: int) -> None:
        assert self.seen
        names, sides = self.seen.names, self.sides

        def take(name: str) -> None:
            self._typed |= {name} - set(names)
            if name == sides[1 - number]:
                sides.reverse()
            sides[number] = name
            self._picked = tuple(sides)

        self.pick(f"Side {'AB'[number]}", {name: name for name in names}, sides[number], take, SidePicker)

    def action_swap(self) -> None:
        self._picked = tuple(reversed(self.sides))
        self.changed()


def _compared(seen: Seen, sides: list[str], filters: Filters) -> Drawn:
    if not all(sides):
        raise InputError(f"Only {sides[0] or sides[1]} has results, so there is nothing to compare it with.")
    found = compare(seen.runs, seen.lab.accuracies, sides[0], sides[1], filters)
    on_screen, for_print = (comparison_sheet.comparison_sheet(found, own) for own in (False, True))
    verdict = comparison_sheet.verdict(found)
    on_screen = replace(on_screen, notes=[note for note in on_screen.notes if note != verdict])
    return Drawn(on_screen, for_print, list(comparison_sheet.left_out(found)), verdict)
