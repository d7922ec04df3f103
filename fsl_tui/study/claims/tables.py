"""Test every claim, and put the findings into tables."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import astuple, dataclass
from pathlib import Path

import pandas as pd

from fsl_tui.core.datasets.importing import Progress, unwatched
from fsl_tui.storage.files import OutputKind
from fsl_tui.storage.folders import check_folder, together
from fsl_tui.storage.reading import Machine
from fsl_tui.study.claims import gains, greek, heads, paper, regimes, selection
from fsl_tui.study.claims.evidence import Evidence
from fsl_tui.study.claims.findings import Finding
from fsl_tui.study.lab import Lab
from fsl_tui.study.results.levels import Value
from fsl_tui.tables.report_table import to_csv

VERDICTS = "claims"
_FIRST_COLUMNS = {  # by which the file of each table is recognised
    f"{VERDICTS}.csv": "claim,statement,measure,paper,ours,",
    "claims-levels.csv": "claim,level,paper,ours,",
    "claims-targets.csv": "claim,target,ours",
    "claims-regimes.csv": "target,raw pixels,Untrained,",
    "claims-heads.csv": "learner,transductive,targets,",
    "claims-greek.csv": "source,the authors' source,ours,",
    "claims-runs.csv": "target,source,strategy,clusters,arch,",
}
# What each claim needs of a grid of targets and sources. The options are those of `enqueue`.
_NEEDS = {
    ("1a",): "each target among the sources",
    ("1b",): f"each target among the sources, and targets in and out of the domain '{paper.NATURAL}'",
    ("2a", "2c", "2d"): "supervised runs from other sources, on targets that are still in the workspace",
    ("2b", "4a"): "--ida, with each target among the sources",
    ("3a", "3b"): "--arch proto --arch matching --arch relation",
    ("3c",): "--way 5 --way 20, with 20 test classes a target and 20 training classes a source",
    ("4b", "4c"): "--ida --shot 1 --shot 10, with each target among the sources",
    ("5a", "5b"): "--strategy supervised --strategy uiaug --strategy uckm",
    ("5c",): "--strategy uckm --clusters 5 --clusters 20, or more values",
    ("6a", "6b", "6c", "6d", "6e"): "five datasets as targets and sources, and then `fsl-tui calibrate`",
    ("7a", "7b", "7c"): "the target greek, and four of the paper's datasets (or --stand-in) as sources",
}
_RUNS = """
    SELECT target, source, strategy, clusters, arch, n_way, k_shot, seed, ida,
        pretrain_episodes, test_episodes, adapt_episodes, adapt_steps,
        accuracy, delta_acc, delta_acc_ci95, delta_acc_untrained, ida_gain
    FROM gains WHERE run_id IN (SELECT value FROM json_each(?))
    ORDER BY 10, 11, 12, 13, ida, arch, n_way, k_shot, strategy, clusters_asked, target, source, seed"""


@dataclass(frozen=True)
class Tested:
    findings: list[Finding]
    tables: dict[str, pd.DataFrame]  # by the name of its file
    heads: heads.Heads
    machines: set[Machine]

    def coverage(self) -> Iterator[tuple[list[str], str]]:
        """The claims that were run, by what they rest on."""
        for covers in dict.fromkeys(finding.covers for finding in self.findings if finding.value):
            yield [finding.claim for finding in self.findings if finding.covers == covers], covers

    def needs(self) -> Iterator[tuple[list[str], str]]:
        """The claims that weren't run, by what they lack."""
        lacking = {finding.claim for finding in self.findings if finding.value is None}
        for claims, need in _NEEDS.items():
            if own := [claim for claim in claims if claim in lacking]:
                yield own, need


def tested(
    lab: Lab, setting_id: int | None, stand_ins: Mapping[str, str], progress: Progress = unwatched
) -> Tested:
    """`stand_ins` has, by the name of a dataset here, the name of the paper's that it stands for."""
    evidence = Evidence(lab, setting_id)
    frozen = gains.main_grid(evidence)
    pixels, order = (
        regimes.raw_pixels(lab, frozen, progress),
        greek.accuracies(evidence, setting_id, stand_ins),
    )
    findings = [
        *gains.in_domain_bias(evidence),
        *gains.over_baselines(evidence, pixels),
        *gains.networks_and_ways(evidence),
        *gains.adaptation(evidence),
        *gains.label_free(evidence),
        *selection.source_selection(evidence),
        *greek.source_order(order),
    ]
    by_target = [(f.claim, target, value) for f in findings for target, value in f.by_target.items()]
    by_head = heads.by_head(evidence, setting_id)
    return Tested(
        findings,
        {
            VERDICTS: _verdicts(findings),
            "claims-levels": _levels(findings),
            "claims-targets": pd.DataFrame(by_target, columns=["claim", "target", "ours"]),
            "claims-regimes": regimes.accuracies(frozen, pixels),
            "claims-heads": by_head.table,
            "claims-greek": order,
            "claims-runs": lab.sql(_RUNS, [json.dumps(sorted(evidence.run_ids))]),
        },
        by_head,
        evidence.machines,
    )


def _figures(paper: float | None, value: Value | None) -> dict[str, float | None]:
    ours, low, high = astuple(value) if value else (None, None, None)
    return {"paper": paper, "ours": ours, "low": low, "high": high}


def _verdicts(findings: list[Finding]) -> pd.DataFrame:
    rows = (
        {"claim": f.claim, "statement": f.statement, "measure": f.measure, **_figures(f.paper, f.value)}
        | {"verdict": f.verdict, "agreeing": f.agreeing, "targets": len(f.by_target) or None}
        | {"seed_sd": f.seed_sd, "covers": f.covers}
        for f in findings
    )
    return pd.DataFrame(rows).astype({"agreeing": "Int64", "targets": "Int64"})


def _levels(findings: list[Finding]) -> pd.DataFrame:
    rows = [
        {"claim": f.claim, "level": level.name, **_figures(level.paper, level.value)}
        for f in findings
        for level in f.levels
        if level.value
    ]
    return pd.DataFrame(rows, columns=["claim", "level", *_figures(None, None)])


def _is_table(path: Path) -> bool:
    start = f"\ufeff{_FIRST_COLUMNS[path.name]}".encode()
    with path.open("rb") as file:
        return file.read(len(start)) == start


_TABLE_FILE = OutputKind("a table that `claims` wrote", _is_table)


def check_destination(folder: Path) -> None:
    """Refuse now what `write` would refuse after the claims are tested."""
    check_folder(folder, _TABLE_FILE, _FIRST_COLUMNS)


def write(tables: Mapping[str, pd.DataFrame], folder: Path) -> None:
    with together(folder, _TABLE_FILE) as staged:
        for name, table in tables.items():
            (staged / f"{name}.csv").write_bytes(to_csv(table).encode())
