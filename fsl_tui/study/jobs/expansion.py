"""Expand studies into their runs and the jobs that those need."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fsl_tui.core.datasets import splits
from fsl_tui.core.datasets.dataset import Dataset
from fsl_tui.core.datasets.pool import Pool
from fsl_tui.core.errors import InputError
from fsl_tui.core.learners.adaptations.recipes import adaptation_spec
from fsl_tui.core.learners.strategies import recipes
from fsl_tui.core.specs.choices import OWN_HEAD, Recipe
from fsl_tui.core.specs.jobs import AdaptSpec, EvaluateSpec, PretrainSpec, TargetEpisodes
from fsl_tui.core.specs.published import PublishedNetwork
from fsl_tui.core.specs.runs import RunKey, Setting, Variant, no_pt_recipe
from fsl_tui.core.specs.study import Study
from fsl_tui.core.specs.tuning import TEST_TIME_KEYS
from fsl_tui.storage.runs import NewRun
from fsl_tui.study.jobs import protocol
from fsl_tui.study.jobs.graph import Graph
from fsl_tui.study.jobs.lineups import Chosen, Lineup
from fsl_tui.study.jobs.published_rows import PublishedRows

MAX_RUNS = 200_000

Overlap = Callable[[Dataset, Dataset], str | None]


@dataclass(frozen=True)
class Resolved:
    """A study, with what its names stand for."""

    study: Study
    sources: Mapping[Dataset, Sequence[Pool]]  # by target
    lineups: Sequence[Lineup]
    adaptations: Sequence[Chosen | None]  # None is the frozen run
    published: Sequence[PublishedNetwork | None]  # None is the pixels

    @property
    def size(self) -> int:
        """About how many runs it has."""
        study, per_source = self.study, len(self.study.variants()) * len(self.adaptations)
        ours = sum(2 + len(pools) * per_source for pools in self.sources.values()) * study.has_sources
        grids = len(study.seed_numbers) * len(study.settings()) * len(self.lineups)
        return grids * (ours + len(self.published) * len(self.sources))

    def columns(self) -> Iterator[tuple[Dataset, int, Setting, list[Lineup]]]:
        """A target, a seed and a setting, with the learners that share their pre-training."""
        families: dict[object, list[Lineup]] = {}
        for own in self.lineups:
            families.setdefault((own.method, own.backbone, own.tuning.without("blocks")), []).append(own)
        settings = {target: protocol.settings_for(self.study, target) for target in self.sources}
        tasks = range(len(self.study.settings()))
        for seed, task, family, target in itertools.product(
            self.study.seed_numbers, tasks, families.values(), self.sources
        ):
            imbalance = {"imbalance": family[0].tuning.imbalance}
            yield target, seed, settings[target][task].model_copy(update=imbalance), family


def expand(studies: Sequence[Resolved], overlap: Overlap, rows: PublishedRows) -> Graph:
    """Baselines go first, so that cells fill in one by one."""
    if (runs := sum(resolved.size for resolved in studies)) > MAX_RUNS:
        raise InputError(f"The study has {runs:,} runs, and the limit is {MAX_RUNS:,}. Queue it in parts.")
    graph, obstacles = Graph(), []
    for resolved in studies:
        graph.add_datasets(*resolved.sources)
        columns = list(resolved.columns())
        for own in columns if resolved.study.has_sources else ():
            column = _Column(graph, *own)
            obstacles.append(column.obstacle)
            column.add_baselines(resolved.adaptations)
            for variant, pool in itertools.product(
                resolved.study.variants(), resolved.sources[column.target]
            ):
                column.add_source(pool, variant, resolved.adaptations, overlap)
        heads = dict.fromkeys(
            (own.head, target, seed, setting) for target, seed, setting, family in columns for own in family
        )
        for (head, target, seed, setting), network in itertools.product(heads, resolved.published):
            obstacles.append(rows.add(graph, network, head, target, seed, setting))
        graph.ends.append(len(graph.jobs))
        graph.run_ends.append(len(graph.runs))
    if all(obstacles):
        raise InputError(obstacles[0])
    return graph


class _Column:
    """The runs that share their test episodes, their initial weights and how those are trained."""

    def __init__(
        self, graph: Graph, target: Dataset, seed: int, setting: Setting, family: Sequence[Lineup]
    ) -> None:
        self.graph, self.target, self.setting, self.family = graph, target, setting, family
        self.network, self.tuning = family[0].network(seed, setting), family[0].tuning
        self.untrained = RunKey(setting, family[0].name, seed, Pool((target,)).in_runs)
        self.obstacle = target.why_not_at_size(setting.image_size) or splits.why_no_test_episodes(
            target, seed, setting.n_way, setting.k_shot
        )

    def add_baselines(self, adaptations: Sequence[Chosen | None]) -> None:
        where = f"on {self.target.shown}"
        self._add_runs(self.untrained, None, None, f"Untrained {where}", self.obstacle)
        for recipe in dict.fromkeys(Chosen(no_pt_recipe(str(own))) for own in adaptations):
            run = replace(self.untrained, recipe=str(recipe))
            self._add_runs(run, None, recipe, f"No-PT{_named(recipe)} {where}", self.obstacle)

    def add_source(
        self, pool: Pool, variant: Variant, adaptations: Sequence[Chosen | None], overlap: Overlap
    ) -> None:
        pretrain = recipes.pretraining(self.setting, self.network, variant, pool, self.tuning)
        obstacle = (
            self.obstacle or self._why_not_from(pool, overlap) or recipes.why_no_pretraining(pretrain, pool)
        )
        for key in ("way", "shot"):  # the remedy is then another value of that key
            if obstacle and not self.obstacle and getattr(self.tuning, f"train_{key}"):
                obstacle = obstacle.replace(f"Use --{key} ", f"Use --set train_{key}=")
        if obstacle is None:
            trained = replace(
                self.family[0], head=Chosen(OWN_HEAD), tuning=self.tuning.without(*TEST_TIME_KEYS)
            )
            self.graph.add_pretraining(pretrain, pool, variant, trained.name)
        frozen = replace(self.untrained, source=pool.in_runs, variant=variant)
        for recipe in adaptations:
            adapted = f" with IDA{_named(recipe)}" if recipe else ""
            run = replace(frozen, recipe=str(recipe)) if recipe else frozen
            self._add_runs(
                run, pretrain, recipe, f"{pool.shown} → {self.target.shown}{adapted}, {variant}", obstacle
            )

    def _why_not_from(self, pool: Pool, overlap: Overlap) -> str | None:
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
        recipe: Chosen | None,
        what: str,
        obstacle: str | None,
    ) -> None:
        """One for each head. The jobs of one network on one side stand in a row, and share its features."""
        test = protocol.test_episodes(self.target, run.seed, self.setting, adapted=bool(recipe))
        validation = (
            None
            if obstacle or not pretrain
            else protocol.on_validation_classes(test, self.target, self.setting)
        )

        def jobs(episodes: TargetEpisodes, ending: str = "") -> list[str]:
            task = f"{self.setting.n_way}-way {self.setting.k_shot}-shot, seed {run.seed}{ending}"
            return [
                self._add_job(self._scoring(own, pretrain, recipe, episodes), own, (what, task), obstacle)
                for own in self.family
            ]

        keys = jobs(test)
        validation_keys = jobs(validation, protocol.ON_VALIDATION) if validation else [""] * len(keys)
        clusters = sum(own.clusters for own in pretrain.clusterings or ()) if pretrain else 0
        for own, key, validation_key in zip(self.family, keys, validation_keys, strict=True):
            new = NewRun.of(replace(run, learner=own.name), key, clusters or None)
            self.graph.runs.append(new.model_copy(update={"validation_key": validation_key or None}))

    def _scoring(
        self, lineup: Lineup, pretrain: PretrainSpec | None, recipe: Chosen | None, episodes: TargetEpisodes
    ) -> EvaluateSpec | AdaptSpec:
        head = None if lineup.head.part == OWN_HEAD else lineup.head.part
        fields: dict[str, Any] = {"network": self.network, "pretrain": pretrain, "episodes": episodes}
        settings = lineup.head.spec_settings(episodes.shot)
        fields |= {"head": head, "head_settings": settings, "reading": lineup.reading}
        if recipe is None:
            return EvaluateSpec(**fields)
        adaptation = adaptation_spec(self.setting, recipe.part, recipe.settings, self.tuning.adapt_rate)
        return AdaptSpec(**fields, adaptation=adaptation)

    def _add_job(
        self, spec: EvaluateSpec | AdaptSpec, lineup: Lineup, words: tuple[str, str], obstacle: str | None
    ) -> str:
        def label(own: Lineup) -> str:
            return f"{words[0]}, {own.name} {words[1]}"

        if obstacle:
            return self.graph.add_infeasible(spec, label(lineup), obstacle)
        if isinstance(spec, AdaptSpec) and spec.head:
            self.graph.add_job(spec.without_head, label(replace(lineup, head=Chosen(OWN_HEAD))))
        return self.graph.add_job(spec, label(lineup))


def _named(recipe: Chosen) -> str:
    return "" if recipe.part == Recipe.PAPER else f" ({recipe})"
