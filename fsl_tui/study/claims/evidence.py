"""The runs that a claim is tested on: its largest complete grid, at whichever one budget has it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import pandas as pd

from fsl_tui.core.errors import InputError
from fsl_tui.core.quantities import count
from fsl_tui.storage.reading import Machine
from fsl_tui.study.claims.findings import POSITIVE, Finding, Range
from fsl_tui.study.display.display import budget_words
from fsl_tui.study.lab import Lab
from fsl_tui.study.results import complete_grids, mixing
from fsl_tui.study.results.budgets import Kind, Runs, by_budget
from fsl_tui.study.results.levels import Level


@dataclass(frozen=True)
class Grounds:
    runs: Runs
    frame: pd.DataFrame  # a row a run

    def ood(self, **having: object) -> pd.DataFrame:
        return self._where(regime="ood_pt", **having)

    def in_domain(self, **having: object) -> pd.DataFrame:
        return self._where(regime="id_pt", **having)

    def values(self, field: str) -> list[object]:
        """Those that the out-of-domain runs have."""
        return sorted(set(self.ood()[field].tolist()))

    def _where(self, **having: object) -> pd.DataFrame:
        frame = self.frame
        for field, wanted in having.items():
            frame = frame.loc[[value == wanted for value in frame[field]]]
        return frame

    @property
    def covers(self) -> str:
        archs, ways, shots = ("/".join(map(str, self.values(field))) for field in ("arch", "way", "shot"))
        sizes = [count(len(self.values(noun)), noun) for noun in ("target", "source", "seed")]
        return f"{', '.join(sizes)}; {archs} {ways}-way {shots}-shot; {budget_words(self.runs.setting)}"

    def finding(
        self, claim: str, statement: str, level: Level, levels: Sequence[Level], claimed: Range = POSITIVE
    ) -> Finding:
        return Finding.of(claim, statement, level, self.covers, levels, claimed)


class Evidence:
    def __init__(self, lab: Lab, setting_id: int | None = None, targets: Collection[str] = ()) -> None:
        """Of the paper's networks. With `setting_id`, only of its budget."""
        self.stored = stored = lab.runs()
        papers = [item for item in stored if item.key.learner.is_papers]
        if stored and not papers:
            raise InputError(
                "The claims are about the paper's networks, and none of them has been run. "
                "Enqueue a study with --arch proto, --head own and no --backbone."
            )
        self.lab, (self.budgets, _) = lab, by_budget(papers, lab.accuracies, setting_id, targets)
        self.run_ids: set[int] = set()  # of all that have been selected
        self.machines: set[Machine] = set()  # of those and their baselines

    def select(
        self, kinds: Callable[[Runs], Sequence[Kind]], in_domain: bool = False, across: str | None = None
    ) -> Grounds:
        """The most values of the field `across` come first, then the most runs, then the larger budget."""

        def size(grounds: Grounds) -> tuple[float, ...]:
            compared = len(grounds.values(across)) if across else 0
            return compared, len(grounds.frame), *grounds.runs.setting.budget

        fields = [across] if across else []
        best = max(
            (Grounds(r, complete_grids.select(r, kinds(r), in_domain, fields).frame) for r in self.budgets),
            key=size,
        )
        self.run_ids.update(item.run.id for item in best.frame.run)
        self.note_machines(best)
        return best

    def note_machines(self, grounds: Grounds) -> None:
        self.machines |= mixing.machines_of(grounds.runs.with_baselines(grounds.frame.run))
