"""The Heatmap tab's answer, ranking and order."""

import re

import numpy as np
import pytest

from fsl_tui import Study
from fsl_tui.study.display.heatmap_order import arranged
from fsl_tui.tui.app import Dashboard
from fsl_tui.tui.study.heatmap_grid import HeatmapGrid
from tests.helpers import TINY, rows, write_pack
from tests.invented import invent
from tests.tui.screens import agree, move_to, notifies, screen, shows, until

NAMES = [f"dataset-{letter}" for letter in "abcdefgh"]


@pytest.mark.slow
async def test_the_smallest_screen_has_the_answer_every_cell_and_the_whole_ranking(lab, tmp_path):
    for seed, name in enumerate(NAMES):
        lab.data.add(write_pack(tmp_path / "pack.npz", seed=seed), name)
    numbers = {lab.data.get(name).info.content: number for number, name in enumerate(NAMES)}

    def accuracies(spec):  # No-PT has 50%, ID-PT 90%, and the sources 51% to 58%
        level = 0.5
        if spec.pretrain:
            source = spec.pretrain.sources[0]
            level = 0.9 if source == spec.episodes.target else 0.51 + numbers[source] / 100
        return np.full(spec.episodes.count, level)

    invent(lab, Study(targets=NAMES, sources=NAMES, **TINY | {"seeds": 2}), accuracies=accuracies)
    async with Dashboard(lab).run_test(size=(80, 24)) as pilot:
        await move_to(pilot, "dataset-b", "dataset-a")
        await shows(pilot, "Best source for dataset-a: dataset-h", "+8.0", "Optimistic bias: +35.0", "q Quit")
        assert screen(pilot.app).count("[+40.0]") == 8
        ranking = sorted(re.findall(r"(\d) dataset-(\w) +\+\d", screen(pilot.app)))
        assert "".join(letter for _, letter in ranking) == "hgfedcb"
        await move_to(pilot, "dataset-b", "dataset-h")
        await shows(pilot, "Best source for dataset-h: dataset-g", "Optimistic bias: +36.0")
        await pilot.press("g")
        await shows(pilot, "g by gain", "dataset-b → dataset-h")
        assert pilot.app.query_one(HeatmapGrid).heatmap.sources == NAMES[::-1]


async def test_the_answer_gets_its_interval_for_new_images(stocked, monkeypatch):
    monkeypatch.setattr("fsl_tui.study.results.reader.image_width", lambda *_: 40.0)
    invent(stocked, Study(targets="a", all_sources=True, **TINY | {"seeds": 2, "test_episodes": 60}))
    gain, bias = stocked.reader.on_new_images(stocked.reader.heatmap(stocked.reader.grids()[0]), "a")
    async with Dashboard(stocked).run_test() as pilot:
        await shows(pilot, *(f"{one.mean:+z.1f} ± {one.ci95:.1f}" for one in (gain, bias)), "on new images")


async def test_no_filter_moves_a_row(stocked):
    invent(stocked, Study(all_targets=True, all_sources=True, **TINY | {"shots": [1, 2], "ways": [2, 3]}))
    orders = {tuple(arranged(stocked.reader.heatmap(grid)).sources) for grid in stocked.reader.grids()}
    assert len(orders) > 1
    async with Dashboard(stocked).run_test() as pilot:
        await shows(pilot, "Leading so far")
        table, seen = pilot.app.query_one(HeatmapGrid), {}
        for key in "kwkw":
            await pilot.press(key)
            await until(pilot, lambda: table.heatmap.grid not in seen)
            seen[table.heatmap.grid] = tuple(table.heatmap.sources)
        assert len(set(seen.values())) == 1


async def test_one_key_runs_the_study_until_it_is_decided(stocked):
    invent(stocked, Study(targets="a", sources=["b", "c"], **TINY))
    async with Dashboard(stocked).run_test() as pilot:
        await shows(pilot, "Leading so far", "u Run until decided")
        await pilot.press("u")
        await shows(pilot, "Queue this work?")
        assert not stocked.status().pending
        await agree(pilot)
        await until(pilot, lambda: stocked.status().pending)
    assert rows(stocked, "SELECT count(*) FROM jobs WHERE kind = 'race'") == [(1,)]


async def test_that_key_says_when_nothing_is_left_to_decide(stocked):
    invent(stocked, Study(targets="a", sources="b", **TINY))
    async with Dashboard(stocked).run_test() as pilot:
        await shows(pilot, "b → a")
        await pilot.press("u")
        await notifies(pilot, "Nothing is left to decide")
    assert not stocked.status().pending
