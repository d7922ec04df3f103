"""Keys that are typed faster than the screen follows do what they would have done one by one.

Textual gives a key at once to the widget that has the focus, though an earlier key that moves the focus may
still be on its way. So here a key waits until those before it have had their whole effect.
So does a click.
"""

import asyncio
import time
from collections import deque
from weakref import WeakSet

from textual import events
from textual.app import App
from textual.message_pump import MessagePump
from textual.worker import Worker

from fsl_tui.tui.frames import now

AWAITED = "awaited"  # the name of a worker that loads what the next key may act on
PATIENCE = 1.0  # seconds that keys wait for such a worker
_LONGEST_WAIT, _FRAME, _ROUND = 5.0, 0.3, 0.02  # seconds
_ORDERED = events.Key, events.Paste, events.MouseDown, events.MouseUp


class OrderlyApp(App[None]):
    def __init__(self) -> None:
        super().__init__()
        self._typed = deque[events.Event]()
        self._admitted: events.Event | None = None
        self._admitting: asyncio.Task[None] | None = None
        self._too_slow = WeakSet[Worker[object]]()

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
            paint_at = time.monotonic() + _FRAME
            if self._typed:
                with self.batch_update():  # to paint after each key would leave a held key far behind
                    while self._typed and time.monotonic() < paint_at:
                        await self._admit_next()
                await asyncio.sleep(_ROUND)

    async def _admit_next(self) -> None:
        await self._settle()
        self._admitted = self._typed.popleft()
        if self.is_running:
            self.post_message(self._admitted)

    async def _settle(self) -> None:
        """Until no message waits anywhere, twice in a row: a handler that is under way may post another."""
        start, calm = time.monotonic(), 0
        while (
            calm < 2 and self.is_running and (waited := time.monotonic() - start) < _LONGEST_WAIT + PATIENCE
        ):
            loading = [own for own in self.workers if own.name == AWAITED and own not in self._too_slow]
            busy = [node for node in self.screen.walk_children() if node.message_queue_size]
            quiet = not (loading or busy or self.message_queue_size or self.screen.message_queue_size)
            calm = calm + 1 if await _drained([self, self.screen, *busy]) and quiet else 0
            if loading:
                self._too_slow.update(loading if waited > PATIENCE else ())
                await asyncio.sleep(_ROUND / 2)


async def _drained(nodes: list[MessagePump]) -> bool:
    """Whether each has handled all that it had. One that is being removed never answers."""
    answers = [asyncio.get_running_loop().create_future() for _ in nodes]
    asked = [own for node, own in zip(nodes, answers, strict=True) if node.call_later(own.set_result, None)]
    return not (await asyncio.wait(asked or answers, timeout=_ROUND))[1]
