"""Expand a study into its runs and the graph of jobs that they need."""

import hashlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from core.datasets import splits
from core.datasets.dataset import Dataset
from core.errors import InputError
from core.spec import (
    Adaptation,
    AdaptSpec,
    Arch,
    EvaluateSpec,
    JobSpec,
    Network,
    PretrainSpec,
    Recipe,
    Regime,
    Setting,
    Strategy,
    TargetEpisodes,
)
from core.study import Study
from fsl_tui.jobs import costs
from storage.queue import NewJob
from storage.runs import NewRun

MAX_RUNS = 200_000

Overlap = Callable[[Dataset, Dataset], str | None]


@dataclass
class Graph:
    """Jobs by key, each after those that it needs."""

    jobs: dict[str, NewJob] = field(default_factory=dict)
    runs: list[NewRun] = field(default_factory=list)

    def add_job(self, spec: JobSpec, label: str, work: float, needs: tuple[str, ...] = ()) -> str:
        key = spec.key
        if key not in self.jobs:
            self.jobs[key] = NewJob(key, spec.kind, label, spec.to_json(), work, needs)
        return key

    def add_infeasible(self, spec: JobSpec, label: str, reason: str) -> str:
        """The reason is part of the key: a copy of the target is an infeasible source, with ID-PT's spec."""
        key = hashlib.sha256(f"{spec.key}:{reason}".encode()).hexdigest()[:32]
        self.jobs.setdefault(key, NewJob(key, spec.kind, label, spec.to_json(), 0.0, infeasible=reason))
        return key


def expand(study: Study, sources_of: Mapping[Dataset, Sequence[Dataset]], overlap: Overlap) -> Graph:
    """`sources_of` has each target's sources. Baselines go first, so that cells fill in one by one."""
    grids = list(itertools.product(range(study.budget.seeds), study.settings(), study.archs))
    pairs = [(target, source) for target, sources in sources_of.items() for source in sources]
    runs = len(grids) * (2 * len(sources_of) + len(pairs) * len(study.strategies) * (1 + study.ida))
    if runs > MAX_RUNS:
        raise InputError(f"The study has {runs:,} runs, and the limit is {MAX_RUNS:,}. Queue it in parts.")

    graph = Graph()
    recipes = [None, study.ida_recipe] if study.ida else [None]
    obstacles = []
    for seed, setting, arch in grids:
        for target, sources in sources_of.items():
            column = _Column(graph, target, setting, arch, seed)
            obstacles.append(column.obstacle)
            column.add_baselines(recipes)
            for strategy, source in itertools.product(study.strategies, sources):
                column.add_source(source, strategy, recipes, overlap)
    if all(obstacles):
        raise InputError(obstacles[0])
    return graph


def shown(dataset: Dataset) -> str:
    return f"{dataset.name} (generated)" if dataset.provenance.generated else dataset.name


