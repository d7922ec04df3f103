"""Claim 7: the order of the sources for the target Greek, against the authors' own accuracies."""

from collections.abc import Iterator, Mapping

import pandas as pd

from fsl_tui.core.datasets.catalogue import find_entry
from fsl_tui.core.quantities import count
from fsl_tui.core.specs.choices import Arch
from fsl_tui.core.stats import rank_correlation
from fsl_tui.study.claims import paper
from fsl_tui.study.claims.evidence import Evidence
from fsl_tui.study.claims.findings import Finding
from fsl_tui.study.claims.gains import frozen
from fsl_tui.study.results.labels import data_label
from fsl_tui.study.results.levels import Value
from fsl_tui.study.results.means import accuracy, grouped

_FEWEST = 4


def accuracies(evidence: Evidence, setting_id: int | None, stand_ins: Mapping[str, str]) -> pd.DataFrame:
    """A row for each of the paper's sources that has been run, our best first."""

    def papers_name(name: str) -> str | None:
        entry = find_entry(stand_ins.get(name, name))
        return entry.name if entry else None

    targets = (str(item.key.target) for runs in evidence.budgets for item in runs.pretrained)
    rows = []
    if target := next((target for target in targets if papers_name(target) == "greek"), None):
        own = Evidence(evidence.lab, setting_id, [target]).select(frozen)
        evidence.note_machines(own)
        runs = own.ood(arch=Arch.PROTO, way=5, shot=5)
        ours = {name: accuracy(own) for name, own in grouped(runs.run, lambda item: item.key.source).items()}
        rows = [
            (data_label(source), theirs, ours[source], *paper.GREEK[theirs])
            for source in sorted(ours, key=ours.__getitem__, reverse=True)
            if (theirs := papers_name(str(source))) in paper.GREEK
        ]
    return pd.DataFrame(rows, columns=["source", "the authors' source", "ours", *paper.GREEK_TASKS])


def source_order(table: pd.DataFrame) -> Iterator[Finding]:
    for letter, task in zip("abc", paper.GREEK_TASKS, strict=True):
        claim, statement = f"7{letter}", f"Greek's sources rank as theirs do: {task}"
        if len(table) < _FEWEST or table.ours.nunique() == 1:
            yield Finding(claim, statement)
        else:
            value = Value(*rank_correlation(table.ours.tolist(), table[task].tolist()))
            covers = f"{count(len(table), 'source')}; proto 5-way 5-shot"
            yield Finding(claim, statement, "Spearman's ρ", value=value, covers=covers)
