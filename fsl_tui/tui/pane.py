"""What the dashboard's tabs share."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from sqlalchemy.exc import DatabaseError
from textual.message import Message
from textual.widgets import TabPane

from core.errors import InputError, JobError
from core.study import Study
from fsl_tui.display import plan_line
from fsl_tui.lab import Lab
from fsl_tui.planning import Receipt

T = TypeVar("T")


@dataclass
class StudyQueued(Message):
    receipt: Receipt


class Pane(TabPane):
    DEFAULT_CSS = "Pane { height: 1fr; padding: 0 1; }"

    def __init__(self, title: str, lab: Lab, id: str) -> None:
        super().__init__(title, id=id)
        self.lab = lab
        self._busy: set[str] = set()
        self._last_failure = ""

    def enter(self) -> None:
        """The tab has come into view."""
        self.reload()

    def reload(self) -> None:
        """Bring the tab up to date. Called every second while it is in view."""

    def in_background(
        self,
        name: str,
        work: Callable[[], T],
        then: Callable[[T], object],
        otherwise: Callable[[str], object] | None = None,
        skip_if_busy: bool = False,
    ) -> None:
        """Do `work` in a thread and `then` on the UI thread. A later call of one name supersedes it."""
        if skip_if_busy and name in self._busy:
            return

        async def run() -> None:
            try:
                result = await asyncio.to_thread(work)
            except (InputError, JobError, OSError, DatabaseError) as error:
                (otherwise or self._complain)(str(error))
            else:
                if self.is_attached and self.app.is_running:
                    then(result)
            self._busy.discard(name)

        self._busy.add(name)
        self.run_worker(run, group=name, exclusive=True)  # type: ignore[arg-type]

    def queue_study(self, study: Study, otherwise: Callable[[str], object] | None = None) -> None:
        def queued(receipt: Receipt) -> None:
            self.notify(" ".join([*receipt.plan.notes, plan_line(receipt.plan)]), markup=False)
            self.post_message(StudyQueued(receipt))

        self.in_background("enqueue", lambda: self.lab.enqueue(study), queued, otherwise, skip_if_busy=True)

    def _complain(self, message: str) -> None:
        if message != self._last_failure:  # a failing reload would repeat itself every second
            self._last_failure = message
            self.notify(message, severity="error", markup=False)
