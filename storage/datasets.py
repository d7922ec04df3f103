"""Which datasets a workspace holds: a row a name, and a folder a content."""

import errno
import hashlib
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock
from pydantic import ValidationError
from sqlalchemy import delete
from sqlmodel import Session, col, select

from fsl_tui.core.datasets.assemble import Assembled, Sample, assemble
from fsl_tui.core.datasets.catalogue import folded
from fsl_tui.core.datasets.dataset import INFO_FILE, Dataset, DatasetInfo, ImageSet, Provenance
from fsl_tui.core.datasets.importing import Report
from fsl_tui.core.errors import FileError, InputError, is_out_of_room, why_unwritten, writing
from fsl_tui.storage import classes
from fsl_tui.storage.files import PARTIAL, Files, atomic, is_locked, sync
from fsl_tui.storage.tables import DatasetRow

_SCRATCH = f"{PARTIAL}import-"


@contextmanager
def scratch(files: Files) -> Iterator[Path]:
    """A folder on the workspace's disk for one import. Those of imports that were killed are cleared."""
    files.require_writable()
    place = f"to the workspace {files.root}"
    with writing(place):
        for old in abandoned(files):
            shutil.rmtree(old, ignore_errors=True)
    with writing(place), FileLock(files.open_lock):  # so that no folder is seen before it has its lock
        folder = Path(tempfile.mkdtemp(dir=files.root, prefix=_SCRATCH))
        in_use = FileLock(folder / "lock")
        in_use.acquire()
    try:
        yield folder
    except OSError as error:
        cause = error
        if not is_out_of_room(error) and not shutil.disk_usage(folder).free:
            cause = OSError(errno.ENOSPC, "")  # numpy reports it without its number, or leaves a short file
        if not is_out_of_room(cause) and not _is_of(files, error):
            raise
        raise FileError.of(f"write {place}", why_unwritten(cause), cause.errno) from None
    finally:
        in_use.release()
        shutil.rmtree(folder, ignore_errors=True)


def _is_of(files: Files, error: OSError) -> bool:
    """Whether it is the workspace's, and unexplained. An error of an open file has no name."""
    if error.filename is None:
        return type(error) is OSError and error.errno == errno.EIO
    return str(error.filename).startswith(str(files.root))


def abandoned(files: Files) -> list[Path]:
    """The folders of imports that were killed."""
    found = []
    with FileLock(files.open_lock):
        for folder in files.root.glob(f"{_SCRATCH}*"):
            with suppress(OSError):  # its import has just ended
                found += [] if is_locked(folder / "lock") else [folder]
    return found


def staging(scratch: Path) -> Path:
    """Where a dataset's files are written before `install` moves them."""
    (scratch / "dataset").mkdir()
    return scratch / "dataset"


def flush(staged: Path) -> None:
    """Apart from `install`, since it may take seconds, which a transaction shouldn't."""
    for file in staged.iterdir():
        sync(file)


def install(files: Files, staged: Path, content: str) -> None:
    """Store the images under their content's hash. Files that were lost or damaged there are renewed."""
    files.datasets.mkdir(exist_ok=True)
    try:
        staged.rename(files.dataset(content))
    except OSError:
        if not files.dataset(content).is_dir():
            raise
        for file in list(staged.iterdir()):
            file.replace(files.dataset(content) / file.name)


def write_content(
    files: Files, samples: Iterable[Sample], size: int, test_classes: Collection[str] | None
) -> Assembled:
    """An interrupted call leaves nothing behind."""
    files = Files(files.spare) if files.spare else files
    with scratch(files) as folder:
        staged = staging(folder)
        assembled = assemble(samples, staged, size, test_classes)
        flush(staged)
        install(files, staged, assembled.info.content)
    return assembled


def report_name(name: str) -> str:
    """The file, among the content's, that tells how it came in under this name."""
    return f"report-{hashlib.sha256(folded(name).encode()).hexdigest()[:16]}.json"


def report_path(files: Files, dataset: Dataset) -> Path:
    return files.dataset(dataset.info.content) / report_name(dataset.name)


def read_report(files: Files, dataset: Dataset) -> Report | None:
    path = report_path(files, dataset)
    try:
        return Report.model_validate_json(path.read_bytes()) if path.is_file() else None
    except ValidationError:
        raise InputError(
            f"{path}, which tells how {dataset.name} was read, is cut off or damaged. Repeat its "
            "`fsl-tui data add` command, or have `fsl-tui doctor --repair` remove this file."
        ) from None


def open_images(files: Files, dataset: Dataset) -> ImageSet:
    try:
        return ImageSet.open(files.dataset(dataset.info.content))
    except FileError as error:
        raise FileError(f"The images of {dataset.name} can't be used. {error}") from None


def is_lost(files: Files, dataset: Dataset) -> bool:
    """Whether its files don't open. Whatever doesn't name it then goes on without it."""
    try:
        open_images(files, dataset)
    except FileError:
        return True
    return False


def is_held(session: Session, content: str) -> bool:
    return session.exec(select(DatasetRow.name).where(DatasetRow.content == content)).first() is not None


def discard_content(session: Session, files: Files, dataset: Dataset) -> None:
    """Delete the images of a dataset that is gone, unless another name has them too."""
    content = dataset.info.content
    if not is_held(session, content):
        shutil.rmtree(files.dataset(content), ignore_errors=True)
    elif (row := session.get(DatasetRow, folded(dataset.name))) is None or row.content != content:
        report_path(files, dataset).unlink(missing_ok=True)


def unregister(session: Session, dataset: Dataset) -> None:
    session.execute(delete(DatasetRow).where(col(DatasetRow.name_key) == folded(dataset.name)))
    classes.remember(session.connection(), [dataset.info])


def register(session: Session, dataset: Dataset) -> None:
    before = session.get(DatasetRow, folded(dataset.name))
    replaced = [DatasetInfo.model_validate_json(before.info)] if before else []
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
    session.flush()
    classes.remember(session.connection(), replaced)


def keep_versions(session: Session, folder: Path, found: DatasetInfo) -> DatasetInfo:
    """Store a content's versions in its rows and in `folder`, and return its description as it now is.

    Sets that it already has here stay, since runs were drawn from them.
    """
    connection = session.connection()
    info = classes.infos(connection, [found.content]).get(found.content, found)
    if not info.versions_digest:
        info = info.model_copy(update={"versions": found.versions})
    text = info.model_dump_json()
    for table in ("datasets", "absent_datasets"):
        connection.exec_driver_sql(
            f"UPDATE {table} SET info = ? WHERE content = ? AND info <> ?", (text, info.content, text)
        )
    if folder.is_dir():
        with atomic(folder / INFO_FILE) as partial:
            partial.write_text(text, encoding="utf-8")
    return info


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
