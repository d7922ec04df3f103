"""The image in hand, and the next ones beside it."""

from collections import deque
from collections.abc import Mapping

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.widgets import Static

from fsl_tui.study.display.display import cut
from fsl_tui.tables.escaping import printable
from fsl_tui.tui.base_app import BaseApp, Frame, covers
from fsl_tui.tui.classify.album import Album
from fsl_tui.tui.classify.line import NEXT, Line
from fsl_tui.tui.classify.messages import Card
from fsl_tui.tui.classify.picture import Picture

_REMEMBERED = 64  # images that were on the screen
_NO_PICTURE = "No picture? Press Ctrl-G."  # some terminals claim more than they can draw


class Stage(Horizontal):
    DEFAULT_CSS = """
    Stage { width: 1fr; }
    Stage #frame { width: 1fr; border: round $border; border-title-style: bold; }
    Stage #frame { border-subtitle-color: $text-muted; }
    Stage #verdict { height: 1; text-align: center; text-wrap: nowrap; text-overflow: ellipsis; }
    Stage #nothing { height: 1fr; content-align: center middle; text-align: center; padding: 0 2; }
    Stage #next { width: 23%; min-width: 14; border: round $secondary; align-vertical: middle; }
    Stage Picture { height: 1fr; }
    Stage .caption { height: 1; text-align: center; text-wrap: nowrap; color: $text-muted; }
    """

    def __init__(self, graphics: bool) -> None:
        super().__init__()
        self.graphics = graphics
        self._sent: int | None = None  # the number of the last large image that went to the terminal
        self._received = deque[tuple[float, int | None]](maxlen=_REMEMBERED)  # since when it showed which
        self._framed: object = None

    def compose(self) -> ComposeResult:
        with Vertical(id="frame"):
            yield Picture(self.graphics, id="in-hand")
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
        picture = next(iter(self.query("#in-hand").results(Picture)), None)
        if picture is None or self.screen is not self.app.screen:
            return
        number = picture.number if (region := picture.drawn_region) else None
        if number != self._sent and covers(frame, region):
            self._sent = number
            assert isinstance(self.app, BaseApp)
            self.app.when_received(lambda time: self._received.append((time, number)))

    def on_resize(self) -> None:
        """Shares of the height would differ by a line."""
        self.query("#next Picture").set_styles(height=max(1, (self.size.height - 2) // NEXT - 1))

    def draw(self, line: Line, album: Album, labels: Mapping[int, str], title: str, nothing: str) -> None:
        """`nothing` stands in for a missing image."""
        pictures, card = list(self.query(Picture)), line.current
        if not pictures:  # they are being made anew
            return
        for picture, own in zip(pictures, [card, *line.ahead, *[None] * NEXT], strict=False):
            picture.show(own.number if own else None, album.images.get(own.number) if own else None)
        frame = self.query_one("#frame")
        pictures[0].display, self.query_one("#nothing").display = bool(card), not card
        self.query_one("#nothing", Static).update(Text(nothing), layout=False)
        titles = _tail(printable(title), frame.size.width - 4), printable(card.reason) if card else ""
        if (frame, titles) != self._framed:  # setting one paints the large picture again
            self._framed, (frame.border_title, frame.border_subtitle) = (frame, titles), map(Text, titles)
        hint = Text(_NO_PICTURE if self.graphics and card and not line.behind else "", "dim")
        self.query_one("#verdict", Static).update(_verdict(card, labels) or hint, layout=False)
        for caption, own in zip(
            self.query(".caption").results(Static), [*line.ahead, *[None] * NEXT], strict=False
        ):
            caption.update(_caption(own, labels, caption.size.width or 12), layout=False)


def _tail(name: str, width: int) -> str:
    """The end of a path tells most."""
    return name if len(name) <= width or width < 2 else f"…{name[1 - width :]}"


def _verdict(card: Card | None, labels: Mapping[int, str]) -> Text:
    parts = []
    if card and card.number in labels:
        parts.append(Text.assemble(("labelled ", "dim"), (printable(labels[card.number]), "bold green")))
    if card and card.guess is not None and card.guess != labels.get(card.number):
        share = "" if card.probability is None else f" {card.probability:.0%}"
        parts.append(Text.assemble(("looks like ", "dim"), (printable(card.guess), "bold yellow"), share))
    return Text(", ").join(parts)


def _caption(card: Card | None, labels: Mapping[int, str], width: int) -> Text:
    if card and card.number in labels:
        return Text.assemble((cut(printable(labels[card.number]), width).plain, "green"))
    if card is None or card.guess is None or card.probability is None:
        return Text()
    return Text.assemble(cut(printable(card.guess), width - 5), f" {card.probability:.0%}")
