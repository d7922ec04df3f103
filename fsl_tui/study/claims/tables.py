"""Test every claim, and put the results into tables."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import astuple, dataclass
from pathlib import Path

import pandas as pd

from fsl_tui.core.feedback import Progress, unwatched
from fsl_tui.storage.db.reading import Machine
from fsl_tui.storage.files import OutputKind, check_folder, output_folder
from fsl_tui.study.claims import accuracies, gains, paper, sources
from fsl_tui.study.claims.evidence import Evidence
from fsl_tui.study.claims.verdicts import ClaimResult, Interval
from fsl_tui.study.lab import Lab
from fsl_tui.tables import writers
from fsl_tui.tables.table import Table

VERDICTS = "claims"
_FIRST_COLUMNS = {  # a file is recognised as ours by these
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
class TestedClaims:
    results: list[ClaimResult]
    tables: dict[str, pd.DataFrame]  # by their file names
    heads: accuracies.HeadTable
    machines: set[Machine]

    def coverage(self) -> Iterator[tuple[list[str], str]]:
        """Yield groups of tested claims, each with a description of the runs that it was tested on."""
        for covers in dict.fromkeys(result.covers for result in self.results if result.value):
            yield [result.claim for result in self.results if result.covers == covers], covers

    def needs(self) -> Iterator[tuple[list[str], str]]:
        """Yield groups of untested claims, each with what a study needs to test it."""
        lacking = {result.claim for result in self.results if result.value is None}
        for claims, need in _NEEDS.items():
            if untested := [claim for claim in claims if claim in lacking]:
                yield untested, need


def tested(
    lab: Lab, setting_id: int | None, stand_ins: Mapping[str, str], progress: Progress = unwatched
) -> TestedClaims:
    """Test every claim. `stand_ins` maps a dataset's name here to the paper's dataset that it stands for."""
    evidence = Evidence(lab, setting_id)
    frozen = gains.main_grid(evidence)
    pixels = accuracies.raw_pixels(lab, frozen, progress)
    greek = sources.greek_accuracies(evidence, stand_ins)
    results = [
        *gains.in_domain_bias(evidence),
        *gains.over_baselines(evidence, frozen, pixels),
        *gains.networks_and_ways(evidence),
        *gains.adaptation(evidence),
        *gains.label_free(evidence),
        *sources.source_selection(evidence),
        *sources.greek_order(greek),
    ]
    by_target = [
        (result.claim, target, value) for result in results for target, value in result.by_target.items()
    ]
    by_head = accuracies.head_table(evidence)
    return TestedClaims(
        results,
        {
            VERDICTS: _verdicts(results),
            "claims-levels": _levels(results),
            "claims-targets": pd.DataFrame(by_target, columns=["claim", "target", "ours"]),
            "claims-regimes": accuracies.regime_table(frozen, pixels),
            "claims-heads": by_head.table,
            "claims-greek": greek,
            "claims-runs": lab.sql(_RUNS, [json.dumps(sorted(evidence.run_ids))]),
        },
        by_head,
        evidence.machines,
    )


def _figures(paper: float | None, value: Interval | None) -> dict[str, float | None]:
    ours, low, high = astuple(value) if value else (None, None, None)
    return {"paper": paper, "ours": ours, "low": low, "high": high}


def _verdicts(results: list[ClaimResult]) -> pd.DataFrame:
    rows = (
        {
            "claim": result.claim,
            "statement": result.statement,
            "measure": result.measure,
            **_figures(result.paper, result.value),
        }
        | {"verdict": result.verdict, "agreeing": result.agreeing, "targets": len(result.by_target) or None}
        | {"seed_sd": result.seed_sd, "covers": result.covers}
        for result in results
    )
    return pd.DataFrame(rows).astype({"agreeing": "Int64", "targets": "Int64"})


def _levels(results: list[ClaimResult]) -> pd.DataFrame:
    rows = [
        {"claim": result.claim, "level": level.name, **_figures(level.paper, interval)}
        for result in results
        for level in result.levels
        if (interval := level.interval)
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
    with output_folder(folder, _TABLE_FILE) as staged:
        for name, table in tables.items():
            (staged / f"{name}.csv").write_bytes(writers.csv_file(Table.from_frame(table.round(4))))
