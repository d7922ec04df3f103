"""Studies to offer next: those that queue given runs, and those that narrow a heatmap's intervals."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from fsl_tui.core.specs.choices import Regime, Strategy
from fsl_tui.core.specs.published import typed_as
from fsl_tui.core.specs.runs import RunKey, Variant
from fsl_tui.core.specs.study import Study, seed_fields
from fsl_tui.core.specs.study_files import merged
from fsl_tui.core.statistics import Estimate, t_quantile
from fsl_tui.storage.db.reading import Grid
from fsl_tui.study.results.heatmap import Heatmap
from fsl_tui.study.results.run_table import Figure, grouped

_EPISODE_FACTOR = 4  # four times the episodes halve an interval
_FEWEST_EPISODES = 40


def studies(runs: Iterable[RunKey]) -> list[Study]:
    """Return as few studies as it takes to queue these runs: pre-trained ones, and Frozen or No-PT ones."""
    keys = list(dict.fromkeys(runs))
    cells = _seeds_by_cell(key for key in keys if key.source)
    columns = grouped(cells, lambda cell: (cell.in_domain, frozenset(cells[cell])))
    with_sources = [
        Grid.of(column, 0).study([str(column.target)], [str(cell.source) for cell in sources], seeds)
        for (column, seeds), sources in columns.items()
    ]
    # Each run brings its baselines along, so most of those need no study.
    implied = {replace(key, source=None, variant=None) for key in keys if key.source}
    implied |= {key.untrained for key in keys if key.source or key.recipe}
    implied |= {key.no_pt for key in keys if key.source}
    alone = _seeds_by_cell(key for key in keys if not key.source and key not in implied)
    without_sources = [
        Grid(0, cell.setting, cell.learner, Variant(Strategy.SUPERVISED), cell.recipe).study(
            [str(cell.target)], [], seeds
        )
        for cell, seeds in alone.items()
    ]
    return merged([*with_sources, *without_sources])


def published_studies(published: Iterable[RunKey]) -> list[Study]:
    """Return the studies that queue these published runs. A network that has no name to type is left out."""
    return merged(
        Study.at(
            cell.setting,
            targets=str(cell.target),
            published=typed,
            heads=cell.learner.head,
            sets=[word for word in cell.learner.tuning.split(",") if word],
            **seed_fields(seeds),
        )
        for cell, seeds in _seeds_by_cell(published).items()
        if cell.regime is Regime.PUBLISHED and (typed := typed_as(cell.learner.backbone))
    )


def _seeds_by_cell(keys: Iterable[RunKey]) -> dict[RunKey, list[int]]:
    """Return the seeds of the runs that differ in nothing else, under their key with seed 0."""

    def order(key: RunKey) -> tuple[object, ...]:
        return key.learner, key.setting.n_way, key.setting.k_shot, key.target, key.source or key.target

    cells = grouped(sorted(keys, key=order), lambda key: replace(key, seed=0))
    return {cell: [key.seed for key in seeds] for cell, seeds in cells.items()}


@dataclass(frozen=True)
class NarrowingPlan:
    """Studies that would narrow a heatmap's 95% intervals. A width is a half-width, averaged over cells."""

    width: float
    expected_width: float
    studies: list[Study]
    more_episodes: int | None = None  # No-PT's new number of episodes. None if the studies add a seed


def narrowing(heatmaps: Sequence[Heatmap]) -> NarrowingPlan | None:
    """Plan a third seed, or more episodes of No-PT, if the first heatmap is finished and has an unclear cell.

    The studies also cover the other heatmaps of its setting.
    """
    first = heatmaps[0]
    if first.pending or not any(first.may_be_zero(*place) for place in first.cells):
        return None
    values = [cell.value for cell in first.cells.values() if cell.value and cell.value.ci95]
    alike = (heatmap for heatmap in heatmaps if heatmap.grid.setting.shared == first.grid.setting.shared)
    keys = [run.key for heatmap in alike for cell in heatmap.cells.values() for run in cell.runs]
    if values and all(value.seeds == 2 for value in values):
        return _third_seed(values, keys)
    return _more_no_pt_episodes(first, keys) if first.figure is Figure.DELTA and not first.grid.ida else None


def _third_seed(values: Sequence[Estimate], keys: Sequence[RunKey]) -> NarrowingPlan:
    used = {key.seed for key in keys}
    seed = min(set(range(len(used) + 1)) - used)
    expected = (
        max(t_quantile(2) * (value.seed_sd or 0) / 3**0.5, (value.episode_ci95 or 0) * (2 / 3) ** 0.5)
        for value in values
    )
    width = fmean(value.ci95 or 0 for value in values)
    return NarrowingPlan(width, fmean(expected), studies(replace(key, seed=seed) for key in keys))


def _more_no_pt_episodes(first: Heatmap, keys: Sequence[RunKey]) -> NarrowingPlan | None:
    """Plan more episodes of No-PT, if they cause half of the variance."""
    setting = first.grid.setting
    episodes = setting.adapt_episodes
    variances = []
    for (_, target), cell in first.cells.items():
        if (
            cell.value
            and cell.value.ci95
            and (offset := first.columns[target].offset)
            and offset.episode_ci95
        ):
            variances.append((cell.value.ci95**2, offset.episode_ci95**2))
    if not variances or episodes >= setting.test_episodes:
        return None
    mean_total, mean_no_pt = map(fmean, zip(*variances, strict=True))
    if mean_no_pt < mean_total / 2:
        return None
    more = min(setting.test_episodes, max(_FEWEST_EPISODES, _EPISODE_FACTOR * episodes))
    factor = episodes / more * (t_quantile(more - 1) / t_quantile(episodes - 1)) ** 2
    longer = setting.model_copy(update={"adapt_episodes": more})
    return NarrowingPlan(
        width=fmean(total**0.5 for total, _ in variances),
        expected_width=fmean((max(0, total - no_pt) + no_pt * factor) ** 0.5 for total, no_pt in variances),
        studies=studies(replace(key, setting=longer) for key in keys if not key.ida),
        more_episodes=more,
    )
