"""The dashboard's frame: its tabs, and the beat on which the visible one reloads."""

from typing import ClassVar

from textual import on
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Footer, TabbedContent

from fsl_tui.lab import Lab
from fsl_tui.tui.heatmap_pane import HeatmapPane
from fsl_tui.tui.pane import Pane, StudyQueued
from fsl_tui.tui.queue_pane import QueuePane
from fsl_tui.tui.study_pane import StudyPane

RELOAD_SECONDS = 1.0


class Dashboard(App[None]):
    TITLE = "fsl-tui"
    CSS = "TabbedContent, ContentSwitcher { height: 1fr; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("1", "show('heatmap')", "Heatmap", show=False),
        Binding("2", "show('queue')", "Queue", show=False),
        Binding("3,n", "show('study')", "New study", key_display="n"),
        Binding("q", "quit", "Quit"),
    ]

    def __init__(self, lab: Lab) -> None:
        super().__init__()
        self.lab = lab

    def compose(self) -> ComposeResult:
        with TabbedContent():
            yield HeatmapPane("1 Heatmap", self.lab, id="heatmap")
            yield QueuePane("2 Queue", self.lab, id="queue")
            yield StudyPane("3 New study", self.lab, id="study")
        yield Footer()

    def on_mount(self) -> None:
        self.set_interval(RELOAD_SECONDS, self.reload)

    def reload(self) -> None:
        for tabs in self.query(TabbedContent):
            if isinstance(pane := tabs.active_pane, Pane):
                pane.reload()

    def action_show(self, tab: str) -> None:
        self.set_focus(None)  # a focused widget would pull its own tab back
        self.query_one(TabbedContent).active = tab

    @on(TabbedContent.TabActivated)
    def _entered(self, event: TabbedContent.TabActivated) -> None:
        if isinstance(event.pane, Pane):
            event.pane.enter()

    @on(StudyQueued)
    def _queued(self, event: StudyQueued) -> None:
        self.query_one(HeatmapPane).grid = event.receipt.grids[0]
        self.action_show("heatmap")
