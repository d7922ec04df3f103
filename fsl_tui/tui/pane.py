"""What the dashboard's tabs share."""

from collections.abc import Callable
from dataclasses import dataclass

from rich.text import Text
from textual.app import ComposeResult
from textual.message import Message
from textual.widgets import Static, TabPane

from fsl_tui.core.specs.study import Study
from fsl_tui.study.display.display import plan_line
from fsl_tui.study.jobs.plan import Receipt
from fsl_tui.study.lab import Lab
from fsl_tui.tui.background import Background
from fsl_tui.tui.lifetime import is_alive


@dataclass
class StudyQueued(Message):
    receipt: Receipt
    name: str | None


class Pane(TabPane):
    """It gets its widgets when it first comes into view, so that the dashboard opens quickly."""

    DEFAULT_CSS = "Pane { height: 1fr; padding: 0 1; }"

    def __init__(self, title: str, lab: Lab, id: str) -> None:
        super().__init__(title, id=id)
        self.lab = lab
        self.background = Background(self, lab)
        self._filled = False

    @property
    def ready(self) -> bool:
        """Whether its widgets may be used: all are mounted, and none is being removed."""
        return self._filled and is_alive(self)

    def content(self) -> ComposeResult:
        raise NotImplementedError

    def render(self) -> str:
        """Until it has its widgets. Textual would show the class's name."""
        return ""

    async def activate(self) -> None:
        if is_alive(self) and not self.children:
            await self.mount_compose(self.content())
            self._filled = True
        if self.ready:
            self.enter()

    def enter(self) -> None:
        """The tab has come into view, or `lab` has been narrowed to another study."""

    def reload(self) -> None:
        """Bring the tab up to date. Called every second while it is in view."""

    def write(self, selector: str, text: str | Text, style: str = "") -> None:
        """Never as markup."""
        self.query_one(selector, Static).update(text if isinstance(text, Text) else Text(text, style))

    def filed(self, study: Study) -> Study:
        """Under the name of the study in view, which wouldn't show its runs otherwise."""
        return study.model_copy(update={"name": self.lab.study})

    def queue_study(self, *studies: Study, otherwise: Callable[[str], object] | None = None) -> None:
        def queued(receipt: Receipt) -> None:
            self.notify(" ".join([*receipt.plan.notes, plan_line(receipt.plan)]), markup=False)
            self.post_message(StudyQueued(receipt, studies[0].name))

        self.background.call(
            "enqueue", lambda: self.lab.enqueue(*studies, announce=None), queued, otherwise, skip_if_busy=True
        )
