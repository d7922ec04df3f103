"""The Classify tab: first the form that opens a folder, then the desk at which it is labelled.

Both are imported when they are needed, so that the dashboard's first screen doesn't wait for them.
"""

from typing import TYPE_CHECKING

from textual.app import ComposeResult

from fsl_tui.tui.pane import Pane

if TYPE_CHECKING:
    from fsl_tui.tui.classify.desk import Desk
    from fsl_tui.tui.classify.opening import Opening
    from fsl_tui.tui.classify.work import Work


class ClassifyPane(Pane):
    _form: "Opening"
    _desk: "Desk | None" = None

    def content(self) -> ComposeResult:
        from fsl_tui.tui.classify.opening import Opening

        self._form = Opening(self.lab)
        yield self._form

    def enter(self) -> None:
        (self._desk if self._desk and self._desk.display else self._form).enter()

    def reload(self) -> None:
        if self._desk and self._desk.is_mounted:
            self._desk.reload()

    def on_opening_picked(self, event: "Opening.Picked") -> None:
        from fsl_tui.tui.classify.work import Work

        form, files = self._form, self.lab.files
        form.say("Listing the images…")
        self.background.call("open", lambda: Work(files, event.visit), self._begin, form.say, awaited=True)

    def _begin(self, work: "Work") -> None:
        from fsl_tui.tui.classify.desk import Desk
        from fsl_tui.tui.classify.picture import ask_terminal

        ask_terminal(self.app)
        if self._desk:
            self._desk.remove()
        self._desk = Desk(self.lab, work)
        self.mount(self._desk)
        self._form.clear()
        self._form.display = False

    def on_desk_left(self) -> None:
        """The desk goes on embedding until another folder is opened."""
        self._switch(to_desk=False)

    def on_opening_left(self) -> None:
        self._switch(to_desk=True)

    def _switch(self, to_desk: bool) -> None:
        if self._desk:
            self._desk.display, self._form.display = to_desk, not to_desk
            self.enter()
