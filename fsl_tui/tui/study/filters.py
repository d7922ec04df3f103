"""Step from one heatmap to the next along one of the things in which they differ."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from fsl_tui.storage.reading import Grid


@dataclass(frozen=True)
class Filter:
    key: str
    name: str
    value: Callable[[Grid], Any]  # sortable
    words: Callable[[Grid], str]


FILTERS = (
    Filter("a", "learner", lambda g: g.learner, lambda g: g.arch),
    Filter(
        "s",
        "strategy",
        lambda g: (g.variant.strategy, g.variant.features or "", g.variant.clusters or 0),
        lambda g: str(g.variant),
    ),
    Filter("w", "way", lambda g: g.setting.n_way, lambda g: f"{g.setting.n_way}-way"),
    Filter("k", "shot", lambda g: g.setting.k_shot, lambda g: f"{g.setting.k_shot}-shot"),
    Filter("i", "IDA", lambda g: g.ida_recipe or "", lambda g: f"{g.ida_recipe or 'no'} IDA"),
    Filter(
        "b",
        "budget",
        lambda g: (*g.setting.budget, bool(g.setting.versions_apart)),
        lambda g: f"setting {g.setting_id}",
    ),
)


def has_choice(grids: Sequence[Grid], along: Filter) -> bool:
    return len(set(map(along.value, grids))) > 1


def next_grid(grids: Sequence[Grid], grid: Grid, along: Filter, like: Grid) -> Grid:
    """The one with the value after `grid`'s that is otherwise most like `like`."""
    values = sorted(set(map(along.value, [grid, *grids])))
    wanted = values[(values.index(along.value(grid)) + 1) % len(values)]
    return most_like([other for other in (grid, *grids) if along.value(other) == wanted], like)


def most_like(grids: Sequence[Grid], grid: Grid) -> Grid:
    return max(
        grids, key=lambda other: (other == grid, sum(f.value(other) == f.value(grid) for f in FILTERS))
    )
