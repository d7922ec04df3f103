from textual.app import App

from fsl_tui.tui.study.run_screen import Plot
from tests.tui.screens import screen, shows


async def test_a_curve_keeps_the_point_before_its_first_tick():
    async with App().run_test(size=(39, 16)) as pilot:
        await pilot.app.mount(plot := Plot())
        plot.line("Loss", range(20, 241, 20), [8] + [1] * 11)
        await shows(pilot, "8┤")
        top = next(line for line in screen(pilot.app).splitlines() if "┤" in line)
        assert top.partition("┤")[2].strip(" │")
