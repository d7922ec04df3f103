"""As text, so without colour. `pytest --snapshot-update` records it anew."""

import pytest

from fsl_tui.tui.app import Dashboard
from tests.tui.classify.helpers import label, opened
from tests.tui.screens import screen, until


@pytest.mark.slow
async def test_the_smallest_screen_holds_the_whole_desk(lab, photos, served, snapshot):
    served.clear()
    async with Dashboard(lab).run_test(size=(80, 24)) as pilot:
        view = await opened(pilot)
        for name in ("cat", "[b]a class with a very long name", "cat"):
            await label(pilot, name)
        await until(pilot, lambda: all(own.number is not None for own in view.query("Picture")))
        await pilot.pause(0.2)
        assert screen(pilot.app) == snapshot
