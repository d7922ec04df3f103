"""The tables of accuracy behind the claims: by regime with raw pixels, and by head."""

from dataclasses import astuple, dataclass, replace
from functools import cache

import pandas as pd

from fsl_tui.core.feedback import Progress
from fsl_tui.core.specs.choices import CONV4, Arch, Regime
from fsl_tui.core.specs.jobs import TargetEpisodes
from fsl_tui.core.specs.parts import PartKind, built_in
from fsl_tui.core.specs.runs import LearnerName, Setting
from fsl_tui.core.statistics import Estimate
from fsl_tui.storage.db.reading import RunState
from fsl_tui.study.claims.evidence import Evidence, covers
from fsl_tui.study.claims.verdicts import Level
from fsl_tui.study.lab import Lab
from fsl_tui.study.results.budgets import FROZEN, BudgetRuns, by_budget
from fsl_tui.study.results.complete_grids import CompleteGrid, select
from fsl_tui.study.results.labels import data_label
from fsl_tui.study.results.paired_tables import PROTO, in_reference_order, shared_by_learners
from fsl_tui.study.results.regimes import RegimeAccuracies, regimes_by_target
from fsl_tui.study.results.run_table import Figure, FigureOf, RunTable

_PIXEL_EPISODES = 600  # at most. Raw pixels aren't stored, and this many give their mean to under a point
_REGIMES = [
    "Untrained",
    "No-PT",
    "worst OOD-PT",
    "mean OOD-PT",
    "best OOD-PT",
    "ID-PT",
]  # of RegimeAccuracies
# The figures of the table by head.
ACCURACIES = ("ID-PT", "mean OOD-PT", "Untrained", "No-PT")
DIFFERENCES = ("bias", "over No-PT", "over Untrained", "bias less own")
_HEAD_COLUMNS = [
    *("learner", "transductive", "targets", "sources", "seeds"),
    *(column for figure in (*ACCURACIES, *DIFFERENCES) for column in (figure, f"± {figure}")),
]


def raw_pixels(lab: Lab, grid: CompleteGrid, progress: Progress) -> Level:
    """Score raw pixels on a grid's test episodes. A target whose images have been removed gets NaN."""
    available = {data.name for data in lab.data.listing()} - {*lab.data.lost()}
    score = cache(lambda *draw: _pixel_accuracy(lab, *draw))
    columns = [runs[0] for runs in grid.ood.by(lambda key: key.untrained).values()]
    scores = {}
    for done, key in enumerate(run.key for run in columns):
        progress("Scoring raw pixels", done, len(columns))
        if str(key.target) in available:
            scores[key] = score(str(key.target), key.setting, key.seed)
    return Level.of("raw pixels", grid.runs.subset(columns), lambda run: scores.get(run.key))


def _pixel_accuracy(lab: Lab, target: str, setting: Setting, seed: int) -> Estimate:
    import torch

    from fsl_tui.core.device_images import DeviceImages
    from fsl_tui.core.engine.baselines import raw_pixel_accuracies
    from fsl_tui.core.episodes import target_episodes

    data = lab.data.images(lab.data.get(target))
    spec = TargetEpisodes(
        target=data.info.content,
        seed=seed,
        way=setting.n_way,
        shot=setting.k_shot,
        queries=setting.test_queries,
        count=min(setting.test_episodes, _PIXEL_EPISODES),
        versions=data.info.versions_digest if setting.versions_apart else None,
    )
    pixels = DeviceImages.load(data, setting.image_size, torch.device("cpu")).pixels.numpy()
    return Estimate(
        float(100 * raw_pixel_accuracies(pixels, target_episodes(data, spec)).mean()), None, spec.count
    )


def regime_table(grid: CompleteGrid, pixels: Level) -> pd.DataFrame:
    """Return each target's accuracy in every regime, and then their mean."""
    targets = {data_label(target): regimes for target, regimes in regimes_by_target(grid.runs).items()}
    raw = pixels.by_target.reindex(list(targets))
    rows = [(target, raw[target], *astuple(regimes)) for target, regimes in targets.items()]
    if rows:
        rows.append(("mean", raw.mean(skipna=False), *astuple(RegimeAccuracies.mean(targets.values()))))
    return pd.DataFrame(rows, columns=["target", "raw pixels", *_REGIMES])


