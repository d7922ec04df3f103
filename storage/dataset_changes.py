"""What becomes of runs and jobs when a dataset is removed, or its name is given to other images.

Adding the same images again changes nothing. Other images, labels or another size under an old name need
`--replace`. Whenever a name gets other content, also after `data remove`, its earlier runs are renamed
`NAME@` plus eight digits of their content's hash. So no heatmap or `GROUP BY` mixes the two. The runs get the
name back if their images return.

Removing or replacing a dataset deletes the workspace's copy and cancels the pending jobs that need it, unless
another name has the same content.
"""

import re
from dataclasses import replace
from typing import Any

from sqlalchemy import Select, update
from sqlalchemy.orm import Mapped
from sqlmodel import Session, col, select

from fsl_tui.core.datasets.catalogue import folded
from fsl_tui.core.datasets.dataset import Dataset
from fsl_tui.core.specs.runs import JOIN, DataName, RunKey
from fsl_tui.storage import datasets, queue
from fsl_tui.storage.tables import PENDING, Job, Run

_MARK = re.compile(r"@[0-9a-f]{8}$")
_NAMED = ((col(Run.target), col(Run.target_hash)), (col(Run.source), col(Run.source_hash)))


def old_name(dataset: Dataset) -> str:
    """What its runs are called while its name has other images."""
    return marked(dataset.name, dataset.info.content)


def is_old_name(name: str) -> bool:
    return _MARK.search(name) is not None


def plain_name(name: str) -> str:
    return _MARK.sub("", name)


def as_queued(run: RunKey) -> RunKey:
    """Give a run's datasets their plain names, of which its key is a hash."""

    def plain(data: DataName) -> DataName:
        return replace(data, names=tuple(map(plain_name, data.names)))

    return replace(run, target=plain(run.target), source=run.source and plain(run.source))


def names_in_runs(session: Session) -> set[tuple[str, str]]:
    """Each dataset's name and hash, alone or in a pool."""
    found = (session.execute(_pools(names, hashes)) for names, hashes in _NAMED)
    return {
        member
        for pools in found
        for pool, contents in pools
        for member in zip(pool.split(JOIN), contents.split(JOIN), strict=True)
    }


def rename_runs(session: Session, name: str, content: str) -> int:
    """Leave the plain name to runs on these very images, so that no grouping by name mixes two contents.

    Runs that were marked get the name back when their images return. Gives the number newly marked.
    """
    changed: set[int] = set()
    for names, hashes in _NAMED:
        for pool, contents in session.execute(_pools(names, hashes)).all():
            members = zip(pool.split(JOIN), contents.split(JOIN), strict=True)
            renamed = JOIN.join(_renamed(*member, name, content) for member in members)
            if renamed != pool:
                these = (names == pool) & (hashes == contents)
                changed.update(session.exec(select(Run.id).where(these)) if len(renamed) > len(pool) else ())
                session.connection().execute(update(Run).where(these).values({names: renamed}))
    return len(changed)


def cancel_orphans(session: Session, dataset: Dataset) -> int:
    """Cancel the pending jobs that read its images, unless a dataset still has them."""
    content = dataset.info.content
    if datasets.is_held(session, content):
        return 0
    readers = select(Job).where(col(Job.state).in_(PENDING), col(Job.spec).contains(content))
    return len(queue.cancel(session, session.exec(readers).all()))


def _pools(names: Mapped[Any], hashes: Mapped[Any]) -> Select[Any]:
    return select(Run).with_only_columns(names, hashes).where(names.is_not(None)).distinct()


def _renamed(name: str, content: str, owners_name: str, owners_content: str) -> str:
    plain = plain_name(name)
    if folded(plain) != folded(owners_name):
        return name
    return plain if content == owners_content else marked(plain, content)


def marked(name: str, content: str) -> str:
    return f"{name}@{content[:8]}"
