"""Each screen as text, so without colour. `pytest --snapshot-update` records them anew."""

import json

import pytest

from fsl_tui.tui.app import Dashboard
from fsl_tui.tui.background import Background, CommandResult
from tests.tui.screens import screen, shows

TOUR = {
    "heatmap": ([], "Its gain"),
    "run": (["down", "enter"], "Loss by training episode"),
    "worst episodes": (["right"], "queries wrong"),
    "comparison": (["right"], "Episodes by difference"),
    "specification": (["right"], "To repeat it"),
    "confusion": (["right"], "Accuracy by class"),
    "help": (["escape", "question_mark"], "The main words"),
    "palette": (["escape", "ctrl+p"], "Go to Datasets"),
    "queue": (["escape", "2"], "failed: The loss became nan"),
    "new study": (["3"], "[ ] organamnist"),
    "recommendations": (["4"], "score by factor"),
    "datasets": (["5"], "Smallest class"),
    "sql": (["6"], "^r Run"),
    "rows": (["ctrl+r"], " rows."),
    "compare": (["escape", "7"], "Target"),
    "side": (["b"], "Side B"),
    "table": (["escape", "8"], "Accuracy in percent"),
    "picker": (["o"], "All runs"),
}


@pytest.mark.slow
@pytest.mark.parametrize("size", [(80, 24), (140, 40)], ids=str)
async def test_every_screen(filled, size, snapshot, monkeypatch):
    def recommend(self, name, workspace, words, said, then):
        reasons = "for: it covers much of the target; against: far from the target in sharpness"
        rows = [
            {"rank": n, "source": s, "score": 1 / n, "method": "factor", "generated": 0, "reasons": reasons}
            for n, s in enumerate("bac", 1)
        ]
        then(CommandResult(True, json.dumps(rows), ["Method: factor, on 6 support images."]))

    monkeypatch.setattr(Background, "command", recommend)
    async with Dashboard(filled).run_test(size=size) as pilot:
        for name, (keys, sign) in TOUR.items():
            await pilot.press(*keys)
            await shows(pilot, sign)
            before = None
            while before != (before := screen(pilot.app)):
                await pilot.app.workers.wait_for_complete()
                await pilot.pause(0.2)
            assert before == snapshot(name=name)
