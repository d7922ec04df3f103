"""Test every claim, and put the findings into tables."""

import json
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from pathlib import Path

import pandas as pd

from core.datasets.importing import Progress, unwatched
from core.errors import InputError
from fsl_tui.claims import gains, greek, regimes, selection
from fsl_tui.claims.evidence import Evidence
from fsl_tui.claims.findings import Finding, Value
from fsl_tui.lab import Lab
from fsl_tui.report.tables import to_csv
from storage.files import atomic

VERDICTS = "claims"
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


def tested(
    lab: Lab, setting_id: int | None, stand_ins: Mapping[str, str], progress: Progress = unwatched
) -> Tested:
    """`stand_ins` has, by the name of a dataset here, the name of the paper's that it stands for."""
    evidence = Evidence(lab, setting_id)
    frozen = gains.main_grid(evidence)
    pixels, order = regimes.raw_pixels(frozen, progress), greek.accuracies(frozen, stand_ins)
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
    return Tested(
        findings,
        {
            VERDICTS: _verdicts(findings),
            "claims-levels": _levels(findings),
            "claims-targets": pd.DataFrame(by_target, columns=["claim", "target", "ours"]),
            "claims-regimes": regimes.accuracies(frozen, pixels),
            "claims-greek": order,
            "claims-runs": lab.sql(_RUNS, [json.dumps(sorted(evidence.run_ids))]),
        },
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


def write(tables: Mapping[str, pd.DataFrame], folder: Path) -> None:
    """Earlier tables of ours are replaced, and nothing else is."""
    contents = {folder / f"{name}.csv": to_csv(table).encode() for name, table in tables.items()}
    try:
        for path, content in contents.items():
            first_headings = b",".join(content.split(b",")[:2])
            if path.exists() and not path.read_bytes().startswith(first_headings):
                raise InputError(
                    f"{path} isn't as this command left it, and would be lost. Use another --out."
                )
        for path, content in contents.items():
            with atomic(path) as partial:
                partial.write_bytes(content)
    except OSError as error:
        raise InputError(f"Can't write the tables to {folder}: {error.strerror}.") from None
