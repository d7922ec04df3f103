import asyncio
import re
import subprocess
import sys
from pathlib import Path

import pytest
from textual.events import Key

from fsl_tui import Study
from fsl_tui.study.display.heatmap_cells import source_rows
from fsl_tui.study.results.run_table import Figure
from fsl_tui.tui.app import Dashboard
from fsl_tui.tui.study.heatmap_grid import HeatmapGrid
from fsl_tui.tui.study.sql_pane import EXAMPLES
from tests.helpers import TINY, drain, rows, write_pack
from tests.invented import invent
from tests.own_parts import NEAREST_MEAN, SMALL, write
from tests.tui.screens import agree, move_to, screen, shows, until


@pytest.mark.slow
async def test_an_empty_workspace_says_what_to_do_and_one_key_starts_the_demo(lab):
    async with Dashboard(lab).run_test() as pilot:
        await shows(pilot, "No results in this workspace yet", "a study of your own", "your own images")
        await pilot.press("d")
        await agree(pilot)
        await shows(pilot, "queued", "glyphs†")
        assert len(lab.status().pending) == 84


@pytest.mark.slow
async def test_keys_lead_from_an_empty_workspace_to_a_heatmap_a_run_and_a_recommendation(
    lab, tmp_path, monkeypatch
):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))  # so no published network is ranked
    for seed, name in enumerate("bc", 1):
        write_pack(tmp_path / f"{name}.npz", seed=seed)
    async with Dashboard(lab).run_test() as pilot:
        await shows(pilot, "No results in this workspace yet", "a study of your own", "your own images")
        await pilot.press("5")
        for name in "bc":
            await shows(pilot, "a Add")
            await pilot.press("a")
            await shows(pilot, "Add a dataset")
            pilot.app.focused.value = f"'{tmp_path / name}.npz'"
            await pilot.press("enter")
            await shows(pilot, f"Added {name}: 12 classes")

        await pilot.press("n")
        await shows(pilot, "[ ] digits")
        await pilot.press("down", "down", "down", "space", "tab", "tab", "space", "down", "space")
        await pilot.press("tab", "tab", "tab", "tab", "9")
        await shows(pilot, "digits has 5 test classes")
        await pilot.press(
            "backspace", "3", "tab", "2", "tab", "1", "tab", "4", "tab", "9", "tab", "2", "tab", "3"
        )
        await shows(pilot, "6 new jobs")
        await pilot.press("ctrl+s")
        await shows(pilot, "b → digits: queued")
        await asyncio.to_thread(drain, lab)
        run, _ = lab.gains().itertuples()
        assert (run.n_way, run.k_shot, run.pretrain_episodes, run.n_paired) == (3, 2, 4, 9)
        await shows(pilot, f"b → digits: {lab.heatmap().digits.b:+z.1f} on 9 episodes of 1 seed.")
        await pilot.press("f", "f")
        await shows(pilot, f"b → digits: {100 * run.accuracy:.1f}")

        await pilot.press("enter")
        await shows(pilot, "Test episodes by accuracy")
        await pilot.press("right")
        await shows(pilot, "of 15 queries wrong")
        await pilot.press("right")
        await shows(
            pilot, f"{run.delta_acc_untrained:+z.1f} ± {run.delta_acc_untrained_ci95:.1f} points on 9 paired"
        )
        for _ in range(2):  # faster than the screen follows
            pilot.app.post_message(Key("left", None))
        await shows(pilot, "Test episodes by accuracy")
        await pilot.press("y", "escape", "4")
        assert pilot.app.clipboard.startswith("fsl-tui enqueue --target digits --source b --way 3 --shot 2")

        await shows(pilot, "Sources for digits", "Measured: ΔAcc", "score by probe", "held-out")
        await pilot.press("e")
        await shows(pilot, "b → digits")


@pytest.mark.slow
async def test_the_form_takes_parts_by_name_and_by_file(stocked, project):
    write("mine.py", SMALL, NEAREST_MEAN)
    async with Dashboard(stocked).run_test() as pilot:
        await pilot.press("n")
        await shows(pilot, "[ ] digits")
        await pilot.press("space", "tab", "tab", "down", "space")
        pilot.app.query("#parts Input").first().focus()
        await pilot.press(*"mine.py:Ne")
        await shows(pilot, "Did you mean Net?")
        await pilot.press("t", "tab", *"own, own, own, own, mine.py:score")
        await shows(pilot, "own, mine.py:score")  # though it is longer than its field
        await shows(pilot, "21 new jobs")
        await pilot.press("tab", "tab", "tab", "tab", *"lr=0.1")
        await shows(pilot, "21 new jobs")
        assert not stocked.files.parts.exists()
        await pilot.press("ctrl+s")
        await shows(pilot, "b → a: queued")
    assert (
        len(rows(stocked, "SELECT DISTINCT head FROM runs WHERE arch LIKE '%@Net-%[learning_rate=0.1]'")) == 2
    )


