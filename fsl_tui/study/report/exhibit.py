"""One figure or table of a report."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pandas as pd
from matplotlib.figure import Figure

from fsl_tui.tables.sheets import Sheet


@dataclass(frozen=True)
class Exhibit:
    """Without a `table`, there was nothing to show, and `commands` would supply it."""

    name: str  # of its files
    title: str
    caption: str
    table: pd.DataFrame | None = None
    draw: Callable[[Figure], None] | None = None
    commands: Sequence[str] = ()  # for the runs that it lacks
    grid: Sheet | None = None  # for LaTeX, in place of `table`
