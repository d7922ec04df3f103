"""The Classify tab: first the form that opens a folder, then the view in which it is labelled.

Both are imported when they are needed, so that the dashboard's first screen doesn't wait for them.
"""

from typing import TYPE_CHECKING

from textual.app import ComposeResult

from fsl_tui.tui.pane import Pane

if TYPE_CHECKING:
    from fsl_tui.classify.labelling.folder import LabelledFolder
    from fsl_tui.tui.classify.folder_form import FolderForm
    from fsl_tui.tui.classify.labelling_view import LabellingView


class ClassifyPane(Pane):
    _form: "FolderForm"
    _view: "LabellingView | None" = None

    def content(self) -> ComposeResult:
        from fsl_tui.tui.classify.folder_form import FolderForm

        self._form = FolderForm(self.lab.files)
        yield self._form

    def enter(self) -> None:
        (self._view if self._view and self._view.display else self._form).enter()

    def reload(self) -> None:
        if self._view and self._view.is_mounted:
            self._view.reload()

    def on_folder_form_picked(self, event: "FolderForm.Picked") -> None:
        from fsl_tui.classify.labelling.folder import LabelledFolder

        form, files = self._form, self.lab.files
        form.say("Listing the images…")
        self.background.call(
            "open", lambda: LabelledFolder(files, event.settings), self._begin, form.say, awaited=True
        )

    def _begin(self, folder: "LabelledFolder") -> None:
        from fsl_tui.tui.classify.image_panel import ask_terminal
        from fsl_tui.tui.classify.labelling_view import LabellingView

        ask_terminal(self.app)
        if self._view:
            self._view.remove()
        self._view = LabellingView(self.lab.files.root, folder)
        self.mount(self._view)
        self._form.clear()
        self._form.display = False

    def on_labelling_view_left(self) -> None:
        """Show the form. The session goes on embedding until another folder is opened."""
        self._switch(to_view=False)

    def on_folder_form_left(self) -> None:
        self._switch(to_view=True)

    def _switch(self, to_view: bool) -> None:
        if self._view:
            self._view.display, self._form.display = to_view, not to_view
            self.enter()
