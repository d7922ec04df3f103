"""No key and no refresh undoes a choice that it isn't about."""

import asyncio

import pytest

from fsl_tui import Study
from fsl_tui.tui.app import Dashboard
from tests.helpers import TINY, write_pack
from tests.invented import invent
from tests.tui.screens import move_to, shows


@pytest.mark.slow
async def test_the_next_seed_keeps_the_rival_even_past_a_seed_that_lacks_it(stocked):
    invent(
        stocked,
        Study(targets="a", sources=["a", "b"], **TINY | {"seeds": 3}),
        Study(targets="a", sources="c", seed=[0, 2], **TINY | {"seeds": None}),
    )
    accuracy = 100 * stocked.gains().set_index(["source", "seed"]).accuracy

    def gain(rival, seed):
        return f"{accuracy['a', seed] - accuracy[rival, seed]:+z.1f} ±"

    async with Dashboard(stocked).run_test() as pilot:
        await pilot.press("enter", "right", "right", "down", "down")
        for seed in (0, 1, 2):
            await shows(pilot, gain("b", seed), "This run minus b:")
            await pilot.press("s")
        await pilot.press("down")
        await shows(pilot, gain("c", 0))
        await pilot.press("s")
        await shows(pilot, "This run minus Untrained")
        await pilot.press("s")
        await shows(pilot, gain("c", 2), "This run minus c:")


@pytest.mark.slow
async def test_going_round_a_filter_brings_back_the_heatmap_its_figure_and_its_cursor(filled):
    async with Dashboard(filled).run_test() as pilot:
        await pilot.press("i", "f", "f", "f")
        await move_to(pilot, "c", "b")
        await shows(pilot, "c → b: ", "Gain from IDA")
        await pilot.press("a")  # it has no IDA, no source c and no target b
        await shows(pilot, "matching", "ΔAcc over No-PT")
        await pilot.press("a")
        await shows(pilot, "c → b: ", "Gain from IDA", "paper IDA")


@pytest.mark.slow
async def test_lists_of_datasets_and_the_form_keep_their_place_when_one_is_added(stocked, tmp_path):
    async with Dashboard(stocked).run_test() as pilot:
        await pilot.press("5", "down", "4", "down", "3", "tab", "tab", "down", "down", "escape")
        await shows(pilot, "No results")
        await asyncio.to_thread(stocked.data.add, write_pack(tmp_path / "p.npz", seed=8), "0first")
        await pilot.press("5")
        await shows(pilot, "0first")
        await shows(pilot, "b: 12 classes")
        await pilot.press("4")
        await shows(pilot, "Sources for b")
        await shows(pilot, "0first")
        assert pilot.app.focused.chosen == "b"
        await pilot.press("3", "space")
        await shows(pilot, "[x] c ")
        assert pilot.app.focused.id == "sources"


@pytest.mark.slow
async def test_the_queues_cursor_stays_on_a_job_that_newer_ones_push_out(stocked, monkeypatch):
    monkeypatch.setattr("fsl_tui.tui.study.queue_pane._MOST_OF_A_STATE", 2)
    invent(stocked, Study(targets="a", sources="b", **TINY))
    async with Dashboard(stocked).run_test() as pilot:
        await pilot.press("2", "down")
        await shows(pilot, "Job 3:")
        await asyncio.to_thread(invent, stocked, Study(targets="c", sources="a", **TINY))
        await shows(pilot, "8 done")
        assert pilot.app.focused.get_row_at(pilot.app.focused.cursor_row)[0].plain == "3"
