"""Expand studies into their runs and the jobs that those need."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fsl_tui.core.datasets import splits
from fsl_tui.core.datasets.dataset import Dataset
from fsl_tui.core.datasets.sources import SourcePool
from fsl_tui.core.errors import InputError
from fsl_tui.core.learners import recipes
from fsl_tui.core.learners.recipes import adaptation_spec
from fsl_tui.core.specs.choices import OWN_HEAD, Recipe
from fsl_tui.core.specs.jobs import AdaptSpec, EvaluateSpec, PretrainSpec, TargetEpisodes
from fsl_tui.core.specs.published import PublishedNetwork
from fsl_tui.core.specs.runs import RunKey, Setting, Variant, no_pt_recipe
from fsl_tui.core.specs.study import Study
from fsl_tui.core.specs.tuning import TEST_TIME_KEYS
from fsl_tui.storage.db.runs import NewRun
from fsl_tui.study.planning import protocol
from fsl_tui.study.planning.graph import JobGraph
from fsl_tui.study.planning.learner_grid import ConfiguredPart, LearnerChoice
from fsl_tui.study.planning.published_rows import PublishedRows

MAX_RUNS = 200_000

Overlap = Callable[[Dataset, Dataset], str | None]


@dataclass(frozen=True)
class ResolvedStudy:
    """A study, with what its names stand for."""

    study: Study
    sources: Mapping[Dataset, Sequence[SourcePool]]  # by target
    learners: Sequence[LearnerChoice]
    adaptations: Sequence[ConfiguredPart | None]  # None is the frozen run
    published: Sequence[PublishedNetwork | None]  # None is the pixels

    @property
    def datasets(self) -> list[Dataset]:
        """The targets, and then the members of every source."""
        members = (member for pools in self.sources.values() for pool in pools for member in pool.members)
        return list(dict.fromkeys([*self.sources, *members]))

    @property
    def size(self) -> int:
        """About how many runs it has."""
        study, per_source = self.study, len(self.study.variants()) * len(self.adaptations)
        trained = sum(2 + len(pools) * per_source for pools in self.sources.values()) * study.has_sources
        grids = len(study.seed_numbers) * len(study.settings()) * len(self.learners)
        return grids * (trained + len(self.published) * len(self.sources))

    def run_groups(self) -> Iterator[tuple[Dataset, int, Setting, list[LearnerChoice]]]:
        """Yield each target, seed and setting with each family of learners that share pre-training."""
        families: dict[object, list[LearnerChoice]] = {}
        for learner in self.learners:
            shared = learner.method, learner.backbone, learner.tuning.without("blocks")
            families.setdefault(shared, []).append(learner)
        settings = {target: protocol.settings_for(self.study, target) for target in self.sources}
        tasks = range(len(self.study.settings()))
        for seed, task, family, target in itertools.product(
            self.study.seed_numbers, tasks, families.values(), self.sources
        ):
            imbalance = {"imbalance": family[0].tuning.imbalance}
            yield target, seed, settings[target][task].model_copy(update=imbalance), family


def expand(studies: Sequence[ResolvedStudy], overlap: Overlap, published_rows: PublishedRows) -> JobGraph:
    """Return the runs and jobs of these studies. Baselines go first, so that cells fill in one by one.

    Raise InputError if no target can give the test episodes.
    """
    if (runs := sum(resolved.size for resolved in studies)) > MAX_RUNS:
        raise InputError(f"The study has {runs:,} runs, and the limit is {MAX_RUNS:,}. Queue it in parts.")
    graph, obstacles = JobGraph(), []
    for resolved in studies:
        graph.add_datasets(*resolved.sources)
        groups = list(resolved.run_groups())
        for target, seed, setting, family in groups if resolved.study.has_sources else ():
            group = _RunGroup(graph, target, seed, setting, family)
            obstacles.append(group.obstacle)
            group.add_baselines(resolved.adaptations)
            for variant, pool in itertools.product(resolved.study.variants(), resolved.sources[target]):
                group.add_source(pool, variant, resolved.adaptations, overlap)
        heads = dict.fromkeys(
            (learner.head, target, seed, setting)
            for target, seed, setting, family in groups
            for learner in family
        )
        for (head, target, seed, setting), network in itertools.product(heads, resolved.published):
            obstacles.append(published_rows.add(graph, network, head, target, seed, setting))
        graph.ends.append(len(graph.jobs))
        graph.run_ends.append(len(graph.runs))
    if all(obstacles):
        raise InputError(obstacles[0])
    return graph


class _RunGroup:
    """The runs that share their test episodes, their initial weights and how those are trained.

    An obstacle is the reason why a run is infeasible. Such a run is stored with it, and never computed.
    """

    def __init__(
        self, graph: JobGraph, target: Dataset, seed: int, setting: Setting, family: Sequence[LearnerChoice]
    ) -> None:
        self.graph, self.target, self.setting, self.family = graph, target, setting, family
        self.network, self.tuning = family[0].network(seed, setting), family[0].tuning
        self.untrained = RunKey(setting, family[0].name, seed, SourcePool((target,)).in_runs)
        self.obstacle = target.why_not_at_size(setting.image_size) or splits.why_no_test_episodes(
            target, seed, setting.n_way, setting.k_shot
        )

    def add_baselines(self, adaptations: Sequence[ConfiguredPart | None]) -> None:
        """Add the Untrained runs, and the No-PT runs that these adaptations are measured against."""
        where = f"on {self.target.shown}"
        self._add_runs(self.untrained, None, None, f"Untrained {where}", self.obstacle)
        for recipe in dict.fromkeys(ConfiguredPart(no_pt_recipe(str(recipe))) for recipe in adaptations):
            run = replace(self.untrained, recipe=str(recipe))
            self._add_runs(run, None, recipe, f"No-PT{_recipe_suffix(recipe)} {where}", self.obstacle)

    def add_source(
        self,
        pool: SourcePool,
        variant: Variant,
        adaptations: Sequence[ConfiguredPart | None],
        overlap: Overlap,
    ) -> None:
        """Add the pre-training on one source, and its runs with each adaptation."""
        pretrain = recipes.pretraining(self.setting, self.network, variant, pool, self.tuning)
        obstacle = (
            self.obstacle or self._why_not_from(pool, overlap) or recipes.why_no_pretraining(pretrain, pool)
        )
        for key in ("way", "shot"):  # the remedy is then another value of that key
            if obstacle and not self.obstacle and getattr(self.tuning, f"train_{key}"):
                obstacle = obstacle.replace(f"Use --{key} ", f"Use --set train_{key}=")
        if obstacle is None:
            trained = replace(
                self.family[0], head=ConfiguredPart(OWN_HEAD), tuning=self.tuning.without(*TEST_TIME_KEYS)
            )
            self.graph.add_pretraining(pretrain, pool, variant, trained.name)
        frozen = replace(self.untrained, source=pool.in_runs, variant=variant)
        for recipe in adaptations:
            adapted = f" with IDA{_recipe_suffix(recipe)}" if recipe else ""
            run = replace(frozen, recipe=str(recipe)) if recipe else frozen
            self._add_runs(
                run, pretrain, recipe, f"{pool.shown} → {self.target.shown}{adapted}, {variant}", obstacle
            )

    def _why_not_from(self, pool: SourcePool, overlap: Overlap) -> str | None:
        target = self.target
        if pool.members == (target,):
            return splits.why_no_in_domain(target)
        if target in pool.members:
            return f"The pool {pool.name} holds the target {target.name}, so it isn't out of domain."
        how = next(filter(None, (overlap(member, target) for member in pool.members)), None)
        return how and f"{how}, so neither is out of the other's domain."

    def _add_runs(
        self,
        run: RunKey,
        pretrain: PretrainSpec | None,
        recipe: ConfiguredPart | None,
        what: str,
        obstacle: str | None,
    ) -> None:
        """Add a run for each head. Jobs on the same episodes are adjacent, so that they share features."""
        test = protocol.test_episodes(self.target, run.seed, self.setting, adapted=bool(recipe))
        validation = (
            None
            if obstacle or not pretrain
            else protocol.on_validation_classes(test, self.target, self.setting)
        )

        def add_jobs(episodes: TargetEpisodes, ending: str = "") -> list[str]:
            task = f"{self.setting.n_way}-way {self.setting.k_shot}-shot, seed {run.seed}{ending}"
            return [
                self._add_job(self._spec(learner, pretrain, recipe, episodes), learner, what, task, obstacle)
                for learner in self.family
            ]

        keys = add_jobs(test)
        validation_keys = add_jobs(validation, protocol.ON_VALIDATION) if validation else [""] * len(keys)
        clusters = sum(clustering.clusters for clustering in pretrain.clusterings or ()) if pretrain else 0
        for learner, key, validation_key in zip(self.family, keys, validation_keys, strict=True):
            new = NewRun.of(replace(run, learner=learner.name), key, clusters or None)
            self.graph.runs.append(new.model_copy(update={"validation_key": validation_key or None}))

    def _spec(
        self,
        learner: LearnerChoice,
        pretrain: PretrainSpec | None,
        recipe: ConfiguredPart | None,
        episodes: TargetEpisodes,
    ) -> EvaluateSpec | AdaptSpec:
        head = None if learner.head.part == OWN_HEAD else learner.head.part
        fields: dict[str, Any] = {"network": self.network, "pretrain": pretrain, "episodes": episodes}
        settings = learner.head.spec_settings(episodes.shot)
        fields |= {"head": head, "head_settings": settings, "reading": learner.reading}
        if recipe is None:
            return EvaluateSpec(**fields)
        adaptation = adaptation_spec(self.setting, recipe.part, recipe.settings, self.tuning.adapt_rate)
        return AdaptSpec(**fields, adaptation=adaptation)

    def _add_job(
        self,
        spec: EvaluateSpec | AdaptSpec,
        learner: LearnerChoice,
        what: str,
        task: str,
        obstacle: str | None,
    ) -> str:
        label = f"{what}, {learner.name} {task}"
        if obstacle:
            return self.graph.add_infeasible(spec, label, obstacle)
        if isinstance(spec, AdaptSpec) and spec.head:
            without_head = replace(learner, head=ConfiguredPart(OWN_HEAD))
            self.graph.add_job(spec.without_head, f"{what}, {without_head.name} {task}")
        return self.graph.add_job(spec, label)


def _recipe_suffix(recipe: ConfiguredPart) -> str:
    return "" if recipe.part == Recipe.PAPER else f" ({recipe})"
