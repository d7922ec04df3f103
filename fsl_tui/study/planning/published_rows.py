"""Plan the runs of published networks, so that each image is embedded once, whatever is queued later."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from fsl_tui.core.datasets import larger, splits
from fsl_tui.core.datasets.dataset import Dataset
from fsl_tui.core.datasets.sources import SourcePool
from fsl_tui.core.networks.finding import FoundNetwork, find, training_overlap
from fsl_tui.core.parts.snapshots import Snapshot
from fsl_tui.core.quantities import count, size
from fsl_tui.core.specs.choices import OWN_HEAD, Regime
from fsl_tui.core.specs.jobs import TargetEpisodes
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
from fsl_tui.core.specs.runs import LearnerName, RunKey, Setting
from fsl_tui.storage.db.runs import NewRun
from fsl_tui.storage.parts import PartStore
from fsl_tui.storage.workspace import Files
from fsl_tui.study.planning import protocol
from fsl_tui.study.planning.graph import JobGraph
from fsl_tui.study.planning.learner_grid import ConfiguredPart


class PublishedRows:
    """The published rows of one plan. `queued` are earlier embedding jobs, whose features are used again."""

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

        episodes, validation_key = protocol.test_episodes(target, seed, setting), None
        key = (
            graph.add_infeasible(spec(episodes), label, obstacle)
            if obstacle
            else graph.add_job(spec(episodes), label)
        )
        if not obstacle and (validation := protocol.on_validation_classes(episodes, target, setting)):
            validation_key = graph.add_job(spec(validation), f"{label}{protocol.ON_VALIDATION}")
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
