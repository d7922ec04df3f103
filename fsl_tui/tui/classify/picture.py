"""An image on the screen: in the terminal's own graphics where it has them, and in half blocks elsewhere."""

import gc
import os
import sys
from contextlib import nullcontext
from importlib import import_module
from typing import Any

from PIL import Image
from rich.segment import Segment
from textual.app import App, ComposeResult
from textual.filter import ANSIToTruecolor
from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget

_LIBRARY = "textual_image.widget"
_MOST_CELLS = 280  # a side; kitty's protocol can't address many more


def ask_terminal(app: App[Any]) -> None:
    """Import the image library, which asks the terminal what it can draw and waits up to 0.3 s.

    Textual would take the answers for keys, so it is suspended meanwhile.
    """
    if _LIBRARY not in sys.modules:
        with nullcontext() if app.is_headless or app.is_web else app.suspend():
            import_module(_LIBRARY)
        gc.freeze()  # half blocks set off full collections, which would settings every module's objects


def has_graphics() -> bool:
    drawing = import_module("textual_image.renderable")
    return drawing.Image in (drawing.SixelImage, drawing.TGPImage)


def trusts_graphics(app: App[Any]) -> bool:
    """Return whether to start with graphics. tmux offers them though its terminal may have none."""
    return has_graphics() and "TMUX" not in os.environ and not app.no_color  # kitty's need colours


class Picture(Widget):
    """An image, as large as fits in its own proportions.

    Half blocks come from the library's renderable: its widget lays out the whole screen for every image.
    """

    DEFAULT_CSS = "Picture { align: center middle; overflow: hidden hidden; }"

    def __init__(self, graphics: bool, id: str | None = None) -> None:
        super().__init__(id=id)
        self._library = import_module(_LIBRARY)
        self._drawing = self._library.Image() if graphics else None
        self._image: Image.Image | None = None
        self._blocks: list[Strip] = []
        self._blocks_for: object = None
        self.number: int | None = None

    def compose(self) -> ComposeResult:
        if self._drawing:
            yield self._drawing

    def show(self, number: int | None, image: Image.Image | None) -> None:
        self.number = None if image is None else number
        if image is not self._image:
            self._image, self._blocks_for = image, None
            if self._drawing:
                self._drawing.image = image
            self.on_resize()
            self.refresh()

    @property
    def drawn_region(self) -> Region:
        """Where its image is on the screen. Empty if it is hidden, or a widget still holds the last image."""
        leaf = self.walk_children(Widget, with_self=True)[-1]  # for Sixel, each image gets a new widget
        current = getattr(leaf, "image", self._image) is self._image
        return leaf.region.intersection(self.screen.region) if current else Region()

    def on_resize(self) -> None:
        if self._drawing and self._image:
            self._drawing.styles.width, self._drawing.styles.height = self._fitted(self._image)

    def on_unmount(self) -> None:
        if self._drawing:
            self._drawing.image = None  # or the terminal keeps it in memory

    def render(self) -> str:
        return ""

    def render_lines(self, crop: Region) -> list[Strip]:
        if self._drawing or self._image is None:
            return super().render_lines(crop)
        if self._blocks_for != (look := (self.size, self.rich_style)):
            self._blocks_for, self._blocks = look, self._centred(self._image)
        return [line.crop(crop.x, crop.right) for line in self._blocks[crop.y : crop.bottom]]

    def _centred(self, image: Image.Image) -> list[Strip]:
        size, room, style = self._fitted(image), self.size, self.rich_style
        left, top = (room.width - size.width) // 2, (room.height - size.height) // 2
        before, after = Strip.blank(left, style), Strip.blank(room.width - size.width - left, style)
        lines = [Strip.blank(room.width, style)] * room.height
        small, console = image.resize((size.width, 2 * size.height)), self.app.console
        blocks = import_module("textual_image.renderable").HalfcellImage(small, *size)
        rows = Segment.split_lines(blocks.__rich_console__(console, console.options.update_dimensions(*size)))
        lines[top : top + size.height] = [Strip.join([before, Strip(row, size.width), after]) for row in rows]
        for line_filter in self.get_line_filters():
            if not isinstance(line_filter, ANSIToTruecolor):  # slow, and no pixel needs it
                lines = [line.apply_filter(line_filter, self.background_colors[1]) for line in lines]
        return lines

    def _fitted(self, image: Image.Image) -> Size:
        """Return the image's size in cells. The library would give a long, thin image no height, and fail."""
        cell, room = self._library.get_cell_size(), self.content_size
        width, height = image.width / cell.width, image.height / cell.height
        scale = min(min(room.width, _MOST_CELLS) / width, min(room.height, _MOST_CELLS) / height)
        return Size(max(1, round(width * scale)), max(1, round(height * scale)))
