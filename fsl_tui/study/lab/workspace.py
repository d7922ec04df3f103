"""What every part of a Lab works on.

Each command and the dashboard's first screen wait for a Lab's imports, so it imports rarer work when asked.
"""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from sqlmodel import Session

from fsl_tui.core.errors import InputError
from fsl_tui.core.parts.watching import inside_a_part
from fsl_tui.storage.database import Database
from fsl_tui.storage.dataset_store import DatasetStore
from fsl_tui.storage.files import Files, temporary_folder
from fsl_tui.storage.parts import PartStore
from fsl_tui.study.jobs.launcher import Launcher
from fsl_tui.study.jobs.slots import asked_workers

if TYPE_CHECKING:
    from fsl_tui.study.exchange.bundles.store import StudyStore
    from fsl_tui.study.exchange.episodes.exchange import Exchange


class Workspace:
    def __init__(self, workspace: str | Path | None = None, *, even_if_damaged: bool = False) -> None:
        """`even_if_damaged` is for `check_up`, which can repair a database that doesn't open."""
        if inside_a_part():
            raise InputError(
                'A job imports this file, so put the use of Lab under `if __name__ == "__main__":`.'
            )
        asked_workers()  # a bad value is refused before anything is changed
        self.files = Files.locate(workspace)
        self._database = Database(self.files.database, even_if_damaged)
        self.files = replace(self.files, full=self._database.full)
        if self.read_only:
            with suppress(OSError):  # temporary files may lie on the same full disk, and few commands need it
                self.files = replace(self.files, spare=temporary_folder(self._database))
        self._launcher = Launcher(self.files, self._database)
        self.data = DatasetStore(self.files, self._database)
        self.parts = PartStore(self.files)
        self.study: str | None = None  # the one that `within` has narrowed it to

    @cached_property
    def outside(self) -> "Exchange":
        from fsl_tui.study.exchange.episodes.exchange import Exchange

        return Exchange(self.files, self._database, self.data, self.parts)

    @cached_property
    def studies(self) -> "StudyStore":
        from fsl_tui.study.exchange.bundles.store import StudyStore

        return StudyStore(self.files, self._database, self.data, self.parts)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Queued work goes on."""
        self._database.close()

    @property
    def read_only(self) -> bool:
        return self._database.read_only

    def announce_waits(self, announce: Callable[[str], object]) -> None:
        """Tell it, and not standard error, when the database is locked. Any thread may call it."""
        self._database.patience.announce = announce

    def within(self, name: str | None) -> Self:
        """The same workspace, with the results, SQL and status of this study alone. None means all."""
        view = copy.copy(self)
        view.study = name if name is None else self.studies.resolve(name)
        return view

    def version(self) -> int:
        """A number that changes whenever the store does, and costs next to nothing to ask for."""
        return self._database.version()

    def _read(self) -> AbstractContextManager[Session]:
        """A snapshot in which there are only the runs and jobs of `study`."""
        return self._database.read(self.study)
