"""What each recipe of IDA gains, for every learner, with paired intervals."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from fsl_tui.core.specs.choices import Regime
from fsl_tui.storage.reading import RunState
from fsl_tui.storage.tables import State
from fsl_tui.study.results.budgets import Runs
from fsl_tui.study.results.labels import data_label, task_label
from fsl_tui.study.results.means import difference, grouped, sample, sample_accuracy


@dataclass(frozen=True)
class IdaTable:
    table: pd.DataFrame
    seeds: int
    unfinished: int  # groups of rows that were left out


def ida_table(runs: Runs) -> IdaTable:
    def heading(item: RunState) -> tuple[str, str, str]:
        run = item.key
        regime = "ID-PT" if run.regime is Regime.ID_PT else "OOD-PT"
        weights = "pools" if run.source and run.source.is_pool else regime
        return (
            f"{runs.label(run.learner)} {task_label(run.setting)}",
            f"{run.variant}, {weights}",
            str(run.recipe),
        )

    adapted = [item for item in runs.pretrained if item.key.ida and item.state is not State.INFEASIBLE]
    rows, unfinished = [], 0
    for (task, weights, recipe), own in grouped(adapted, heading).items():
        if not all(runs.is_settled(item.key) for item in own):
            unfinished += 1
            continue
        targets = grouped(own, lambda item: item.key.target)
        for label, part in (
            *((data_label(target), targets[target]) for target in sorted(targets)),
            ("mean", own),
        ):
            rows.append(
                {"task": task, "weights": weights, "recipe": recipe, "target": label} | _figures(runs, part)
            )
    return IdaTable(pd.DataFrame(rows), len({item.key.seed for item in adapted}), unfinished)


def _figures(runs: Runs, own: Sequence[RunState]) -> dict[str, object]:
    """All on the adapted episodes, where No-PT's accuracy is measured and needs no estimate."""
    adapted, frozen, no_pt = (
        sample((runs.by_key[key] for key in keys), runs.read, runs.setting.adapt_episodes)
        for keys in zip(*((item.key, item.key.frozen, item.key.no_pt) for item in own), strict=True)
    )
    figures = {"No-PT": no_pt, "frozen": frozen, "with IDA": adapted}
    return {
        "runs": len(own),
        **{name: sample_accuracy(found) for name, found in figures.items()},
        **difference("ΔAcc", adapted, no_pt),
        **difference("IDA gain", adapted, frozen),
    }
