"""The table of learners. Its differences are paired by episode."""

from collections.abc import Iterator, Mapping
from dataclasses import astuple, dataclass, replace
from itertools import chain
from statistics import fmean

import pandas as pd

from fsl_tui.core.specs.choices import REFERENCES, Arch, Regime
from fsl_tui.core.specs.runs import LearnerName
from fsl_tui.study.results.budgets import BudgetRuns
from fsl_tui.study.results.labels import FROZEN_LABEL, SELF_PT_LABEL, data_label, task_label, untrained_label
from fsl_tui.study.results.references import references, row_name
from fsl_tui.study.results.regimes import RegimeAccuracies, regimes_by_target
from fsl_tui.study.results.run_table import RunTable, Sample, over_draws, paired_differences, shared_runs

Row = dict[str, object]
ByLearner = Mapping[LearnerName, RunTable]
MEAN = "mean"  # in place of a target
PROTO = LearnerName(Arch.PROTO)
_LEARNER_GAINS = {Regime.OOD_PT: "OOD-PT over reference", Regime.ID_PT: "ID-PT over reference"}
_LEARNER_COLUMNS = [
    *("task", "pre-training", "target", "learner", "runs"),
    *("Untrained", FROZEN_LABEL, "No-PT", "mean OOD-PT", "best source", "ID-PT", SELF_PT_LABEL, "reference"),
    *(column for gain in _LEARNER_GAINS.values() for column in (gain, f"± {gain}")),
]


def difference_columns(heading: str, first: Sample, second: Sample) -> Row:
    """Return two columns: `first` minus `second` in points, and the half-width of its 95% interval."""
    if not (differences := paired_differences(first, second)):
        return {}
    mean = over_draws(differences)
    return {heading: mean.mean, f"± {heading}": mean.ci95}


@dataclass(frozen=True)
class LearnerTable:
    table: pd.DataFrame
    unmatched: list[LearnerName]  # left out of a target on which they share no run with the others
    published: dict[str, str]  # the networks, by their columns
    overlaps: dict[str, list[str]]  # by network or learner, why its training data may hold a target


def learner_table(budget: BudgetRuns) -> LearnerTable:
    """Compare all learners by accuracy, on the finished frozen runs from single sources that they share.

    ΔAcc can't compare them, since each has a separate No-PT. A task with only one learner is left out, unless
    that learner shares no task with another.
    """
    frozen = budget.pretrained.finished.where(lambda key: key.source and not key.source.is_pool, ida=False)
    tasks = frozen.by(lambda key: (key.setting.shared, key.variant)).values()
    compared = {run.key.learner for task in tasks if len(task.values("learner")) > 1 for run in task}
    rows: list[Row] = []
    unmatched: set[LearnerName] = set()
    for task in tasks:
        if len(task.values("learner")) == 1 and task[0].key.learner in compared:
            continue
        by_target, targets = in_reference_order(task).by("target"), []
        for target in sorted(by_target):
            targets.append(shared := shared_by_learners(by_target[target]))
            unmatched |= by_target[target].values("learner") - shared.keys()
            rows += _learner_rows(budget, shared, data_label(target))
        everyone = {learner for target in targets for learner in target}
        if len(targets) > 1 and (complete := [target for target in targets if target.keys() == everyone]):
            joined = {
                name: task.subset(chain(*(target[name] for target in complete))) for name in complete[0]
            }
            rows += _learner_rows(budget, joined, MEAN)

    published = budget.published.where(lambda key: key.regime in REFERENCES)
    networks = {f"{run.key.regime}@{row_name(run)}": row_name(run) for run in published}
    table = pd.DataFrame(rows, columns=[*_LEARNER_COLUMNS, *networks]).dropna(axis="columns", how="all")
    shown = {column: name for column, name in networks.items() if column in table}
    all_targets = budget.pretrained.values("target")
    overlaps: dict[str, list[str]] = {}
    names = [(run, row_name(run)) for run in published if row_name(run) in shown.values()]
    for run, name in [*names, *((run, budget.label(run.key.learner)) for run in frozen)]:
        why = run.run.training_overlap
        if why and run.key.target in all_targets and why not in overlaps.setdefault(name, []):
            overlaps[name].append(why)
    return LearnerTable(table, sorted(unmatched), shown, overlaps)


def in_reference_order(runs: RunTable) -> RunTable:
    """Sort runs by learner. The reference comes first: ProtoNet, or else the learner with the most runs.

    Among learners with equally many runs, the one most like ProtoNet comes first.
    """
    learners = runs.by("learner")

    def order(learner: LearnerName) -> tuple[object, ...]:
        unlike = [part != usual for part, usual in zip(astuple(learner), astuple(PROTO), strict=True)]
        return learner != PROTO, -len(learners[learner]), unlike, learner

    return runs.subset(chain(*(learners[learner] for learner in sorted(learners, key=order))))


def shared_by_learners(runs: RunTable) -> ByLearner:
    """Return each learner's runs that all learners have. A learner that would leave none is left out."""
    shared = shared_runs(runs.by("learner"), lambda key: replace(key, learner=PROTO))
    return {learner: runs.subset(kept) for learner, kept in shared.items()}


def _learner_rows(budget: BudgetRuns, learners: ByLearner, target: str) -> Iterator[Row]:
    """Yield a row for each learner. The first is the reference that the others are compared with."""
    reference = next(iter(learners))
    for learner, runs in learners.items():
        accuracies = RegimeAccuracies.mean(regimes_by_target(runs).values())
        row: Row = {
            "task": task_label(runs[0].key.setting),
            "pre-training": str(runs[0].key.variant),
            "target": target,
            "learner": budget.label(learner),
            "runs": len(runs),
            untrained_label(learner): accuracies.untrained,
            "No-PT": accuracies.no_pt,
            "mean OOD-PT": accuracies.mean_source,
            "best source": accuracies.best_source,
            "ID-PT": accuracies.in_domain,
            SELF_PT_LABEL: runs.where(regime=Regime.SELF_PT).accuracy(),
            **_published_columns(budget, runs),
        }
        if learner != reference:
            row["reference"] = budget.label(reference)
            for regime, accuracy in (
                (Regime.OOD_PT, accuracies.mean_source),
                (Regime.ID_PT, accuracies.in_domain),
            ):
                if pd.notna(accuracy):
                    samples = (learners[name].where(regime=regime).sample() for name in (learner, reference))
                    row |= difference_columns(_LEARNER_GAINS[regime], *samples)
        yield row


def _published_columns(budget: BudgetRuns, runs: RunTable) -> Row:
    """Return the accuracy of each published network that has these runs' head, targets and seeds."""
    columns = [references(column, budget.published) for column in runs.by("target").values()]
    return {
        f"{first.key.regime}@{name}": fmean(column[name].accuracy or 0 for column in columns)
        for name, first in columns[0].items()
        if all(name in column and column[name].complete for column in columns)
    }
