"""Read runs back, one or a heatmap's worth at a time."""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

from sqlalchemy import ColumnElement, String, func, literal_column, or_, true
from sqlmodel import Session, col, select

from fsl_tui.core.errors import InputError
from fsl_tui.core.specs.choices import ClusterFeatures, Recipe, Regime
from fsl_tui.core.specs.runs import LearnerName, RunKey, Setting, Variant, no_pt_recipe, split_tuning
from fsl_tui.core.specs.study import Study, seed_fields
from fsl_tui.core.stats import Accuracies
from fsl_tui.storage.ownership import among
from fsl_tui.storage.queue import in_chunks
from fsl_tui.storage.runs import run_key, setting_of, unpack
from fsl_tui.storage.tables import (
    Comparison,
    CurveRow,
    Detail,
    Job,
    Need,
    Run,
    Score,
    SettingRow,
    StageEpisode,
    State,
)

# Where a run's job was computed, and the jobs that made its weights or features.
_COMPUTED = (
    col(Job.device),
    col(Job.hardware),
    col(Job.precision),
    literal_column(
        """(SELECT json_group_array(json_array(n.kind, n.device, n.hardware, n.precision))
        FROM main.needs JOIN main.jobs n ON n.id = needed_id WHERE needs.job_id = runs.job_id)""",
        String,
    ),
)


class Machine(NamedTuple):
    device: str  # cpu, cuda or mps
    hardware: str
    precision: str


@dataclass(frozen=True)
class Grid:
    """The runs that differ only in source, target and seed: one heatmap.

    Columns aren't paired with each other. So a grid whose setting keeps versions apart also shows the other
    targets, from the same setting without that.
    """

    setting_id: int
    setting: Setting
    learner: LearnerName
    variant: Variant
    ida_recipe: str | None = None  # None: frozen weights
    shared_setting_id: int | None = field(default=None, compare=False)  # of those other targets

    @classmethod
    def of(cls, run: RunKey, setting_id: int) -> "Grid":
        """The grid of a pre-trained run."""
        assert run.variant
        return cls(setting_id, run.setting, run.learner, run.variant, run.recipe)

    def study(
        self, targets: Sequence[str], sources: Sequence[str], seeds: int | Collection[int] = 1
    ) -> Study:
        """The study that fills these cells. The user may not have allowed the parts that it names.

        `seeds` is their number, from 0, or the seeds themselves.
        """
        recipe, of_recipe = split_tuning(self.ida_recipe or Recipe.PAPER)
        return Study.at(
            self.setting,
            targets=targets,
            sources=sources,
            **seed_fields(range(seeds) if isinstance(seeds, int) else seeds),
            sets=[word for own in (self.learner.tuning, of_recipe) for word in own.split(",") if word],
            archs=self.learner.method,
            heads=self.learner.head,
            backbones=self.learner.backbone,
            strategies=self.variant.strategy,
            clusters=self.variant.clusters or (),
            cluster_features=self.variant.features or ClusterFeatures.PCA,
            ida=self.ida,
            ida_recipes=recipe,
        )

    @property
    def setting_ids(self) -> set[int]:
        return {self.setting_id, self.shared_setting_id or self.setting_id}

    @property
    def family(self) -> tuple[object, ...]:
        """What it has in common with the grid that differs only in whether versions are kept apart."""
        return self.setting.shared, self.learner, self.variant, self.ida_recipe

    @property
    def arch(self) -> str:
        return str(self.learner)

    @property
    def ida(self) -> bool:
        return self.ida_recipe is not None


@dataclass(frozen=True)
class RunState:
    run: Run
    state: State
    error: str | None
    score: Score | None
    comparison: Comparison | None
    key: RunKey
    machines: frozenset[Machine]  # empty until it is finished, and for outside scores

    @property
    def transductive(self) -> bool:
        return self.score is not None and self.score.transductive


@dataclass(frozen=True, eq=False)
class RunRecord:
    """Before the run is done, the arrays are empty."""

    run: Run
    job: Job
    accuracies: Accuracies
    worst: str  # Scores.worst as JSON
    stages: Sequence[float]  # the mean accuracy after each stage of adapting
    curve: Sequence[CurveRow]  # of its pre-training
    key: RunKey


def record(session: Session, run_id: int) -> RunRecord:
    if not 0 < run_id < 2**63 or (run := session.get(Run, run_id)) is None:
        raise InputError(f"There is no run {run_id}. `fsl-tui results` lists the finished ones.")
    detail = session.get(Detail, run.job_id)
    stages = select(func.avg(StageEpisode.accuracy)).where(StageEpisode.job_id == run.job_id)
    curve = (
        select(CurveRow).join(Need, col(Need.needed_id) == CurveRow.job_id).where(Need.job_id == run.job_id)
    )
    return RunRecord(
        run,
        session.get_one(Job, run.job_id),
        unpack(detail.accuracies if detail else b""),
        detail.worst if detail else "{}",
        session.exec(stages.group_by(col(StageEpisode.stage)).order_by(col(StageEpisode.stage))).all(),
        session.exec(curve.order_by(col(CurveRow.episode))).all(),
        run_key(run, setting_of(session.get_one(SettingRow, run.setting_id))),
    )


