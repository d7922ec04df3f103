"""A Textual app that makes three promises which Textual doesn't. Only this file uses its private names.

- Keys and clicks take effect in order. Textual gives a key at once to the widget that has the focus, though
  an earlier key may still move the focus. Here each one waits until those before it have had their effect.
- A widget can learn when a frame reached the terminal. Output and keys both wait in queues on a busy machine
  or a slow link, so our clock can't say which came first. The terminal's answer to a question about its
  cursor arrives in order with the keys, so that can.
- A widget may be closed while it is being mounted. Textual then skips its children, but runs its handlers.
  Likewise it runs the app's handlers and keys while the app closes its screens.
"""

import asyncio
import sys
import time
from collections import deque
from collections.abc import Callable
from weakref import WeakSet

from rich.console import RenderableType
from textual import events
from textual._compositor import ChopsUpdate, CompositorUpdate
from textual._context import active_message_pump
from textual.app import App
from textual.css.query import NoMatches
from textual.geometry import Region
from textual.message_pump import MessagePump
from textual.screen import Screen
from textual.signal import Signal
from textual.widget import Widget
from textual.worker import Worker

Frame = CompositorUpdate

AWAITED = "awaited"  # the name of a worker that loads what the next key may act on
PATIENCE = 1.0  # seconds that keys wait for such a worker
_LONGEST_WAIT, _LONGEST_BATCH, _POLL = 5.0, 0.3, 0.02  # seconds
_ORDERED = events.Key, events.Paste, events.MouseDown, events.MouseUp
_WHERE_IS_THE_CURSOR = "\x1b[6n"

# Textual stamps its keys with this clock.
now = time.perf_counter if sys.platform == "win32" else time.monotonic


def is_alive(widget: Widget) -> bool:
    """Return whether the widget is in a running app, and still has all its children.

    Timers, workers and other widgets run outside a widget's own order of messages, so they must ask first.
    """
    return widget.is_running and widget.is_attached and widget.app.is_running


def covers(frame: Frame, region: Region) -> bool:
    """Return whether the frame paints all of the region."""
    if not isinstance(frame, ChopsUpdate):
        return True
    lines = {y for y, left, right in frame.spans if left <= region.x and right >= region.right}
    return lines.issuperset(region.line_range)


class BaseApp(App[None]):
    def __init__(self) -> None:
        super().__init__()
        self._typed = deque[events.Event]()
        self._admitted: events.Event | None = None
        self._admitting: asyncio.Task[None] | None = None
        self._too_slow = WeakSet[Worker[object]]()
        self.frame_signal = Signal[Frame](self, "frame")  # just after a frame is sent
        self._terminal_answers = False
        self._unanswered = deque[Callable[[float], object]]()

    @property
    def typed_at(self) -> float:
        """When the key that is taking effect came from the terminal."""
        return self._admitted.time if self._admitted else 0.0

    @property
    def clicked_at(self) -> float:
        """When the click that is taking effect came from the terminal, or now if a program made it."""
        return self._admitted.time if isinstance(self._admitted, events.MouseUp) else now()

    def simulate_key(self, key: str) -> None:
        """Press a key for a click on the footer, at the time of that click."""
        event = events.Key(key, None)
        event.time = self.clicked_at
        self.post_message(event)

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.InputEvent) and not self.is_running:
            return  # its action would find a screen that has lost its widgets
        typed = isinstance(event, _ORDERED) and not event.is_forwarded
        if not typed or event is self._admitted:
            await super().on_event(event)
            return
        self._typed.append(event)
        if self._admitting is None or self._admitting.done():
            self._admitting = asyncio.create_task(self._admit())

    async def _admit(self) -> None:
        while self._typed and self.is_running:
            await self._admit_next()
            paint_at = time.monotonic() + _LONGEST_BATCH
            if self._typed:
                with self.batch_update():  # to paint after each key would leave a held key far behind
                    while self._typed and time.monotonic() < paint_at:
                        await self._admit_next()
                await asyncio.sleep(_POLL)

    async def _admit_next(self) -> None:
        await self._settle()
        self._admitted = self._typed.popleft()
        if self.is_running:
            self.post_message(self._admitted)

    async def _settle(self) -> None:
        """Wait until no message is queued, twice in a row: a running handler may post another."""
        start, calm = time.monotonic(), 0
        while (
            calm < 2 and self.is_running and (waited := time.monotonic() - start) < _LONGEST_WAIT + PATIENCE
        ):
            loading = {worker for worker in self.workers if worker.name == AWAITED} - set(self._too_slow)
            busy = [node for node in self.screen.walk_children() if node.message_queue_size]
            quiet = not (loading or busy or self.message_queue_size or self.screen.message_queue_size)
            calm = calm + 1 if await _drained([self, self.screen, *busy]) and quiet else 0
            if loading:
                self._too_slow.update(loading if waited > PATIENCE else ())
                await asyncio.sleep(_POLL / 2)

    def on_mount(self) -> None:
        self._ask_for_cursor()

    def when_received(self, then: Callable[[float], object]) -> None:
        """Call `then` with the time by which the terminal had every frame so far."""
        if self._terminal_answers:
            self._unanswered.append(then)
            self._ask_for_cursor()
        else:
            then(now())

    def on_cursor_position(self, event: events.CursorPosition) -> None:
        self._terminal_answers = True
        if self._unanswered:
            self._unanswered.popleft()(event.time)

    def _ask_for_cursor(self) -> None:
        assert self._driver
        self._driver.write(_WHERE_IS_THE_CURSOR)

    def _display(self, screen: Screen[object], renderable: RenderableType | None) -> None:
        super()._display(screen, renderable)
        if isinstance(renderable, Frame) and not self._batch_count:
            self.frame_signal.publish(renderable)

    def _handle_exception(self, error: Exception) -> None:
        node = active_message_pump.get(self)
        closing = (node._pruning or not is_alive(node)) if isinstance(node, Widget) else not self.is_running
        if not (closing and isinstance(error, NoMatches)):
            super()._handle_exception(error)


async def _drained(nodes: list[MessagePump]) -> bool:
    """Return whether every node has handled its messages. A node that is being removed never answers."""
    answers = {node: asyncio.get_running_loop().create_future() for node in nodes}
    asked = [answer for node, answer in answers.items() if node.call_later(answer.set_result, None)]
    _, pending = await asyncio.wait(asked or answers.values(), timeout=_POLL)
    return not pending
