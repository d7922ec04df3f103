"""The datasets in the database: their names, their classes and splits, and their names in runs.

Adding the same images again changes nothing. Other images, labels or another size under an old name need
`--replace`. Whenever a name gets other content, also after `data remove`, its earlier runs are renamed
`NAME@` plus eight digits of their content's hash. So no heatmap or `GROUP BY` mixes the two. The runs get the
name back if their images return.

Removing or replacing a dataset deletes the workspace's copy and cancels the pending jobs that need it, unless
another name has the same content.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sqlalchemy import Connection, delete
from sqlmodel import Session, col, select

from fsl_tui.core.datasets.catalogue import folded
from fsl_tui.core.datasets.dataset import INFO_FILE, Dataset, DatasetInfo, Provenance
from fsl_tui.core.datasets.splits import class_split, validation_classes, why_no_validation
from fsl_tui.core.specs.choices import Regime
from fsl_tui.core.specs.runs import JOIN, DataName, RunKey
from fsl_tui.storage.db import query_images, queue
from fsl_tui.storage.db.tables import PENDING, DatasetRow, Job
from fsl_tui.storage.files import atomic

_HASH_SUFFIX = re.compile(r"@[0-9a-f]{8}$")
_RUNS_USING_CONTENT = "SELECT 1 FROM runs WHERE instr(target_hash || coalesce(source_hash, ''), content)"


# The datasets that are here: a row for each name, and a folder for each content


def registered(session: Session) -> dict[str, Dataset]:
    """Return the datasets by their folded names, in that order."""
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


def register(session: Session, dataset: Dataset) -> None:
    """Add a dataset, in place of any that has its name."""
    before = session.get(DatasetRow, folded(dataset.name))
    replaced = [DatasetInfo.model_validate_json(before.info)] if before else []
    row = DatasetRow(
        name_key=folded(dataset.name),
        name=dataset.name,
        content=dataset.info.content,
        info=dataset.info.model_dump_json(),
        provenance=dataset.provenance.model_dump_json(),
        original_size=dataset.original_size,
        builtin=dataset.builtin,
    )
    session.merge(row)
    session.flush()
    _update_absent(session.connection(), replaced)


def unregister(session: Session, dataset: Dataset) -> None:
    session.execute(delete(DatasetRow).where(col(DatasetRow.name_key) == folded(dataset.name)))
    _update_absent(session.connection(), [dataset.info])


def is_held(session: Session, content: str) -> bool:
    """Return whether any name stands for the images with this hash."""
    return session.exec(select(DatasetRow.name).where(DatasetRow.content == content)).first() is not None


def cancel_orphans(session: Session, dataset: Dataset) -> int:
    """Cancel the pending jobs that read a dataset that is gone, unless another name has its images."""
    content = dataset.info.content
    if is_held(session, content):
        return 0
    readers = select(Job).where(col(Job.state).in_(PENDING), col(Job.spec).contains(content))
    return len(queue.cancel(session, session.exec(readers).all()))


def keep_versions(session: Session, folder: Path, offered: DatasetInfo) -> DatasetInfo:
    """Store a content's sets of versions in its rows and in `folder`, and return its description.

    Sets that it already has here stay, since runs were drawn from them.
    """
    connection = session.connection()
    info = infos(connection, [offered.content]).get(offered.content, offered)
    if not info.versions_digest:
        info = info.model_copy(update={"versions": offered.versions})
    text = info.model_dump_json()
    for table in ("datasets", "absent_datasets"):
        connection.exec_driver_sql(
            f"UPDATE {table} SET info = ? WHERE content = ? AND info <> ?", (text, info.content, text)
        )
    if folder.is_dir():
        with atomic(folder / INFO_FILE) as partial:
            partial.write_text(text, encoding="utf-8")
    return info


# Class names and splits, which runs still need when the images are gone. Migrations call these too, so they
# take a connection and use plain SQL.


def infos(connection: Connection, contents: Iterable[str]) -> dict[str, DatasetInfo]:
    """Return the description of each content that is known, whether or not its images are here."""
    known = "SELECT content, info FROM datasets UNION ALL SELECT * FROM absent_datasets"
    query = f"SELECT info FROM ({known}) WHERE content = ?"
    texts = {content: connection.exec_driver_sql(query, (content,)).scalar() for content in contents}
    return {content: DatasetInfo.model_validate_json(text) for content, text in texts.items() if text}


def record_splits(connection: Connection, after_run: int = 0) -> None:
    """Store the class splits of the runs with a higher id than `after_run`. The views can't draw a split."""
    execute = connection.exec_driver_sql
    runs = execute("SELECT DISTINCT target_hash, source_hash, seed FROM runs WHERE id > ?", (after_run,))
    missing = {
        (content, seed) for target, pool, seed in runs for content in (target, *(pool or target).split(JOIN))
    } - set(map(tuple, execute("SELECT content, seed FROM splits")))
    known = infos(connection, {content for content, _ in missing})
    for content, seed in sorted(missing):
        if info := known.get(content):
            split, numbers = class_split(info, seed), np.arange(len(info.class_names))
            sides = np.isin(numbers, split.test) * (1 + np.isin(numbers, split.train))  # see SplitRow
            sides[_validation_classes(connection, info, seed)] = 3
            execute("INSERT INTO splits VALUES (?, ?, ?)", (content, seed, "".join(map(str, sides))))


