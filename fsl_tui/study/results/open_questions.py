"""What a race has still to decide in a heatmap, and what more would help. core/racing.py has the rules."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from statistics import fmean

from fsl_tui.core import racing
from fsl_tui.core.quantities import count
from fsl_tui.core.specs.jobs import Goal
from fsl_tui.core.specs.runs import Setting
from fsl_tui.core.statistics import Estimate
from fsl_tui.storage.db.reading import RunState
from fsl_tui.study.results.heatmap import Heatmap, HeatmapColumn
from fsl_tui.study.results.labels import listed
from fsl_tui.study.results.run_table import RunTable, over_seeds, paired_differences

EPISODE_FACTOR = 4  # four times the episodes halve their part of an interval
_MOST_TEST_EPISODES, _MOST_ADAPTED = 10_000, 200
_TEST_PER_ADAPTED = 15
_MOST_NAMED = 3


@dataclass(frozen=True)
class Question:
    """One target of one heatmap."""

    target: str
    words: str  # how it stands
    runs: list[RunState]  # those that need more seeds. There are none once it is decided
    episode_share: float = 0  # of the variance that keeps it open


def questions(heatmap: Heatmap, goal: Goal, table: RunTable) -> Iterator[Question]:
    """Yield each target that has something to decide. `table` reads the episodes of the heatmap's runs."""
    for target, column in heatmap.columns.items():
        if goal.width:
            yield from _width(heatmap, target, goal.width)
        elif len(column.ranking) > 1:
            yield _best(heatmap, target, goal.margin, table)


def is_decided(column: HeatmapColumn) -> bool:
    """Whether `--until best` would add nothing to a column, at the default margin."""
    return not (
        column.accuracies
        and column.ranking
        and racing.rivals(column.accuracies, column.ranking, Goal().margin)
    )


def _best(heatmap: Heatmap, target: str, margin: float, table: RunTable) -> Question:
    column = heatmap.columns[target]
    assert column.accuracies
    leader, rivals = column.ranking[0], racing.rivals(column.accuracies, column.ranking, margin)
    seeds = count(len(column.accuracies.table[leader]), "seed")
    if not rivals:
        ties = (
            f" ({listed(sorted(column.tied))} may be as good, or better by less than {margin:g})"
            if column.tied
            else ""
        )
        return Question(target, f"{leader}, after {seeds}{ties}", [])
    runs = {source: heatmap.cells[source, target].runs for source in (leader, *rivals)}
    nearest = max(rivals, key=rivals.__getitem__)
    samples = (table.subset(runs[source]).finished.sample() for source in (leader, nearest))
    gap = over_seeds(paired_differences(*samples).values())
    names = list(rivals) if len(rivals) <= _MOST_NAMED else [count(len(rivals), "other source")]
    most = f" by up to {rivals[nearest]:.1f}" if math.isfinite(rivals[nearest]) else ""
    words = f"{leader} leads after {seeds}, but {listed(names)} may be better{most}"
    share = _episode_share(column.behind(nearest), gap.episode_ci95 if gap else None)
    return Question(target, words, list(chain(*runs.values())), share)


def _width(heatmap: Heatmap, target: str, width: float) -> Iterator[Question]:
    cells = [cell for (_, name), cell in heatmap.cells.items() if name == target]
    if not (values := [cell.value for cell in cells if cell.value]):
        return
    widest = max(values, key=lambda value: value.ci95 or 0)
    interval = f"± {widest.ci95:.1f} at most" if widest.seeds > 1 else "no interval"
    words = f"{interval}, after {count(widest.seeds, 'seed')}"
    if all(racing.is_within(value, width) for value in values):
        yield Question(target, words, [])
    else:
        runs = chain(heatmap.columns[target].baselines, *(cell.runs for cell in cells))
        share = fmean(_episode_share(value, value.episode_ci95) for value in values)
        yield Question(target, words, list(runs), share)


def _episode_share(estimate: Estimate, episode_ci95: float | None) -> float:
    return min(1, (episode_ci95 / 2 / estimate.error) ** 2) if episode_ci95 and estimate.error else 0


def with_more_episodes(setting: Setting, adapted: bool) -> Setting:
    """Return the setting with more test episodes, or more `adapted` ones, unless it has the most."""
    test, adapt = setting.test_episodes, setting.adapt_episodes
    if adapted:
        adapt = max(adapt, min(EPISODE_FACTOR * adapt, _MOST_ADAPTED))
    wanted = _TEST_PER_ADAPTED * adapt if adapted else EPISODE_FACTOR * test
    test = max(test, adapt, min(wanted, _MOST_TEST_EPISODES))
    return setting.model_copy(update={"test_episodes": test, "adapt_episodes": adapt})
