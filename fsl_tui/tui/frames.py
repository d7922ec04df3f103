"""What the terminal has been sent, and when it got there.

Output and keys both wait in queues on a busy machine or a slow link, so our clock can't say which came first.
A terminal answers a question about its cursor in order with the keys, so that answer can.
"""

import sys
import time
from collections import deque
from collections.abc import Callable

from rich.console import RenderableType
from textual._compositor import ChopsUpdate, CompositorUpdate
from textual.app import App
from textual.events import CursorPosition
from textual.geometry import Region
from textual.screen import Screen
from textual.signal import Signal

_WHERE_IS_THE_CURSOR = "\x1b[6n"

# Textual stamps its keys with this clock.
now = time.perf_counter if sys.platform == "win32" else time.monotonic


def covers(frame: CompositorUpdate, region: Region) -> bool:
    """Return whether the frame paints all of the region."""
    if not isinstance(frame, ChopsUpdate):
        return True
    lines = {y for y, left, right in frame.spans if left <= region.x and right >= region.right}
    return lines.issuperset(region.line_range)


class FrameApp(App[None]):
    def __init__(self) -> None:
        super().__init__()
        self.frame_signal = Signal[CompositorUpdate](self, "frame")  # just after it is sent
        self._terminal_answers = False
        self._unanswered = deque[Callable[[float], object]]()

    def on_mount(self) -> None:
        self._ask()

    def when_received(self, then: Callable[[float], object]) -> None:
        """Call `then` with the time by which the terminal had every frame so far."""
        if self._terminal_answers:
            self._unanswered.append(then)
            self._ask()
        else:
            then(now())

    def on_cursor_position(self, event: CursorPosition) -> None:
        self._terminal_answers = True
        if self._unanswered:
            self._unanswered.popleft()(event.time)

    def _ask(self) -> None:
        assert self._driver
        self._driver.write(_WHERE_IS_THE_CURSOR)

    def _display(self, screen: Screen[object], renderable: RenderableType | None) -> None:
        super()._display(screen, renderable)
        if isinstance(renderable, CompositorUpdate) and not self._batch_count:
            self.frame_signal.publish(renderable)
