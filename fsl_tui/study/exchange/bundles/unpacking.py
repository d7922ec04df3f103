"""Read someone else's bundle into a scratch workspace. No name in it is used as a path, and no code runs."""

import errno
import hashlib
import shutil
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

from pydantic import ValidationError
from sqlalchemy import insert
from sqlalchemy.exc import IntegrityError
from sqlmodel import Session, select

from fsl_tui.core.errors import FileError, InputError, is_out_of_room, special_kind, why_unwritten
from fsl_tui.core.quantities import size
from fsl_tui.core.specs.base import ALGORITHM_VERSION
from fsl_tui.core.specs.study_names import study_name
from fsl_tui.storage import artifacts
from fsl_tui.storage.db import migrations
from fsl_tui.storage.db.database import Database
from fsl_tui.storage.db.migrations.versions import r0007_revised_defaults
from fsl_tui.storage.db.tables import TABLES, Job, State
from fsl_tui.storage.files import scratch, sync
from fsl_tui.storage.workspace import RESERVE_BYTES, Files
from fsl_tui.study.exchange.bundles import bundle
from fsl_tui.study.exchange.bundles.checking import Damage, check, fault_in
from fsl_tui.study.jobs.kinds import kind_named

_AT_ONCE = 10**6  # bytes
_ASK = "Nothing was imported. Ask for it again."


@dataclass(frozen=True)
class Unpacked:
    name: str
    session: Session
    checkpoints: dict[str, Path]  # by their jobs' keys


@contextmanager
def unpacked(path: Path, workspace: Files) -> Iterator[Unpacked]:
    """All of it has been checked before the caller sees any."""
    if not path.is_file():
        cause = f"it is {kind}" if (kind := special_kind(path)) else "there is no such file"
        raise InputError(f"Can't import {path}: {cause}. Name a file that `fsl-tui study export` made.")
    with scratch(workspace) as folder:
        files = Files(folder)
        with _explained(path), ZipFile(path) as archive:
            manifest = _manifest(archive)
            _check_sizes(archive, manifest, folder)
            with closing(Database(files.database)) as database, database.write() as session:
                for table in bundle.CARRIED:
                    _load(archive, manifest, table, session)
                check(session)
                if manifest.store < r0007_revised_defaults.revision:
                    r0007_revised_defaults.rename_runs(session.connection())
                checkpoints = _checkpoints(archive, manifest, session, files)
        with closing(Database(files.database)) as database, database.read() as session:
            yield Unpacked(manifest.name, session, checkpoints)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except Damage as error:
        raise InputError(f"{path} is damaged: {error}. {_ASK}") from None
    except FileError:
        raise
    except InputError as error:
        raise InputError(f"Can't import {path}: {error}") from None
    except (BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError) as error:
        # All of these are zipfile's ways to refuse, but for the faults of a disk.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            if is_out_of_room(error) or error.filename not in (None, str(path)):
                raise
            raise FileError.of(f"import {path}", why_unwritten(error), error.errno) from None
        raise InputError(f"{path} isn't a bundle, or it is cut off or damaged ({error}). {_ASK}") from None


def _manifest(archive: ZipFile) -> bundle.Manifest:
    if any(member.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for member in archive.infolist()):
        raise InputError("it is packed in a way that `fsl-tui study export` doesn't use.")
    if bundle.MANIFEST not in archive.namelist():
        raise InputError(f"it has no {bundle.MANIFEST}, so it isn't a bundle from `fsl-tui study export`.")
    with archive.open(bundle.MANIFEST) as file:
        text = file.read(bundle.MAX_LINE_BYTES)
    try:
        version = bundle.Version.model_validate_json(text)
        manifest = bundle.Manifest.model_validate_json(text) if version.format <= bundle.FORMAT else None
    except ValidationError as error:
        raise Damage(f"in {bundle.MANIFEST}, {fault_in(error)}") from None
    if (
        not manifest
        or manifest.store not in migrations.REVISIONS
        or manifest.algorithm_version > ALGORITHM_VERSION
    ):
        raise InputError(f"a newer fsl-tui ({version.made_by}) wrote it. Upgrade fsl-tui.")
    return manifest.model_copy(update={"name": study_name(manifest.name)})


