"""The Heatmap tab's filters. Each key steps to the heatmap that differs in one thing, such as the shot."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rich.style import Style
from rich.text import Text

from fsl_tui.storage.db.reading import Grid
from fsl_tui.study.display.phrases import shortened


@dataclass(frozen=True)
class GridFilter:
    key: str
    name: str
    value: Callable[[Grid], Any]  # sortable
    words: Callable[[Grid], str]


FILTERS = (
    GridFilter("a", "learner", lambda grid: grid.learner, lambda grid: grid.arch),
    GridFilter(
        "s",
        "strategy",
        lambda grid: (grid.variant.strategy, grid.variant.features or "", grid.variant.clusters or 0),
        lambda grid: str(grid.variant),
    ),
    GridFilter("w", "way", lambda grid: grid.setting.n_way, lambda grid: f"{grid.setting.n_way}-way"),
    GridFilter("k", "shot", lambda grid: grid.setting.k_shot, lambda grid: f"{grid.setting.k_shot}-shot"),
    GridFilter("i", "IDA", lambda grid: grid.ida_recipe or "", lambda grid: f"{grid.ida_recipe or 'no'} IDA"),
    GridFilter(
        "b",
        "budget",
        lambda grid: (*grid.setting.budget, bool(grid.setting.versions_apart)),
        lambda grid: f"setting {grid.setting_id}",
    ),
)


def has_choice(grids: Sequence[Grid], along: GridFilter) -> bool:
    return len(set(map(along.value, grids))) > 1


def next_grid(grids: Sequence[Grid], grid: Grid, along: GridFilter, like: Grid) -> Grid:
    """Return the grid that has this filter's next value, and is otherwise most like `like`."""
    values = sorted(set(map(along.value, [grid, *grids])))
    wanted = values[(values.index(along.value(grid)) + 1) % len(values)]
    return most_like([other for other in (grid, *grids) if along.value(other) == wanted], like)


def most_like(grids: Sequence[Grid], grid: Grid) -> Grid:
    return max(
        grids, key=lambda other: (other == grid, sum(f.value(other) == f.value(grid) for f in FILTERS))
    )


def filter_text(grids: Sequence[Grid], grid: Grid, along: GridFilter, width: int) -> Text:
    """Return a filter's key and its value, within `width`. A click does what the key does."""
    text = key_text(along.key, shortened(along.words(grid), width - 2), has_choice(grids, along))
    text.stylize(Style.from_meta({"@click": f"app.filter({FILTERS.index(along)})"}))
    return text


def key_text(key: str, words: str, usable: bool = True) -> Text:
    return Text.assemble((key, "bold yellow" if usable else "dim"), f" {words}")
