"""Rank a target's sources, and give its accuracy in each regime."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass
from functools import partial
from statistics import fmean

from fsl_tui.core.specs.choices import Regime
from fsl_tui.core.specs.runs import DataName
from fsl_tui.core.statistics import Estimate, in_quadrature
from fsl_tui.storage.db.reading import RunState
from fsl_tui.study.results.run_table import (
    Figure,
    RunTable,
    TargetTask,
    is_single_other,
    percent,
    shared_runs,
)


def source_rankings(runs: RunTable) -> Iterator[list[RunTable]]:
    """Yield a ranking for each target and task: each finished source's runs, the best source first.

    Sources are ranked by their mean over the seeds that all of them have. Choosing again in each seed would
    pick the lucky trainings, and give an accuracy that no source has.
    """
    others = runs.finished.where(is_single_other)
    for column in others.by(lambda key: (key.learner, TargetTask.of(key), key.variant, key.recipe)).values():
        sources = column.by("source")
        shared = shared_runs(sources, lambda key: key.seed)
        if len(shared) == len(sources):
            ranked = map(runs.subset, shared.values())
            yield sorted(ranked, key=lambda seeds: -fmean(r.score.accuracy for r in seeds if r.score))


def best_sources(runs: RunTable) -> RunTable:
    """Select the runs of the best source of each target and task."""
    return runs.subset(run for ranking in source_rankings(runs) for run in ranking[0])


def no_pt_accuracy(runs: RunTable, run: RunState) -> Estimate | None:
    """Return No-PT's accuracy in percent on the episodes of a pre-trained run. The two differ by its ΔAcc.

    If No-PT ran on fewer episodes, it is its refined accuracy, or else Untrained's plus the No-PT offset.
    """
    no_pt, untrained = runs.find(run.key.no_pt), runs.find(run.key.untrained)
    if not (no_pt and no_pt.score and run.score):
        return None
    if run.score.n_episodes <= no_pt.score.n_episodes:
        return percent(no_pt.score)
    if no_pt.score.refined:
        return no_pt.score.refined
    gains = run.comparison
    if not (untrained and untrained.score and gains) or gains.no_pt_offset is None:
        return None
    base = percent(untrained.score)
    width = in_quadrature([base.ci95, gains.no_pt_offset_ci95])
    return Estimate(base.mean + gains.no_pt_offset, width, no_pt.score.n_episodes)


def clip_accuracy(estimated: float) -> float:
    """Limit a target's estimate of No-PT to 0-100%, which chance can carry it past. NaN stays NaN."""
    return min(max(estimated, 0.0), 100.0)


@dataclass(frozen=True)
class RegimeAccuracies:
    """Accuracies in percent. One that lacks runs is NaN."""

    untrained: float
    no_pt: float
    worst_source: float
    mean_source: float
    best_source: float
    in_domain: float

    @classmethod
    def of(cls, pretrained: RunTable) -> "RegimeAccuracies":
        """Compute them from one target's finished pre-trained runs."""

        def untrained_accuracy(run: RunState) -> Estimate | None:
            baseline = pretrained.find(run.key.untrained)
            return Figure.ACCURACY.of(baseline) if baseline else None

        others = pretrained.where(is_single_other)
        compared, rankings = others or pretrained, list(source_rankings(others))
        return cls(
            untrained=compared.mean(untrained_accuracy),
            no_pt=clip_accuracy(compared.mean(partial(no_pt_accuracy, pretrained))),
            worst_source=others.subset(run for ranking in rankings for run in ranking[-1]).accuracy(),
            mean_source=others.accuracy(),
            best_source=others.subset(run for ranking in rankings for run in ranking[0]).accuracy(),
            in_domain=pretrained.where(regime=Regime.ID_PT).accuracy(),
        )

    @classmethod
    def mean(cls, targets: Iterable["RegimeAccuracies"]) -> "RegimeAccuracies":
        """Average over targets. A figure that one target lacks is NaN."""
        return cls(*map(fmean, zip(*map(astuple, targets), strict=True)))


def regimes_by_target(pretrained: RunTable) -> dict[DataName, RegimeAccuracies]:
    return {target: RegimeAccuracies.of(runs) for target, runs in sorted(pretrained.by("target").items())}


def regimes_over_targets(pretrained: RunTable) -> RegimeAccuracies:
    """Return the mean over the targets that have a source other than themselves. There must be one."""
    targets = regimes_by_target(pretrained).values()
    return RegimeAccuracies.mean(target for target in targets if not math.isnan(target.mean_source))
