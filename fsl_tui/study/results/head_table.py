"""The optimistic bias and OOD-PT's gains under each built-in head, with intervals over targets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from fsl_tui.core.specs.choices import CONV4, Arch, Regime
from fsl_tui.core.specs.parts import PartKind, built_in
from fsl_tui.core.specs.runs import LearnerName
from fsl_tui.storage.reading import RunState
from fsl_tui.study.results.budgets import SUPERVISED, Kind, Runs
from fsl_tui.study.results.complete_grids import Selection, select
from fsl_tui.study.results.learner_table import by_learner, shared_runs
from fsl_tui.study.results.levels import Level

ACCURACIES = ("ID-PT", "mean OOD-PT", "Untrained", "No-PT")
DIFFERENCES = ("bias", "over No-PT", "over Untrained", "bias less own")
_COLUMNS = [
    *("learner", "transductive", "targets", "sources", "seeds"),
    *(column for figure in (*ACCURACIES, *DIFFERENCES) for column in (figure, f"± {figure}")),
]
_OWN, _FROZEN = LearnerName(Arch.PROTO), Kind(SUPERVISED)


@dataclass(frozen=True)
class HeadTable:
    table: pd.DataFrame  # a row a learner
    frame: pd.DataFrame  # the first learner's runs. The others have the same
    left_out: list[LearnerName]  # these have no finished run in common with the others


def is_built_in_head(learner: LearnerName) -> bool:
    """On ProtoNet and Conv-4, whatever its settings."""
    return (learner.method, learner.backbone) == (Arch.PROTO, CONV4) and learner.head in built_in(
        PartKind.HEAD
    )


def head_table(runs: Runs) -> HeadTable:
    """Supervised and frozen, on the largest grid that every head has finished."""
    queued = [i for i in runs.pretrained if is_built_in_head(i.key.learner) and Kind.of(i.key) == _FROZEN]
    settled = by_learner(item for item in queued if runs.is_settled(item.key))
    shared = shared_runs(settled) if settled else {}
    grid = _grid(runs, next(iter(shared.values()))) if shared else []
    learners = sorted(shared, key=lambda name: (name != _OWN, name in runs.transductive, name)) * bool(grid)
    levels = {
        name: _levels(Selection([runs.by_key[replace(item.key, learner=name)] for item in grid], []).frame)
        for name in learners
    }
    frame = Selection(grid, []).frame
    others = frame[frame.regime == Regime.OOD_PT]
    sizes = {f"{noun}s": others[noun].nunique() for noun in ("target", "source", "seed")}
    rows = []
    for name, own in levels.items():
        if name != _OWN and _OWN in levels:
            own["bias less own"] = own["bias"].less(levels[_OWN]["bias"])
        row = {"learner": str(name), "transductive": int(name in runs.transductive), **sizes}
        for figure, level in own.items():
            if found := level.estimate:
                row |= {figure: found.mean, f"± {figure}": found.ci95}
        rows.append(row)
    left_out = sorted({item.key.learner for item in queued} - {*learners})
    return HeadTable(pd.DataFrame(rows, columns=_COLUMNS), frame, left_out)


def _grid(runs: Runs, pretrained: Sequence[RunState]) -> list[RunState]:
    """Where there is ID-PT, only the targets that have it, so that the figures of a row add up."""
    own = Runs(pretrained, runs.read, pretrained[0].key.learner)
    grid = select(own, [_FROZEN], in_domain=True).runs or select(own, [_FROZEN]).runs
    finished = {item.key for item in grid}
    return [item for item in grid if item.key.in_domain in finished] or grid


def _levels(frame: pd.DataFrame) -> dict[str, Level]:
    frame = frame.assign(
        untrained=frame.accuracy - frame.over_untrained, no_pt=frame.accuracy - frame.delta_acc
    )

    def level(column: str, regime: Regime = Regime.OOD_PT) -> Level:
        return Level.of(column, frame[frame.regime == regime], column, across="arch")

    in_domain, others = level("accuracy", Regime.ID_PT), level("accuracy")
    return {
        "ID-PT": in_domain,
        "mean OOD-PT": others,
        "Untrained": level("untrained"),
        "No-PT": level("no_pt"),
        "bias": in_domain.less(others),
        "over No-PT": level("delta_acc"),
        "over Untrained": level("over_untrained"),
    }
