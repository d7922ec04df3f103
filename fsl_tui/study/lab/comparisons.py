"""`compare` and `table`, for Python users."""

import warnings
from typing import TYPE_CHECKING, Any

from fsl_tui.storage.reading import RunState
from fsl_tui.study.lab.result_reader import ResultReader
from fsl_tui.study.results.contests.accuracy_table import AccuracyTable, accuracy_table
from fsl_tui.study.results.contests.comparing import Comparison, compare
from fsl_tui.study.results.contests.filters import Filters

if TYPE_CHECKING:
    import pandas as pd


class Comparisons(ResultReader):
    def compare(self, a: str, b: str, *, name: str | None = None, **filters: Any) -> "pd.DataFrame":
        """The rows of `fsl-tui compare A B --format json`, as a DataFrame.

        The filters are `targets`, `sources`, `ways`, `shots`, `seeds`, `regimes`, `strategies`, `clusters`,
        `ida`, `ida_recipes` and `setting_id`.
        """
        return _frame(compare(self._runs_of(name), self.accuracies, a, b, Filters.of(**filters)))

    def table(self, *rows: str, name: str | None = None, **filters: Any) -> "pd.DataFrame":
        """The rows of `fsl-tui table --format json`, one per cell. The filters are those of `compare`."""
        return _frame(accuracy_table(self._runs_of(name), self.accuracies, Filters.of(**filters), rows))

    def _runs_of(self, study: str | None) -> list[RunState]:
        return (self if study is None else self.within(study)).runs()


def _frame(found: AccuracyTable | Comparison) -> "pd.DataFrame":
    import pandas as pd

    for note in found.mixed:
        warnings.warn(note, stacklevel=3)
    return pd.DataFrame(list(found.records()))
