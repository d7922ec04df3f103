import re
import time


def screen(app):
    lines = (strip.text.rstrip() for strip in app.screen._compositor.render_strips())
    return re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", "2000-01-01 00:00:00", "\n".join(lines))


async def shows(pilot, text):
    """The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + 180
    while text not in screen(pilot.app):
        assert time.monotonic() < deadline, f"{text!r} never appeared on:\n{screen(pilot.app)}"
        await pilot.pause(0.05)
