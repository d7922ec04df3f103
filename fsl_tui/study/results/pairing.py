"""Compare like with like: keep the runs that all sides have, and subtract them episode by episode."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from statistics import fmean
from typing import TypeVar

from fsl_tui.core.specs.runs import RunKey
from fsl_tui.core.statistics import Estimate, across_seeds, across_targets, paired_gain
from fsl_tui.storage.db.reading import RunState
from fsl_tui.study.results.run_table import Draw, FigureOf, Sample, TargetTask, draw_of, grouped

K = TypeVar("K")


def shared_runs(
    sides: Mapping[K, Iterable[RunState]], match_on: Callable[[RunKey], Hashable]
) -> dict[K, list[RunState]]:
    """Keep each side's runs whose value of `match_on` occurs on every side.

    A side that has no value in common with the sides before it is left out, so that it hides no other.
    """
    kept: dict[K, list[tuple[Hashable, RunState]]] = {}
    shared: set[Hashable] = set()
    for side, runs in sides.items():
        pairs = [(match_on(run.key), run) for run in runs]
        values = {value for value, _ in pairs}
        if common := shared & values if kept else values:
            shared, kept[side] = common, pairs
    return {side: [run for value, run in pairs if value in shared] for side, pairs in kept.items()}


def paired_differences(first: Sample, second: Sample) -> dict[Draw, Estimate]:
    """Return `first` minus `second` in points, for each draw that both have."""
    return {draw: paired_gain(first[draw], second[draw]) for draw in first if draw in second}


def sample_accuracy(sample: Sample) -> float:
    """Return the mean accuracy in percent. Each draw counts once, so a target with more seeds counts more."""
    return 100 * fmean(accuracies.mean() for accuracies in sample.values())


def over_seeds(estimates: Iterable[Estimate | None]) -> Estimate | None:
    """Return the mean over the seeds of one target and task, or None if no seed has an estimate."""
    known = [estimate for estimate in estimates if estimate is not None]
    return across_seeds(known) if known else None


def over_draws(estimates: Mapping[Draw, Estimate]) -> Estimate:
    """Return the mean over seeds and then over targets and tasks. There must be at least one estimate."""
    by_task: dict[TargetTask, dict[int, Estimate]] = {}
    for (task, seed), estimate in estimates.items():
        by_task.setdefault(task, {})[seed] = estimate
    return across_targets(by_task.values())


def error_bar(runs: Iterable[RunState], figure: FigureOf) -> float:
    """Return the half-width of the 95% interval of a figure's mean over these runs, or NaN if it has none.

    It reads no episodes. It assumes instead that runs on the same episodes have the same errors, which errs
    on the wide side.
    """
    estimates = {}
    for draw, same_episodes in grouped(runs, draw_of).items():
        if known := [estimate for estimate in map(figure, same_episodes) if estimate]:
            widths = [estimate.ci95 for estimate in known if estimate.ci95 is not None]
            mean = fmean(estimate.mean for estimate in known)
            estimates[draw] = Estimate(mean, fmean(widths) if widths else None, known[0].n)
    width = over_draws(estimates).ci95 if estimates else None
    return math.nan if width is None else width
