"""Expand studies into a graph of their runs and jobs."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from fsl_tui.core.datasets import larger, splits
from fsl_tui.core.datasets.dataset import Dataset, DatasetInfo
from fsl_tui.core.datasets.splits import SourcePool
from fsl_tui.core.errors import InputError
from fsl_tui.core.hashing import short_hash
from fsl_tui.core.learners import recipes
from fsl_tui.core.learners.recipes import adaptation_spec
from fsl_tui.core.networks.finding import FoundNetwork, find, training_overlap
from fsl_tui.core.parts.snapshots import Snapshot
from fsl_tui.core.quantities import count, size
from fsl_tui.core.specs.choices import OWN_HEAD, Recipe, Regime, Strategy
from fsl_tui.core.specs.jobs import AdaptSpec, EvaluateSpec, JobSpec, PretrainSpec, TargetEpisodes
from fsl_tui.core.specs.parts import Part, PartKind
from fsl_tui.core.specs.published import (
    NEAREST_MEAN,
    PIXELS,
    Embedding,
    EmbedPublishedSpec,
    EvaluatePublishedSpec,
    ImageView,
    PublishedFacts,
    PublishedNetwork,
    parse_published,
)
from fsl_tui.core.specs.runs import LearnerName, RunKey, Setting, Variant, no_pt_recipe
from fsl_tui.core.specs.tuning import TEST_TIME_KEYS
from fsl_tui.storage.db.queue import NewJob
from fsl_tui.storage.db.runs import NewDescription, NewRun
from fsl_tui.storage.parts import PartStore
from fsl_tui.storage.workspace import Files
from fsl_tui.study.jobs.kinds import needs
from fsl_tui.study.planning.estimate import work
from fsl_tui.study.planning.grid import (
    ConfiguredPart,
    LearnerChoice,
    ResolvedStudy,
    on_validation_classes,
    test_episodes,
)

MAX_RUNS = 200_000
_ON_VALIDATION = ", on validation classes"  # ends a job's label

Adaptations = Sequence[ConfiguredPart | None]  # None is the frozen run
Overlap = Callable[[Dataset, Dataset], str | None]


def infeasible_key(spec: JobSpec, reason: str) -> str:
    """Return the key of a job that can't run.

    It includes the reason, since a copy of the target is an infeasible source, yet has ID-PT's specification.
    """
    return short_hash(f"{spec.key}:{reason}")


@dataclass
class JobGraph:
    """The jobs that some work needs, each once and after those that it depends on."""

    jobs: dict[str, NewJob] = field(default_factory=dict)  # by key
    runs: list[NewRun] = field(default_factory=list)
    descriptions: list[NewDescription] = field(default_factory=list)
    datasets: set[Dataset] = field(default_factory=set)  # those with a name that the jobs read
    infos: dict[str, DatasetInfo] = field(default_factory=dict)  # of all that the jobs read, by content hash
    ends: list[int] = field(default_factory=list)  # for each study, the number of jobs up to its last
    run_ends: list[int] = field(default_factory=list)  # for each study, the number of runs up to its last

    def add_datasets(self, *datasets: Dataset) -> None:
        self.datasets.update(datasets)
        self.infos |= {dataset.info.content: dataset.info for dataset in datasets}

    def add_job(self, spec: JobSpec, label: str, infeasible: str | None = None) -> str:
        """Add a job, and return its key. The jobs that it needs and its datasets must be added first."""
        key = infeasible_key(spec, infeasible) if infeasible else spec.key
        if infeasible:
            self.jobs.setdefault(key, NewJob(key, spec.kind, label, spec.to_json(), 0.0, (), infeasible))
        elif key not in self.jobs:
            needed = tuple(dict.fromkeys(job.key for job in needs(spec)))
            self.jobs[key] = NewJob(key, spec.kind, label, spec.to_json(), work(spec, self.infos), needed)
        return key

    def add_pretraining(
        self,
        spec: PretrainSpec,
        pool: SourcePool,
        variant: Variant | None = None,
        name: LearnerName | None = None,
    ) -> str:
        """Add a pre-training with the clusterings that it needs, and return its key."""
        self.add_clusterings(spec, pool)
        way = "" if spec.strategy is Strategy.CONTRASTIVE else f" {spec.way}-way"  # it has no way
        task = f"{name or spec.network.arch}{way} {spec.shot}-shot, seed {spec.seed}"
        return self.add_job(spec, f"{variant or spec.strategy} on {pool.shown}, {task}")

    def add_clusterings(self, spec: PretrainSpec, pool: SourcePool) -> None:
        self.add_datasets(*pool.members)
        members = {member.info.content: member for member in pool.members}
        for clustering in spec.clusterings or ():
            self.add_job(
                clustering,
                f"{members[clustering.source].shown} into {clustering.clusters:,} clusters of "
                f"{clustering.min_size} or more, by {clustering.features}, seed {clustering.seed}",
            )


def expand(studies: Sequence[ResolvedStudy], overlap: Overlap, published_rows: "PublishedRows") -> JobGraph:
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

    def add_baselines(self, adaptations: Adaptations) -> None:
        """Add the Untrained runs, and the No-PT runs that these adaptations are measured against."""
        where = f"on {self.target.shown}"
        self._add_runs(self.untrained, None, None, f"Untrained {where}", self.obstacle)
        for recipe in dict.fromkeys(ConfiguredPart(no_pt_recipe(str(recipe))) for recipe in adaptations):
            run = replace(self.untrained, recipe=str(recipe))
            self._add_runs(run, None, recipe, f"No-PT{_recipe_suffix(recipe)} {where}", self.obstacle)

    def add_source(
        self, pool: SourcePool, variant: Variant, adaptations: Adaptations, overlap: Overlap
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
        target, setting = self.target, self.setting
        adaptation = recipe and adaptation_spec(setting, recipe.part, recipe.settings, self.tuning.adapt_rate)

        def add_job(learner: LearnerChoice, episodes: TargetEpisodes, ending: str = "") -> str:
            head = None if learner.head.part == OWN_HEAD else learner.head.part
            if adaptation and head and not obstacle:  # it reads the features of the job without a head
                add_job(replace(learner, head=ConfiguredPart(OWN_HEAD)), episodes, ending)
            fields: dict[str, Any] = {"network": self.network, "pretrain": pretrain, "episodes": episodes}
            fields |= {"head": head, "head_settings": learner.head.spec_settings(episodes.shot)}
            fields |= {"reading": learner.reading}
            spec = AdaptSpec(**fields, adaptation=adaptation) if adaptation else EvaluateSpec(**fields)
            label = (
                f"{what}, {learner.name} {setting.n_way}-way {setting.k_shot}-shot, seed {run.seed}{ending}"
            )
            return self.graph.add_job(spec, label, obstacle)

        test = test_episodes(target, run.seed, setting, adapted=bool(recipe))
        validation = on_validation_classes(test, target, setting) if pretrain and not obstacle else None
        clusters = sum(clustering.clusters for clustering in pretrain.clusterings or ()) if pretrain else 0
        keys = [add_job(learner, test) for learner in self.family]
        for learner, key in zip(self.family, keys, strict=True):
            validation_key = add_job(learner, validation, _ON_VALIDATION) if validation else None
            new = NewRun.of(replace(run, learner=learner.name), key, clusters or None)
            self.graph.runs.append(new.model_copy(update={"validation_key": validation_key}))


def _recipe_suffix(recipe: ConfiguredPart) -> str:
    return "" if recipe.part == Recipe.PAPER else f" ({recipe})"


class PublishedRows:
    """The published rows of one plan. Each image is embedded once, so it needs the jobs `queued` earlier."""

    def __init__(self, files: Files, parts: PartStore, queued: Iterable[EmbedPublishedSpec]) -> None:
        self._files, self._parts = files, parts
        self._shards: dict[str, list[tuple[int, ...]]] = defaultdict(list)
        for job in queued:
            self._shards[job.embedding.key].append(job.classes)
        self.found: dict[str, FoundNetwork] = {}  # by what was typed
        self.snapshots: list[Snapshot] = []
        self.notes: list[str] = []

    def networks(self, typed: Iterable[str]) -> list[PublishedNetwork | None]:
        """Find the named networks, with None for the pixels. Two spellings of one network are one row."""
        by_name = {network.name if network else PIXELS: network for network in map(self._network, typed)}
        return list(by_name.values())

    def add(
        self,
        graph: JobGraph,
        network: PublishedNetwork | None,
        head: ConfiguredPart,
        target: Dataset,
        seed: int,
        setting: Setting,
    ) -> str | None:
        """Add one run and its jobs to the graph. Return why the run is infeasible, if it is."""
        obstacle = splits.why_no_test_episodes(target, seed, setting.n_way, setting.k_shot)
        name, facts, embedding = PIXELS, PublishedFacts(image_view=ImageView.STORED), None
        if network is None:
            obstacle = target.why_not_at_size(setting.image_size) or obstacle
        else:
            name, facts, embedding = self._view_of(network, target, setting)
        learner = LearnerName(Regime.PUBLISHED, str(head.part), name, ",".join(head.tuning))
        label = f"{learner} on {target.shown}, {setting.n_way}-way {setting.k_shot}-shot, seed {seed}"

        def spec(episodes: TargetEpisodes) -> EvaluatePublishedSpec:
            shards = (
                self._cover(graph, embedding, target, episodes, name) if embedding and not obstacle else ()
            )
            return EvaluatePublishedSpec(
                episodes=episodes,
                head=NEAREST_MEAN if head.part == OWN_HEAD else head.part,
                head_settings=head.spec_settings(episodes.shot),
                embedding=embedding,
                image_size=None if embedding else setting.image_size,
                shards=tuple(shards),
            )

        episodes, validation_key = test_episodes(target, seed, setting), None
        key = graph.add_job(spec(episodes), label, obstacle)
        if not obstacle and (validation := on_validation_classes(episodes, target, setting)):
            validation_key = graph.add_job(spec(validation), f"{label}{_ON_VALIDATION}")
        run = NewRun.of(RunKey(setting, learner, seed, SourcePool((target,)).in_runs), key)
        graph.runs.append(run.model_copy(update={"published": facts, "validation_key": validation_key}))
        return obstacle

    def _network(self, typed: str) -> PublishedNetwork | None:
        if (named := parse_published(typed)) is None:
            return None
        if typed not in self.found:
            found = self.found[typed] = find(named, self._backbone)
            if missing := found.bytes_to_download:
                self.notes.append(f"Embedding with {found.network.name} first downloads {size(missing)}.")
        return self.found[typed].network

    def _backbone(self, typed: str) -> Part | Snapshot:
        backbone = self._parts.find(PartKind.BACKBONE, typed)
        if isinstance(backbone, Snapshot):
            self.snapshots.append(backbone)
            return backbone
        return backbone.name

    def _view_of(
        self, network: PublishedNetwork, target: Dataset, setting: Setting
    ) -> tuple[str, PublishedFacts, Embedding]:
        """Choose which images of the target the network sees. Return the row's name, facts and embedding.

        A row that sees reduced images has another name, so that it is never taken for the usual one.
        """
        name, view, second, stored = network.name, ImageView.STORED, None, target.info.image_size
        if target.original_size > stored:
            second = larger.view_hash(self._files.dataset(target.info.content))
            view = ImageView.LARGER if second else ImageView.REDUCED
        if view is ImageView.REDUCED:
            name += f"~{stored}px"
            self.notes.append(
                f"This workspace has {target.name} only at {stored} pixels, so published networks see those "
                f"images, and their names end in ~{stored}px. To give them the originals, repeat its "
                "`fsl-tui data add` command, or `data get` with --replace. Its results stay."
            )
        if overlap := training_overlap(network, target):
            self.notes.append(overlap)
        facts = PublishedFacts(
            revision=network.revision,
            weights_hash=network.weights_hash,
            image_view=view,
            training_overlap=overlap,
        )
        image_size = setting.image_size if network.backbone else None
        embedding = Embedding(
            network=network, dataset=target.info.content, larger=second, image_size=image_size
        )
        return name, facts, embedding

    def _cover(
        self, graph: JobGraph, embedding: Embedding, target: Dataset, episodes: TargetEpisodes, name: str
    ) -> Iterator[tuple[int, ...]]:
        """Add the jobs that embed the episodes' classes, reusing earlier ones. Yield each job's classes."""
        wanted = set(splits.episode_classes(target.info, episodes).tolist())
        shards = self._shards[embedding.key]
        if rest := wanted.difference(*shards):
            shards.append(tuple(sorted(rest)))
        for classes in shards:
            if wanted.intersection(classes):
                images = sum(target.info.class_sizes[number] for number in classes)
                label = f"{name} embeds {count(images, 'image')} of {target.shown}"
                graph.add_job(EmbedPublishedSpec(embedding=embedding, classes=classes), label)
                yield classes
