"""What commands say on standard error reaches the dashboard too."""

import asyncio

from fsl_tui.study.jobs import notices
from fsl_tui.tui.app import Dashboard
from tests.tui.screens import screen, shows


async def test_a_notice_about_a_device_is_shown_once_and_as_text(lab):
    lab.files.supervisor_log.parent.mkdir(exist_ok=True)
    notices.add(lab.files, "The GPU [b]x can't be used.")
    async with Dashboard(lab).run_test(notifications=True) as pilot:
        await shows(pilot, "The GPU [b]x")
        pilot.app.reload()
        await pilot.pause(0.1)
        assert screen(pilot.app).count("The GPU") == 1


async def test_a_wait_for_the_database_is_shown(lab):
    async with Dashboard(lab).run_test(notifications=True) as pilot:
        await asyncio.to_thread(lab.database.announce, "Waiting for a lock.")
        await shows(pilot, "Waiting for a lock.")