@dataclass(frozen=True)
class HeadTable:
    """Claims 1a, 2a and 2c under each built-in head. The paper has only `own`, so there is no verdict."""

    table: pd.DataFrame  # a row for each learner
    grid: CompleteGrid  # the first learner's runs. The others have the same
    left_out: list[str]  # the learners that share no finished run with the others

    @property
    def covers(self) -> str:
        return covers(self.grid)


def head_table(evidence: Evidence) -> HeadTable:
    """Compare the heads at the budget with the most of them, then the most runs, then the larger budget."""
    budgets, _ = by_budget(evidence.all_runs, evidence.lab.reader.accuracies, evidence.setting_id)
    heads = max(
        map(_heads_at, budgets),
        key=lambda heads: (len(heads.table), len(heads.grid.runs), heads.grid.budget.setting.budget),
    )
    evidence.note_machines(heads.grid)
    return heads


def _heads_at(budget: BudgetRuns) -> HeadTable:
    """Compare the heads, supervised and frozen, on the largest grid that all of them have finished."""
    queued = FROZEN.select(budget.pretrained).where(lambda key: _has_built_in_head(key.learner))
    shared = shared_by_learners(in_reference_order(queued.where(budget.is_settled)))
    grid = CompleteGrid(budget, _largest_grid(budget, next(iter(shared.values()), queued.subset([]))))
    learners = sorted(
        shared if grid.runs else (), key=lambda name: (name != PROTO, name in budget.transductive, name)
    )
    levels = {learner: _head_levels(grid.runs, learner) for learner in learners}
    sizes = {f"{noun}s": len(grid.ood.values(noun)) for noun in ("target", "source", "seed")}
    rows = []
    for learner, figures in levels.items():
        if learner != PROTO and PROTO in levels:
            figures["bias less own"] = figures["bias"].minus(levels[PROTO]["bias"])
        row = {"learner": str(learner), "transductive": int(learner in budget.transductive), **sizes}
        for name, level in figures.items():
            if estimate := level.estimate:
                row |= {name: estimate.mean, f"± {name}": estimate.ci95}
        rows.append(row)
    left_out = sorted(queued.values("learner") - {*learners})
    return HeadTable(pd.DataFrame(rows, columns=_HEAD_COLUMNS), grid, list(map(str, left_out)))


def _has_built_in_head(learner: LearnerName) -> bool:
    """Whether a learner is ProtoNet on Conv-4 with a built-in head, whatever its tuning."""
    return (learner.method, learner.backbone) == (Arch.PROTO, CONV4) and learner.head in built_in(
        PartKind.HEAD
    )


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


def _head_levels(grid: RunTable, learner: LearnerName) -> dict[str, Level]:
    runs = grid.related(lambda key: replace(key, learner=learner))

    def level(figure: FigureOf, regime: Regime = Regime.OOD_PT) -> Level:
        return Level.of(str(learner), runs.where(regime=regime), figure, across="arch")

    in_domain, ood = level(Figure.ACCURACY.of, Regime.ID_PT), level(Figure.ACCURACY.of)
    return {
        "ID-PT": in_domain,
        "mean OOD-PT": ood,
        "Untrained": level(lambda run: _baseline_accuracy(run, Figure.UNTRAINED)),
        "No-PT": level(lambda run: _baseline_accuracy(run, Figure.DELTA)),
        "bias": in_domain.minus(ood),
        "over No-PT": level(Figure.DELTA.of),
        "over Untrained": level(Figure.UNTRAINED.of),
    }


def _baseline_accuracy(run: RunState, figure: Figure) -> Estimate | None:
    """Return a run's accuracy minus one of its gains."""
    accuracy, gain = Figure.ACCURACY.of(run), figure.of(run)
    return Estimate(accuracy.mean - gain.mean, None, gain.n) if accuracy and gain else None
