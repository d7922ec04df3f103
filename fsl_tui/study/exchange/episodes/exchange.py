"""A workspace's way out for episodes, and way in for answers."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fsl_tui.core.datasets.dataset import Dataset
from fsl_tui.core.datasets.importing import Progress, unwatched
from fsl_tui.core.errors import InputError
from fsl_tui.core.parts.snapshots import Snapshot
from fsl_tui.core.randomness import Indices
from fsl_tui.core.specs.choices import OWN_HEAD, Regime
from fsl_tui.core.specs.published import ImageView
from fsl_tui.core.specs.published_names import PIXELS
from fsl_tui.core.specs.runs import LearnerName
from fsl_tui.core.specs.study import Study
from fsl_tui.core.specs.tuning import combinations, general
from fsl_tui.storage.dataset_store import DatasetStore
from fsl_tui.storage.db.database import Database
from fsl_tui.storage.parts import PartStore
from fsl_tui.storage.workspace import Files
from fsl_tui.study.exchange.episodes import embeddings, folders, storing
from fsl_tui.study.exchange.episodes.draws import Draw, Selection
from fsl_tui.study.exchange.episodes.embeddings import Embeddings
from fsl_tui.study.exchange.episodes.folders import Exported
from fsl_tui.study.exchange.episodes.pictures import Pictures, open_images
from fsl_tui.study.exchange.episodes.storing import Answers, Entry, Scored
from fsl_tui.study.exchange.episodes.training_side import checked_source, training_side
from fsl_tui.study.jobs import lineups, protocol
from fsl_tui.study.jobs.lineups import Chosen

DEFAULT_HEAD = "nearest-mean"
Notify = Callable[[str], None]


@dataclass(frozen=True)
class Exchange:
    files: Files
    database: Database
    data: DatasetStore
    parts: PartStore

    # Episodes out

    def select(
        self, target: str, imbalance: float | None, larger: bool, notify: Notify, **fields: Any
    ) -> Selection:
        """`fields` are a Study's. Of `sets`, only imbalance changes episodes."""
        study = Study(targets=target, published=PIXELS, **fields)
        if imbalance is not None:
            study = Study(**dict(study) | {"sets": (*study.sets, f"imbalance={imbalance}")})
        if idle := {word.partition("=")[0] for word in study.sets} - {"imbalance"}:
            raise InputError(f"--set {min(idle)} changes no test episode. Only --set imbalance does.")
        dataset = self.data.with_versions(self.data.get(self.data.resolve(target, notify)))
        for note in protocol.notes(Study(**dict(study) | {"sets": ()}), [dataset], []):
            notify(note)
        settings = tuple(
            setting.model_copy(update={"imbalance": general(sets).imbalance})
            for setting in protocol.settings_for(study, dataset)
            for sets in combinations(study.sets)
        )
        pictures = Pictures.of(self.files, dataset, settings[0].image_size, larger)
        return Selection(
            target=dataset.name,
            content=dataset.info.content,
            stored_size=dataset.info.image_size,
            settings=settings,
            seeds=tuple(study.seed_numbers),
            view=ImageView.LARGER if pictures.larger else ImageView.STORED,
            larger=larger,
            versions=dataset.info.versions_digest,
        )

    def draw(self, selection: Selection) -> list[Draw]:
        target = self._holder(selection)
        target = self.data.with_versions(target) if selection.versions else target
        return selection.draw(target, open_images(self.files.dataset(target.info.content)))

    def pictures(self, selection: Selection, dataset: Dataset) -> Pictures:
        return Pictures.of(self.files, dataset, selection.settings[0].image_size, selection.larger)

    def source(
        self, selection: Selection, draws: Sequence[Draw], typed: str, notify: Notify
    ) -> folders.Source:
        dataset = checked_source(self.data, self.data.resolve(typed, notify), draws[0].target)
        data = open_images(self.files.dataset(dataset.info.content))
        sides = {draw.seed: training_side(dataset, data, draw) for draw in draws}
        return folders.Source(dataset, data, self.pictures(selection, dataset), sides)

    def export(
        self,
        selection: Selection,
        folder: Path,
        sources: Iterable[str],
        notify: Notify,
        progress: Progress = unwatched,
    ) -> Exported:
        draws = self.draw(selection)
        found = {
            own.dataset: own for own in (self.source(selection, draws, name, notify) for name in sources)
        }
        pictures = self.pictures(selection, draws[0].target)
        return folders.write(folder, selection, draws, pictures, list(found.values()), progress)

    def _holder(self, selection: Selection) -> Dataset:
        """The dataset with the same content, under whatever name."""
        listed = (item for item in self.data.listing() if item.name == selection.target or not item.builtin)
        for item in sorted(listed, key=lambda item: item.name != selection.target):
            if (dataset := self.data.get(item.name)).info.content == selection.content:
                return dataset
        raise InputError(
            f"These episodes are of {selection.target}, and no dataset here has the same images, "
            f"labels and size (hash {selection.content[:8]}). Add it as it was added where they were "
            f"exported, with --image-size {selection.stored_size}."
        )

    # Answers in

    def entry(self, arch: str, name: str | None, transductive: bool, replace: bool) -> Entry:
        """Its names are checked before any work is done."""
        return storing.entry(self.database, arch, name, transductive, replace)

    def store(self, entry: Entry, draws: Sequence[Draw], predicted: Sequence[Indices]) -> list[Scored]:
        learner = LearnerName(Regime.OUTSIDE, backbone=entry.arch)
        every = [Answers(learner, *own, entry.transductive) for own in zip(draws, predicted, strict=True)]
        return storing.store(self.database, entry, every)

    def heads(self, typed: Sequence[str], sets: Any = ()) -> list[Chosen]:
        """Naming a user's head lets it run."""
        study = Study(targets="any", published=PIXELS, heads=tuple(typed) or DEFAULT_HEAD, sets=sets)
        if OWN_HEAD in study.heads:
            raise InputError(f"Embeddings have no head of their own. Use --head {DEFAULT_HEAD}, or another.")
        found = {named: self.parts.find(*named) for named in study.parts()}
        heads = list(dict.fromkeys(own.head for own in lineups.lineups(study, found)))
        names = {own.part if isinstance(own.part, str) else own.part.name for own in heads}
        for word in study.sets:
            if word.partition("=")[0].rpartition(".")[0] not in names:
                raise InputError(
                    f"--set {word} isn't a setting of a head. Name the head, as in ridge.penalty=1."
                )
        self.parts.keep(own for own in found.values() if isinstance(own, Snapshot))
        return heads

    def store_by_heads(
        self,
        entry: Entry,
        draws: Sequence[Draw],
        found: Embeddings,
        heads: Sequence[Chosen],
        progress: Progress = unwatched,
    ) -> list[Scored]:
        every = []
        for head in heads:
            learner = LearnerName(Regime.OUTSIDE, str(head.part), entry.arch, ",".join(head.tuning))
            for draw in draws:
                predicted, transductive = embeddings.by_head(found, draw, head, self.files.parts, progress)
                every.append(Answers(learner, draw, predicted, transductive or entry.transductive))
        return storing.store(self.database, entry, every)