async def test_the_form_takes_published_networks_without_a_source(stocked):
    async with Dashboard(stocked).run_test() as pilot:
        await pilot.press("n")
        await shows(pilot, "[ ] digits")
        await pilot.press("space")
        pilot.app.query_one("#published").focus()
        await pilot.press(*"pixels")
        await shows(pilot, "Use pixels, dinov2-small")
        await pilot.press("tab")
        await shows(pilot, "3 new jobs")
        pilot.app.query_one("#adapt_steps").value = "7"
        await shows(pilot, "--adapt-steps has no effect")
        await pilot.press("ctrl+s")
        await pilot.app.workers.wait_for_complete()
        await pilot.pause()
    assert rows(stocked, "SELECT DISTINCT arch, target FROM runs") == [("published@pixels", "a")]


async def test_the_queue_cancels_retries_reorders_and_pauses(stocked):
    stocked.enqueue(Study(targets="a", sources="b", **TINY))
    async with Dashboard(stocked).run_test(notifications=True, size=(80, 40)) as pilot:
        await pilot.press("2")
        await shows(pilot, "4 queued")
        await pilot.press("down", "down", "c")
        await shows(pilot, "2 queued, 2 cancelled")
        assert [job.state for job in stocked.status().jobs] == ["queued", "queued", "cancelled", "cancelled"]
        await pilot.press("r")
        await shows(pilot, "4 queued")
        await pilot.press("r")
        await shows(pilot, "Job 3 is queued, so it can't")
        await pilot.press("f")
        await shows(pilot, "device  what\n  3 ")
        await pilot.press("p")
        await shows(pilot, "Paused")
        assert stocked.queue.paused and stocked.status().jobs[0].id == 3


@pytest.mark.slow
async def test_the_queue_takes_its_new_width_at_once(filled, monkeypatch):
    monkeypatch.setattr(Dashboard, "reload", lambda _: None)
    async with Dashboard(filled).run_test(size=(70, 24)) as pilot:
        await pilot.press("2")
        await shows(pilot, "failed: The loss became nan")
        assert "No-PT on c, proto 3-way 2-shot, seed" not in screen(pilot.app)
        await pilot.resize_terminal(140, 24)
        await shows(pilot, "No-PT on c, proto 3-way 2-shot, seed")


async def test_filters_change_one_thing_and_keys_queue_what_is_missing(filled):
    def queued():
        return rows(filled, "SELECT DISTINCT source, target FROM runs WHERE target = 'c' AND source NOTNULL")

    async with Dashboard(filled).run_test() as pilot:
        await shows(pilot, "no IDA")
        await pilot.press("i")
        await shows(pilot, "paper IDA")
        await pilot.press("f", "f", "f")
        await shows(pilot, "Gain from IDA")
        await pilot.press("a")
        await shows(pilot, "matching")
        await pilot.click("#title", offset=(len("f ΔAcc over No-PT, in points  "), 0))
        await shows(pilot, "proto")
        await pilot.press("i")
        await shows(pilot, "no IDA")
        await move_to(pilot, "b", "c")
        await shows(pilot, "b → c: not run")
        await pilot.press("e")
        await agree(pilot)
        await shows(pilot, "b → c: queued")
        assert sorted(queued()) == [("a", "c"), ("b", "c")]
        await pilot.press("c")
        await agree(pilot)
        await pilot.press("down")
        await shows(pilot, "c → c: queued")
        assert len(queued()) == 4


async def test_pools_of_all_the_others_share_a_row_and_a_key_queues_the_missing_one(stocked):
    invent(
        stocked,
        Study(all_targets=True, all_sources=True, **TINY),
        Study(targets="a", sources="b+c", **TINY),
        Study(targets="b", sources="a+c", **TINY),
    )
    pooled = stocked.gains().query("source in ['b+c', 'a+c']").sort_values("target").delta_acc
    async with Dashboard(stocked).run_test() as pilot:
        await shows(pilot, "all the others")
        (row,) = (line for line in screen(pilot.app).splitlines() if "all the others" in line)
        assert dict(
            zip([*pilot.app.query_one(HeatmapGrid).heatmap.targets, "mean"], row.split()[3:], strict=True)
        ) == {
            **{target: f"{gain:+z.1f}" for target, gain in zip("ab", pooled, strict=True)},
            "c": "·",
            "mean": f"{pooled.mean():+z.1f}~",
        }
        await move_to(pilot, "b+c", "a")
        await pilot.press("r")
        await agree(pilot)
        await move_to(pilot, "a+b", "c")
        await shows(pilot, "a+b → c: queued")
        queued = rows(stocked, "SELECT source, target FROM runs WHERE source LIKE '%+%' ORDER BY target")
        assert queued == [("b+c", "a"), ("a+c", "b"), ("a+b", "c")]


