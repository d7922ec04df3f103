"""The Queue tab's cursor."""

from fsl_tui import Study
from fsl_tui.storage.db.tables import Job, State
from fsl_tui.tui.app import Dashboard
from tests.helpers import TINY
from tests.tui.screens import screen, shows


def move_on(lab, done, running):
    with lab.database.write() as session:
        for state, job_ids in ((State.DONE, done), (State.RUNNING, running)):
            for job_id in job_ids:
                session.get_one(Job, job_id).state = state


async def test_the_cursor_follows_the_running_jobs_until_the_user_moves_it(stocked):
    stocked.enqueue(Study(targets="a", all_sources=True, **TINY | {"seeds": 5}))
    move_on(stocked, [], [2])
    async with Dashboard(stocked).run_test() as pilot:
        await pilot.press("2")
        await shows(pilot, "Job 2:")
        move_on(stocked, [], [1])
        await shows(pilot, "2 running", "Job 2:")
        move_on(stocked, [1, 2], [3])
        await shows(pilot, "2 done", "Job 3:", "what\n  3 ")
        assert "Follow" not in screen(pilot.app)

        await pilot.press("down")
        await shows(pilot, "Job 4:", "Follow")
        move_on(stocked, [3, 4], [5])
        await shows(pilot, "4 done", "Job 4:")
        await pilot.press("escape")
        await shows(pilot, "Job 5:", "what\n  5 ")
        move_on(stocked, [5], [6])
        await shows(pilot, "Job 6:")
