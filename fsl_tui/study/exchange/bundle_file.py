"""Write and read a bundle's file (docs/store.md): a ZIP of a manifest, tables as JSON lines, and checkpoints.

The same study always gives the same bytes. A bundle that is read may be hostile, so it goes into a scratch
workspace and is checked there. No name in it is used as a path, and no code runs.
"""

import base64
import errno
import hashlib
import json
import shutil
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, NamedTuple
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

from pydantic import BaseModel, ConfigDict, Field, create_model
from sqlalchemy import ColumnElement, insert, select
from sqlalchemy.exc import IntegrityError
from sqlmodel import Session, col

from fsl_tui.core.errors import FileError, InputError, is_out_of_room, special_kind, why_unwritten
from fsl_tui.core.quantities import count, size
from fsl_tui.core.specs.base import ALGORITHM_VERSION
from fsl_tui.core.specs.study import study_name
from fsl_tui.storage import artifacts
from fsl_tui.storage.db import datasets, migrations, query_images, reading
from fsl_tui.storage.db.database import Database
from fsl_tui.storage.db.queue import RACE
from fsl_tui.storage.db.reading import RunState
from fsl_tui.storage.db.tables import MODELS, OF_A_DATASET, OF_A_JOB, OF_A_RUN, TABLES, Job, Run, State, among
from fsl_tui.storage.files import OutputKind, check_output, output, scratch, sync
from fsl_tui.storage.workspace import RESERVE_BYTES, Files
from fsl_tui.study.exchange.bundle_checks import DamagedBundle, check_rows, checking
from fsl_tui.study.jobs.kinds import CHECKPOINT_KINDS

# Raise it when an older release would misread a bundle. New tables and columns need only a migration.
FORMAT = 1
MANIFEST = "fsl-tui-study.json"

MAX_TABLE_BYTES = 4 * 10**9  # of all tables together, unpacked
MAX_CHECKPOINT_BYTES = 2 * 10**9
MAX_LINE_BYTES = 32 * 10**6  # a job's million accuracies take a third of it
MAX_ID = 10**8

# The importing workspace derives these tables from the others, so that they can't disagree.
DERIVED = {"episodes", "filings"}
# The tables in a bundle, in an order in which they can be inserted. `datasets` isn't one, since a bundle has
# no images. The class names travel as `absent_datasets`.
CARRIED = [
    *("settings", "jobs", "runs"),
    *(table.name for table in (*OF_A_JOB, *OF_A_RUN, *OF_A_DATASET) if table.name not in DERIVED),
]
_TABLE_MEMBERS = {f"tables/{table}.jsonl": table for table in CARRIED}
# These columns of `jobs` are left out, and get these values on import. Attempt 0 marks a job as imported.
_QUEUE_COLUMNS = {"wanted_device": "auto", "position": 0, "attempt": 0, "deaths": 0}

_ENDED = (State.DONE, State.INFEASIBLE)
_CANCELLED = {"state": State.CANCELLED, "progress": 0.0}  # no worker or `retry --failed` takes such a job up
_STRICT = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False, val_json_bytes="base64")
_BATCH_BYTES = 10**6
_ASK_AGAIN = "Nothing was imported. Ask for it again."

_Row = Mapping[Any, Any]


class _Version(BaseModel):
    """The part of the manifest that every later format keeps."""

    model_config = ConfigDict(strict=True)

    format: Annotated[int, Field(ge=1)]
    made_by: Annotated[str, Field(max_length=100)]  # the release of fsl-tui


class _Manifest(_Version):
    store: str  # the revision of the tables
    algorithm_version: int
    name: str
    datasets: dict[str, str]  # their hashes, by name
    files: dict[str, str]  # the SHA-256 of every other member


def _columns(table: str) -> list[str]:
    return [name for name in MODELS[table].model_fields if not (table == "jobs" and name in _QUEUE_COLUMNS)]


