"""Rank the values of `--set` on validation classes. Test accuracy has no part in the order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from fsl_tui.core.specs.choices import Regime
from fsl_tui.core.specs.runs import RunKey, split_tuning
from fsl_tui.storage.reading import Machine, RunState
from fsl_tui.study.results import mixing
from fsl_tui.study.results.means import grouped


@dataclass(frozen=True)
class Entrant:
    tuning: str  # empty for the defaults
    validation: float  # percent
    test: float


@dataclass(frozen=True)
class Sweep:
    """The tunings of one learner on one target, over the sources and seeds that all of them have finished."""

    setting_id: int
    run: RunKey  # one of them, without its tuning
    regime: Regime
    runs: int  # of each entrant
    ranking: list[Entrant]  # the best first
    machines: frozenset[Machine]


def sweeps(runs: Sequence[RunState], validation: Mapping[int, float]) -> list[Sweep]:
    """`validation` has the accuracy of each finished validation job, by its id."""
    scored = [own for own in runs if own.score and own.run.validation_job_id in validation]
    groups = grouped(scored, lambda own: (own.key.regime, replace(_untuned(own.key), seed=0, source=None)))
    return [found for own in groups.values() if (found := _sweep(own, validation))]


def _sweep(runs: Sequence[RunState], validation: Mapping[int, float]) -> Sweep | None:
    by_tuning = grouped(runs, _tuning)
    shared = set.intersection(*({_untuned(run.key) for run in own} for own in by_tuning.values()))
    if len(by_tuning) < 2 or not shared:
        return None
    entrants = []
    for tuning, own in by_tuning.items():
        kept = [run for run in own if _untuned(run.key) in shared]
        on_validation = fmean(validation[run.run.validation_job_id or 0] for run in kept)
        entrants.append(
            Entrant(tuning, 100 * on_validation, 100 * fmean(r.score.accuracy for r in kept if r.score))
        )
    machines = mixing.machines_of(run for run in runs if _untuned(run.key) in shared)
    ranking = sorted(entrants, key=lambda entrant: (-entrant.validation, entrant.tuning))
    return Sweep(
        runs[0].run.setting_id, _untuned(runs[0].key), runs[0].key.regime, len(shared), ranking, machines
    )


def _tuning(run: RunState) -> str:
    return ",".join(filter(None, [run.key.learner.tuning, split_tuning(run.key.recipe or "")[1]]))


def _untuned(run: RunKey) -> RunKey:
    return replace(
        run, learner=replace(run.learner, tuning=""), recipe=run.recipe and split_tuning(run.recipe)[0]
    )
