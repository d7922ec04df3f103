"""Test every claim, and make the tables: of verdicts, and of the accuracies behind them."""

import json
from collections.abc import Mapping
from dataclasses import astuple, dataclass, replace
from functools import cache, partial
from pathlib import Path

import pandas as pd

from fsl_tui.core.feedback import Notify, Progress
from fsl_tui.core.specs.choices import Regime
from fsl_tui.core.specs.parts import PartKind, built_in
from fsl_tui.core.specs.runs import LearnerName, Setting
from fsl_tui.core.statistics import Estimate
from fsl_tui.storage.files import OutputKind, check_folder, output_folder
from fsl_tui.study.claims import paper
from fsl_tui.study.claims.evidence import ClaimResult, Evidence, Level
from fsl_tui.study.lab import Lab
from fsl_tui.study.planning.grid import test_episodes
from fsl_tui.study.results.budgets import FROZEN, BudgetRuns, by_budget
from fsl_tui.study.results.complete_grids import CompleteGrid, select
from fsl_tui.study.results.labels import data_label
from fsl_tui.study.results.learner_table import PROTO, in_reference_order, shared_by_learners
from fsl_tui.study.results.regimes import RegimeAccuracies, regimes_by_target
from fsl_tui.study.results.run_table import Figure, RunTable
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
_RUNS = """
    SELECT target, source, strategy, clusters, arch, n_way, k_shot, seed, ida,
        pretrain_episodes, test_episodes, adapt_episodes, adapt_steps,
        accuracy, delta_acc, delta_acc_ci95, delta_acc_untrained, ida_gain, refined_delta_acc
    FROM gains WHERE run_id IN (SELECT value FROM json_each(?))
    ORDER BY 10, 11, 12, 13, ida, arch, n_way, k_shot, strategy, clusters_asked, target, source, seed"""
_PIXEL_EPISODES = 600  # at most. Raw pixels aren't stored, and this many give their mean to under a point
# The figures of the table by head.
ACCURACIES = ("ID-PT", "mean OOD-PT", "Untrained", "No-PT")
DIFFERENCES = ("bias", "over No-PT", "over Untrained", "bias less own")
_HEAD_COLUMNS = [
    *("learner", "transductive", "targets", "sources", "seeds"),
    *(column for figure in (*ACCURACIES, *DIFFERENCES) for column in (figure, f"± {figure}")),
]


@dataclass(frozen=True)
class HeadTable:
    """Claims 1a, 2a and 2c under each built-in head. The paper has only `own`, so there is no verdict."""

    table: pd.DataFrame  # a row for each learner
    grid: CompleteGrid  # the first learner's runs. The others have the same
    left_out: list[str]  # the learners that share no finished run with the others


def tested(
    evidence: Evidence, stand_ins: Mapping[str, str], progress: Progress, notify: Notify
) -> tuple[dict[str, pd.DataFrame], HeadTable]:
    """Test every claim that fits the learner. Return the tables by their file names, and that of the heads.

    `stand_ins` maps a dataset's name here to the paper's dataset that it stands for.
    """
    frozen = evidence.select(in_domain=True)
    frozen = frozen if frozen.runs else evidence.select()  # the diagonal hasn't been run
    learner = evidence.learner
    pixels = Level() if learner.starts_published else _raw_pixels(evidence.lab, frozen, progress)
    greek = paper.greek_accuracies(evidence, stand_ins)
    results = [
        *paper.in_domain_bias(evidence),
        *paper.over_baselines(evidence, frozen, pixels),
        *paper.ways(evidence),
        *paper.adaptation(evidence),
        *paper.label_free(evidence),
    ]
    if learner.is_papers:
        results += [*paper.networks(evidence), *paper.source_selection(evidence), *paper.greek_order(greek)]
    elif learner.starts_published:
        results += paper.published_source_selection(evidence, notify)
    results.sort(key=lambda result: result.claim)
    levels, targets = [], []
    for result in results:
        targets += [(result.claim, target, value) for target, value in result.measure.by_target.items()]
        levels += [(result.claim, it.name, it.paper, *it.interval) for it in result.levels if it.interval]
    budgets, _ = by_budget(evidence.all_runs, evidence.lab.reader.accuracies, evidence.setting_id)
    plain = PROTO if learner.is_papers else LearnerName(learner.method, backbone=learner.backbone)
    heads = max(
        (_heads_at(budget, plain) for budget in budgets),
        key=lambda at: (len(at.table), len(at.grid.runs), at.grid.budget.setting.budget),
    )
    evidence.note_machines(heads.grid)
    tables = {
        VERDICTS: pd.DataFrame(map(_verdict_row, results)).astype({"agreeing": "Int64", "targets": "Int64"}),
        "claims-levels": pd.DataFrame(levels, columns=["claim", "level", "paper", "ours", "low", "high"]),
        "claims-targets": pd.DataFrame(targets, columns=["claim", "target", "ours"]),
        "claims-regimes": _regime_table(frozen, pixels),
        "claims-heads": heads.table,
        "claims-greek": greek,
        "claims-runs": evidence.lab.sql(_RUNS, [json.dumps(sorted(evidence.run_ids))]),
    }
    return tables, heads


