"""All learners side by side by accuracy, on the runs that they share.

ΔAcc can't compare them, since each has a No-PT of its own.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from statistics import fmean

import pandas as pd

from fsl_tui.core.specs.choices import Arch, Regime
from fsl_tui.core.specs.runs import LearnerName
from fsl_tui.storage.reading import RunState
from fsl_tui.study.results import regimes
from fsl_tui.study.results.budgets import Runs
from fsl_tui.study.results.labels import data_label, task_label
from fsl_tui.study.results.means import difference, grouped, sample
from fsl_tui.study.results.published import references, row_name
from fsl_tui.study.results.regimes import Regimes

ByLearner = Mapping[LearnerName, Sequence[RunState]]
MEAN = "mean"  # in place of a target
_PROTO = LearnerName(Arch.PROTO)
_GAINS = {Regime.OOD_PT: "OOD-PT over reference", Regime.ID_PT: "ID-PT over reference"}
_COLUMNS = [
    *("task", "pre-training", "target", "learner", "runs"),
    *("Untrained", "No-PT", "mean OOD-PT", "best source", "ID-PT", "reference"),
    *(column for gain in _GAINS.values() for column in (gain, f"± {gain}")),
]


@dataclass(frozen=True)
class LearnerTable:
    table: pd.DataFrame
    unmatched: list[LearnerName]  # left out of a target on which they share no run with the others
    published: dict[str, str]  # the networks, by their columns
    overlaps: dict[str, list[str]]  # by network, why its training data may hold a target


def learner_table(runs: Runs) -> LearnerTable:
    """Of the finished frozen runs from single sources.

    A task with only one learner is left out, unless that learner is in no task with another.
    """
    frozen = (
        i for i in runs.pretrained if i.score and not i.key.ida and i.key.source and not i.key.source.is_pool
    )
    tasks = [
        by_learner(own)
        for own in grouped(frozen, lambda item: (item.key.setting.shared, item.key.variant)).values()
    ]
    compared = {learner for task in tasks if len(task) > 1 for learner in task}
    rows: list[dict[str, object]] = []
    unmatched: set[LearnerName] = set()
    for task in tasks:
        if len(task) > 1 or not task.keys() <= compared:
            targets = grouped((item for own in task.values() for item in own), lambda item: item.key.target)
            present = [grouped(targets[target], lambda item: item.key.learner) for target in sorted(targets)]
            shared = list(map(shared_runs, present))
            unmatched.update(*(own.keys() - kept for own, kept in zip(present, shared, strict=True)))
            rows += _task_rows(runs, shared)
    names = {_heading(item.key.regime, row_name(item)): row_name(item) for item in runs.published}
    table = pd.DataFrame(rows, columns=[*_COLUMNS, *names]).dropna(axis="columns", how="all")
    published = {column: name for column, name in names.items() if column in table}
    targets_here = {item.key.target for item in runs.pretrained}
    seen = (i.run for i in runs.published if i.run.training_overlap and i.key.target in targets_here)
    overlaps = {
        name: list(dict.fromkeys(str(run.training_overlap) for run in own))
        for name, own in grouped(seen, lambda run: run.backbone).items()
        if name in published.values()
    }
    return LearnerTable(table, sorted(unmatched), published, overlaps)


def _heading(regime: Regime, name: str) -> str:
    return f"{regime}@{name}"


def _published(runs: Runs, own: Sequence[RunState]) -> dict[str, float]:
    """With the same head, for each network that has all of these runs' targets and seeds."""
    targets = grouped((item.key for item in own), lambda run: run.target).values()
    most = own[0].key.setting.test_episodes
    longer = runs.read([i.run.job_id for i in runs.published if i.score and i.score.n_episodes > most])
    found = [references(column, runs.published, longer) for column in targets]
    return {
        _heading(first.regime, name): fmean(column[name].accuracy or 0 for column in found)
        for name, first in found[0].items()
        if all(name in column and column[name].complete for column in found)
    }


def by_learner(runs: Iterable[RunState]) -> ByLearner:
    """The reference first: ProtoNet, or else of the learners with the most runs the one most like it."""

    def order(name: LearnerName) -> tuple[object, ...]:
        unlike = [ours != usual for ours, usual in zip(astuple(name), astuple(_PROTO), strict=True)]
        return name != _PROTO, -len(found[name]), unlike, name

    found = grouped(runs, lambda item: item.key.learner)
    return {name: found[name] for name in sorted(found, key=order)}


def shared_runs(learners: ByLearner) -> ByLearner:
    """Each learner's runs at the sources and seeds that all have. One that would leave none is left out."""
    places = {
        name: {replace(item.key, learner=_PROTO): item for item in own} for name, own in learners.items()
    }
    shared, kept = set(next(iter(places.values()))), []
    for name, own in places.items():
        if both := shared & own.keys():
            shared = both
            kept.append(name)
    return {name: [item for place, item in places[name].items() if place in shared] for name in kept}


def _task_rows(runs: Runs, targets: Sequence[ByLearner]) -> Iterator[dict[str, object]]:
    """Each target's rows, and then the means over the targets that every learner has."""
    everyone = {learner for target in targets for learner in target}
    for target in targets:
        yield from _rows(runs, target, data_label(next(iter(target.values()))[0].key.target))
    whole = [target for target in targets if target.keys() == everyone]
    if len(targets) > 1 and whole:
        together = {learner: [item for target in whole for item in target[learner]] for learner in whole[0]}
        yield from _rows(runs, together, MEAN)


def _rows(runs: Runs, learners: ByLearner, target: str) -> Iterator[dict[str, object]]:
    samples = {
        (learner, regime): sample((item for item in own if item.key.regime is regime), runs.read)
        for learner, own in learners.items()
        for regime in _GAINS
    }
    reference = next(iter(learners))
    for learner, own in learners.items():
        found = Regimes.mean(regimes.by_target(own, runs.by_key).values())
        row: dict[str, object] = {
            "task": task_label(own[0].key.setting),
            "pre-training": str(own[0].key.variant),
            "target": target,
            "learner": runs.label(learner),
            "runs": len(own),
            "Untrained": found.untrained,
            "No-PT": found.no_pt,
            "mean OOD-PT": found.mean_source,
            "best source": found.best_source,
            "ID-PT": found.in_domain,
            **_published(runs, own),
        }
        if learner != reference:
            row["reference"] = runs.label(reference)
            for regime, figure in ((Regime.OOD_PT, found.mean_source), (Regime.ID_PT, found.in_domain)):
                if pd.notna(figure):
                    row |= difference(_GAINS[regime], samples[learner, regime], samples[reference, regime])
        yield row
