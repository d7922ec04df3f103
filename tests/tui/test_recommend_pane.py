"""Published networks in the Recommend tab."""

import json

from fsl_tui import Study
from fsl_tui.tui.app import Dashboard
from fsl_tui.tui.background import Background, CommandResult
from fsl_tui.tui.study.recommend_pane import RecommendPane
from tests.helpers import TINY
from tests.networks import save_dinov2
from tests.tui.screens import shows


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
