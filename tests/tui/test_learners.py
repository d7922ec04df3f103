"""Users' own learners on the dashboard, at 80 x 24."""

import asyncio
import json
import re
import shutil

import pytest

from fsl_tui import Study
from fsl_tui.study.display.phrases import shortened
from fsl_tui.tui.app import Dashboard
from fsl_tui.tui.background import Background, CommandResult
from tests.helpers import TINY
from tests.invented import invent
from tests.learners import invent_learners, write_parts
from tests.tui.screens import agree, screen, shows, until


@pytest.mark.slow
async def test_every_learner_has_its_heatmap_and_is_a_rival_of_the_others(stocked, tmp_path):
    old, new, together = invent_learners(stocked, tmp_path)
    async with Dashboard(stocked).run_test() as pilot:
        await shows(pilot, f"a {together} (transductive)", "b setting 1")
        for name in ("proto", *sorted([old, new])):
            await pilot.press("a")
            await shows(pilot, f"a {name}")
            assert re.search(rf" a {re.escape(name)}( ·|\n)", screen(pilot.app))
            assert "transductive" not in screen(pilot.app)
        await pilot.press("down", "enter")
        await shows(pilot, f"{name}, 3-way 2-shot")
        await pilot.press("right", "right")
        await shows(pilot, "This run minus Untrained")
        await pilot.press("down", "down")
        accuracy = stocked.gains().query("target == 'a' and source == 'b'").set_index("arch").accuracy
        await shows(
            pilot, "This run minus b, by proto:", f"{100 * (accuracy[name] - accuracy['proto']):+z.1f} ±"
        )
        for part in (*min(old, new).replace("/", "@").split("@"), "b (transductive)"):
            assert part in screen(pilot.app)


@pytest.mark.slow
@pytest.mark.parametrize("keys", ["e", "r", "c", "4"])
async def test_a_stored_heatmap_runs_only_code_that_the_user_allowed(stocked, tmp_path, monkeypatch, keys):
    def recommend(self, name, workspace, words, said, then):
        assert "--arch=proto" in words
        row = {"rank": 1, "source": "b", "score": 1, "method": "probe", "generated": 0, "reasons": ""}
        then(CommandResult(True, json.dumps([row]), []))

    monkeypatch.setattr(Background, "command", recommend)
    mine = {"archs": f"{write_parts(tmp_path)}:Mine", **TINY}
    invent(stocked, Study(targets="a", sources="a", **mine), Study(targets="b", sources="b", **mine))
    shutil.rmtree(tmp_path / "state")  # as if the workspace had come from someone else
    learner = stocked.reader.grids()[0].arch
    async with Dashboard(stocked).run_test(notifications=True) as pilot:
        await shows(pilot, "a → a")
        await pilot.press("down")
        if keys == "4":
            await pilot.press("4")
            await shows(pilot, "digits")
            await pilot.press("enter")
            await shows(pilot, "The scores are for proto")
            keys = "e"
        await pilot.press(keys)
        await shows(pilot, f"{learner} is code that")
        assert not stocked.status().pending
        stocked.parts.allow(learner)
        await pilot.press(keys)
        await agree(pilot)
        await shows(pilot, "new job")
        await until(pilot, lambda: stocked.status().pending)
        assert stocked.status().pending and [grid.arch for grid in stocked.reader.grids()] == [learner]


def test_a_long_name_is_shortened_and_keeps_its_versions():
    name = "proto/nearest_mean_after_whitening-1a2b3c4d@WideResidualNetwork-9f8e7d6c"
    assert shortened(name, 80) == name
    assert shortened(name, 50) == "proto/nearest_mea…-1a2b3c4d@WideResidua…-9f8e7d6c"


async def test_published_rows_show_alone_and_then_under_the_heatmap_of_their_head(stocked):
    invent(stocked, Study(targets="a", published="pixels", heads="ridge", **TINY))
    accuracy = f"{100 * stocked.results().accuracy.item():.1f}"
    async with Dashboard(stocked).run_test() as pilot:
        await shows(pilot, "networks without a source", accuracy)
        assert "No results" not in screen(pilot.app)
        await asyncio.to_thread(
            invent, stocked, Study(targets="a", sources="b", heads=["own", "ridge"], **TINY)
        )
        await shows(pilot, f"{accuracy}%   the raw pixels")
        await pilot.press("a")
        await shows(pilot, "a proto ·")
        assert "pixels" not in screen(pilot.app)
