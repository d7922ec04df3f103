"""Write a study as a bundle. The same study always gives the same bytes."""

import base64
import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from sqlalchemy import ColumnElement, select
from sqlmodel import Session, col

from fsl_tui.core.errors import InputError
from fsl_tui.core.quantities import count, size
from fsl_tui.core.specs.base import ALGORITHM_VERSION
from fsl_tui.storage import artifacts, queue, reading
from fsl_tui.storage.db import datasets, migrations, studies
from fsl_tui.storage.db.tables import (
    OF_A_DATASET,
    OF_A_JOB,
    OF_A_RUN,
    TABLES,
    Job,
    Run,
    SettingRow,
    State,
    among,
    jobs_behind,
)
from fsl_tui.storage.files import OutputKind, check_output, output
from fsl_tui.storage.workspace import Files
from fsl_tui.study.exchange.bundles import bundle
from fsl_tui.study.exchange.bundles.overview import data_of
from fsl_tui.study.jobs.kinds import kind_named

_ENDED = (State.DONE, State.INFEASIBLE)


@dataclass(frozen=True)
class Exported:
    path: Path
    runs: int
    checkpoints: int
    notes: list[str]


def export(session: Session, files: Files, study: str, path: Path, checkpoints: bool) -> Exported:
    check_output(path, kind := OutputKind("a bundle", _is_bundle))
    runs = reading.runs(session, studies.has(study))
    job_ids, data = jobs_behind(session, studies.has(study)), data_of(item.key for item in runs)
    infos = datasets.infos(session.connection(), sorted({content for _, content in data}))
    which = {
        "settings": among(SettingRow.id, {item.run.setting_id for item in runs}),
        "jobs": among(Job.id, job_ids),
        "runs": studies.has(study),
        **{table.name: among(table.c.content, (content for _, content in data)) for table in OF_A_DATASET},
        **{table.name: among(table.c.job_id, job_ids) for table in OF_A_JOB},
        **{
            table.name: table.c.run_id.in_(select(col(Run.id)).where(studies.has(study)))
            for table in OF_A_RUN
        },
    }
    tables = {table: _rows(session, table, which[table]) for table in bundle.CARRIED}
    tables["jobs"] = map(_out_of_the_queue, tables["jobs"])
    used = {(content, item.run.seed) for item in runs for _, content in data_of([item.key])}
    tables["splits"] = (row for row in tables["splits"] if (row["content"], row["seed"]) in used)
    tables["absent_datasets"] = ({"content": own, "info": infos[own].model_dump_json()} for own in infos)

    trained = _trained(session, job_ids) if checkpoints else []
    whole = [key for key in trained if artifacts.read(files.checkpoint(key)) is not None]
    with output(path, kind) as partial, ZipFile(partial, "w", ZIP_DEFLATED) as archive:
        hashes = dict(_add(archive, bundle.table_member(t), map(_line, tables[t])) for t in bundle.CARRIED)
        _require_importable(archive, study)
        for key in whole:
            hashes.update(
                [
                    _add(
                        archive,
                        bundle.checkpoint_member(files, key),
                        [files.checkpoint(key).read_bytes()],
                    )
                ]
            )
        manifest = bundle.Manifest(
            format=bundle.FORMAT,
            made_by=version("fsl-tui"),
            store=migrations.REVISIONS[-1],
            algorithm_version=ALGORITHM_VERSION,
            name=study,
            datasets=dict(data),
            files=hashes,
        )
        _add(archive, bundle.MANIFEST, [manifest.model_dump_json(indent=2).encode()])

    notes = []
    if unfinished := sum(item.state not in _ENDED for item in runs):
        notes.append(
            f"Without a result so far: {count(unfinished, 'run')}. The bundle has them as cancelled."
        )
    if lost := len(trained) - len(whole):
        notes.append(f"Left out, as missing or damaged in this workspace: {count(lost, 'checkpoint')}.")
    return Exported(path, len(runs), len(whole), notes)


def _rows(session: Session, name: str, which: ColumnElement[bool]) -> Iterator[Mapping[Any, Any]]:
    table = TABLES[name]
    query = select(*(table.c[column] for column in bundle.columns(name))).where(which)
    yield from session.connection().execute(query.order_by(*table.primary_key)).mappings()


def _out_of_the_queue(job: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """Neither the importing workspace's worker nor its `retry --failed` will take a cancelled job."""
    return job if job["state"] in _ENDED else {**job, "state": State.CANCELLED, "progress": 0.0}


def _trained(session: Session, job_ids: Iterable[int]) -> list[str]:
    return [
        job.key
        for job in queue.by_id(session, job_ids)
        if job.state == State.DONE and kind_named(job.kind).makes is Files.checkpoint
    ]


def _line(row: Mapping[Any, Any]) -> bytes:
    text = json.dumps(dict(row), separators=(",", ":"), default=lambda raw: base64.b64encode(raw).decode())
    return f"{text}\n".encode()


def _add(archive: ZipFile, member: str, pieces: Iterable[bytes]) -> tuple[str, str]:
    digest = hashlib.sha256()
    with archive.open(member, "w", force_zip64=True) as file:
        for piece in pieces:
            digest.update(piece)
            file.write(piece)
    return member, digest.hexdigest()


def _is_bundle(path: Path) -> bool:
    try:
        with ZipFile(path) as archive:
            return bundle.MANIFEST in archive.namelist()
    except BadZipFile:
        return False


def _require_importable(archive: ZipFile, study: str) -> None:
    if (total := sum(member.file_size for member in archive.infolist())) > bundle.MAX_TABLE_BYTES:
        raise InputError(
            f"The results of {study} take {size(total)}, and a bundle's limit is "
            f"{size(bundle.MAX_TABLE_BYTES)}. Name its parts with `fsl-tui enqueue --name`, and export each."
        )
