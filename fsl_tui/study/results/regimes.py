"""A target's accuracy in each regime."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass
from statistics import fmean

from fsl_tui.core.specs.choices import Regime
from fsl_tui.core.specs.runs import DataName, RunKey
from fsl_tui.core.stats import Estimate
from fsl_tui.storage.reading import RunState
from fsl_tui.study.results import sources
from fsl_tui.study.results.means import accuracy, average, grouped, half_width, own_accuracy, percent


def no_pt_accuracy(beside: RunState, runs: Mapping[RunKey, RunState]) -> Estimate | None:
    """In percent, on the episodes of a pre-trained run, so that the two differ by that run's ΔAcc.

    Where No-PT ran on fewer episodes, it is estimated as Untrained's accuracy plus No-PT's offset.
    """
    no_pt, untrained = (
        run.score if (run := runs.get(k)) else None for k in (beside.key.no_pt, beside.key.untrained)
    )
    if not (no_pt and beside.score):
        return None
    if beside.score.n_episodes <= no_pt.n_episodes:
        return percent(no_pt)
    if not (untrained and (gains := beside.comparison)) or gains.no_pt_offset is None:
        return None
    floor, width = percent(untrained), gains.no_pt_offset_ci95
    ci95 = None if floor.ci95 is None or width is None else math.hypot(floor.ci95, width)
    return Estimate(floor.mean + gains.no_pt_offset, ci95, no_pt.n_episodes)


def as_accuracy(estimated: float) -> float:
    """Bound a target's estimate of No-PT, which chance can carry past 100%. NaN stays NaN."""
    return min(max(estimated, 0.0), 100.0)


@dataclass(frozen=True)
class Regimes:
    """Accuracies in percent, and NaN for those that lack runs."""

    untrained: float
    no_pt: float
    worst_source: float
    mean_source: float
    best_source: float
    in_domain: float

    @classmethod
    def of(cls, pretrained: Sequence[RunState], runs: Mapping[RunKey, RunState]) -> "Regimes":
        """Of one target's finished runs. `runs` has their baselines."""
        others = [item for item in pretrained if sources.is_single_other(item.key)]
        untrained = {item.key: runs[item.key.untrained].score for item in others or pretrained}
        no_pt = {item.key: no_pt_accuracy(item, runs) for item in others or pretrained}
        return cls(
            untrained=average(
                {run: percent(own).mean if own else math.nan for run, own in untrained.items()}
            ),
            no_pt=as_accuracy(average({run: own.mean if own else math.nan for run, own in no_pt.items()})),
            worst_source=accuracy(sources.worst(others)),
            mean_source=accuracy(others),
            best_source=accuracy(sources.best(others)),
            in_domain=accuracy(item for item in pretrained if item.key.regime is Regime.ID_PT),
        )

    @classmethod
    def mean(cls, targets: Iterable["Regimes"]) -> "Regimes":
        """A figure that one of the targets lacks has no mean."""
        return cls(*map(fmean, zip(*map(astuple, targets), strict=True)))


def by_target(pretrained: Iterable[RunState], runs: Mapping[RunKey, RunState]) -> dict[DataName, Regimes]:
    targets = grouped(pretrained, lambda item: item.key.target)
    return {target: Regimes.of(targets[target], runs) for target in sorted(targets)}


def over_targets(pretrained: Iterable[RunState], runs: Mapping[RunKey, RunState]) -> Regimes:
    """The mean over the targets that have another source, of which there must be one."""
    return Regimes.mean(
        own for own in by_target(pretrained, runs).values() if not math.isnan(own.mean_source)
    )


def half_widths(pretrained: Sequence[RunState], runs: Mapping[RunKey, RunState]) -> dict[Regime, float]:
    """Of the 95% intervals of the figures of `over_targets`."""
    others = [item for item in pretrained if sources.is_single_other(item.key)]
    targets = {item.key.target for item in others}
    in_domain = [i for i in pretrained if i.key.regime is Regime.ID_PT and i.key.target in targets]
    return {
        Regime.NO_PT: half_width(others, lambda item: no_pt_accuracy(item, runs)),
        Regime.ID_PT: half_width(in_domain, own_accuracy),
        Regime.OOD_PT: half_width(others, own_accuracy),
    }
