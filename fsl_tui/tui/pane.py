"""The base class of the dashboard's tabs."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from rich.text import Text
from textual.app import ComposeResult
from textual.message import Message
from textual.widgets import Static, TabPane

from fsl_tui.core.specs.study import Study
from fsl_tui.storage.db.reading import Grid
from fsl_tui.study.display.phrases import plan_line
from fsl_tui.study.lab import Lab
from fsl_tui.study.planning.plan import Plan, Receipt
from fsl_tui.tui.background import Background
from fsl_tui.tui.base_app import is_alive
from fsl_tui.tui.widgets import ConfirmDialog


@dataclass
class StudyQueued(Message):
    receipt: Receipt
    name: str | None


class Pane(TabPane):
    """A tab. It gets its widgets when it first comes into view, so that the dashboard opens quickly."""

    DEFAULT_CSS = "Pane { height: 1fr; padding: 0 1; }"

    def __init__(self, title: str, lab: Lab, id: str) -> None:
        super().__init__(title, id=id)
        self.lab = lab
        self.background = Background(self)
        self._filled = False

    @property
    def ready(self) -> bool:
        """Whether its widgets may be used: all are mounted, and none is being removed."""
        return self._filled and is_alive(self)

    def content(self) -> ComposeResult:
        raise NotImplementedError

    def render(self) -> str:
        """Draw nothing. Textual would show the class's name until the tab has its widgets."""
        return ""

    async def activate(self) -> None:
        if is_alive(self) and not self.children:
            await self.mount_compose(self.content())
            self._filled = True
        if self.ready:
            self.enter()

    def enter(self) -> None:
        """Called when the tab comes into view, or `lab` is narrowed to another study."""

    def reload(self) -> None:
        """Bring the tab up to date. Called every second while it is in view."""

    def write(self, selector: str, text: str | Text, style: str = "") -> None:
        """Put text in a Static widget. It is never read as markup."""
        self.query_one(selector, Static).update(text if isinstance(text, Text) else Text(text, style))

    def named(self, study: Study) -> Study:
        """Return the study under the name of the study in view, so that its runs appear there."""
        return study.model_copy(update={"name": self.lab.study})

    def confirm(self, question: str, details: str, then: Callable[[], None]) -> None:
        """Ask a question, and call `then` on a yes. Nothing is asked if the user has gone elsewhere."""
        if self.display and self.screen.is_active:
            self.app.push_screen(ConfirmDialog(question, details), lambda yes: then() if yes else None)

    def queue_study(self, *studies: Study, otherwise: Callable[[str], object] | None = None) -> None:
        """Say how many new jobs the studies need and for how long, and queue them if the user agrees."""
        enqueue = partial(self.queue_agreed, *studies, otherwise=otherwise)

        def planned(plan: Plan) -> None:
            if plan.count("new"):
                self.confirm("Queue this work?", plan_line(plan), enqueue)
            else:
                enqueue()

        self.background.call("ask", lambda: self.lab.plan(*studies), planned, otherwise, awaited=True)

    def queue_agreed(self, *studies: Study, otherwise: Callable[[str], object] | None = None) -> None:
        """Queue studies whose cost the user has seen."""

        def queued(receipt: Receipt) -> None:
            self.notify(" ".join([*receipt.plan.notes, plan_line(receipt.plan)]), markup=False)
            self.post_message(StudyQueued(receipt, studies[0].name))

        self.background.call(
            "enqueue", lambda: self.lab.enqueue(*studies, announce=None), queued, otherwise, skip_if_busy=True
        )

    def queue_cells(self, grid: Grid, sources: Mapping[str, Sequence[str]], seeds: Collection[int]) -> None:
        """Queue cells of a stored heatmap. `sources` has the sources of each target."""
        self.queue_stored(lambda: [grid.study([target], names, seeds) for target, names in sources.items()])

    def queue_stored(self, make_studies: Callable[[], list[Study]]) -> None:
        """Queue studies that are made from stored runs.

        The database may be someone else's, so the code of its parts must have been allowed.
        """

        def allowed_studies() -> list[Study]:
            studies = list(map(self.named, make_studies()))
            for study in studies:
                self.lab.parts.require_allowed(study)
            return studies

        self.background.call(
            "cells",
            allowed_studies,
            lambda studies: self.queue_study(*studies),
            lambda message: self.notify(message, severity="error", markup=False),
            skip_if_busy=True,
            awaited=True,
        )
