"""The Datasets tab: each dataset's figures, thumbnails and credit, and keys that add or download one."""

import os
from pathlib import Path
from typing import ClassVar

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.widgets import Input, Label, OptionList, Static

from fsl_tui.core.datasets.catalogue import CATALOGUE, CatalogueEntry
from fsl_tui.storage.db.dataset_store import Listing
from fsl_tui.study.results.labels import GENERATED
from fsl_tui.tables.dataset_summary import facts, headline
from fsl_tui.tables.escaping import printable
from fsl_tui.tables.thumbnails import Thumbnails, class_strips
from fsl_tui.tui.background import CommandResult
from fsl_tui.tui.pane import Pane
from fsl_tui.tui.widgets import Choices, Dialog


class AddDialog(Dialog[list[str]]):
    """Asks for a dataset's path and name, and returns the arguments of `fsl-tui data add`."""

    AUTO_FOCUS = "Input"
    DEFAULT_CSS = """
    AddDialog > Vertical { width: 72; padding: 1; }
    AddDialog Input { margin-bottom: 1; }
    """

    def compose(self) -> ComposeResult:
        with Vertical() as box:
            box.border_title, box.border_subtitle = "Add a dataset", "Enter adds, Esc closes"
            for label, hint in (
                ("Path", "a folder, a zip or tar archive, an .npz file or a label CSV"),
                ("Name", "default: that of the file or folder"),
                ("Domain", "optional, such as medical imaging"),
            ):
                yield Label(label)
                yield Input(placeholder=hint, compact=True)

    @on(Input.Submitted)
    def _add(self) -> None:
        typed, name, domain = (entry.value.strip() for entry in self.query(Input))
        if typed:
            path = Path(os.path.expanduser(typed.strip("'\"")))  # noqa: PTH111 (Path's raises on an unknown ~user)
            self.dismiss([f"--name={name or path.stem}", f"--domain={domain}", "--", str(path)])


class DataPane(Pane):
    DEFAULT_CSS = """
    DataPane Choices { width: 23; }
    DataPane VerticalScroll { padding-left: 1; }
    DataPane #news { color: $text-accent; max-height: 5; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("a", "add", "Add", tooltip="Add a dataset"),
        Binding("g", "get", "Download", tooltip="Download the dataset"),
    ]
    _items: tuple[Listing | CatalogueEntry, ...] = ()
    _importing = False

    def content(self) -> ComposeResult:
        yield Static(id="news")
        yield Horizontal(Choices[str](classes="side"), VerticalScroll(Static(id="about")))

    def enter(self) -> None:
        self.query_one(OptionList).focus()
        self._load()

    def _load(self, imported: bool = False) -> None:
        def load() -> tuple[Listing | CatalogueEntry, ...]:
            return *self.lab.data.listing(), *(e for e in CATALOGUE if self.lab.data.name_of(e) is None)

        self.background.call("datasets", load, lambda items: self._list(items, imported), awaited=True)

    @property
    def _selected(self) -> Listing | CatalogueEntry | None:
        number = self.query_one(OptionList).highlighted if self._items else None
        return None if number is None else self._items[number]

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        public = isinstance(item := self._selected, CatalogueEntry) and bool(item.downloads)
        return {"get": public and not self._importing, "add": not self._importing}.get(action, True)

    def action_add(self) -> None:
        self.app.push_screen(AddDialog(), lambda words: self._import(["add", *words]) if words else None)

    def action_get(self) -> None:
        assert self._selected
        self._import(["get", self._selected.name])

    def _import(self, words: list[str]) -> None:
        def ended(end: CommandResult) -> None:
            self._importing = False
            self.write(
                "#news", end.output.partition("\n")[0] if end.succeeded else "\n".join(end.messages[-1:])
            )
            self._load(imported=True)

        self._importing = True
        self.refresh_bindings()
        self.write("#news", f"Reading {words[-1]}… Quitting now would abandon it.")
        self.background.command(
            "import", self.lab.files.root, ["data", *words], lambda line: self.write("#news", line), ended
        )

    def _list(self, items: tuple[Listing | CatalogueEntry, ...], imported: bool) -> None:
        self.refresh_bindings()
        if items != self._items:
            new = [item.name for item in items if imported and item not in self._items]
            self._items = items
            labels = {
                item.name: Text(f"{item.name} (absent)", "dim")
                if isinstance(item, CatalogueEntry)
                else Text(item.name + GENERATED * item.provenance.generated)
                for item in items
            }
            self.query_one(Choices).offer(labels, *new[:1])

    @on(OptionList.OptionHighlighted)
    def _describe(self) -> None:
        self.refresh_bindings()
        if item := self._selected:
            self.background.call("about", lambda: self._about(item), self.query_one("#about", Static).update)

    def _about(self, item: Listing | CatalogueEntry) -> RenderableType:
        pictures: list[RenderableType] = []
        if isinstance(item, CatalogueEntry):
            about, title = item.provenance, f"{item.name} isn't in this workspace."
            lines = [("In Table 1", f"{item.n_classes:,} classes, {item.n_images:,} images")]
            lines += [
                ("Domain", about.domain or ""),
                ("Credit", about.credit or ""),
                ("Terms", about.terms or ""),
            ]
            lines += [
                ("To get it", f"Press g to download it ({item.size})." if item.downloads else item.remedy)
            ]
        else:
            data = self.lab.data
            dataset = data.get(item.name)
            title = f"{dataset.name}{' (generated)' * item.provenance.generated}: {headline(dataset.info)}."
            lines = list(facts(dataset, data.report(dataset), data.overlaps(dataset)))
            strips = class_strips(data.images(dataset))  # one goes first, so that a small screen shows it
            pictures = [Padding(Thumbnails(part, side=16), (0, 0, 1, 0)) for part in (strips[:1], strips[1:])]
        table = Table.grid(Column(style="dim", no_wrap=True), Column(overflow="fold"), padding=(0, 2))
        for heading, text in lines:
            table.add_row(heading, Text(printable(text)))
        return Group(Text(title, "bold"), *pictures[:1], table, "", *pictures[1:])