class _Column:
    """The runs that share their test episodes and initial weights."""

    def __init__(self, graph: Graph, target: Dataset, setting: Setting, arch: Arch, seed: int) -> None:
        self.graph, self.target, self.setting, self.seed = graph, target, setting, seed
        self.network = Network(arch=arch, seed=seed, image_size=setting.image_size)
        self.task = f"{arch} {setting.n_way}-way {setting.k_shot}-shot, seed {seed}"
        self.obstacle = _why_not_at_size(target, setting.image_size) or splits.why_no_test_episodes(
            target, seed, setting.n_way, setting.k_shot
        )

    def add_baselines(self, recipes: Sequence[Recipe | None]) -> None:
        where = f"on {shown(self.target)}, {self.task}"
        self._add_run(self._scoring(None, None), f"Untrained {where}", self.obstacle, regime=Regime.UNTRAINED)
        for recipe in dict.fromkeys(recipe or Recipe.PAPER for recipe in recipes):
            label = f"No-PT{_named(recipe)} {where}"
            self._add_run(
                self._scoring(None, recipe), label, self.obstacle, regime=Regime.NO_PT, ida_recipe=recipe
            )

    def add_source(
        self, source: Dataset, strategy: Strategy, recipes: Sequence[Recipe | None], overlap: Overlap
    ) -> None:
        setting = self.setting
        pretrain = PretrainSpec(
            network=self.network,
            sources=(source.info.content,),
            strategy=strategy,
            seed=self.seed,
            way=setting.n_way,
            shot=setting.k_shot,
            queries=setting.train_queries,
            episodes=setting.pretrain_episodes,
            episodes_per_update=setting.episodes_per_update,
        )
        obstacle = self.obstacle or self._why_not_from(source, overlap)
        if obstacle is None:
            self.graph.add_job(
                pretrain, f"{strategy} on {shown(source)}, {self.task}", costs.pretraining(pretrain)
            )
        for recipe in recipes:
            adapted = f" with IDA{_named(recipe)}" if recipe else ""
            self._add_run(
                self._scoring(pretrain, recipe),
                f"{shown(source)} → {shown(self.target)}{adapted}, {strategy}, {self.task}",
                obstacle,
                regime=Regime.ID_PT if source.name == self.target.name else Regime.OOD_PT,
                source=source.name,
                source_hash=source.info.content,
                source_generated=source.provenance.generated,
                strategy=strategy,
                ida=recipe is not None,
                ida_recipe=recipe,
            )

    def _why_not_from(self, source: Dataset, overlap: Overlap) -> str | None:
        setting = self.setting
        if source.name == self.target.name:
            if reason := splits.why_no_in_domain(source):
                return reason
        elif how := overlap(source, self.target):
            return f"{how}, so neither is out of the other's domain."
        return _why_not_at_size(source, setting.image_size) or splits.why_no_training_episodes(
            source, self.seed, setting.n_way, setting.k_shot, setting.train_queries
        )

    def _scoring(self, pretrain: PretrainSpec | None, recipe: Recipe | None) -> EvaluateSpec | AdaptSpec:
        setting = self.setting
        episodes = TargetEpisodes(
            target=self.target.info.content,
            seed=self.seed,
            way=setting.n_way,
            shot=setting.k_shot,
            queries=setting.test_queries,
            count=setting.adapt_episodes if recipe else setting.test_episodes,
        )
        if recipe is None:
            return EvaluateSpec(network=self.network, pretrain=pretrain, episodes=episodes)
        adaptation = Adaptation(recipe=recipe, steps=setting.adapt_steps, queries=setting.train_queries)
        return AdaptSpec(network=self.network, pretrain=pretrain, episodes=episodes, adaptation=adaptation)

    def _add_run(
        self, spec: EvaluateSpec | AdaptSpec, label: str, obstacle: str | None, **fields: object
    ) -> None:
        if obstacle:
            key = self.graph.add_infeasible(spec, label, obstacle)
        else:
            needs = (spec.pretrain.key,) if spec.pretrain else ()
            key = self.graph.add_job(spec, label, costs.scoring(spec, self.target.info), needs)
        place = {
            "job_key": key,
            "setting": self.setting,
            "target": self.target.name,
            "target_hash": self.target.info.content,
            "target_generated": self.target.provenance.generated,
            "arch": self.network.arch,
            "seed": self.seed,
        }
        self.graph.runs.append(NewRun.model_validate(place | fields))


def _named(recipe: Recipe) -> str:
    return "" if recipe is Recipe.PAPER else f" ({recipe})"


def _why_not_at_size(dataset: Dataset, size: int) -> str | None:
    """Enlarging a reduced copy would pass off blurred images as the dataset at that size."""
    stored = dataset.info.image_size
    if size <= stored or dataset.original_size <= stored:
        return None
    return (
        f"{dataset.name} was reduced to {stored} pixels when it was added, so it can't give {size}. "
        f"Add it again with --image-size {size}."
    )
