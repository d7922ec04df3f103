"""The current image with the next ones beside it, and a record of when the terminal showed which.

Images are drawn in the terminal's own graphics where it has them, and in half blocks elsewhere.
"""

import gc
import os
import sys
from collections import deque
from collections.abc import Mapping
from contextlib import nullcontext
from importlib import import_module
from typing import Any

from PIL import Image
from rich.segment import Segment
from rich.text import Text
from textual.app import App, ComposeResult
from textual.containers import Horizontal, Vertical
from textual.filter import ANSIToTruecolor
from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget
from textual.widgets import Static

from fsl_tui.classify.labelling.image_queue import NEXT, ImageQueue
from fsl_tui.classify.labelling.messages import Candidate
from fsl_tui.tables.escaping import printable
from fsl_tui.tables.terminal import cut
from fsl_tui.tui.base_app import BaseApp, Frame, covers

_LIBRARY = "textual_image.widget"
_MOST_CELLS = 280  # a side; kitty's protocol can't address many more


def ask_terminal(app: App[Any]) -> None:
    """Import the image library, which asks the terminal what it can draw and waits up to 0.3 s.

    Textual would take the answers for keys, so it is suspended meanwhile.
    """
    if _LIBRARY not in sys.modules:
        with nullcontext() if app.is_headless or app.is_web else app.suspend():
            import_module(_LIBRARY)
        gc.freeze()  # half blocks set off full collections, which would visit every module's objects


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


_REMEMBERED = 64  # images that were on the screen
_NO_PICTURE = "No picture? Press Ctrl-G."  # some terminals claim more than they can draw


class ImagePanel(Horizontal):
    DEFAULT_CSS = """
    ImagePanel { width: 1fr; }
    ImagePanel #frame { width: 1fr; border: round $border; border-title-style: bold; }
    ImagePanel #frame { border-subtitle-color: $text-muted; }
    ImagePanel #verdict { height: 1; text-align: center; text-wrap: nowrap; text-overflow: ellipsis; }
    ImagePanel #nothing { height: 1fr; content-align: center middle; text-align: center; padding: 0 2; }
    ImagePanel #next { width: 23%; min-width: 14; border: round $secondary; align-vertical: middle; }
    ImagePanel Picture { height: 1fr; }
    ImagePanel .caption { height: 1; text-align: center; text-wrap: nowrap; color: $text-muted; }
    """

    def __init__(self, graphics: bool) -> None:
        super().__init__()
        self.graphics = graphics
        self._sent: int | None = None  # the number of the last large image that went to the terminal
        self._received = deque[tuple[float, int | None]](maxlen=_REMEMBERED)  # since when it showed which
        self._framed: object = None

    def compose(self) -> ComposeResult:
        with Vertical(id="frame"):
            yield Picture(self.graphics, id="current")
            yield Static(id="nothing")
            yield Static(id="verdict")
        with Vertical(id="next") as column:
            column.border_title = "Next"
            for _ in range(NEXT):
                yield Picture(self.graphics)
                yield Static(classes="caption")

    def on_mount(self) -> None:
        assert isinstance(self.app, BaseApp)
        self.app.frame_signal.subscribe(self, self._note_frame, immediate=True)

    def shown_at(self, time: float) -> int | None:
        """Return the number of the large image that was on the terminal at that time, if there was one."""
        return next((number for since, number in reversed(self._received) if since <= time), None)

    def _note_frame(self, frame: Frame) -> None:
        picture = next(iter(self.query("#current").results(Picture)), None)
        if picture is None or self.screen is not self.app.screen:
            return
        number = picture.number if (region := picture.drawn_region) else None
        if number != self._sent and covers(frame, region):
            self._sent = number
            assert isinstance(self.app, BaseApp)
            self.app.when_received(lambda time: self._received.append((time, number)))

    def on_resize(self) -> None:
        """Give the next images one height. Fractions of the column would differ by a line."""
        self.query("#next Picture").set_styles(height=max(1, (self.size.height - 2) // NEXT - 1))

    def draw(
        self,
        queue: ImageQueue,
        images: Mapping[int, Image.Image],
        labels: Mapping[int, str],
        title: str,
        nothing: str,
    ) -> None:
        """Show the queue's images. The text `nothing` takes the current one's place if there is none."""
        pictures, candidate = list(self.query(Picture)), queue.current
        if not pictures:  # they are being made anew
            return
        for picture, shown in zip(pictures, [candidate, *queue.ahead, *[None] * NEXT], strict=False):
            picture.show(shown.number if shown else None, images.get(shown.number) if shown else None)
        frame = self.query_one("#frame")
        pictures[0].display, self.query_one("#nothing").display = bool(candidate), not candidate
        self.query_one("#nothing", Static).update(Text(nothing), layout=False)
        titles = (
            _tail(printable(title), frame.size.width - 4),
            printable(candidate.reason) if candidate else "",
        )
        if (frame, titles) != self._framed:  # setting one paints the large picture again
            self._framed, (frame.border_title, frame.border_subtitle) = (frame, titles), map(Text, titles)
        hint = Text(_NO_PICTURE if self.graphics and candidate and not queue.behind else "", "dim")
        self.query_one("#verdict", Static).update(_verdict(candidate, labels) or hint, layout=False)
        for caption, shown in zip(
            self.query(".caption").results(Static), [*queue.ahead, *[None] * NEXT], strict=False
        ):
            caption.update(_caption(shown, labels, caption.size.width or 12), layout=False)


def _tail(name: str, width: int) -> str:
    """Shorten a path from the left, since its end tells most."""
    return name if len(name) <= width or width < 2 else f"…{name[1 - width :]}"


def _verdict(candidate: Candidate | None, labels: Mapping[int, str]) -> Text:
    parts = []
    if candidate and candidate.number in labels:
        parts.append(Text.assemble(("labelled ", "dim"), (printable(labels[candidate.number]), "bold green")))
    if candidate and candidate.guess is not None and candidate.guess != labels.get(candidate.number):
        share = "" if candidate.probability is None else f" {candidate.probability:.0%}"
        parts.append(
            Text.assemble(("looks like ", "dim"), (printable(candidate.guess), "bold yellow"), share)
        )
    return Text(", ").join(parts)


def _caption(candidate: Candidate | None, labels: Mapping[int, str], width: int) -> Text:
    if candidate and candidate.number in labels:
        return Text.assemble((cut(printable(labels[candidate.number]), width).plain, "green"))
    if candidate is None or candidate.guess is None or candidate.probability is None:
        return Text()
    return Text.assemble(cut(printable(candidate.guess), width - 5), f" {candidate.probability:.0%}")
