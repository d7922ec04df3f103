"""An exported folder: the images, episodes.csv, and the selection from which a workspace scores answers."""

import csv
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from fsl_tui.core.datasets.dataset import NO_LABEL, Dataset, ImageSet
from fsl_tui.core.datasets.importing import Progress
from fsl_tui.core.errors import InputError, require_regular
from fsl_tui.core.randomness import Indices
from fsl_tui.core.specs.base import ALGORITHM_VERSION, Spec
from fsl_tui.storage.files import OutputKind, check_folder, output_folder
from fsl_tui.study.exchange.episodes.draws import Draw, Selection, images_of
from fsl_tui.study.exchange.episodes.labels import Labels
from fsl_tui.study.exchange.episodes.pictures import Pictures, file_name
from fsl_tui.study.exchange.episodes.training_side import TrainingSide

EPISODES, MANIFEST, TRAINING, IMAGES = "episodes.csv", "episodes.json", "training.csv", "images"
_TRAINING_IMAGES = "training"
_TRAINING_COLUMNS = ("source", "seed", "split", "image", "label")
_PNG_START = b"\x89PNG"


class Manifest(Spec):
    selection: Selection
    episodes_sha256: str


@dataclass(frozen=True, eq=False)
class Source:
    dataset: Dataset
    data: ImageSet
    pictures: Pictures
    sides: dict[int, TrainingSide]  # by seed


@dataclass(frozen=True)
class Exported:
    folder: Path
    episodes: int
    images: int
    training_images: int


def write(
    folder: Path,
    selection: Selection,
    draws: Sequence[Draw],
    pictures: Pictures,
    sources: Sequence[Source],
    progress: Progress,
) -> Exported:
    """The manifest arrives last, so a folder that has one is whole."""
    kind = OutputKind("a file as this export wrote it", lambda path: _is_exported(path, folder))
    _check_free(folder, selection)
    check_folder(folder, kind, [EPISODES, *[TRAINING] * bool(sources)])
    used, trained = images_of(draws), 0
    with output_folder(folder, kind, MANIFEST) as staged:
        _save(staged / IMAGES, draws[0].data, pictures, used, progress)
        _write_csv(staged / EPISODES, _episode_rows(draws))
        for source in sources:
            parts = [part for side in source.sides.values() for part in (side.train, side.validation)]
            numbers = np.unique(np.concatenate(parts))
            _save(staged / _folder_of(source), source.data, source.pictures, numbers, progress)
            trained += len(numbers)
        if sources:
            _write_csv(staged / TRAINING, _training_rows(sources))
        manifest = Manifest(selection=selection, episodes_sha256=_sha256(staged / EPISODES))
        (staged / MANIFEST).write_text(manifest.model_dump_json(indent=2) + "\n", encoding="utf-8")
    return Exported(folder, draws[-1].numbers.stop, len(used), trained)


def read(folder: Path) -> Manifest:
    again = "Give the folder that `fsl-tui episodes export` wrote"
    require_regular(folder / MANIFEST)
    try:
        manifest = Manifest.model_validate_json((folder / MANIFEST).read_text(encoding="utf-8-sig"))
    except OSError:
        raise InputError(f"{folder} has no {MANIFEST}. {again}.") from None
    except (ValidationError, UnicodeDecodeError):
        raise InputError(
            f"{folder / MANIFEST} is damaged, or from a newer fsl-tui. {again}, unchanged."
        ) from None
    if manifest.selection.algorithm_version != ALGORITHM_VERSION:
        raise InputError(f"{folder} is from a release of fsl-tui that draws other episodes. Export it again.")
    return manifest


def is_edited(folder: Path, manifest: Manifest) -> bool:
    return (folder / EPISODES).is_file() and _sha256(folder / EPISODES) != manifest.episodes_sha256


def _check_free(folder: Path, selection: Selection) -> None:
    """The same episodes may be written again, and the user's own files there stay."""
    if (folder / MANIFEST).exists():
        if read(folder).selection != selection:
            raise InputError(f"{folder} holds other episodes. Give --out a new or empty folder.")
    elif any(not path.name.startswith(".") for path in folder.glob("*")):
        raise InputError(f"{folder} isn't empty. Give --out a new or empty folder.")


def _is_exported(path: Path, folder: Path) -> bool:
    """Judge a file in a folder that holds the same episodes. Users write their answers into episodes.csv."""
    if path.name in (EPISODES, MANIFEST):
        return not is_edited(folder, read(folder))
    start = ",".join(_TRAINING_COLUMNS).encode() + b"\n" if path.name == TRAINING else _PNG_START
    with path.open("rb") as file:
        return file.read(len(start)) == start


def _save(folder: Path, data: ImageSet, pictures: Pictures, numbers: Indices, progress: Progress) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for done, number in enumerate(numbers.tolist(), 1):
        pictures(number).save(folder / file_name(data, number), compress_level=1)
        progress("Writing images", done, len(numbers))


def _episode_rows(draws: Sequence[Draw]) -> Iterator[Sequence[object]]:
    """The seed, the way and the shot each get a column if there are several."""
    data = draws[0].data
    labels = Labels(data.info.class_names).written
    cells = {n: (f"{IMAGES}/{file_name(data, n)}", labels[data.labels[n]]) for n in images_of(draws).tolist()}
    facts = [{"seed": own.seed, "way": own.setting.n_way, "shot": own.setting.k_shot} for own in draws]
    varied = [name for name in facts[0] if len({own[name] for own in facts}) > 1]
    yield "episode", "role", "image", "label", *varied
    for draw, own in zip(draws, facts, strict=True):
        more = [own[name] for name in varied]
        for place, episode in enumerate(draw.numbers):
            for role, images in (("support", draw.episodes.support[place]), ("query", draw.queries(place))):
                yield from ((episode, role, *cells[number], *more) for number in images.ravel().tolist())


def _training_rows(sources: Sequence[Source]) -> Iterator[Sequence[object]]:
    yield _TRAINING_COLUMNS
    for source in sources:
        data, folder, (name,) = source.data, _folder_of(source), Labels([source.dataset.name]).written
        labels = dict(enumerate(Labels(data.info.class_names).written)) | {NO_LABEL: ""}
        for seed, side in source.sides.items():
            for split, numbers in (("train", side.train), ("validation", side.validation)):
                for n in numbers.tolist():
                    yield name, seed, split, f"{folder}/{file_name(data, n)}", labels[data.labels[n]]


def _folder_of(source: Source) -> str:
    return f"{_TRAINING_IMAGES}/{source.dataset.info.content[:8]}"


def _write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
