"""The Recommend tab."""

import asyncio
import json

import pytest

from fsl_tui import Study
from fsl_tui.tui.app import Dashboard
from fsl_tui.tui.background import Background, CommandResult
from fsl_tui.tui.study.heatmap_grid import HeatmapGrid
from fsl_tui.tui.study.recommend_pane import RecommendPane
from tests.helpers import TINY, drain
from tests.invented import invent
from tests.networks import save_dinov2
from tests.tui.screens import agree, screen, shows, until


async def test_a_network_is_shown_and_only_datasets_are_queued(stocked, monkeypatch):
    def recommend(self, name, workspace, words, said, then):
        assert "--all-published" in words
        shared = {"method": "factor", "generated": 0, "reasons": ""}
        rows = [
            {"rank": 1, "source": "dinov2-small", "kind": "published", "score": None, **shared},
            {"rank": 2, "source": "b", "kind": "dataset", "score": 0.5, **shared},
        ]
        then(CommandResult(True, json.dumps(rows), ["Next: fsl-tui enqueue"]))

    queued = []
    monkeypatch.setattr(Background, "command", recommend)
    monkeypatch.setattr(RecommendPane, "queue_study", lambda _, study: queued.append(study.sources))
    async with Dashboard(stocked).run_test() as pilot:
        await pilot.press("4")
        await shows(pilot, "digits")
        await pilot.press("enter")
        await shows(pilot, "dinov2-small (published)")
        await shows(pilot, "Next: fsl-tui enqueue")
        await pilot.press("e")
        assert queued == [("b",)]


async def test_a_cached_ranking_stays_when_the_published_networks_are_declined(stocked, monkeypatch):
    def recommend(self, name, workspace, words, said, then):
        row = {"rank": 1, "source": "b", "method": "probe", "generated": 0, "reasons": "", "score": 0.57}
        refusal = "The ranking needs 2 jobs. Estimated time: 10 s. To run that, use --max-jobs 2."
        then(
            CommandResult(
                "--all-published" not in words, json.dumps([row]), [refusal] * ("--all-published" in words)
            )
        )

    monkeypatch.setattr(Background, "command", recommend)
    invent(stocked, Study(targets="a", sources="b", **TINY))
    async with Dashboard(stocked).run_test() as pilot:
        await shows(pilot, "b → a")
        await pilot.press("4")
        await shows(pilot, "b 0.57")
        await pilot.press("enter")
        await shows(pilot, "This adds the published networks.")
        await pilot.press("n")
        await shows(pilot, "b 0.57")


async def test_the_heatmap_of_a_published_backbone_gets_a_ranking_for_that_network(
    stocked, tmp_path, monkeypatch, inline_trials
):
    def recommend(self, name, workspace, words, said, then):
        asked.append(words)
        shared = {"method": "probe", "generated": 0, "reasons": "", "score": 0.5}
        rows = [
            {"rank": 1, "source": "tiny", "kind": "frozen", **shared},
            {"rank": 2, "source": "b", "kind": "dataset", **shared},
        ]
        then(CommandResult(True, json.dumps(rows), []))

    asked = []
    monkeypatch.setattr(Background, "command", recommend)
    study = Study(targets="a", sources="b", backbones=save_dinov2(tmp_path / "tiny"), **TINY)
    (grid,) = stocked.enqueue(study).grids
    async with Dashboard(stocked).run_test() as pilot:
        await shows(pilot, "b → a")
        await pilot.press("4")
        await shows(pilot, "similarity")
        await shows(pilot, "digits")
        await pilot.press("enter")
        await shows(pilot, "tiny (frozen)")
    assert {f"--backbone={grid.learner.backbone}", f"--image-size={grid.setting.image_size}"} <= set(asked[0])


@pytest.mark.parametrize(("seeds", "has_best"), [(1, False), (3, True)])
async def test_it_opens_on_the_heatmaps_target_with_the_measured_gains(stocked, monkeypatch, seeds, has_best):
    monkeypatch.setattr(Background, "command", lambda *_: None)
    invent(stocked, Study(all_targets=True, all_sources=True, **TINY | {"seeds": seeds}))
    heatmap = stocked.reader.heatmap(stocked.reader.grids()[0])
    async with Dashboard(stocked).run_test(size=(140, 40)) as pilot:
        await shows(pilot, "No-PT")
        seen = set()
        for keys in (["4"], ["1", "right", "4"]):
            await pilot.press(*keys)
            target = pilot.app.query_one(HeatmapGrid).target
            gains = (f"{heatmap.cells[source, target].value.mean:+z.1f}" for source in "abc")
            await shows(pilot, f"Sources for {target}", *gains)
            assert (" best" in screen(pilot.app)) == has_best
            seen.add(target)
        assert len(seen) == 2


@pytest.mark.slow
async def test_enter_queues_nothing_until_the_user_agrees(stocked, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))  # so no published network is ranked
    invent(stocked, Study(targets="a", sources="a", **TINY))
    async with Dashboard(stocked).run_test() as pilot:
        await pilot.press("4", "m", "enter")
        await shows(pilot, "Queue this work?", "needs 2 jobs. Estimated time:")
        await pilot.press("enter", "n")
        await shows(pilot, "not yet")
        assert not stocked.status().pending
        await pilot.press("enter")
        await agree(pilot)
        await until(pilot, lambda: len(stocked.status().pending) == 2)
        await asyncio.to_thread(drain, stocked)
        await shows(pilot, "score by probe")
