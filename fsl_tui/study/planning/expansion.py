"""Expand studies into a graph of their runs and jobs."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from fsl_tui.core.datasets import larger, splits
from fsl_tui.core.datasets.dataset import Dataset, DatasetInfo
from fsl_tui.core.datasets.splits import SourcePool
from fsl_tui.core.errors import InputError, suggestion
from fsl_tui.core.hashing import short_hash
from fsl_tui.core.learners import recipes
from fsl_tui.core.learners.recipes import adaptation_spec
from fsl_tui.core.networks.finding import FoundNetwork, find, training_overlap
from fsl_tui.core.parts.snapshots import Snapshot
from fsl_tui.core.quantities import count, size
from fsl_tui.core.specs.choices import OWN_HEAD, SELF, Recipe, Regime, Strategy
from fsl_tui.core.specs.jobs import (
    AdaptSpec,
    Embedding,
    EmbedPublishedSpec,
    EvaluatePublishedSpec,
    EvaluateSpec,
    JobSpec,
    Network,
    PretrainSpec,
    TargetEpisodes,
)
from fsl_tui.core.specs.parts import Part, PartKind
from fsl_tui.core.specs.published import (
    NEAREST_MEAN,
    PIXELS,
    REPOSITORIES,
    USUAL_SIZE,
    ImageView,
    Kept,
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
from fsl_tui.study.jobs.kinds import needs, parse_job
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
    _embedded: set[JobSpec] = field(default_factory=set)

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
            self.jobs[key] = NewJob(key, spec.kind, label, spec.to_json(), self._work(spec), needed)
        return key

    def estimate_again(self) -> None:
        """Renew each job's work, after networks have been timed."""
        self._embedded.clear()
        for key, job in self.jobs.items():
            if not job.infeasible:
                self.jobs[key] = replace(job, work=self._work(parse_job(job.spec)))

    def _work(self, spec: JobSpec) -> float:
        """Return a job's work. Of the heads that read the same published backbone, the first embeds."""
        if not (isinstance(spec, EvaluateSpec) and spec.network.published):
            return work(spec, self.infos)
        features = spec.model_copy(update={"head": None, "head_settings": None})
        embedded = features in self._embedded
        self._embedded.add(features)
        return work(spec, self.infos, embedded)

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
        images = f"the unlabelled images of {pool.shown}" if spec.unlabelled else pool.shown
        return self.add_job(spec, f"{variant or spec.strategy} on {images}, {task}")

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
        for target, seed, setting, family in resolved.run_groups():
            if resolved.study.has_sources or family[0].start:
                group = _RunGroup(graph, target, seed, setting, family, published_rows)
                obstacles.append(group.obstacle)
                group.add_baselines(resolved.adaptations)
                for variant in resolved.study.variants():
                    for pool in [*resolved.sources[target], *[None] * resolved.own_images]:
                        group.add_source(pool, variant, resolved.adaptations, overlap)
        obstacles += published_rows.add_all(graph, resolved)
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
        self,
        graph: JobGraph,
        target: Dataset,
        seed: int,
        setting: Setting,
        family: Sequence[LearnerChoice],
        published_rows: "PublishedRows",
    ) -> None:
        self.graph, self.target, self.setting, self.family = graph, target, setting, family
        self.network, self.tuning = family[0].network(seed, setting), family[0].tuning
        self.untrained = RunKey(setting, family[0].name, seed, SourcePool((target,)).in_runs)
        self.view_of, published = published_rows.view_of, self.network.published
        self.larger = self.view_of(target) if published else None
        self.facts = published_rows.facts(published, target) if published else None
        self.obstacle = recipes.why_unseen(self.network, target, self.larger) or splits.why_no_test_episodes(
            target, seed, setting.n_way, setting.k_shot, setting.unlabelled
        )

    def add_baselines(self, adaptations: Adaptations) -> None:
        """Add the Untrained runs, and the No-PT runs that these adaptations are measured against.

        Published weights are worth adapting as they are, so they also get a No-PT by each user's adaptation.
        """
        where, published = f"on {self.target.shown}", self.network.published
        self._add_runs(
            self.untrained, None, None, f"{'Frozen' if published else 'Untrained'} {where}", self.obstacle
        )
        built_in = (ConfiguredPart(no_pt_recipe(str(recipe))) for recipe in adaptations)
        for recipe in dict.fromkeys([*built_in, *filter(None, adaptations if published else ())]):
            run = replace(self.untrained, recipe=str(recipe))
            self._add_runs(run, None, recipe, f"No-PT{_recipe_suffix(recipe)} {where}", self.obstacle)

    def add_source(
        self, source: SourcePool | None, variant: Variant, adaptations: Adaptations, overlap: Overlap
    ) -> None:
        """Add the pre-training on one source, and its runs with each adaptation. None is `--source self`."""
        pool = source or SourcePool((self.target,))
        pretrain = recipes.pretraining(
            self.setting,
            self.network,
            variant,
            pool,
            self.tuning,
            view_of=self.view_of,
            own_images=not source,
        )
        obstacle = self.obstacle or (source and self._why_not_from(source, overlap))
        obstacle = obstacle or recipes.why_no_pretraining(pretrain, pool)
        for key in ("way", "shot"):  # the remedy is then another value of that key
            if obstacle and not self.obstacle and getattr(self.tuning, f"train_{key}"):
                obstacle = obstacle.replace(f"Use --{key} ", f"Use --set train_{key}=")
        if obstacle is None:
            trained = replace(
                self.family[0], head=ConfiguredPart(OWN_HEAD), tuning=self.tuning.without(*TEST_TIME_KEYS)
            )
            self.graph.add_pretraining(pretrain, pool, variant, trained.name)
        name, shown = (pool.in_runs, pool.shown) if source else (replace(pool.in_runs, names=(SELF,)), SELF)
        frozen = replace(self.untrained, source=name, variant=variant)
        for recipe in adaptations:
            adapted = f" with IDA{_recipe_suffix(recipe)}" if recipe else ""
            run = replace(frozen, recipe=str(recipe)) if recipe else frozen
            self._add_runs(
                run, pretrain, recipe, f"{shown} → {self.target.shown}{adapted}, {variant}", obstacle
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
        adaptation = recipe and adaptation_spec(
            setting, recipe.part, recipe.settings, self.tuning.adapt_rate, self.network
        )

        def add_job(learner: LearnerChoice, episodes: TargetEpisodes, ending: str = "") -> str:
            head = None if learner.head.part == OWN_HEAD else learner.head.part
            if adaptation and head and not obstacle:  # it reads the features of the job without a head
                add_job(replace(learner, head=ConfiguredPart(OWN_HEAD)), episodes, ending)
            fields: dict[str, Any] = {"network": self.network, "pretrain": pretrain, "episodes": episodes}
            fields |= {"head": head, "head_settings": learner.head.spec_settings(episodes.shot)}
            fields |= {"reading": learner.reading, "larger": self.larger}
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
            self.graph.runs.append(
                new.model_copy(update={"validation_key": validation_key, "published": self.facts})
            )


def _recipe_suffix(recipe: ConfiguredPart) -> str:
    return "" if recipe.part == Recipe.PAPER else f" ({recipe})"


class PublishedRows:
    """The published networks of one plan, and their rows.

    Each image is embedded once, so it needs the jobs `queued` earlier. `kept` is of `queue.kept_backbones`.
    """

    def __init__(
        self,
        files: Files,
        parts: PartStore,
        queued: Iterable[EmbedPublishedSpec],
        kept: Mapping[str, Network] | None = None,
    ) -> None:
        self._files, self._parts, self._kept = files, parts, kept or {}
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

    def starts(self, typed: Sequence[str]) -> list[FoundNetwork]:
        """Find the published networks that --backbone names."""
        self.networks(typed)
        return [self.found[name] for name in typed]

    def view_of(self, dataset: Dataset) -> str | None:
        """Return the hash of a dataset's second view, if it has one."""
        reduced = dataset.original_size > dataset.info.image_size
        return larger.view_hash(self._files.dataset(dataset.info.content)) if reduced else None

    def facts(self, network: PublishedNetwork, target: Dataset) -> PublishedFacts:
        """Return what the runs of a network on a target record, and note if it may have seen the target."""
        view = ImageView.STORED
        if target.original_size > target.info.image_size:
            view = ImageView.LARGER if self.view_of(target) else ImageView.REDUCED
        if overlap := training_overlap(network, target):
            self.notes.append(overlap)
        return PublishedFacts(
            revision=network.revision,
            weights_hash=network.weights_hash,
            image_view=view,
            training_overlap=overlap,
        )

    def add_all(self, graph: JobGraph, resolved: ResolvedStudy) -> list[str | None]:
        """Add a study's published rows to the graph. Return for each why it is infeasible, if it is.

        --image-size reaches a row only if its network is a backbone of the study too.
        """
        study, backbones = (
            resolved.study,
            {learner.start.network for learner in resolved.learners if learner.start},
        )
        rows = dict.fromkeys(
            (learner.head, target, seed, setting)
            for seed, target, learner in itertools.product(
                study.seed_numbers, resolved.sources, resolved.learners
            )
            for setting in (resolved.settings(target, learner, None) if resolved.published else ())
        )
        return [
            self._add(
                graph,
                network,
                head,
                target,
                seed,
                setting,
                study.image_size if network in backbones else None,
            )
            for (head, target, seed, setting), network in itertools.product(rows, resolved.published)
        ]

    def _add(
        self,
        graph: JobGraph,
        network: PublishedNetwork | None,
        head: ConfiguredPart,
        target: Dataset,
        seed: int,
        setting: Setting,
        image_size: int | None,
    ) -> str | None:
        obstacle = splits.why_no_test_episodes(
            target, seed, setting.n_way, setting.k_shot, setting.unlabelled
        )
        name, facts, embedding = PIXELS, PublishedFacts(image_view=ImageView.STORED), None
        if network is None:
            obstacle = target.why_not_at_size(setting.image_size) or obstacle
        else:
            name, facts, embedding = self._row_of(network, target, setting, image_size)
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
        if isinstance(named, Kept):
            self.found[typed] = self._copy_of(typed)
        elif typed not in self.found:
            found = self.found[typed] = find(named, self._backbone)
            if missing := found.bytes_to_download:
                self.notes.append(f"Embedding with {found.network.name} first downloads {size(missing)}.")
        return self.found[typed].network

    def _copy_of(self, name: str) -> FoundNetwork:
        if not ((used := self._kept.get(name)) and (network := used.published)):
            raise InputError(
                f"This workspace has no backbone {name}.{suggestion(name, self._kept)} "
                "Name its folder or file."
            )
        paths = {file.name: self._files.weights / network.digest / file.name for file in network.files}
        if not all(path.is_file() for path in paths.values()):
            raise InputError(f"This workspace has no copy of the weights of {name}. Name its folder or file.")
        return FoundNetwork(network, paths, used.image_size)

    def _backbone(self, typed: str) -> Part | Snapshot:
        backbone = self._parts.find(PartKind.BACKBONE, typed)
        if isinstance(backbone, Snapshot):
            self.snapshots.append(backbone)
            return backbone
        return backbone.name

    def _row_of(
        self, network: PublishedNetwork, target: Dataset, setting: Setting, image_size: int | None
    ) -> tuple[str, PublishedFacts, Embedding]:
        """Choose which images of the target the network sees. Return the row's name, facts and embedding.

        A row that sees reduced images, or another size than its own, says so in its name.
        """
        name, stored = network.name, target.info.image_size
        if network.backbone or (name in REPOSITORIES and image_size == USUAL_SIZE):
            image_size = None
        if not self.view_of(target) and target.original_size > stored:
            name, image_size = f"{name}~{stored}px", None
            self.notes.append(
                f"This workspace has {target.name} only at {stored} pixels, so published networks see those "
                f"images, and their names end in ~{stored}px. To give them the originals, repeat its "
                "`fsl-tui data add` command, or `data get` with --replace. Its results stay."
            )
        embedding = Embedding(
            network=network,
            dataset=target.info.content,
            larger=self.view_of(target),
            image_size=setting.image_size if network.backbone else image_size,
        )
        return f"{name}~{image_size}px" if image_size else name, self.facts(network, target), embedding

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
