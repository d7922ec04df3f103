"""Accuracies by method, dataset and shot, as `fsl-tui table` prints them."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar

from textual.binding import Binding, BindingType

from fsl_tui.study.display import accuracy_sheet
from fsl_tui.study.results.contests.accuracy_table import accuracy_table
from fsl_tui.study.results.contests.contenders import Weights
from fsl_tui.study.results.contests.filters import Filters
from fsl_tui.tui.study.sheet_pane import Drawn, Seen, SheetPane

_REGIMES: dict[tuple[Weights, ...], str] = {
    (): "default regime",
    tuple(Weights): "every regime",
    **{(own,): own.label for own in Weights},
}


class TablePane(SheetPane):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("r", "pick_regime", "Regime", tooltip="Pick the regime", show=False)
    ]
    _regimes: tuple[Weights, ...] = ()

    def chosen(self) -> dict[str, str]:
        return {"r": _REGIMES[self._regimes]}

    def words(self) -> list[str]:
        return ["table", *(f"--regime={own}" for own in self._regimes)]

    def work(self, seen: Seen) -> Callable[[], Drawn]:
        return partial(_tabled, seen, Filters(regimes=self._regimes, setting_id=self.setting))

    def action_pick_regime(self) -> None:
        def take(regimes: tuple[Weights, ...]) -> None:
            self._regimes = regimes

        self.pick("Regime: where the weights come from", _REGIMES, self._regimes, take)


def _tabled(seen: Seen, filters: Filters) -> Drawn:
    found = accuracy_table(seen.runs, seen.lab.accuracies, filters)
    on_screen, for_print = (accuracy_sheet.accuracy_sheet(found, own) for own in (False, True))
    return Drawn(on_screen, for_print, list(accuracy_sheet.left_out(found)))
