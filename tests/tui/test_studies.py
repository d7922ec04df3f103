"""The study picker, the comparison, the table and a cell's confusion, by key presses."""

import asyncio
import shlex
import threading

import pytest

from fsl_tui import Study
from fsl_tui.study.results.accuracy_table import accuracy_table
from fsl_tui.study.results.comparison import compare
from fsl_tui.tui.app import Dashboard
from tests.helpers import TINY, rows, until
from tests.invented import invent
from tests.tui.screens import agree, screen, shows, type_ahead

ROOMY = (140, 40)


@pytest.fixture
def named(stocked):
    invent(
        stocked,
        Study(
            name="[b]heads", targets=["a", "b"], sources="c", heads=["own", "ridge"], **TINY | {"seeds": 2}
        ),
        Study(name="other", targets="c", sources="a", archs="matching", ida=True, **TINY),
    )
    return stocked


async def copied(pilot, key):
    pilot.app.copy_to_clipboard("")
    type_ahead(pilot.app, key)
    await asyncio.to_thread(until, lambda: pilot.app.clipboard)
    return pilot.app.clipboard


async def shows_what_its_command_prints(pilot, cli, sign):
    await shows(pilot, sign)
    printed = cli(*shlex.split(await copied(pilot, "y"))[1:])
    assert printed.exit_code == 0 and len(printed.stdout.splitlines()) > 4
    shown = " ".join(screen(pilot.app).split())
    assert [line for line in printed.stdout.splitlines() if " ".join(line.split()) not in shown] == []


@pytest.mark.slow
async def test_the_picker_narrows_every_tab_and_keys_queue_into_the_study(named):
    async with Dashboard(named).run_test() as pilot:
        await shows(pilot, "a → c: ")
        type_ahead(pilot.app, "o", *"hea", "enter")
        await shows(pilot, "c → a: ", "o  [b]heads")
        type_ahead(pilot.app, "2")
        await shows(pilot, f"{len(named.within('[b]heads').status().jobs)} done")
        type_ahead(pilot.app, "8")
        await shows(pilot, "proto/ridge")
        assert "matching" not in screen(pilot.app)
        type_ahead(pilot.app, "o", *"other", "enter")
        await shows(pilot, "matching:ida")
        assert "proto" not in screen(pilot.app)
        type_ahead(pilot.app, "6", "f7", *"SELECT DISTINCT study || '!' FROM study_runs", "ctrl+r")
        await shows(pilot, "other!", "1 row.")
        type_ahead(pilot.app, "escape", "n")
        await shows(pilot, "Name other")
        type_ahead(pilot.app, "escape", "o", *"all", "enter")
        await shows(pilot, "o  all runs")


@pytest.mark.slow
async def test_what_is_queued_from_a_study_is_filed_under_it(named):
    invent(named, Study(name="other", targets="b", sources="c", archs="matching", **TINY))
    async with Dashboard(named).run_test() as pilot:
        type_ahead(pilot.app, "o", *"other", "enter")
        await shows(pilot, "o  other")
        await shows(pilot, "c → c: ")
        type_ahead(pilot.app, "right", "c")
        await agree(pilot)
        type_ahead(pilot.app, "down")
        await shows(pilot, "a → b: queued")
        type_ahead(
            pilot.app, "n", "space", "tab", "tab", "down", "space", *["shift+tab"] * 5, *"new", "enter"
        )
        await agree(pilot)
        await shows(pilot, "o  new")
        await shows(pilot, "b → a: ")
    filed = "SELECT DISTINCT study FROM study_runs JOIN runs ON id = run_id WHERE source = ? AND target = ?"
    assert (rows(named, filed, "a", "b"), rows(named, filed, "b", "a")) == ([("other",)], [("new",)])


async def test_the_picker_says_how_to_name_a_study(stocked):
    async with Dashboard(stocked).run_test(notifications=True) as pilot:
        type_ahead(pilot.app, "o")
        await shows(pilot, "No study has a name yet")
        type_ahead(pilot.app, "7")
        await shows(pilot, "No run has finished yet")


@pytest.mark.slow
async def test_the_comparison_is_that_of_the_command_and_outlasts_new_results(named, cli):
    async with Dashboard(named).run_test(size=ROOMY) as pilot:
        type_ahead(pilot.app, "7")
        await shows_what_its_command_prints(pilot, cli, "A is proto and B is proto/ridge")
        type_ahead(pilot.app, "x", "b", *"proto:untrained", "enter")
        await shows_what_its_command_prints(pilot, cli, "A is proto/ridge:ood_pt and B is proto:untrained")
        await asyncio.to_thread(
            invent,
            named,
            Study(targets=["a", "b"], sources="c", heads=["own", "ridge"], **TINY | {"seeds": 3}),
        )
        await shows(pilot, "3 seeds of")
        assert "A is proto/ridge:ood_pt and B is proto:untrained" in screen(pilot.app)
        type_ahead(pilot.app, "b", *"matching", "enter")
        await shows(pilot, "They share no target")
        type_ahead(pilot.app, "b", *"proto:source=c", "enter")
        await shows_what_its_command_prints(pilot, cli, "B is proto:source=c")


@pytest.mark.slow
async def test_the_table_is_that_of_the_command_in_any_regime_and_budget(named, cli):
    invent(named, Study(name="other", targets="c", sources="a", **TINY | {"pretrain_episodes": 8}))
    async with Dashboard(named).run_test(size=ROOMY) as pilot:
        type_ahead(pilot.app, "8")
        await shows_what_its_command_prints(pilot, cli, "Runs at another budget are left out")
        assert await copied(pilot, "l") == cli("table", "--format", "latex").stdout
        type_ahead(pilot.app, "o", *"other", "enter", "r", *"every", "enter", "s", *"8 training", "enter")
        await shows(pilot, " s  setting 2")
        await shows_what_its_command_prints(pilot, cli, "proto:untrained")
        assert "--name=other --setting=2" in pilot.app.clipboard


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tab", "work", "sign"), [("7", compare, "Verdict"), ("8", accuracy_table, "Method")]
)
async def test_keys_work_while_the_figures_are_computed(named, monkeypatch, tab, work, sign):
    released = threading.Event()
    home = "fsl_tui.tui.study.table_panes" if work is compare else work.__module__
    monkeypatch.setattr(f"{home}.{work.__name__}", lambda *own: released.wait(180) and work(*own))
    async with Dashboard(named).run_test() as pilot:
        type_ahead(pilot.app, tab, "s")
        await shows(pilot, "The one with the most results")
        type_ahead(pilot.app, "escape", "2")
        await shows(pilot, " done.")
        type_ahead(pilot.app, tab)
        released.set()
        await shows(pilot, sign)


@pytest.mark.slow
async def test_a_cell_shows_the_confusion_of_each_seed(stocked, cli):
    invent(stocked, Study(targets="a", sources="b", **TINY | {"seeds": 2}))
    async with Dashboard(stocked).run_test(size=ROOMY) as pilot:
        type_ahead(pilot.app, "enter", "left")
        for (run,) in rows(stocked, "SELECT run_id FROM gains ORDER BY seed"):
            lines = [line.rstrip() for line in cli("confusion", run).stdout.splitlines()[3:]]
            await shows(pilot, "\n ".join(lines[:5]))
            assert [line for line in lines if line[:100] not in screen(pilot.app)] == []
            type_ahead(pilot.app, "s")
        type_ahead(pilot.app, "m")
        await shows(pilot, "Episodes, the hardest first\n")