@pytest.mark.slow
@pytest.mark.parametrize("no_colour", [False, True])
async def test_the_cursor_stands_out_from_every_cell_by_its_brightness(filled, monkeypatch, no_colour):
    def brightness():
        segments = (s for strip in pilot.app.screen._compositor.render_strips()[8:12] for s in strip)
        cells = (s for s in segments if re.fullmatch(r" *\[?[-+][\d.]+[]▲ ] *", s.text))
        return sorted(sum(cell.style.bgcolor.triplet) / 3 for cell in cells)

    monkeypatch.setenv("NO_COLOR", "1") if no_colour else monkeypatch.delenv("NO_COLOR", raising=False)
    async with Dashboard(filled).run_test() as pilot:
        await move_to(pilot, "a", "a")
        await shows(pilot, "a → a")
        *cells, cursor = brightness()
        assert len(cells) > 8 and max(cells) < 128 and cursor > 200
        await pilot.press("t")
        await until(pilot, lambda: brightness()[1] > 64)
        cursor, *cells = brightness()
        assert cursor < 40 and min(cells) > 80


@pytest.mark.slow
async def test_the_console_is_read_only_and_a_slow_query_can_be_cancelled(filled):
    assert EXAMPLES and all(rows(filled, example) for example in EXAMPLES)
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"
    async with Dashboard(filled).run_test() as pilot:
        await pilot.press("6")
        await shows(pilot, "^r Run")
        for query, answer in (
            ("DELETE FROM jobs", "read-only"),
            ("SELECT '[b]' || 'x'", "[b]x"),
            (endless, "Running"),
        ):
            pilot.app.focused.text = query
            await pilot.press("ctrl+r")
            await shows(pilot, answer)
        await pilot.press("escape")
        await shows(pilot, "The query was cancelled")
        assert pilot.app.focused.row_count == 0


@pytest.mark.slow
async def test_forty_datasets_scroll(lab, tmp_path):
    names = [f"set{number:02}" for number in range(40)]
    for seed, name in enumerate(names):
        lab.data.add(write_pack(tmp_path / "p.npz", seed=seed, classes=3, per_class=3), name)
    lab.enqueue(
        Study(all_targets=True, sources=names[0], **TINY), Study(targets=names[0], all_sources=True, **TINY)
    )
    async with Dashboard(lab).run_test() as pilot:
        await shows(pilot, "set00 → set00")
        await pilot.press("end", "left", "ctrl+end", *["up"] * 3)
        await shows(pilot, "set39 → set39: not run")
        assert screen(pilot.app).count("set39") == 5  # the answer, the header, the row, and twice the cell


def test_pools_share_a_row_in_a_heatmap_with_no_single_source(stocked):
    stocked.enqueue(Study(targets="a", sources="b+c", **TINY), Study(targets="b", sources="a+c", **TINY))
    (row,) = source_rows(stocked.reader.heatmap(stocked.reader.grids()[0]))
    assert row.places == [("b+c", "a"), ("a+c", "b")]


def test_the_dashboard_shows_a_heatmap_without_importing_anything_heavy(filled):
    script = """
import sys
import importlib.util
import fsl_tui.cli
from fsl_tui import Lab
from fsl_tui.tui.app import Dashboard
from tests.tui.screens import move_to, until, shows

async def look(pilot):
    await shows(pilot, "Optimistic bias")
    ours = {f"fsl_tui.study.{name}" for name in ("studies", "exchange", "doctor")}
    ours.add("fsl_tui.core.datasets.opening")
    assert all(map(importlib.util.find_spec, ours))
    pilot.app.exit(sorted({"textual", "torch", "pandas", "sklearn", "matplotlib", *ours} & set(sys.modules)))

print(Dashboard(Lab()).run(headless=True, auto_pilot=look))
"""
    root = Path(__file__).parents[2]
    ran = subprocess.run([sys.executable, "-c", script], cwd=root, capture_output=True, text=True, check=True)
    assert ran.stdout.strip() == "['textual']"


def test_a_mean_says_whether_it_is_complete(stocked):
    invent(stocked, Study(targets="a", all_sources=True, **TINY), Study(targets="b", sources="a", **TINY))
    heatmap = stocked.reader.heatmap(stocked.reader.grids()[0], Figure.ACCURACY)
    others = stocked.gains().query("target == 'a' and source != 'a'").accuracy.mean()
    assert round(heatmap.column_mean("a").value - 100 * others, 9) == 0
    assert [heatmap.column_mean(target).complete for target in "ab"] == [True, False]
    assert [heatmap.mean_out_of_domain(row.places).complete for row in source_rows(heatmap)] == [
        True,
        True,
        False,
    ]
