"""The form that queues a study."""

from typing import ClassVar

from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, VerticalScroll
from textual.widgets import Button, Checkbox, Input, Label, Select, SelectionList, Static

from core.errors import InputError
from core.spec import Arch
from core.study import Preset, Study
from fsl_tui.display import plan_line
from fsl_tui.shelf import Listing
from fsl_tui.tui.pane import Pane

_NUMBERS = {
    "ways": ("Way", "5"),
    "shots": ("Shot", "5"),
    "seeds": ("Seeds", "preset"),
    "pretrain_episodes": ("Training", "preset"),
    "test_episodes": ("Test episodes", "preset"),
    "adapt_episodes": ("Adapted", "preset"),
    "adapt_steps": ("Adapt steps", "preset"),
}


class StudyPane(Pane):
    DEFAULT_CSS = """
    StudyPane #form { height: 1fr; }
    StudyPane SelectionList { width: 1fr; height: 100%; padding: 0; }
    StudyPane #settings { width: 29; height: 100%; padding: 0 1; }
    StudyPane SelectionList, StudyPane #settings { border: round $secondary; border-title-color: $text; }
    StudyPane SelectionList:focus, StudyPane #settings:focus-within { border: round $border; }
    StudyPane #settings Horizontal { height: 1; }
    StudyPane #settings Label { width: 14; }
    StudyPane #settings Input, StudyPane #settings Select { width: 1fr; }
    StudyPane #submit { height: 3; }
    StudyPane #plan { width: 1fr; padding: 0 1; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+s", "submit", "Queue the study"),
        Binding("escape", "app.show('heatmap')", "Back"),
    ]

    _names: tuple[str, ...] = ()

    def compose(self) -> ComposeResult:
        with Horizontal(id="form"):
            for role in ("targets", "sources"):
                choices = SelectionList[str](id=role)
                choices.border_title = role.title()
                yield choices
            with VerticalScroll(id="settings", can_focus=False) as settings:
                settings.border_title = "Settings"
                for field, label, values in (("archs", "Network", Arch), ("preset", "Preset", Preset)):
                    menu = Select.from_values(map(str, values), allow_blank=False, compact=True, id=field)
                    yield Horizontal(Label(label), menu)
                for field, (label, default) in _NUMBERS.items():
                    entry = Input(placeholder=default, restrict=r"[0-9]{0,9}", compact=True, id=field)
                    yield Horizontal(Label(label), entry)
                yield Checkbox("Also with IDA", compact=True, id="ida")
        with Horizontal(id="submit"):
            yield Static(id="plan")
            yield Button("Queue", variant="primary")

    def enter(self) -> None:
        self.query_one("#targets").focus()
        self.in_background("datasets", self.lab.data.listing, self._list)

    @on(Button.Pressed)
    @on(Input.Submitted)
    def action_submit(self) -> None:
        if study := self._study():
            self.queue_study(study, self._refuse)

    def _list(self, listing: list[Listing]) -> None:
        if self._names != (names := tuple(item.name for item in listing)):
            self._names = names
            for choices in self.query(SelectionList):
                ticked = set(choices.selected)
                choices.clear_options().add_options(
                    (
                        Text(item.name + " (generated)" * item.provenance.generated),
                        item.name,
                        item.name in ticked,
                    )
                    for item in listing
                )
                choices.highlighted = 0
        self._estimate()

    def _study(self) -> Study | None:
        fields: dict[str, object] = {
            str(choices.id): choices.selected for choices in self.query(SelectionList)
        }
        if not all(fields.values()):
            self._say(Text("Tick at least one target and one source: Space ticks, Tab moves on.", "dim"))
            return None
        fields |= {str(menu.id): menu.value for menu in self.query(Select)}
        fields |= {str(entry.id): int(entry.value) for entry in self.query(Input) if entry.value}
        try:
            return Study(ida=self.query_one(Checkbox).value, **fields)
        except InputError as error:
            self._refuse(str(error))
            return None

    @on(SelectionList.SelectedChanged)
    @on(Select.Changed)
    @on(Input.Changed)
    @on(Checkbox.Changed)
    def _estimate(self) -> None:
        self.workers.cancel_group(self, "plan")
        if study := self._study():
            self.in_background("plan", lambda: Text(plan_line(self.lab.plan(study))), self._say, self._refuse)

    def _refuse(self, message: str) -> None:
        self._say(Text(message, "bold red"))

    def _say(self, text: Text) -> None:
        self.query_one("#plan", Static).update(text)