def _checkpoint_members(session: Session) -> dict[str, str]:
    """Return the keys of the jobs that have made a checkpoint, by the name that it has in a bundle."""
    trained = select(col(Job.key)).filter_by(state=State.DONE).where(col(Job.kind).in_(CHECKPOINT_KINDS))
    return {f"checkpoints/{key}.safetensors": key for key in session.scalars(trained.order_by(col(Job.id)))}


# Writing


@dataclass(frozen=True)
class ExportedBundle:
    path: Path
    runs: int
    checkpoints: int
    notes: list[str]


def write_bundle(session: Session, files: Files, study: str, path: Path, checkpoints: bool) -> ExportedBundle:
    """Write all runs and jobs that the session sees. It must come from `Database.read(study)`."""
    check_output(path, kind := OutputKind("a bundle", _is_bundle))
    runs = reading.runs(session)
    tables = _study_tables(session, runs)
    trained = _checkpoint_members(session) if checkpoints else {}
    intact = {name: key for name, key in trained.items() if artifacts.read(files.checkpoint(key)) is not None}

    with output(path, kind) as unfinished_file, ZipFile(unfinished_file, "w", ZIP_DEFLATED) as archive:
        hashes = {}
        for member, table in _TABLE_MEMBERS.items():
            hashes[member] = _write_member(archive, member, map(_json_line, tables[table]))
        if (total := sum(member.file_size for member in archive.infolist())) > MAX_TABLE_BYTES:
            raise InputError(
                f"The results of {study} take {size(total)}, and a bundle's limit is "
                f"{size(MAX_TABLE_BYTES)}. Name its parts with `fsl-tui enqueue --name`, and export each."
            )
        for member, key in intact.items():
            hashes[member] = _write_member(archive, member, [files.checkpoint(key).read_bytes()])
        manifest = _Manifest(
            format=FORMAT,
            made_by=version("fsl-tui"),
            store=migrations.REVISIONS[-1],
            algorithm_version=ALGORITHM_VERSION,
            name=study,
            datasets=dict(datasets.used_by(item.key for item in runs)),
            files=hashes,
        )
        _write_member(archive, MANIFEST, [manifest.model_dump_json(indent=2).encode()])

    notes = []
    if unfinished := sum(item.state not in _ENDED for item in runs):
        notes.append(f"Without a result so far: {count(unfinished, 'run')}. They arrive as cancelled.")
    if lost := len(trained) - len(intact):
        notes.append(f"Left out, as missing or damaged in this workspace: {count(lost, 'checkpoint')}.")
    return ExportedBundle(path, len(runs), len(intact), notes)


def _study_tables(session: Session, runs: Sequence[RunState]) -> dict[str, Iterable[_Row]]:
    """Return the study's rows of each table. They are read from the database as they are used."""

    def rows(name: str, *conditions: ColumnElement[bool]) -> Iterator[_Row]:
        table = TABLES[name]
        query = select(*(table.c[column] for column in _columns(name))).where(*conditions)
        yield from session.connection().execute(query.order_by(*table.primary_key)).mappings()

    splits = {(content, item.run.seed) for item in runs for _, content in datasets.used_by([item.key])}
    contents = sorted({content for content, _ in splits})
    tables: dict[str, Iterable[_Row]] = {
        "settings": rows("settings", TABLES["settings"].c.id.in_(select(col(Run.setting_id)))),
        "jobs": (
            job if job["state"] in _ENDED else {**job, **_CANCELLED}
            for job in rows("jobs")
            if job["kind"] != RACE
        ),
        "runs": rows("runs"),
        **{table.name: rows(table.name, table.c.job_id.in_(select(col(Job.id)))) for table in OF_A_JOB},
        **{table.name: rows(table.name, table.c.run_id.in_(select(col(Run.id)))) for table in OF_A_RUN},
        **{table.name: rows(table.name, among(table.c.content, contents)) for table in OF_A_DATASET},
    }
    tables["splits"] = (row for row in tables["splits"] if (row["content"], row["seed"]) in splits)
    counts = query_images.answered(session.connection())
    tables["query_images"] = (
        row for row in tables["query_images"] if row["episode"] < counts.get((row["content"], row["draw"]), 0)
    )
    tables["absent_datasets"] = (
        {"content": content, "info": info.model_dump_json()}
        for content, info in datasets.infos(session.connection(), contents).items()
    )
    return tables


