"""A key acts only on the image that was on the terminal when it was pressed."""

from importlib import import_module

import pytest
from textual import events

from fsl_tui.tui.app import Dashboard
from tests.tui.classify.helpers import in_hand, label, opened, truth, write_labels, written
from tests.tui.screens import press, screen, until


@pytest.fixture(autouse=True)
def unaided(served, photos):
    served.clear()
    write_labels(photos, truth(2))


async def ready(pilot):
    """Open the folder, and return the view and its image once the next ones are drawn too."""
    view = await opened(pilot)
    await until(pilot, lambda: all(picture.number is not None for picture in view.query("Picture")))
    return view, await in_hand(pilot)


@pytest.mark.parametrize(
    ("keys", "given"),
    [
        ("r g r g", "red"),
        ("r space g", "red"),
        ("space r", None),
        ("space + d o g enter", None),
        ("r backspace g", "green"),
    ],
)
async def test_keys_that_are_typed_ahead_reach_only_the_image_on_the_screen(lab, photos, keys, given):
    async with Dashboard(lab).run_test() as pilot:
        view, image = await ready(pilot)
        await press(pilot, *keys.split())
        assert len(view.session.queue.behind) == 1
    assert written(photos) == truth(2) | ({image: given} if given else {})


async def test_undo_that_is_typed_ahead_takes_back_one_label(lab, photos):
    async with Dashboard(lab).run_test() as pilot:
        await opened(pilot)
        *kept, _ = [await label(pilot, "red") for _ in range(3)]
        await in_hand(pilot)
        await press(pilot, *["backspace"] * 3)
        assert "Some keys were ignored" in screen(pilot.app)
    assert written(photos) == truth(2) | dict.fromkeys(kept, "red")


async def test_a_key_waits_for_the_terminal_to_have_the_image(lab, photos, monkeypatch):
    """This terminal is behind: it answers only when the test lets it."""

    def catch_up():
        for _ in range(sent.count("\x1b[6n")):
            pilot.app.post_message(events.CursorPosition(0, 0))
        sent.clear()

    sent = []
    async with Dashboard(lab).run_test() as pilot:
        view, first = await ready(pilot)
        monkeypatch.setattr(pilot.app._driver, "write", sent.append)
        pilot.app.post_message(events.CursorPosition(0, 0))
        await press(pilot, "r")
        second = view.session.folder.items[view.session.queue.current.number].name
        await until(pilot, lambda: sent)
        await press(pilot, "r")
        assert written(photos) == truth(2) | {first: "red"}
        catch_up()
        await press(pilot, "g")
    assert written(photos) == truth(2) | {first: "red", second: "green"}


async def test_clicks_that_wait_their_turn_label_only_the_image_on_the_screen(lab, photos):
    async with Dashboard(lab).run_test() as pilot:
        view, image = await ready(pilot)
        x, y = view.query_one("ClassList").region.offset + (6, 2)  # noqa: RUF005 (an offset, not a tuple)
        kinds = [events.MouseDown, events.MouseUp] * 2
        clicks = [kind(None, x, y, 0, 0, 1, False, False, False, x, y) for kind in kinds]
        for click in clicks:  # all were made before the first took effect
            pilot.app.post_message(click)
            await press(pilot)
            await in_hand(pilot)
    assert written(photos) == truth(2) | {image: "green"}


@pytest.mark.slow
@pytest.mark.parametrize("widget", ["SixelImage", "TGPImage"])
async def test_the_terminals_graphics_count_as_shown_only_once_they_are_sent(
    lab, photos, monkeypatch, widget
):
    library = import_module("textual_image.widget")
    monkeypatch.setattr(library, "Image", getattr(library, widget))
    monkeypatch.setattr("textual_image.renderable.tgp._send_tgp_message", lambda **_: None)
    monkeypatch.setattr("fsl_tui.tui.classify.labelling_view.trusts_graphics", lambda _: True)
    async with Dashboard(lab).run_test() as pilot:
        await ready(pilot)
        images = []
        for _ in range(3):
            images.append(await in_hand(pilot))
            await press(pilot, "r", "g")
    assert written(photos) == truth(2) | dict.fromkeys(images, "red")
