"""The tables of learners, of strategies and of IDA recipes. Their differences are paired by episode."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from itertools import chain
from statistics import fmean

import pandas as pd

from fsl_tui.core.specs.choices import Arch, Regime
from fsl_tui.core.specs.runs import DataName, LearnerName, RunKey
from fsl_tui.storage.db.tables import State
from fsl_tui.study.results.budgets import BudgetRuns
from fsl_tui.study.results.complete_grids import CompleteGrid
from fsl_tui.study.results.labels import data_label, task_label
from fsl_tui.study.results.pairing import over_draws, paired_differences, sample_accuracy, shared_runs
from fsl_tui.study.results.published import references, row_name
from fsl_tui.study.results.regimes import RegimeAccuracies, best_sources, regimes_by_target
from fsl_tui.study.results.run_table import RunTable, Sample, grouped

Row = dict[str, object]
ByLearner = Mapping[LearnerName, RunTable]
MEAN = "mean"  # in place of a target
PROTO = LearnerName(Arch.PROTO)
_LEARNER_GAINS = {Regime.OOD_PT: "OOD-PT over reference", Regime.ID_PT: "ID-PT over reference"}
_LEARNER_COLUMNS = [
    *("task", "pre-training", "target", "learner", "runs"),
    *("Untrained", "No-PT", "mean OOD-PT", "best source", "ID-PT", "reference"),
    *(column for gain in _LEARNER_GAINS.values() for column in (gain, f"± {gain}")),
]


def _difference(heading: str, first: Sample, second: Sample) -> Row:
    """Return two columns: `first` minus `second` in points, and the half-width of its 95% interval."""
    if not (differences := paired_differences(first, second)):
        return {}
    mean = over_draws(differences)
    return {heading: mean.mean, f"± {heading}": mean.ci95}


def _task_heading(budget: BudgetRuns, key: RunKey) -> str:
    return f"{budget.label(key.learner)} {task_label(key.setting)}"


@dataclass(frozen=True)
class LearnerTable:
    table: pd.DataFrame
    unmatched: list[LearnerName]  # left out of a target on which they share no run with the others
    published: dict[str, str]  # the networks, by their columns
    overlaps: dict[str, list[str]]  # by network, why its training data may hold a target


def learner_table(budget: BudgetRuns) -> LearnerTable:
    """Compare all learners by accuracy, on the finished frozen runs from single sources that they share.

    ΔAcc can't compare them, since each has a separate No-PT. A task with only one learner is left out, unless
    that learner shares no task with another.
    """
    frozen = budget.pretrained.finished.where(lambda key: key.source and not key.source.is_pool, ida=False)
    tasks = [
        (task, task.values("learner")) for task in frozen.by(lambda k: (k.setting.shared, k.variant)).values()
    ]
    compared = {learner for _, learners in tasks if len(learners) > 1 for learner in learners}
    rows: list[Row] = []
    unmatched: set[LearnerName] = set()
    for task, learners in tasks:
        if len(learners) == 1 and learners <= compared:
            continue
        by_target, targets = in_reference_order(task).by("target"), []
        for target in sorted(by_target):
            targets.append(shared := shared_by_learners(by_target[target]))
            unmatched |= by_target[target].values("learner") - shared.keys()
            rows += _learner_rows(budget, shared, data_label(target))
        rows += _mean_learner_rows(budget, targets)

    networks = {f"{run.key.regime}@{row_name(run)}": row_name(run) for run in budget.published}
    table = pd.DataFrame(rows, columns=[*_LEARNER_COLUMNS, *networks]).dropna(axis="columns", how="all")
    shown = {column: name for column, name in networks.items() if column in table}
    overlaps = {name: why for name, why in _training_overlaps(budget).items() if name in shown.values()}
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


def _mean_learner_rows(budget: BudgetRuns, targets: Sequence[ByLearner]) -> Iterator[Row]:
    """Yield the means over the targets that every learner has."""
    learners = {learner for target in targets for learner in target}
    complete = [target for target in targets if target.keys() == learners]
    if len(targets) > 1 and complete:
        joined = {
            name: budget.runs.subset(chain(*(target[name] for target in complete))) for name in complete[0]
        }
        yield from _learner_rows(budget, joined, MEAN)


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
            "Untrained": accuracies.untrained,
            "No-PT": accuracies.no_pt,
            "mean OOD-PT": accuracies.mean_source,
            "best source": accuracies.best_source,
            "ID-PT": accuracies.in_domain,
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
                    row |= _difference(_LEARNER_GAINS[regime], *samples)
        yield row


def _published_columns(budget: BudgetRuns, runs: RunTable) -> Row:
    """Return the accuracy of each published network that has these runs' head, targets and seeds."""
    columns = [references(column, budget.published) for column in runs.by("target").values()]
    return {
        f"{first.regime}@{name}": fmean(column[name].accuracy or 0 for column in columns)
        for name, first in columns[0].items()
        if all(name in column and column[name].complete for column in columns)
    }


