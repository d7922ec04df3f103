"""Claims 1a, 2a and 2c again, under each built-in head. The paper has only `own`, so there is no verdict."""

from dataclasses import dataclass

import pandas as pd

from fsl_tui.study.claims.evidence import Evidence, Grounds
from fsl_tui.study.results.budgets import by_budget
from fsl_tui.study.results.head_table import head_table


@dataclass(frozen=True)
class Heads:
    table: pd.DataFrame
    covers: str
    left_out: list[str]


def by_head(evidence: Evidence, setting_id: int | None) -> Heads:
    """At the budget with the most heads, then the most runs, then the larger."""
    budgets, _ = by_budget(evidence.stored, evidence.lab.accuracies, setting_id)
    runs, found = max(
        ((runs, head_table(runs)) for runs in budgets),
        key=lambda pair: (len(pair[1].table), len(pair[1].frame), pair[0].setting.budget),
    )
    evidence.note_machines(grounds := Grounds(runs, found.frame))
    return Heads(found.table, grounds.covers, list(map(str, found.left_out)))
