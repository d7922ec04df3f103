"""Store runs and outcomes, with the gains that they complete. Either side of a gain may finish first.

In the view `gains`, each gain has a `_ci95` column, and is NULL until both of its sides are finished.

- `delta_acc`: ΔAcc, the gain over No-PT (Eq. 11), on `n_paired` episodes.
- `refined_delta_acc`: the same gain as the heatmap has it, over No-PT's `refined_accuracy` in the view
  `results`. Where that is NULL, or No-PT has all of the run's episodes, it equals `delta_acc`.
- `delta_acc_untrained`: the gain over Untrained.
- `no_pt_offset`: No-PT's own gain over Untrained, on `n_no_pt` episodes.
- `ida_gain`: an adapted run's gain over the same weights frozen (Eq. 12).
- `optimistic_bias`: of an OOD-PT run, ID-PT's gain over it (Eq. 6).
"""

from collections.abc import Iterable, Mapping, Sequence

from sqlalchemy import ColumnElement, func, insert, tuple_
from sqlmodel import Session, col, select

from fsl_tui.core.specs.choices import Regime
from fsl_tui.core.specs.outcomes import Outcome
from fsl_tui.core.specs.runs import RunKey
from fsl_tui.core.statistics import Accuracies, Estimate, delta_acc, ida_gain, optimistic_bias, paired_gain
from fsl_tui.storage.db import datasets, outcomes, reading, runs
from fsl_tui.storage.db.reading import Grid
from fsl_tui.storage.db.runs import NewRun, run_key, setting_of
from fsl_tui.storage.db.tables import Comparison, Detail, Run, Score, SettingRow, among

# Runs that agree in these columns have the same test episodes and initial weights. Gains stay within a group.
_GROUP = [col(column) for column in (Run.setting_id, Run.arch, Run.target, Run.target_hash, Run.seed)]


def add_runs(session: Session, new: Sequence[NewRun], job_ids: Mapping[str, int]) -> list[Grid]:
    """Add the runs that are missing, and return the grids that show all of them."""
    last = session.scalar(select(func.max(Run.id))) or 0
    setting_ids = runs.add(session, new, job_ids)
    datasets.record_splits(session.connection(), last)
    _store_gains(session, col(Run.id) > last)  # a new run's job may be done already
    newest = {grid.family: grid for grid in reversed(reading.grids(session))}
    grids = (Grid.of(row.run, setting_ids[row.setting]) for row in new if row.source)
    return list(dict.fromkeys(newest[grid.family] for grid in grids))


def store_outcome(session: Session, job_id: int, outcome: Outcome) -> None:
    outcomes.store_outcome(session, job_id, outcome)
    if outcome.scores:
        _store_gains(session, col(Run.job_id) == job_id)


def refresh(session: Session, run_ids: Iterable[int]) -> None:
    """Compute the gains of these runs' groups again, after runs have been added or removed."""
    _store_gains(session, among(Run.id, run_ids))


def runs_beside(session: Session, changed: ColumnElement[bool]) -> Sequence[int]:
    """Return the ids of the runs whose gains may depend on the runs in `changed`."""
    groups = select(Run).with_only_columns(*_GROUP).where(changed)
    return session.exec(select(Run.id).where(tuple_(*_GROUP).in_(groups))).all()


def _store_gains(session: Session, changed: ColumnElement[bool]) -> None:
    """Compute and store all gains in each group that has a finished run in `changed`."""
    finished = (
        select(Run, Detail.accuracies, Score)
        .join(Detail, col(Detail.job_id) == Run.job_id)
        .join(Score, col(Score.job_id) == Run.job_id)
    )
    for group in session.execute(finished.with_only_columns(*_GROUP).where(changed).distinct()).all():
        setting = setting_of(session.get_one(SettingRow, group.setting_id))
        query = finished.where(*(column == value for column, value in zip(_GROUP, group, strict=True)))
        members = [
            (run.id, run_key(run, setting), packed, score) for run, packed, score in session.exec(query)
        ]
        by_key = {key: outcomes.unpack(packed) for _, key, packed, _ in members}
        refined = {key: score.refined for _, key, _, score in members}
        rows = [
            {"run_id": run_id} | _gains(key, by_key, refined.get(key.no_pt))
            for run_id, key, *_ in members
            if key.source
        ]
        if rows:
            session.connection().execute(insert(Comparison).prefix_with("OR REPLACE"), rows)


def _gains(
    key: RunKey, finished: Mapping[RunKey, Accuracies], refined_no_pt: Estimate | None
) -> dict[str, float | None]:
    """Return a pre-trained run's gains as columns. A gain is None while its other side is unfinished."""
    accuracies, untrained, no_pt = finished[key], finished.get(key.untrained), finished.get(key.no_pt)
    delta = refined = over_untrained = offset = ida = bias = None
    if untrained is not None:
        over_untrained = paired_gain(accuracies, untrained)
    if untrained is not None and no_pt is not None:
        delta, offset = delta_acc(accuracies, no_pt, untrained), paired_gain(no_pt, untrained)
        refined = delta_acc(accuracies, no_pt, untrained, refined_no_pt)
    if key.ida and key.frozen in finished:
        ida = ida_gain(accuracies, finished[key.frozen])
    if key.regime is Regime.OOD_PT and key.in_domain in finished:
        bias = optimistic_bias(finished[key.in_domain], [accuracies])
    return {
        **_columns("delta_acc", delta, count="n_paired"),
        **_columns("refined_delta_acc", refined),
        **_columns("delta_acc_untrained", over_untrained, count="n_untrained"),
        **_columns("no_pt_offset", offset, count="n_no_pt"),
        **_columns("ida_gain", ida),
        **_columns("optimistic_bias", bias),
    }


def _columns(name: str, estimate: Estimate | None, count: str | None = None) -> dict[str, float | None]:
    mean, ci95, n = (estimate.mean, estimate.ci95, estimate.n) if estimate else (None, None, None)
    return {name: mean, f"{name}_ci95": ci95} | ({count: n} if count else {})