def _training_overlaps(budget: BudgetRuns) -> dict[str, list[str]]:
    """Return, by network, the sentences on why its training data may hold one of the budget's targets."""
    targets = budget.pretrained.values("target")
    rows = (run.run for run in budget.published if run.run.training_overlap and run.key.target in targets)
    return {
        network: list(dict.fromkeys(str(row.training_overlap) for row in overlapping))
        for network, overlapping in grouped(rows, lambda row: row.backbone).items()
    }


def strategy_table(grid: CompleteGrid) -> pd.DataFrame:
    """Compare the strategies of a grid of frozen OOD-PT runs with Untrained and with its first strategy."""
    tasks = grid.runs.by(lambda key: _task_heading(grid.budget, key))
    table = pd.DataFrame({"task": task} | row for task, runs in tasks.items() for row in _strategy_rows(runs))
    last = [column for column in table.columns if column.endswith(("best source", "pool", "over best"))]
    return table[[*table.columns.drop(last), *last]]  # the mean source's figures stay together


def _strategy_rows(task: RunTable) -> Iterator[Row]:
    untrained = task.related(lambda key: key.untrained)
    yield {"pre-training": "none (Untrained)", "mean source": untrained.accuracy()}
    baselines = {"Untrained": untrained.sample()}
    for number, (strategy, runs) in enumerate(task.by("strategy").items()):
        sample, best = runs.sample(), best_sources(runs)
        row: Row = {"pre-training": strategy, "mean source": runs.accuracy()}
        for name, baseline in baselines.items():
            row |= _difference(f"over {name}", sample, baseline)
        if number == 0:
            baselines[strategy] = sample
        row["best source"] = best.accuracy()
        if pools := _pools(runs):
            row["pool"] = pools.accuracy()
            row |= _difference("pool over best", pools.sample(), best.sample())
        yield row


def _pools(singles: RunTable) -> RunTable | None:
    """Select the pool of each target's and seed's sources. Return None unless all of them are finished."""
    pools = []
    for column in singles.by(lambda key: key.untrained).values():
        source = DataName.pool(run.key.source for run in column if run.key.source)
        pool = singles.find(replace(column[0].key, source=source))
        if not (source.is_pool and pool and pool.score):
            return None
        pools.append(pool)
    return singles.subset(pools)


@dataclass(frozen=True)
class IdaTable:
    table: pd.DataFrame
    seeds: int
    unfinished: int  # groups of rows that were left out


def ida_table(budget: BudgetRuns) -> IdaTable:
    """Compare each learner's adapted runs with the same weights frozen and with No-PT, for each recipe."""

    def headings(key: RunKey) -> tuple[str, str, str]:
        regime = "ID-PT" if key.regime is Regime.ID_PT else "OOD-PT"
        weights = "pools" if key.source and key.source.is_pool else regime
        return _task_heading(budget, key), f"{key.variant}, {weights}", str(key.recipe)

    adapted = budget.runs.subset(
        run for run in budget.runs if run.key.ida and run.state is not State.INFEASIBLE
    )
    rows, unfinished = [], 0
    for (task, weights, recipe), runs in adapted.by(headings).items():
        if not all(budget.is_settled(run.key) for run in runs):
            unfinished += 1
            continue
        targets = [(data_label(target), column) for target, column in sorted(runs.by("target").items())]
        rows += [
            {"task": task, "weights": weights, "recipe": recipe, "target": target} | _ida_figures(column)
            for target, column in [*targets, (MEAN, runs)]
        ]
    return IdaTable(pd.DataFrame(rows), len(adapted.values("seed")), unfinished)


def _ida_figures(runs: RunTable) -> Row:
    """Return a row's figures on the adapted episodes, where No-PT is measured and needs no estimate."""
    episodes = runs[0].key.setting.adapt_episodes
    adapted = runs.sample(episodes)
    frozen = runs.related(lambda key: key.frozen).sample(episodes)
    no_pt = runs.related(lambda key: key.no_pt).sample(episodes)
    return {
        "runs": len(runs),
        "No-PT": sample_accuracy(no_pt),
        "frozen": sample_accuracy(frozen),
        "with IDA": sample_accuracy(adapted),
        **_difference("ΔAcc", adapted, no_pt),
        **_difference("IDA gain", adapted, frozen),
    }
