"""A heatmap's marks and sentences, on runs whose accuracies the test chooses."""

import re

import numpy as np
import pytest
from pytest import approx

from fsl_tui import Study
from fsl_tui.study.display import heatmap_table, phrases
from fsl_tui.study.results.run_table import Figure
from tests.helpers import TINY
from tests.invented import invent

NOISE = 0.02 * np.cos(np.arange(12) * 2.1)


@pytest.fixture
def draw(stocked):
    """The target a's heatmap. Untrained scores 40%, No-PT 50%, and each source as given, seed by seed."""

    def heatmap(levels, figure=Figure.DELTA):
        by_content = {stocked.data.get(name).info.content: own for name, own in levels.items()}

        def accuracies(spec):
            if spec.pretrain is None:
                return np.full(3, 0.5) + NOISE[:3] if spec.kind == "adapt" else np.full(12, 0.4)
            (content,) = spec.pretrain.sources
            level = by_content[content][spec.episodes.seed]
            return (level + np.roll(NOISE, list(by_content).index(content)))[: spec.episodes.count]

        seeds = max(map(len, levels.values()))
        study = Study(targets="a", sources=list(levels), **TINY | {"seeds": seeds})
        invent(stocked, study, accuracies=accuracies)
        return stocked.reader.heatmap(stocked.reader.grids()[0], figure)

    return heatmap


def cell(heatmap, source):
    return heatmap_table.cell_text(heatmap, source, "a", heatmap_table.colour_scale(heatmap), 0)


def test_a_cell_that_may_be_zero_is_marked_and_has_no_colour(draw):
    heatmap = draw({"a": [0.8], "b": [0.52], "c": [0.3]})
    neutral = heatmap_table.colour_scale(heatmap).style(0).bgcolor
    assert [cell(heatmap, name).plain.strip()[:2] for name in "abc"] == ["[+", "?+", "-2"]
    assert [cell(heatmap, name).style.bgcolor == neutral for name in "abc"] == [False, True, False]
    assert phrases.sentence(heatmap).startswith(
        "Pre-training on another dataset is worse than No-PT in 1 of 2 cells and is unclear in 1; it "
        "averages 41.0% accuracy, against 80.0% for ID-PT and 40.0% for Untrained."
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("b", "c", "tied"),
    [
        ([0.7], [0.695], True),
        ([0.7], [0.6], False),
        ([0.7, 0.7, 0.7], [0.6, 0.61, 0.6], False),
        ([0.7, 0.7, 0.7], [0.5, 0.75, 0.56], True),  # far apart by episode, but not from seed to seed
    ],
)
def test_a_source_is_tied_with_the_best_unless_episodes_and_seeds_tell_them_apart(draw, b, c, tied):
    heatmap = draw({"b": b, "c": c})
    assert cell(heatmap, "b").plain.endswith("▲") and cell(heatmap, "c").plain.endswith("△") == tied


@pytest.mark.parametrize(
    ("levels", "figure", "words"),
    [
        ({"b": [0.7]}, Figure.DELTA, "Pre-training on b beats No-PT; it reaches 70.0% accuracy"),
        (
            {"a": [0.5]},
            Figure.DELTA,
            "ID-PT isn't clearly different from No-PT; it reaches 50.0% accuracy, against 40",
        ),
        ({"b": [0.5], "c": [0.51]}, Figure.DELTA, "isn't clearly different from No-PT in any cell;"),
        ({"b": [0.5], "c": [0.51]}, Figure.UNTRAINED, "beats Untrained in every cell;"),
        (
            {"b": [0.5], "c": [0.6]},
            Figure.ACCURACY,
            "dataset averages 55.0% accuracy, against 50.0% for No-PT",
        ),
    ],
)
def test_the_sentence_says_what_the_cells_show(draw, levels, figure, words):
    assert words in phrases.sentence(draw(levels, figure))


def test_the_sentence_says_when_work_is_unfinished(draw, stocked):
    stocked.enqueue(Study(targets="a", sources="b", **TINY))
    (grid,) = stocked.reader.grids()
    assert phrases.sentence(stocked.reader.heatmap(grid)) == "No cell has a result yet."
    draw({"b": [0.7]})
    stocked.enqueue(Study(targets="a", sources="c", **TINY))
    assert phrases.sentence(stocked.reader.heatmap(grid)).startswith("So far, pre-training on b beats No-PT")


def test_a_cells_figures_add_up_as_they_are_printed(stocked):
    invent(stocked, Study(targets="a", all_sources=True, **TINY | {"seeds": 2}))
    heatmap, stored = stocked.reader.heatmap(stocked.reader.grids()[0]), stocked.results()
    for source in "abc":
        words = phrases.cell_sum(heatmap, source, "a", in_full=True).replace("− ", "-")
        accuracy, less, gain, measured, there, untrained, lead = map(float, re.findall(r"-?\d+\.\d+", words))
        assert (accuracy + less, measured - there, untrained + lead) == approx((gain, lead, -less))
        assert gain == approx(heatmap.cells[source, "a"].value.mean, abs=0.006)
        means = [stored[stored.source == source], stored[stored.regime == "no_pt"]]
        assert [accuracy, measured] == approx([100 * own.accuracy.mean() for own in means], abs=0.006)


def test_published_rows_need_the_same_head_and_episodes_but_not_the_same_training(stocked):
    pixels = {"targets": "a", "published": "pixels"}
    invent(
        stocked,
        Study(targets=["a", "b"], sources="c", ida=True, **TINY | {"seeds": 2}),
        Study(**pixels, heads="ridge", **TINY),
        Study(**pixels, **TINY | {"shots": 1}),
    )
    adapted, frozen = stocked.reader.grids()
    assert stocked.reader.heatmap(frozen).published == []
    invent(stocked, Study(**pixels, **TINY | {"pretrain_episodes": 9}))
    episodes = 100 * stocked.reader.accuracies([job := stocked.reader.published_runs()[-1].run.job_id])[job]
    for grid, mean in ((frozen, episodes.mean()), (adapted, episodes[:3].mean())):
        (row,) = (
            row for row in heatmap_table.margin_rows(stocked.reader.heatmap(grid)) if row.label == "pixels"
        )
        assert [text.plain for text in row.cells] == [f"{mean:.1f}~", "· "]  # it lacks a seed, and b


def test_the_legend_fits_and_loses_no_mark(draw):
    heatmap = draw({"a": [0.8], "b": [0.52], "c": [0.3]})
    for width in (40, 80):
        lines = heatmap_table.legend(heatmap, width)
        assert len(lines) > 1 and max(line.cell_len for line in lines) <= width
        assert all(any(mark in line.plain for line in lines) for mark in heatmap_table.marks(heatmap))


def test_a_published_row_has_the_settings_of_the_heatmaps_head(stocked):
    ridge = {"targets": "a", "sources": "b", "heads": "ridge", **TINY}
    invent(stocked, Study(published="pixels", **ridge), Study(sets="ridge.penalty=7", **ridge))
    assert [stocked.reader.heatmap(grid).published for grid in stocked.reader.grids()] == [[], ["pixels"]]
