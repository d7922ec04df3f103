"""What a progress line says of a finished job: the figures that the heatmap now has for it."""

from collections.abc import Callable, Collection, Iterable
from functools import cache

from fsl_tui.core.quantities import count
from fsl_tui.core.specs.choices import Regime
from fsl_tui.storage.db.reading import Grid, RunState
from fsl_tui.study.display.phrases import interval_text
from fsl_tui.study.results.heatmap import Heatmap, HeatmapColumn
from fsl_tui.study.results.reader import ResultReader


def job_results(reader: ResultReader, job_ids: Collection[int], shown: Grid | None = None) -> dict[int, str]:
    """Return the result of each job that has one, in words. Each heatmap is read once.

    A baseline may serve several heatmaps. Its figure is then that of `shown`, or else of the latest.
    """
    heatmap, grids = cache(reader.heatmap), cache(reader.grids)
    results = {}
    for run in reader.runs_of_jobs(job_ids):  # the latest run of a job wins
        if not run.score:
            continue
        words: str | None
        if run.key.source:
            words = _of_cell(run, heatmap(Grid.of(run.key, run.run.setting_id)))
        elif column := _column_above(run, filter(None, [shown, *grids()]), heatmap):
            words = _of_baseline(run, column)
        else:
            words = _of_run(run)
        if words:
            results[run.run.job_id] = words
    return results


def _of_run(run: RunState) -> str:
    assert run.score
    few = run.score.n_episodes < run.key.setting.test_episodes
    return f"{run.score.accuracy:.1%}" + f" on {count(run.score.n_episodes, 'episode')}" * few


def _of_cell(run: RunState, heatmap: Heatmap) -> str:
    cell = heatmap.cells.get((str(run.key.source), str(run.key.target)))
    if not (cell and cell.value):  # it waits for No-PT
        return _of_run(run)
    gain, seeds = f"{cell.value.mean:+z.1f}{interval_text(cell.value)}", count(cell.value.seeds, "seed")
    more = sum(other.score is not None for other in cell.runs) - cell.value.seeds
    return f"{cell.accuracy:.1f}%, ΔAcc {gain} over {seeds}" + f", and {more} without No-PT" * (more > 0)


def _column_above(
    baseline: RunState, grids: Iterable[Grid], heatmap: Callable[[Grid], Heatmap]
) -> HeatmapColumn | None:
    """Return the first column that is measured against this baseline."""
    for grid in grids:
        if grid.learner == baseline.key.learner and baseline.run.setting_id in grid.setting_ids:
            column = heatmap(grid).columns.get(str(baseline.key.target))
            if column and any(run.key == baseline.key for run in column.baselines):
                return column
    return None


def _of_baseline(run: RunState, column: HeatmapColumn) -> str | None:
    if run.key.regime is Regime.NO_PT:
        no_pt, finished = (
            column.no_pt,
            sum(bool(other.key.recipe and other.score) for other in column.baselines),
        )
        if no_pt is None or no_pt.seeds < finished:  # it joins the heatmap with its seed's first source
            return None
        return f"{no_pt.mean:.1f}% over {count(no_pt.seeds, 'seed')}"
    seeds = sum(other.key.regime is Regime.UNTRAINED for other in column.baselines if other.score)
    return None if column.floor is None else f"{column.floor:.1f}% over {count(seeds, 'seed')}"
