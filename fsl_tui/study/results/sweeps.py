"""Rank the values of `--set` on validation classes. Test accuracy has no effect on the order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from statistics import fmean

from fsl_tui.core.specs.choices import Regime
from fsl_tui.core.specs.runs import RunKey, split_tuning
from fsl_tui.storage.db.reading import Machine, RunState
from fsl_tui.study.results.notes import machines_of
from fsl_tui.study.results.pairing import shared_runs
from fsl_tui.study.results.run_table import grouped


@dataclass(frozen=True)
class SweepRow:
    tuning: str  # empty for the defaults
    validation: float  # percent
    test: float


@dataclass(frozen=True)
class Sweep:
    """The tunings of one learner on one target, over the sources and seeds that all of them have finished."""

    setting_id: int
    run: RunKey  # one of the runs, without its tuning
    regime: Regime
    runs: int  # of each tuning
    ranking: list[SweepRow]  # the best first
    machines: frozenset[Machine]


def sweeps(runs: Sequence[RunState], validation: Mapping[int, float]) -> list[Sweep]:
    """Return the sweeps among these runs. `validation` has each finished validation job's accuracy, by id."""
    scored = [run for run in runs if run.score and run.run.validation_job_id in validation]
    groups = grouped(scored, lambda run: (run.key.regime, replace(_untuned(run.key), seed=0, source=None)))
    return [sweep for group in groups.values() if (sweep := _sweep(group, validation))]


def _sweep(runs: Sequence[RunState], validation: Mapping[int, float]) -> Sweep | None:
    tunings = grouped(runs, _tuning)
    shared = shared_runs(tunings, _untuned)
    if len(tunings) < 2 or len(shared) < len(tunings):
        return None
    rows = (
        SweepRow(
            tuning,
            validation=100 * fmean(validation[run.run.validation_job_id or 0] for run in kept),
            test=100 * fmean(run.score.accuracy for run in kept if run.score),
        )
        for tuning, kept in shared.items()
    )
    first = runs[0]
    return Sweep(
        setting_id=first.run.setting_id,
        run=_untuned(first.key),
        regime=first.key.regime,
        runs=len(shared[_tuning(first)]),
        ranking=sorted(rows, key=lambda row: (-row.validation, row.tuning)),
        machines=machines_of(chain(*shared.values())),
    )


def _tuning(run: RunState) -> str:
    return ",".join(filter(None, [run.key.learner.tuning, split_tuning(run.key.recipe or "")[1]]))


def _untuned(key: RunKey) -> RunKey:
    recipe = key.recipe and split_tuning(key.recipe)[0]
    return replace(key, learner=replace(key.learner, tuning=""), recipe=recipe)