def forget_unused(connection: Connection) -> None:
    """Delete the descriptions, splits and images that no run uses. Call it after deleting or adding runs."""
    query_images.forget_unused(connection)
    _update_absent(connection, ())
    used = f"{_RUNS_USING_CONTENT} AND runs.seed = splits.seed"
    connection.exec_driver_sql(f"DELETE FROM splits WHERE NOT EXISTS ({used})")


def _update_absent(connection: Connection, gone: Iterable[DatasetInfo]) -> None:
    """Make `absent_datasets` hold exactly the datasets that runs use and that have no images here."""
    execute = connection.exec_driver_sql
    for info in gone:
        execute("INSERT OR IGNORE INTO absent_datasets VALUES (?, ?)", (info.content, info.model_dump_json()))
    needless = f"content IN (SELECT content FROM datasets) OR NOT EXISTS ({_RUNS_USING_CONTENT})"
    execute(f"DELETE FROM absent_datasets WHERE {needless}")


def _validation_classes(connection: Connection, info: DatasetInfo, seed: int) -> list[int]:
    """Return the standard protocol's validation classes. Only its jobs know those of an absent dataset."""
    here = connection.exec_driver_sql("SELECT provenance FROM datasets WHERE content = ?", (info.content,))
    if (provenance := here.scalar()) is None:
        return []
    dataset = Dataset("", info, Provenance.model_validate_json(provenance), info.image_size)
    return [] if why_no_validation(dataset, seed, way=2, shot=1) else list(validation_classes(dataset, seed))


# The names in runs


def name_with_hash(name: str, content: str) -> str:
    """Return what runs call a dataset while its name stands for other images."""
    return f"{name}@{content[:8]}"


def has_hash(name: str) -> bool:
    return _HASH_SUFFIX.search(name) is not None


def plain_name(name: str) -> str:
    return _HASH_SUFFIX.sub("", name)


def as_queued(run: RunKey) -> RunKey:
    """Give a run's datasets their plain names, from which its stored key was made."""

    def plain(data: DataName) -> DataName:
        return replace(data, names=tuple(map(plain_name, data.names)))

    return replace(run, target=plain(run.target), source=run.source and plain(run.source))


def used_by(runs: Iterable[RunKey]) -> list[tuple[str, str]]:
    """Return the name and hash of each dataset that these runs use, alone or in a pool."""
    pools = {
        data
        for run in runs
        for data in (run.target, None if run.regime is Regime.SELF_PT else run.source)  # `self` is no dataset
        if data
    }
    return sorted({member for data in pools for member in zip(data.names, data.contents, strict=True)})


def names_in_runs(session: Session) -> set[tuple[str, str]]:
    """Return the name and hash of each dataset that any stored run uses."""
    pools = [(names.split(JOIN), contents.split(JOIN)) for _, names, contents in _pools(session)]
    return {member for names, contents in pools for member in zip(names, contents, strict=True)}


def rename_runs(session: Session, name: str, content: str) -> int:
    """Leave the plain name to the runs on this content, and add its hash to the name of any other content.

    Return the number of runs that got a hash.
    """

    def renamed(member: str, member_content: str) -> str:
        plain = plain_name(member)
        if folded(plain) != folded(name):
            return member
        return plain if member_content == content else name_with_hash(plain, member_content)

    execute = session.connection().exec_driver_sql
    changed: set[int] = set()
    for column, pool, contents in _pools(session):
        new_pool = JOIN.join(map(renamed, pool.split(JOIN), contents.split(JOIN)))
        in_pool = f"WHERE {column} = ? AND {column}_hash = ?"
        if len(new_pool) > len(pool):
            changed.update(execute(f"SELECT id FROM runs {in_pool}", (pool, contents)).scalars())
        if new_pool != pool:
            execute(f"UPDATE runs SET {column} = ? {in_pool}", (new_pool, pool, contents))
    return len(changed)


def _pools(session: Session) -> Sequence[Any]:
    """Return each target and source of the runs: its column, its names and its hashes."""
    query = """SELECT 'target', target, target_hash FROM runs
        UNION SELECT 'source', source, source_hash FROM runs WHERE regime IN ('id_pt', 'ood_pt')"""
    return session.connection().exec_driver_sql(query).all()
