"""A workspace's studies, as users name them. Where a name may be None, that is the runs without one."""

import os
from collections.abc import Collection, Iterable
from contextlib import nullcontext
from pathlib import Path

from sqlmodel import Session

from fsl_tui.core.datasets.builtin import BUILTINS
from fsl_tui.core.datasets.catalogue import folded
from fsl_tui.core.errors import InputError, suggestion
from fsl_tui.core.specs.study_names import study_name
from fsl_tui.storage import reading
from fsl_tui.storage.dataset_store import DatasetStore
from fsl_tui.storage.db import datasets, studies
from fsl_tui.storage.db.database import Database
from fsl_tui.storage.db.tables import NO_NAME, Run, among
from fsl_tui.storage.parts import PartStore
from fsl_tui.storage.workspace import Files
from fsl_tui.study.exchange.bundles import exporting, merging, overview, pinning, removal, unpacking


class StudyStore:
    def __init__(self, files: Files, database: Database, data: DatasetStore, parts: PartStore) -> None:
        self._files, self._database, self._data, self._parts = files, database, data, parts

    def names(self) -> list[str]:
        """The names of the studies. The one with the latest run comes first."""
        with self._database.read() as session:
            return studies.names(session)

    def resolve(self, typed: str) -> str:
        """The study's name as it is stored."""
        with self._database.read() as session:
            return _stored(session, typed)

    def listing(self) -> list[overview.StudyListing]:
        with self._database.read() as session:
            return overview.listing(session)

    def contents(self, name: str | None) -> overview.Contents:
        with self._database.read() as session:
            return overview.contents(session, _stored(session, name))

    def study_file(self, name: str | None) -> str:
        """The TOML that repeats it, with the hashes of its data, parts and weights."""
        found = self.contents(name)
        return pinning.study_file(found.runs, self._parts, found.name)

    def add(self, name: str | None, run_ids: Iterable[int], session: Session | None = None) -> None:
        """File stored runs and their baselines under a name, in `session` if a transaction is open.

        None notes that they are wanted without a name, so that they outlive any study that has them too.
        """
        name, wanted = name if name is None else study_name(name), set(map(int, run_ids))
        with nullcontext(session) if session else self._database.write() as writing:
            runs = reading.runs(writing, among(Run.id, wanted))
            if unknown := wanted - {item.run.id for item in runs}:
                raise InputError(f"There is no run {min(unknown)}.")
            keys = [item.key for item in runs if item.key.source]
            baselines = {own for key in keys for own in (key.untrained, key.no_pt, key.frozen)}
            beside = reading.runs(writing, among(Run.setting_id, {item.run.setting_id for item in runs}))
            studies.add(writing, name, wanted | {item.run.id for item in beside if item.key in baselines})

    def remove(
        self, name: str | None, run_ids: Collection[int] | None = None, *, dry_run: bool = False
    ) -> removal.Removal:
        """Take all its runs, or these, out of the study. Those in no other are deleted, with their jobs.

        It doesn't ask first. The name None means the runs that were queued without a name.
        """
        with self._database.read() if dry_run else self._database.write() as session:
            study = _stored(session, name)
            planned = removal.plan(
                session, self._files, study, None if run_ids is None else set(map(int, run_ids))
            )
            if not dry_run:
                removal.carry_out(session, self._files, study, planned)
        return planned

    def export(self, name: str, path: str | Path, checkpoints: bool = False) -> exporting.Exported:
        """Write a bundle. It has no images and no code."""
        study = self.resolve(name)
        with self._database.read(study) as session:
            return exporting.export(session, self._files, study, _path(path), checkpoints)

    def import_bundle(
        self, path: str | Path, name: str | None = None, keep_mine: bool = False
    ) -> merging.Imported:
        """Merge a bundle, whole or not at all. A clash is refused, unless `keep_mine` keeps what is here."""
        name = name if name is None else study_name(name)
        with unpacking.unpacked(_path(path), self._files) as theirs:
            named = {folded(own) for own, _ in datasets.names_in_runs(theirs.session)}
            built_in = {own: self._data.get(own).info.content for own in named & BUILTINS.keys()}
            with self._database.write() as session:
                return merging.merge(session, self._files, theirs, name or theirs.name, built_in, keep_mine)


def _stored(session: Session, typed: str | None) -> str:
    if typed is None:
        return NO_NAME
    if found := studies.spelling(session, typed):
        return found
    known = studies.names(session)
    way_out = "`fsl-tui study list` lists them." if known else "`fsl-tui enqueue --name NAME` makes one."
    raise InputError(f"There is no study named {typed!r}.{suggestion(typed, known)} {way_out}")


def _path(typed: str | Path) -> Path:
    return Path(os.path.expanduser(typed))  # noqa: PTH111 (Path's raises on an unknown ~user)