def _json_line(row: _Row) -> bytes:
    text = json.dumps(dict(row), separators=(",", ":"), default=lambda raw: base64.b64encode(raw).decode())
    return f"{text}\n".encode()


def _write_member(archive: ZipFile, member: str, chunks: Iterable[bytes]) -> str:
    """Add a file to the archive, and return its SHA-256."""
    digest = hashlib.sha256()
    with archive.open(member, "w", force_zip64=True) as file:
        for chunk in chunks:
            digest.update(chunk)
            file.write(chunk)
    return digest.hexdigest()


def _is_bundle(path: Path) -> bool:
    try:
        with ZipFile(path) as archive:
            return MANIFEST in archive.namelist()
    except BadZipFile:
        return False


# Reading


class UnpackedBundle(NamedTuple):
    name: str
    session: Session  # on a scratch database with the bundle's rows
    checkpoints: dict[str, Path]  # by their jobs' keys


@contextmanager
def read_bundle(path: Path, workspace: Files) -> Iterator[UnpackedBundle]:
    """Unpack a bundle in a scratch folder of the workspace. All of it is checked before it is yielded."""
    if not path.is_file():
        cause = f"it is {kind}" if (kind := special_kind(path)) else "there is no such file"
        raise InputError(f"Can't import {path}: {cause}. Name a file that `fsl-tui study export` made.")
    with scratch(workspace) as folder, closing(Database(Files(folder).database)) as database:
        with _explaining_errors(path), ZipFile(path) as archive, database.write() as session:
            manifest = _read_manifest(archive)
            _check_sizes(archive, manifest, folder)
            for member, table in _TABLE_MEMBERS.items():
                if member in manifest.files:  # else the bundle is older than the table
                    with checking(member):
                        _load_table(session, table, _read_member(archive, manifest, member))
            check_rows(session)
            if manifest.store < "0007":
                migrations.rename_runs(session.connection())
            checkpoints = _extract_checkpoints(archive, manifest, session, Files(folder))
        with database.read() as session:
            yield UnpackedBundle(manifest.name, session, checkpoints)


@contextmanager
def _explaining_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except DamagedBundle as error:
        raise InputError(f"{path} is damaged: {error}. {_ASK_AGAIN}") from None
    except FileError:
        raise
    except InputError as error:
        raise InputError(f"Can't import {path}: {error}") from None
    except (BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError) as error:
        # zipfile raises all of these for a bad file. An OSError with an error number comes from a disk.
        if not isinstance(error, OSError) or error.errno in (None, errno.EINVAL):
            raise InputError(
                f"{path} isn't a bundle, or it is cut off or damaged ({error}). {_ASK_AGAIN}"
            ) from None
        if is_out_of_room(error) or error.filename not in (None, str(path)):
            raise
        raise FileError.of(f"import {path}", why_unwritten(error), error.errno) from None


def _read_manifest(archive: ZipFile) -> _Manifest:
    if any(member.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for member in archive.infolist()):
        raise InputError("it is packed in a way that `fsl-tui study export` doesn't use.")
    if MANIFEST not in archive.namelist():
        raise InputError(f"it has no {MANIFEST}, so it isn't a bundle from `fsl-tui study export`.")
    with archive.open(MANIFEST) as file:
        text = file.read(MAX_LINE_BYTES)
    with checking(MANIFEST):
        stated = _Version.model_validate_json(text)
        manifest = _Manifest.model_validate_json(text) if stated.format <= FORMAT else None
    if (
        manifest
        and manifest.store in migrations.REVISIONS
        and manifest.algorithm_version <= ALGORITHM_VERSION
    ):
        return manifest.model_copy(update={"name": study_name(manifest.name)})
    raise InputError(f"a newer fsl-tui ({stated.made_by}) wrote it. Upgrade fsl-tui.")


