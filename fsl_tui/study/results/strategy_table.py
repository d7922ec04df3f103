"""The strategies and their pools out of domain, with paired intervals."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pandas as pd

from fsl_tui.core.specs.runs import DataName
from fsl_tui.storage.reading import RunState
from fsl_tui.study.results import sources
from fsl_tui.study.results.budgets import Kind, Runs
from fsl_tui.study.results.labels import task_label
from fsl_tui.study.results.means import accuracy, difference, grouped, sample


def strategy_table(runs: Runs, selected: Sequence[RunState]) -> pd.DataFrame:
    """`selected` has the same frozen OOD-PT runs for each strategy. The others are set against its first."""
    tasks = grouped(selected, lambda item: f"{runs.label(item.key.learner)} {task_label(item.key.setting)}")
    table = pd.DataFrame({"task": task} | row for task, own in tasks.items() for row in _rows(runs, own))
    last = [column for column in table.columns if column.endswith(("best source", "pool", "over best"))]
    return table[[*table.columns.drop(last), *last]]  # the mean source's figures stay together


def _rows(runs: Runs, selected: Sequence[RunState]) -> Iterator[dict[str, object]]:
    untrained = [runs.by_key[key] for key in dict.fromkeys(item.key.untrained for item in selected)]
    yield {"pre-training": "none (Untrained)", "mean source": accuracy(untrained)}
    rivals = {"Untrained": sample(untrained, runs.read)}
    for number, (kind, own) in enumerate(grouped(selected, lambda item: Kind.of(item.key)).items()):
        mean, best = sample(own, runs.read), sources.best(own)
        row: dict[str, object] = {"pre-training": str(kind.variant), "mean source": accuracy(own)}
        for name, rival in rivals.items():
            row |= difference(f"over {name}", mean, rival)
        if number == 0:
            rivals[str(kind.variant)] = mean
        row["best source"] = accuracy(best)
        if pools := _pools(runs, own):
            row["pool"] = accuracy(pools)
            row |= difference("pool over best", sample(pools, runs.read), sample(best, runs.read))
        yield row


def _pools(runs: Runs, singles: Sequence[RunState]) -> list[RunState]:
    """For each target and seed, the pool of its sources. None at all unless every one is finished."""
    found = []
    for own in grouped(singles, lambda item: item.key.untrained).values():
        pool = DataName.pool(item.key.source for item in own if item.key.source)
        item = runs.by_key.get(replace(own[0].key, source=pool))
        if not (pool.is_pool and item and item.score):
            return []
        found.append(item)
    return found
