"""Select a workspace's episodes for a model in other code, and take its answers in."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fsl_tui.core.datasets import splits
from fsl_tui.core.datasets.dataset import Dataset
from fsl_tui.core.errors import InputError
from fsl_tui.core.feedback import Progress, unwatched
from fsl_tui.core.specs.published import PIXELS, ImageView
from fsl_tui.core.specs.study import Study
from fsl_tui.core.specs.tuning import combinations, general
from fsl_tui.storage.dataset_files import open_images
from fsl_tui.storage.db.database import Database
from fsl_tui.storage.db.dataset_store import DatasetStore
from fsl_tui.storage.parts import PartStore
from fsl_tui.storage.workspace import Files
from fsl_tui.study.exchange.episodes.draws import (
    Draw,
    EpisodeSelection,
    ImageLoader,
    TrainingSource,
    training_split,
)
from fsl_tui.study.exchange.episodes.folder import ExportedEpisodes, write_folder
from fsl_tui.study.exchange.episodes.submission import Submission
from fsl_tui.study.planning import protocol
from fsl_tui.study.planning.notes import protocol_notes

Notify = Callable[[str], None]


@dataclass(frozen=True)
class Exchange:
    """This is `lab.outside`."""

    files: Files
    database: Database
    data: DatasetStore
    parts: PartStore

    def select(
        self, target: str, imbalance: float | None, larger: bool, notify: Notify, **fields: Any
    ) -> EpisodeSelection:
        """Return the test episodes that a Study with these `fields` would use."""
        study = Study(targets=target, published=PIXELS, **fields)
        if imbalance is not None:
            study = Study(**dict(study) | {"sets": (*study.sets, f"imbalance={imbalance}")})
        if idle := {word.partition("=")[0] for word in study.sets} - {"imbalance"}:
            raise InputError(f"--set {min(idle)} changes no test episode. Only --set imbalance does.")
        dataset = self.data.with_versions(self.data.get(self.data.resolve(target, notify)))
        for note in protocol_notes(Study(**dict(study) | {"sets": ()}), [dataset]):
            notify(note)
        selection = EpisodeSelection(
            target=dataset.name,
            content=dataset.info.content,
            stored_size=dataset.info.image_size,
            settings=tuple(
                setting.model_copy(update={"imbalance": general(sets).imbalance})
                for setting in protocol.settings_for(study, dataset)
                for sets in combinations(study.sets)
            ),
            seeds=tuple(study.seed_numbers),
            view=ImageView.STORED,
            larger=larger,
            versions=dataset.info.versions_digest,
        )
        if ImageLoader.of(self.files, dataset, selection).larger:
            return selection.model_copy(update={"view": ImageView.LARGER})
        return selection

    def draw(self, selection: EpisodeSelection) -> list[Draw]:
        target = self._find_target(selection)
        target = self.data.with_versions(target) if selection.versions else target
        return selection.draw(target, open_images(self.files, target))

    def source(
        self, selection: EpisodeSelection, draws: Sequence[Draw], typed: str, notify: Notify
    ) -> TrainingSource:
        """Return a source's images. As in `enqueue`, one that would show the test classes is refused."""
        source, target = self.data.get(self.data.resolve(typed, notify)), draws[0].target
        if source == target:
            if reason := splits.why_no_in_domain(target):
                raise InputError(reason)
        elif overlap := self.data.overlap(source, target):
            raise InputError(f"{overlap}, so neither is out of the other's domain.")
        data = open_images(self.files, source)
        by_seed = {draw.seed: training_split(source, data, draw) for draw in draws}
        return TrainingSource(source, data, ImageLoader.of(self.files, source, selection), by_seed)

    def export(
        self,
        selection: EpisodeSelection,
        folder: Path,
        source_names: Iterable[str],
        notify: Notify,
        progress: Progress = unwatched,
    ) -> ExportedEpisodes:
        draws = self.draw(selection)
        sources = (self.source(selection, draws, name, notify) for name in source_names)
        distinct = list({source.dataset: source for source in sources}.values())
        loader = ImageLoader.of(self.files, draws[0].target, selection)
        return write_folder(folder, selection, draws, loader, distinct, progress)

    def submission(self, arch: str, study: str | None, transductive: bool, replace: bool) -> Submission:
        """Begin to take in a model's answers. Bad names are refused now, before any work is done."""
        return Submission(self.files, self.database, self.parts, arch, study, transductive, replace)

    def _find_target(self, selection: EpisodeSelection) -> Dataset:
        """Return the dataset with the selection's content, under whatever name. Its old name comes first."""
        listed = (item for item in self.data.listing() if item.name == selection.target or not item.builtin)
        for item in sorted(listed, key=lambda item: item.name != selection.target):
            if (dataset := self.data.get(item.name)).info.content == selection.content:
                return dataset
        raise InputError(
            f"These episodes are of {selection.target}, and no dataset here has the same images, "
            f"labels and size (hash {selection.content[:8]}). Add it as it was added where they were "
            f"exported, with --image-size {selection.stored_size}."
        )
