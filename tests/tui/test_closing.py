"""Timers, results and messages that come while widgets are being mounted or removed."""

import asyncio
from contextlib import suppress

import pytest
from textual import events
from textual._context import active_message_pump
from textual.css.query import NoMatches
from textual.widget import Widget

from fsl_tui.tui.app import Dashboard
from fsl_tui.tui.pane import Pane
from fsl_tui.tui.study.run_screen import RunScreen
from tests.tui.classify.helpers import write_photos
from tests.tui.screens import press, shows, type_ahead, until


class Before:
    """A message hook that calls `do` with each widget that is about to handle an event of this kind."""

    def __init__(self, kind):
        self.kind, self.do, self.errors = kind, lambda _: None, []

    def __call__(self, message):
        if isinstance(message, self.kind) and isinstance(widget := active_message_pump.get(), Widget):
            try:
                self.do(widget)
            except NoMatches as error:
                self.errors.append(error)


@pytest.mark.parametrize("tab", ["2", *(pytest.param(tab, marks=pytest.mark.slow) for tab in "13456789")])
async def test_the_timer_and_a_resize_may_come_as_any_widget_is_mounted_or_removed(lab, tab):
    def disturb(_):
        pilot.app.reload()
        for pane in panes:
            pane.post_message(events.Resize(pane.size, pane.size))

    hook = Before(events.Compose | events.Unmount)
    async with Dashboard(lab).run_test(message_hook=hook) as pilot:
        panes, hook.do = list(pilot.app.query(Pane)), disturb
        await press(pilot, tab)
    assert not hook.errors


@pytest.mark.slow
async def test_a_result_may_come_as_its_screen_is_being_removed(filled):
    hook = Before(events.Unmount)
    async with Dashboard(filled).run_test(message_hook=hook) as pilot:
        await shows(pilot, "Optimistic bias")
        await press(pilot, "down", "right", "enter")
        await shows(pilot, "Test episodes by accuracy")
        cell = pilot.app.screen
        hook.do = lambda _: cell._background._if_alive(cell._show, cell._record)
        await press(pilot, "escape")
        await until(pilot, lambda: not cell.is_attached)
    assert not hook.errors


@pytest.mark.slow
async def test_a_screen_may_be_closed_before_it_is_mounted(filled):
    async with Dashboard(filled).run_test() as pilot:
        await shows(pilot, "Optimistic bias")
        pilot.app.push_screen(cell := RunScreen(filled, pilot.app.query_one("#heatmap").heatmap, "b", "a"))
        await asyncio.gather(cell.remove(), pilot.app.pop_screen())
        await press(pilot, "2")
        await shows(pilot, "2 failed")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "mounted"),
    [
        (["3"], "Select"),
        (["9"], "FolderForm"),
        (["9", *"photos", "enter"], "LabellingView"),
        (["5", "a"], "AddDialog"),
        (["down", "right", "enter"], "RunScreen"),
        (["down", "right", "enter"], "ContentTabs"),
    ],
)
async def test_quitting_may_interrupt_any_mount(filled, project, keys, mounted):
    def quit_at(widget):
        if type(widget).__name__ == mounted:
            pilot.app.exit()
            left.set()

    write_photos(project / "photos", 2)
    hook, left = Before(events.Compose), asyncio.Event()
    async with Dashboard(filled).run_test(message_hook=hook) as pilot:
        await shows(pilot, "Optimistic bias")
        hook.do = quit_at
        type_ahead(pilot.app, *keys)
        await left.wait()
    assert pilot.app.return_code == 0


@pytest.mark.slow
async def test_a_key_that_is_on_its_way_as_the_dashboard_closes_does_nothing(filled):
    hook = Before(events.Unmount)
    async with Dashboard(filled).run_test(message_hook=hook) as pilot:
        await shows(pilot, "Optimistic bias")
        await press(pilot, "down", "right", "enter")
        await shows(pilot, "showing seed 0")
        cell, key = pilot.app.screen, events.Key("s", "s")
        key._set_forwarded()  # it has been to the focused widget, and comes back up
        hook.do = lambda _: pilot.app.post_message(key)
    assert pilot.app.return_code != 1 and cell._shown == 0


async def test_the_dashboard_may_look_for_a_widget_that_it_has_just_closed(lab):
    hook = Before(events.Unmount)
    async with Dashboard(lab).run_test(message_hook=hook) as pilot:
        await shows(pilot, "No results")
        hook.do = lambda _: pilot.app.call_later(pilot.app.query_one, "#absent")
    assert pilot.app.return_code != 1


async def test_q_quits_while_a_question_is_open(lab):
    async with Dashboard(lab).run_test() as pilot:
        await shows(pilot, "No results")
        pilot.app.query_one("#heatmap").confirm("Queue this work?", "", pytest.fail)
        await shows(pilot, "Queue this work?")
        await pilot.press("q")
    assert pilot.app.return_code == 0 and pilot.app._exit


async def test_a_missing_widget_is_still_an_error_while_the_dashboard_runs(lab):
    with pytest.raises(NoMatches):
        async with Dashboard(lab).run_test() as pilot:
            await shows(pilot, "No results")
            pane = pilot.app.query_one("#heatmap")
            pane.call_later(pane.write, "#absent", "")
            await pilot.pause()


async def test_a_waiting_key_doesnt_hold_up_a_dashboard_that_is_closing(lab, monkeypatch):
    async with Dashboard(lab).run_test() as pilot:
        await shows(pilot, "No results")
        asked = []

        def refuse(*_):
            asked.append(True)
            assert len(asked) < 100, "The key is spinning, and nothing else can run."
            return False

        with monkeypatch.context() as patch:
            for node in pilot.app, pilot.app.screen:
                patch.setattr(node, "call_later", refuse)  # as a node does once it is closing
            waiting = asyncio.create_task(pilot.app._settle())
            await asyncio.sleep(0)
            waiting.cancel()
        with suppress(asyncio.CancelledError):
            await waiting