def _verdict_row(result: ClaimResult) -> dict[str, object]:
    measure, targets = result.measure, result.measure.by_target
    ours, low, high = result.value or (None, None, None)
    return {
        "claim": result.claim,
        "statement": result.statement,
        "measure": measure.name,
        "paper": measure.paper,
        "ours": ours,
        "low": low,
        "high": high,
        "verdict": result.verdict,
        "agreeing": targets.between(*result.claimed, inclusive="neither").sum() if len(targets) else None,
        "targets": len(targets) or None,
        "seed_sd": measure.by_seed.std(),
        "covers": result.covers,
    }


def _raw_pixels(lab: Lab, grid: CompleteGrid, progress: Progress) -> Level:
    """Score raw pixels on a grid's test episodes. A target whose images have been removed gets NaN."""
    score = cache(lambda *draw: _pixel_accuracy(lab, *draw))
    available = {data.name for data in lab.data.listing()} - {*lab.data.lost()}
    columns, scores = [runs[0] for runs in grid.ood.by(lambda key: key.untrained).values()], {}
    for done, key in enumerate(run.key for run in columns):
        progress("Scoring raw pixels", done, len(columns))
        if str(key.target) in available:
            scores[key] = score(str(key.target), key.setting, key.seed)
    return Level.of("raw pixels", grid.runs.subset(columns), lambda run: scores.get(run.key))


def _pixel_accuracy(lab: Lab, target: str, setting: Setting, seed: int) -> Estimate:
    import torch

    from fsl_tui.core.devices import DeviceImages
    from fsl_tui.core.engine.evaluation import raw_pixel_accuracies
    from fsl_tui.core.episodes import target_episodes

    dataset, count = lab.data.get(target), min(setting.test_episodes, _PIXEL_EPISODES)
    data, spec = lab.data.images(dataset), test_episodes(dataset, seed, setting)
    pixels = DeviceImages.load(data, setting.image_size, torch.device("cpu")).pixels.numpy()
    accuracies = raw_pixel_accuracies(pixels, target_episodes(data, spec.model_copy(update={"count": count})))
    return Estimate(float(100 * accuracies.mean()), None, count)


def _regime_table(grid: CompleteGrid, pixels: Level) -> pd.DataFrame:
    """Return each target's accuracy in every regime, and then their mean."""
    targets = {data_label(target): regimes for target, regimes in regimes_by_target(grid.runs).items()}
    raw = pixels.by_target.reindex(list(targets))
    rows = [(target, raw[target], *astuple(regimes)) for target, regimes in targets.items()]
    if rows:
        rows.append(("mean", raw.mean(skipna=False), *astuple(RegimeAccuracies.mean(targets.values()))))
    names = ["Untrained", "No-PT", "worst OOD-PT", "mean OOD-PT", "best OOD-PT", "ID-PT"]
    return pd.DataFrame(rows, columns=["target", "raw pixels", *names])


def _heads_at(budget: BudgetRuns, plain: LearnerName) -> HeadTable:
    """Compare the heads of `plain`, supervised and frozen, on the largest grid that all have finished."""
    queued = FROZEN.select(budget.pretrained).where(lambda key: key.learner.head in built_in(PartKind.HEAD))
    queued = queued.where(lambda key: LearnerName(key.learner.method, backbone=key.learner.backbone) == plain)
    shared = shared_by_learners(in_reference_order(queued.where(budget.is_settled)))
    grid = CompleteGrid(budget, _largest_grid(budget, next(iter(shared.values()), queued.subset([]))))
    learners = sorted(shared, key=lambda name: (name != plain, name in budget.transductive, name))
    levels = {
        name: _head_levels(grid.runs.related(partial(replace, learner=name)))
        for name in learners
        if grid.runs
    }
    sizes = {f"{noun}s": len(grid.ood.values(noun)) for noun in ("target", "source", "seed")}
    rows = []
    for learner, figures in levels.items():
        if learner != plain and plain in levels:
            figures["bias less own"] = figures["bias"].minus(levels[plain]["bias"])
        row = {"learner": str(learner), "transductive": int(learner in budget.transductive), **sizes}
        for name, level in figures.items():
            if estimate := level.estimate:
                row |= {name: estimate.mean, f"± {name}": estimate.ci95}
        rows.append(row)
    left_out = sorted(queued.values("learner") - levels.keys())
    return HeadTable(pd.DataFrame(rows, columns=_HEAD_COLUMNS), grid, list(map(str, left_out)))


def _largest_grid(budget: BudgetRuns, runs: RunTable) -> RunTable:
    """Select the largest complete grid among one learner's runs.

    If some targets have ID-PT, only those are kept, so that the figures of a row add up.
    """
    if not runs:
        return runs
    only_these = BudgetRuns(runs, budget.read)
    grid = select(only_these, [FROZEN], in_domain=True).runs or select(only_these, [FROZEN]).runs
    keys = {run.key for run in grid}
    return runs.subset(grid.where(lambda key: key.in_domain in keys) or grid)


def _head_levels(runs: RunTable) -> dict[str, Level]:
    def level(figure: Figure, regime: Regime = Regime.OOD_PT) -> Level:
        return Level.of("", runs.where(regime=regime), figure.of, across="arch")

    in_domain, ood = level(Figure.ACCURACY, Regime.ID_PT), level(Figure.ACCURACY)
    over_no_pt, over_untrained = level(Figure.DELTA), level(Figure.UNTRAINED)
    return {
        "ID-PT": in_domain,
        "mean OOD-PT": ood,
        "Untrained": ood.minus(over_untrained),
        "No-PT": ood.minus(over_no_pt),
        "bias": in_domain.minus(ood),
        "over No-PT": over_no_pt,
        "over Untrained": over_untrained,
    }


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
