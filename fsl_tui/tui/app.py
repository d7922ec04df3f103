"""The dashboard itself: its tabs, global keys and colours. It reloads the visible tab every second."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import ClassVar

from rich.terminal_theme import TerminalTheme
from rich.text import Text
from textual import on
from textual.app import ComposeResult, SystemCommand
from textual.binding import Binding, BindingType
from textual.events import Resize
from textual.screen import Screen
from textual.widgets import Footer, Static, Tab, TabbedContent

from fsl_tui.storage.db.reading import Grid
from fsl_tui.study.jobs import notices
from fsl_tui.study.lab import Lab
from fsl_tui.tables.escaping import printable
from fsl_tui.tables.terminal import cut
from fsl_tui.tui.background import Background
from fsl_tui.tui.base_app import BaseApp, is_alive
from fsl_tui.tui.classify.pane import ClassifyPane
from fsl_tui.tui.data_pane import DataPane
from fsl_tui.tui.help import HelpDialog
from fsl_tui.tui.pane import Pane, StudyQueued
from fsl_tui.tui.study.heatmap_pane import HeatmapPane
from fsl_tui.tui.study.queue_pane import QueuePane
from fsl_tui.tui.study.recommend_pane import RecommendPane
from fsl_tui.tui.study.sql_pane import SqlPane
from fsl_tui.tui.study.study_pane import StudyPane
from fsl_tui.tui.study.table_panes import ComparePane, TablePane
from fsl_tui.tui.widgets import PickDialog

# Textual's own red is so dark that it vanishes among NO_COLOR's greys, so we set the named colours.
_BLACK, _WHITE = (18, 18, 18), (224, 224, 224)
# Red, green, yellow, blue, magenta and cyan.
_PALE = (255, 140, 130), (140, 215, 140), (240, 200, 100), (130, 180, 255), (220, 165, 240), (110, 210, 230)
_DEEP = (175, 25, 25), (20, 105, 40), (130, 85, 0), (20, 80, 170), (125, 45, 150), (0, 100, 120)

_ON_DARK = TerminalTheme(_BLACK, _WHITE, [_BLACK, *_PALE, _WHITE])
_ON_LIGHT = TerminalTheme(_WHITE, _BLACK, [_BLACK, *_DEEP, _WHITE])


RELOAD_SECONDS, _WARNING_SECONDS = 1.0, 15
_LONGEST_NAME, _TABS_WIDTH = 24, 98
_TABS = {
    "heatmap": "Heatmap",
    "queue": "Queue",
    "study": "New study",
    "advice": "Recommend",
    "data": "Datasets",
    "sql": "SQL",
    "compare": "Compare",
    "table": "Table",
    "classify": "Classify",
}
_SHORT = {"study": "New", "data": "Data"}  # or nine tabs wouldn't fit in 80 columns
_TEXTUALS_COMMANDS = ("Theme", "Screenshot", "Quit")


def _titles(width: int) -> dict[str, str]:
    titles = _TABS | (_SHORT if width < _TABS_WIDTH else {})
    return {tab: f"{n} {title}" for n, (tab, title) in enumerate(titles.items(), 1)}


class Dashboard(BaseApp):
    TITLE = "fsl-tui"
    AUTO_FOCUS = ""  # each tab places the focus itself
    CSS = """
    TabbedContent, ContentSwitcher { height: 1fr; }
    * { scrollbar-size: 1 1; scrollbar-background: $background; }
    Input { scrollbar-size-horizontal: 0; }  /* it would cover a field of one line */
    DataTable, OptionList { background: transparent; }
    #_default { layers: tabs picked; }
    .tight > ContentTabs Tab { padding: 0 0 0 1; }
    #_default Tab.-active { text-style: bold underline; }  /* the study may cover the line under it */
    #picked { layer: picked; dock: right; width: auto; height: 1; offset: -1 1; link-style: none; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        *(
            Binding(str(n), f"show('{tab}')", title, show=False)
            for n, (tab, title) in enumerate(_TABS.items(), 1)
        ),
        Binding("n", "show('study')", "New study", show=False),
        Binding("o", "pick_study", "Pick a study", show=False),
        Binding("t", "switch_theme", "Light or dark", show=False),
        Binding("question_mark", "help", "Help", key_display="?"),
        Binding("f1", "help", "Help", show=False),
        Binding("q", "quit", "Quit"),
    ]

    def __init__(self, lab: Lab) -> None:
        super().__init__()
        self.lab = lab  # narrowed to the study in view
        self.ansi_theme_dark, self.ansi_theme_light = _ON_DARK, _ON_LIGHT
        self.animation_level = "none"  # the tabs' sliding underline alone repaints the screen many times
        self._tabs = TabbedContent()
        self._background = Background(self._tabs)
        self._noticed = set[str]()
        self._heatmap = HeatmapPane(f"1 {_TABS['heatmap']}", lab, id="heatmap")

    def compose(self) -> ComposeResult:
        titles = _titles(self.size.width)
        self._tabs.set_class(self.size.width < _TABS_WIDTH, "tight")
        with self._tabs:
            yield self._heatmap
            yield QueuePane(titles["queue"], self.lab, id="queue")
            yield StudyPane(titles["study"], self.lab, id="study")
            yield RecommendPane(titles["advice"], self.lab, id="advice", heatmap=self._heatmap)
            yield DataPane(titles["data"], self.lab, id="data")
            yield SqlPane(titles["sql"], self.lab, id="sql")
            yield ComparePane(titles["compare"], self.lab, id="compare")
            yield TablePane(titles["table"], self.lab, id="table")
            yield ClassifyPane(titles["classify"], self.lab, id="classify")
        yield Static(self._picked(), id="picked")
        yield Footer()

    def on_mount(self) -> None:
        self.set_interval(RELOAD_SECONDS, self.reload)
        self.lab.database.announce = self._warn

    def on_resize(self, event: Resize) -> None:
        if (tight := event.size.width < _TABS_WIDTH) != self._tabs.has_class("tight"):
            self._tabs.set_class(tight, "tight")
            for tab, title in zip(self._tabs.query(Tab), _titles(event.size.width).values(), strict=False):
                tab.label = title

    def reload(self) -> None:
        if not is_alive(self._tabs):
            return
        if isinstance(pane := self._tabs.active_pane, Pane) and pane.ready:
            pane.reload()
        for notice in notices.read(self.lab.files):  # or a study that fell back to the CPU would be silent
            if notice not in self._noticed:
                self._noticed.add(notice)
                self._warn(notice)

    def _warn(self, words: str) -> None:
        """Show a warning. Any thread may call this."""
        self.notify(printable(words), severity="warning", markup=False, timeout=_WARNING_SECONDS)

    def get_system_commands(self, screen: Screen[object]) -> Iterable[SystemCommand]:
        """Yield the command palette's entries: the actions of the visible tab, and the other tabs."""
        from fsl_tui.tui.classify.labelling_view import LabellingView

        for active in screen.active_bindings.values():
            if isinstance(active.node, Pane | LabellingView) and active.binding.description:
                action = partial(self.run_action, active.binding.action, active.node)
                binding = active.binding
                yield SystemCommand(binding.tooltip or binding.description, f"Key: {binding.key}", action)
        for tab, title in _TABS.items():
            yield SystemCommand(f"Go to {title}", "", partial(self.action_show, tab))
        yield SystemCommand("Pick a study", "Key: o", self.action_pick_study)
        yield SystemCommand("Help", "Every key, and what the words mean", self.action_help)
        yield from (c for c in super().get_system_commands(screen) if c.title in _TEXTUALS_COMMANDS)

    def action_show(self, tab: str) -> None:
        while len(self.screen_stack) > 1:
            self.pop_screen()
        if self._tabs.active != tab:
            self.set_focus(None)  # a focused widget would pull its own tab back
            self._tabs.active = tab

    def action_filter(self, number: int) -> None:
        """Handle a click on one of the heatmap's filters."""
        self._heatmap.action_filter(number)

    def action_help(self) -> None:
        in_cell = len(self.screen_stack) > 1
        self.push_screen(HelpDialog("A cell" if in_cell else _TABS[self._tabs.active]))

    def action_pick_study(self) -> None:
        def ask(names: list[str]) -> None:
            if not names and self.lab.study is None:
                self.notify("No study has a name yet. The form on tab 3 has a field for one.")
            elif not isinstance(self.screen, PickDialog):
                labels = {name: name or "All runs" for name in (None, *names)}
                self.push_screen(PickDialog("Study", labels, self.lab.study), picked)

        def picked(choice: tuple[str | None] | None) -> None:
            if choice:
                self._open(*choice)

        self._background.call("studies", self.lab.studies.names, ask, awaited=True)

    def _open(self, study: str | None, grids: Sequence[Grid] = ()) -> None:
        """Narrow every tab to the study. If `grids` are given, go to one of those heatmaps."""

        def narrow(lab: Lab) -> None:
            self.lab = lab
            for pane in self._tabs.query(Pane):
                pane.lab = lab
            self.screen_stack[0].query_one("#picked", Static).update(self._picked())
            if grids:
                self._heatmap.go_to(grids)
            staying = self._tabs.active == "heatmap" or not grids
            self.action_show(self._tabs.active if staying else "heatmap")
            if staying and isinstance(active := self._tabs.active_pane, Pane) and active.ready:
                active.enter()

        self._background.call("narrow", partial(self.lab.within, study), narrow, awaited=True)

    def _picked(self) -> Text:
        name = cut(printable(self.lab.study), _LONGEST_NAME) if self.lab.study else Text("all runs", "dim")
        text = Text.assemble(" ", (" o ", "reverse bold"), " ", name, " ")
        text.apply_meta({"@click": "app.pick_study"})
        return text

    def action_switch_theme(self) -> None:
        self.theme = "textual-light" if self.current_theme.dark else "textual-dark"

    @on(TabbedContent.TabActivated)
    async def _entered(self, event: TabbedContent.TabActivated) -> None:
        if isinstance(event.pane, Pane) and is_alive(event.pane):
            self.screen_stack[0].query_one("#picked").display = not isinstance(event.pane, ClassifyPane)
            await event.pane.activate()

    @on(StudyQueued)
    def _queued(self, event: StudyQueued) -> None:
        elsewhere = self.lab.study not in (None, event.name)  # its runs wouldn't be in view
        grids = event.receipt.grids if self._tabs.active != "heatmap" else ()
        if grids or elsewhere:
            self._open(event.name if elsewhere else self.lab.study, grids)
