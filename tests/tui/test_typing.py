"""Keys that come faster than the screen follows."""

import threading

import pytest
from textual.events import Paste
from textual.widgets import Input

from fsl_tui.study.results.reader import ResultReader
from fsl_tui.tui.app import Dashboard
from fsl_tui.tui.background import Background
from tests.helpers import rows
from tests.tui.screens import shows, type_ahead


def filled_in(app):
    return [(field.id, field.value) for field in app.screen.query(Input) if field.value]


@pytest.mark.slow
async def test_each_number_goes_into_its_own_field(stocked):
    async with Dashboard(stocked).run_test() as pilot:
        type_ahead(pilot.app, "n", *["tab"] * 6, *"11", "tab", *"12", "tab", *"19", "backspace", "3", "tab")
        pilot.app.post_message(Paste("14"))
        type_ahead(pilot.app, "shift+tab", "tab", "tab", *"987")
        await shows(pilot, "987")
        assert filled_in(pilot.app) == [
            *(("ways", "11"), ("shots", "12"), ("seeds", "13")),
            *(("pretrain_episodes", "14"), ("test_episodes", "987")),
        ]


@pytest.mark.slow
async def test_a_whole_study_can_be_typed_before_its_form_is_there(stocked):
    async with Dashboard(stocked).run_test() as pilot:
        type_ahead(pilot.app, "n", "space", "tab", "tab", "down", "space", "tab", "tab")
        type_ahead(pilot.app, "enter", "down", "enter", "tab", "tab", "3", "tab", "2")  # the menu of IDA
        type_ahead(pilot.app, *["tab"] * 14, *"week", "space", "1", "enter", "y")
        await shows(pilot, "b → a: queued")
    found = """SELECT DISTINCT study, source, target, n_way, k_shot, ida
        FROM runs JOIN settings s ON s.id = setting_id"""
    assert rows(
        stocked, f"{found} JOIN study_runs ON run_id = runs.id WHERE source NOTNULL ORDER BY ida"
    ) == [("week 1", "b", "a", 3, 2, ida) for ida in (0, 1)]


async def test_a_dialog_gets_what_is_typed_as_it_opens(stocked, monkeypatch):
    ran = []
    monkeypatch.setattr(Background, "command", lambda self, name, workspace, words, *_: ran.append(words))
    async with Dashboard(stocked).run_test() as pilot:
        type_ahead(pilot.app, "5", "a", *"q1", "tab", *"t2", "tab", *"n3", "enter")
        await shows(pilot, "Reading q1")
    assert ran == [["data", "add", "--name=t2", "--domain=n3", "--", "q1"]]


@pytest.mark.slow
async def test_a_query_is_typed_into_the_console_and_a_key_acts_on_the_heatmap_that_was_asked_for(filled):
    async with Dashboard(filled).run_test() as pilot:
        type_ahead(pilot.app, "6", "f7", *"SELECT", "space", *"0x1234", "ctrl+r")
        await shows(pilot, "4660")
        type_ahead(pilot.app, "escape", "1", "a", "enter", "right", "right", "down", "s")
        await shows(pilot, "This run minus No-PT", "matching, 3-way", "showing seed 1")


async def test_keys_dont_wait_long_for_a_slow_store(filled, monkeypatch):
    released, grids = threading.Event(), ResultReader.grids
    monkeypatch.setattr("fsl_tui.tui.base_app.PATIENCE", 0.05)
    monkeypatch.setattr(ResultReader, "grids", lambda reader: released.wait(180) and grids(reader))
    async with Dashboard(filled).run_test() as pilot:
        type_ahead(pilot.app, "2")
        await shows(pilot, "2 failed")
        released.set()
