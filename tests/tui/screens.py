import re
import time

from textual._context import visible_screen_stack
from textual.events import Key
from textual.keys import _character_to_key


def screen(app):
    visible_screen_stack.set(list(app._background_screens))  # or a dialog read before its paint hides them
    lines = (strip.text.rstrip() for strip in app.screen._compositor.render_strips())
    return re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", "2000-01-01 00:00:00", "\n".join(lines))


async def until(pilot, holds, failure="It never happened"):
    """It ends on a screen that is laid out: before that, a widget shows new text in its old space.

    The limit only keeps a broken test from hanging.
    """
    deadline = time.monotonic() + 180
    while not holds():
        assert time.monotonic() < deadline, f"{failure} on:\n{screen(pilot.app)}"
        await pilot.pause(0.05)
    while _awaits_layout(pilot.app):
        assert time.monotonic() < deadline, f"The layout never ended on:\n{screen(pilot.app)}"
        await pilot.pause(0)


def _awaits_layout(app):
    return bool(app.screen_stack) and (
        app.screen.message_queue_size
        or any(widget._layout_required for widget in app.screen.walk_children(with_self=True))
    )


async def shows(pilot, *texts):
    """All of them at once."""

    def holds():
        shown = screen(pilot.app)
        return all(text in shown for text in texts)

    await until(pilot, holds, f"{' and '.join(map(repr, texts))} never appeared")


async def move_to(pilot, source, target):
    """Move the heatmap's cursor to a cell with the arrow keys, wherever the order has put it."""
    table = pilot.app.query_one("HeatmapGrid")
    await until(pilot, lambda: table.heatmap and target in table.heatmap.targets)
    down = [row.sources[target] for row in table.source_rows].index(source) - table.cursor_row
    right = 1 + table.heatmap.targets.index(target) - table.cursor_column
    await pilot.press(*["down"] * down, *["up"] * -down, *["right"] * right, *["left"] * -right)


async def agree(pilot):
    """Say yes to the question that comes before work is queued."""
    await shows(pilot, "Queue this work?")
    await pilot.press("y")


async def notifies(pilot, text):
    """Wait for a notification with this text, which the screen may wrap or cover."""

    def holds():
        return any(text in note.message for note in pilot.app._notifications)

    await until(pilot, holds, f"No notification said {text!r}")


def type_ahead(app, *keys):
    """All at once, as a terminal hands them over when they are typed faster than the screen follows."""
    for key in keys:
        character = {"space": " ", "question_mark": "?"}.get(key, key if len(key) == 1 else None)
        app.post_message(Key(_character_to_key(key) if len(key) == 1 else key, character))


async def press(pilot, *keys):
    """Quicker than the pilot's own, which waits after each key until no thread is at work."""
    type_ahead(pilot.app, *keys)
    await pilot.pause(0)
    await until(pilot, lambda: not pilot.app._typed)
    await pilot.app._settle()
    await pilot.pause(0.02)