def grids(session: Session) -> list[Grid]:
    """Every grid with a run, the one that was added to last first.

    Where a target has runs with and without versions kept apart, the grid of the older ones comes second.
    """
    settings = _settings(session)
    fields = (
        Run.setting_id,
        Run.arch,
        Run.strategy,
        Run.clusters_asked,
        Run.cluster_features,
        Run.ida_recipe,
    )
    latest = select(func.max(Run.id), func.json_group_array(col(Run.target).distinct()))
    targets = dict(session.exec(latest.where(col(Run.source).is_not(None)).group_by(*map(col, fields))).all())
    families: dict[object, dict[Grid, set[str]]] = {}
    for run in session.exec(select(Run).where(among(Run.id, targets)).order_by(col(Run.id).desc())):
        grid = Grid.of(run_key(run, settings[run.setting_id]), run.setting_id)
        families.setdefault(grid.family, {})[grid] = set(json.loads(targets[run.id]))
    return [grid for family in families.values() for grid in _joined(family)]


def _joined(targets: dict[Grid, set[str]]) -> list[Grid]:
    """Join a family's two grids. The one without versions kept apart stays only if that hides a column."""
    if len(targets) != 2:
        return list(targets)
    shared, apart = sorted(targets, key=lambda grid: bool(grid.setting.versions_apart))
    joined = replace(apart, shared_setting_id=shared.setting_id)
    return [joined, shared] if targets[shared] & targets[apart] else [joined]


def grid_runs(session: Session, grid: Grid) -> list[RunState]:
    """The grid's runs in any state, with their baselines. All of a target's are in one setting."""
    pretrained = (
        (col(Run.strategy) == grid.variant.strategy)
        & col(Run.clusters_asked).is_not_distinct_from(grid.variant.clusters)
        & col(Run.cluster_features).is_not_distinct_from(grid.variant.features)
        & col(Run.ida_recipe).is_not_distinct_from(grid.ida_recipe)
    )
    no_pt = (col(Run.regime) == Regime.NO_PT) & (col(Run.ida_recipe) == no_pt_recipe(grid.ida_recipe))
    found = runs(
        session,
        col(Run.setting_id).in_(grid.setting_ids),
        col(Run.arch) == grid.arch,
        or_(pretrained, no_pt, col(Run.regime) == Regime.UNTRAINED),
    )
    own = {item.run.target for item in found if item.run.source and item.run.setting_id == grid.setting_id}
    other = grid.shared_setting_id or grid.setting_id
    return [i for i in found if i.run.setting_id == (grid.setting_id if i.run.target in own else other)]


def published_runs(session: Session, head: str | None = None) -> list[RunState]:
    """In any setting and state, with the outside scores, whatever head those have."""
    published = (col(Run.regime) == Regime.PUBLISHED) & (col(Run.head) == head if head else true())
    return runs(session, or_(published, col(Run.regime) == Regime.OUTSIDE))


def runs_on_same_episodes(session: Session, run: RunKey) -> list[RunState]:
    """In any setting. They may have more of those episodes than `run`, or fewer."""
    settings = select(SettingRow.id).filter_by(
        **run.setting.model_dump(include={"n_way", "k_shot", "test_queries", "imbalance", "versions_apart"})
    )
    return runs(
        session,
        col(Run.setting_id).in_(settings),
        col(Run.target_hash) == run.target.contents[0],
        col(Run.seed) == run.seed,
    )


def runs(session: Session, *conditions: ColumnElement[bool]) -> list[RunState]:
    """In any state, in the order in which they were added."""
    settings = _settings(session)
    query = (
        select(Run)
        .add_columns(col(Job.state), col(Job.error), Score, Comparison, *_COMPUTED)
        .join(Job, col(Job.id) == Run.job_id)
        .outerjoin(Score, col(Score.job_id) == Run.job_id)
        .outerjoin(Comparison, col(Comparison.run_id) == Run.id)
        .where(*conditions)
        .order_by(col(Run.id))
    )
    return [
        RunState(
            run,
            State(state),
            error,
            score,
            comparison,
            run_key(run, settings[run.setting_id]),
            _machines(*computed) if score else frozenset(),
        )
        for run, state, error, score, comparison, *computed in session.execute(query)
    ]


def machines(session: Session, run_ids: Iterable[int]) -> frozenset[Machine]:
    """Return all that these finished runs were computed on."""
    query = select(*_COMPUTED).join_from(Run, Job, col(Job.id) == Run.job_id)
    found = session.execute(query.where(among(Run.id, run_ids)).distinct())
    return frozenset().union(*(_machines(*computed) for computed in found))


@cache
def _machines(device: str | None, hardware: str, precision: str, needed: str) -> frozenset[Machine]:
    jobs = json.loads(needed)
    # A head that reads an adapted network's features runs no network, so its job's precision says nothing.
    precision = next((theirs for kind, _, _, theirs in jobs if kind == "adapt" and theirs), precision)
    every = [(device, hardware, precision), *(job[1:] for job in jobs)]
    return frozenset(Machine(name.partition(":")[0], *rest) for name, *rest in every if name and all(rest))


def validated_runs(session: Session) -> tuple[list[RunState], dict[int, float]]:
    """The runs that have a validation job, and the accuracy of each such job that is finished."""
    scores = select(Score.job_id, Score.accuracy).where(col(Score.job_id).in_(select(Run.validation_job_id)))
    return runs(session, col(Run.validation_job_id).is_not(None)), dict(session.exec(scores).all())


def accuracies(session: Session, job_ids: Iterable[int]) -> dict[int, Accuracies]:
    """Each finished job's accuracy on every one of its test episodes."""
    query = select(Detail.job_id, Detail.accuracies)
    found = (session.exec(query.where(col(Detail.job_id).in_(chunk))) for chunk in in_chunks(job_ids))
    return {job_id: unpack(packed) for rows in found for job_id, packed in rows}


def _settings(session: Session) -> dict[int, Setting]:
    return {row.id: setting_of(row) for row in session.exec(select(SettingRow))}
