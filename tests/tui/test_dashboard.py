import asyncio

from textual.widgets import DataTable

from fsl_tui import Study
from fsl_tui.tui.app import Dashboard
from tests.helpers import TINY, drain, write_pack


def screen(app):
    return "\n".join(strip.text for strip in app.screen._compositor.render_strips())


async def shows(pilot, text):
    for _ in range(1200):
        if text in screen(pilot.app):
            return
        await pilot.pause(0.05)
    raise AssertionError(f"{text!r} never appeared on:\n{screen(pilot.app)}")


async def test_an_empty_workspace_says_what_to_do_and_one_key_starts_the_demo(lab):
    async with Dashboard(lab).run_test() as pilot:
        await shows(pilot, "No results in this workspace yet")
        await pilot.press("d")
        await shows(pilot, "queued")
        assert "glyphs†" in screen(pilot.app) and len(lab.status().pending) == 28


async def test_the_form_queues_a_study_whose_cell_then_fills_in(stocked):
    async with Dashboard(stocked).run_test() as pilot:
        await pilot.press("n")
        await shows(pilot, "glyphs (generated)")
        await pilot.press("space", "tab", "down", "space", "tab", "tab", "tab", "9")
        await shows(pilot, "a has 5 test classes")
        await pilot.press("backspace", "3", "tab", "2", "tab", "tab", "4", "tab", "9", "tab", "2", "tab", "3")
        await shows(pilot, "4 new jobs")
        await pilot.press("ctrl+s")
        await shows(pilot, "b → a: queued")
        await asyncio.to_thread(drain, stocked)
        (run,) = stocked.gains().itertuples()
        assert (run.n_way, run.k_shot, run.pretrain_episodes, run.n_paired) == (3, 2, 4, 9)
        await shows(
            pilot, f"b → a: {run.delta_acc:+.1f} ± {run.delta_acc_ci95:.1f} on 9 episodes, No-PT on 2"
        )
        await pilot.press("f", "f")
        await shows(pilot, f"b → a: {100 * run.accuracy:.1f}")


async def test_the_queue_cancels_and_retries_the_job_under_the_cursor(stocked, tmp_path):
    stocked.data.add(write_pack(tmp_path / "odd.npz", seed=9), "[red]x[/]")
    stocked.enqueue(Study(targets="a", sources="[red]x[/]", **TINY))
    async with Dashboard(stocked).run_test() as pilot:
        await shows(pilot, "[red]x[/] → a")
        await pilot.press("2")
        await shows(pilot, "4 queued")
        await pilot.press("down", "down", "c")
        await shows(pilot, "2 queued, 2 cancelled")
        assert [job.state for job in stocked.status().jobs] == ["queued", "queued", "cancelled", "cancelled"]
        assert isinstance(pilot.app.focused, DataTable)
        await pilot.press("r")
        await shows(pilot, "4 queued")