def _check_sizes(archive: ZipFile, manifest: _Manifest, folder: Path) -> None:
    """Check the members' names and stated sizes. zipfile reads no more of a member than its stated size."""
    sizes = {member.filename: member.file_size for member in archive.infolist() if not member.is_dir()}
    if mismatched := sizes.keys() ^ {*manifest.files, MANIFEST}:
        member = min(mismatched)
        raise DamagedBundle(f"{member[:100]!r} {'is unexpected' if member in sizes else 'is missing'}")
    table_bytes = sum(sizes.get(member, 0) for member in _TABLE_MEMBERS)
    for what, stated, limit in (
        ("its tables unpack", table_bytes, MAX_TABLE_BYTES),
        ("one of its files unpacks", max(sizes.values()), max(table_bytes, MAX_CHECKPOINT_BYTES)),
    ):
        if stated > limit:
            raise InputError(f"{what} to {size(stated)}, and the limit is {size(limit)}.")
    needed, free = sum(sizes.values()) + 2 * table_bytes + RESERVE_BYTES, shutil.disk_usage(folder).free
    if needed > free:
        raise InputError(
            f"it needs {size(needed)} on the workspace's disk, which has {size(free)} free. Make room, "
            "then run this again."
        )


def _read_member(archive: ZipFile, manifest: _Manifest, member: str) -> Iterator[bytes]:
    """Yield a table's lines or another member's chunks, and compare its checksum after the last."""
    digest = hashlib.sha256()
    with archive.open(member) as file:
        read = file.readline if member in _TABLE_MEMBERS else file.read
        while chunk := read(MAX_LINE_BYTES):
            digest.update(chunk)
            yield chunk
    if digest.hexdigest() != manifest.files[member]:
        raise DamagedBundle(f"{member} doesn't match its checksum")


@cache
def _row_model(table: str) -> type[BaseModel]:
    """Return the strict model of a table's lines. A column that an older bundle lacks takes its default."""
    fields: dict[str, Any] = {}
    for name in _columns(table):
        field = MODELS[table].model_fields[name]
        required = field.is_required() or TABLES[table].c[name].primary_key
        limits = Field(ge=1, le=MAX_ID) if name == "id" else Field()
        fields[name] = (Annotated[field.annotation, limits], ... if required else field.default)
    return create_model(table, __config__=_STRICT, **fields)


def _load_table(session: Session, table: str, lines: Iterable[bytes]) -> None:
    model, added_columns = _row_model(table), _QUEUE_COLUMNS if table == "jobs" else {}
    batch, batch_bytes = [], 0
    try:
        for line in lines:
            batch.append(vars(model.model_validate_json(line)) | added_columns)
            batch_bytes += len(line)
            if batch_bytes > _BATCH_BYTES:
                session.connection().execute(insert(TABLES[table]), batch)
                batch, batch_bytes = [], 0
        if batch:
            session.connection().execute(insert(TABLES[table]), batch)
    except (IntegrityError, OverflowError) as error:
        raise DamagedBundle(f"a row of {table} can't be stored: {getattr(error, 'orig', error)}") from None


def _extract_checkpoints(
    archive: ZipFile, manifest: _Manifest, session: Session, files: Files
) -> dict[str, Path]:
    """Extract every member that isn't a table. Each must be the checkpoint of one of the bundle's jobs."""
    keys, paths = _checkpoint_members(session), {}
    for member in sorted(manifest.files.keys() - _TABLE_MEMBERS.keys()):
        if member not in keys:
            raise DamagedBundle(f"{member[:100]!r} is unexpected")
        path = paths[keys[member]] = files.checkpoint(keys[member])
        path.parent.mkdir(exist_ok=True)
        with path.open("wb") as file:
            file.writelines(_read_member(archive, manifest, member))
        if artifacts.read(path) is None:
            raise DamagedBundle(f"{member} isn't a checkpoint")
        sync(path)
    return paths