def _check_sizes(archive: ZipFile, manifest: bundle.Manifest, folder: Path) -> None:
    """zipfile reads no more of a member than the size that it states."""
    sizes = {member.filename: member.file_size for member in archive.infolist() if not member.is_dir()}
    for member in sorted(sizes.keys() ^ {*manifest.files, bundle.MANIFEST}):
        raise Damage(f"{member[:100]!r} {'is unexpected' if member in sizes else 'is missing'}")
    tables = sum(sizes.get(bundle.table_member(table), 0) for table in bundle.CARRIED)
    for what, found, limit in (
        ("its tables unpack", tables, bundle.MAX_TABLE_BYTES),
        ("one of its files unpacks", max(sizes.values()), max(tables, bundle.MAX_CHECKPOINT_BYTES)),
    ):
        if found > limit:
            raise InputError(f"{what} to {size(found)}, and the limit is {size(limit)}.")
    needed, free = sum(sizes.values()) + 2 * tables + RESERVE_BYTES, shutil.disk_usage(folder).free
    if needed > free:
        raise InputError(
            f"it needs {size(needed)} on the workspace's disk, which has {size(free)} free. Make room, "
            "then run this again."
        )


def _pieces(archive: ZipFile, manifest: bundle.Manifest, member: str, lines: bool) -> Iterator[bytes]:
    digest = hashlib.sha256()
    with archive.open(member) as file:
        read = partial(file.readline, bundle.MAX_LINE_BYTES) if lines else partial(file.read, _AT_ONCE)
        for piece in iter(read, b""):
            digest.update(piece)
            yield piece
    if digest.hexdigest() != manifest.files[member]:
        raise Damage(f"{member} doesn't match its checksum")


def _load(archive: ZipFile, manifest: bundle.Manifest, table: str, session: Session) -> None:
    member = bundle.table_member(table)
    if member not in manifest.files:  # it is from before there was this table
        return
    local = bundle.OF_THE_QUEUE if table == "jobs" else {}
    rows: list[dict[str, Any]] = []
    held = 0

    def flush() -> None:
        try:
            if rows:
                session.connection().execute(insert(TABLES[table]), rows)
        except (IntegrityError, OverflowError) as error:
            raise Damage(f"a row of {member} can't be stored: {getattr(error, 'orig', error)}") from None
        rows.clear()

    for number, line in enumerate(_pieces(archive, manifest, member, lines=True), 1):
        try:
            rows.append(vars(bundle.row_type(table).model_validate_json(line)) | local)
        except ValidationError as error:
            raise Damage(f"in line {number:,} of {member}, {fault_in(error)}") from None
        if (held := held + len(line)) > _AT_ONCE:
            held = 0
            flush()
    flush()


def _checkpoints(
    archive: ZipFile, manifest: bundle.Manifest, session: Session, files: Files
) -> dict[str, Path]:
    done = session.exec(select(Job.key, Job.kind).where(Job.state == State.DONE))
    keys = {
        bundle.checkpoint_member(files, k): k
        for k, kind in done
        if kind_named(kind).makes is Files.checkpoint
    }
    found = {}
    for member in sorted(manifest.files.keys() - set(map(bundle.table_member, bundle.CARRIED))):
        if member not in keys:
            raise Damage(f"{member[:100]!r} is unexpected")
        path = found[keys[member]] = files.checkpoint(keys[member])
        path.parent.mkdir(exist_ok=True)
        with path.open("wb") as file:
            file.writelines(_pieces(archive, manifest, member, lines=False))
        if artifacts.read(path) is None:
            raise Damage(f"{member} isn't a checkpoint")
        sync(path)
    return found
