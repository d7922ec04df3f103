"""Which datasets a workspace holds: a row a name, and a folder a content."""

import shutil
import tempfile
from collections.abc import Collection, Iterable
from pathlib import Path

from sqlmodel import Session, col, select

from core.datasets.assemble import Assembled, Sample, assemble
from core.datasets.catalogue import folded
from core.datasets.dataset import Dataset, DatasetInfo, Provenance
from storage.files import Files, sync
from storage.tables import DatasetRow


def write_content(
    files: Files, samples: Iterable[Sample], size: int, test_classes: Collection[str] | None
) -> Assembled:
    """Store the images under their content's hash. An interrupted call leaves nothing behind."""
    files.datasets.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=files.datasets, prefix=".partial-") as scratch:
        assembled = assemble(samples, Path(scratch), size, test_classes)
        folder = files.dataset(assembled.info.content)
        folder.mkdir(exist_ok=True)
        for file in list(Path(scratch).iterdir()):
            sync(file)
            file.replace(folder / file.name)
    return assembled


def discard_content(session: Session, files: Files, content: str) -> None:
    """Delete images that no dataset has."""
    if session.exec(select(DatasetRow.name).where(DatasetRow.content == content)).first() is None:
        shutil.rmtree(files.dataset(content), ignore_errors=True)


def register(session: Session, dataset: Dataset) -> None:
    session.merge(
        DatasetRow(
            name_key=folded(dataset.name),
            name=dataset.name,
            content=dataset.info.content,
            info=dataset.info.model_dump_json(),
            provenance=dataset.provenance.model_dump_json(),
            original_size=dataset.original_size,
            builtin=dataset.builtin,
        )
    )


def registered(session: Session) -> dict[str, Dataset]:
    """By folded name, in that order."""
    return {
        row.name_key: Dataset(
            row.name,
            DatasetInfo.model_validate_json(row.info),
            Provenance.model_validate_json(row.provenance),
            row.original_size,
            row.builtin,
        )
        for row in session.exec(select(DatasetRow).order_by(col(DatasetRow.name_key)))
    }
