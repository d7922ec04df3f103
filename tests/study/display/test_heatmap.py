"""A heatmap's cells, answers and ranking, on runs whose accuracies the test chooses."""

import re
from dataclasses import replace

import numpy as np
import pytest
from pytest import approx
from rich.color import Color

from fsl_tui import Study
from fsl_tui.study.display import phrases
from fsl_tui.study.display.heatmap_answer import Answer
from fsl_tui.study.display.heatmap_cells import cell_look, cell_text, colour_scale, legend
from fsl_tui.study.display.heatmap_margin import margin_rows
from fsl_tui.study.display.ranking import ranking
from fsl_tui.study.results.run_table import Figure
from fsl_tui.tables.terminal import ColourScale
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

        most = max(map(len, levels.values()))
        study = Study(targets="a", sources=list(levels), **TINY | {"seeds": most})
        invent(stocked, study, accuracies=accuracies)
        return stocked.reader.heatmap(stocked.reader.grids()[0], figure)

    return heatmap


def cell(heatmap, source, dark=False, plain=False):
    return cell_text(heatmap, source, "a", colour_scale(heatmap, dark), 0, plain)


def answer(heatmap, width=78, wider=(None, None)):
    return [line.plain for line in Answer(heatmap, "a", wider).lines(width)]


def seeds(level):
    return [level - 0.002, level, level + 0.002]


def test_a_cell_shows_doubt_and_rank_by_weight_and_has_at_most_one_mark(draw):
    heatmap = draw({"a": seeds(0.8), "b": seeds(0.505), "c": seeds(0.3)})
    assert [cell(heatmap, name).plain.strip() for name in "abc"] == ["[+30.0]", "+0.5▲", "-20.0"]
    assert [cell(heatmap, name).style.bold for name in "abc"] == [False, True, False]
    scale = colour_scale(heatmap)
    assert 0 < cell_look(heatmap, "b", "a", scale).shade < scale.shade(0.5) * 0.7
    assert cell_look(heatmap, "c", "a", scale).shade == approx(scale.shade(-20), abs=0.01)


def test_only_plain_text_marks_a_cell_that_may_be_zero(draw):
    heatmap = draw({"b": seeds(0.7), "c": seeds(0.505)})
    assert cell(heatmap, "c").plain.strip() == "+0.5" and cell(heatmap, "c").style.dim
    assert [cell(heatmap, name, plain=True).plain.strip() for name in "bc"] == ["+20.0▲", "+0.5?"]


@pytest.mark.parametrize("dark", [False, True])
def test_every_shade_is_readable_and_the_neutral_one_is_near_the_background(dark):
    def luminance(colour):
        return ((np.array(Color.parse(colour).triplet) / 255) ** 2.2) @ [0.2126, 0.7152, 0.0722]

    scale = ColourScale(0, 1, dark)
    assert luminance(scale.colours(0)[1]) == approx(0 if dark else 0.85, abs=0.05)
    for shade in np.linspace(-1, 1, 41):
        darker, lighter = sorted(map(luminance, scale.colours(shade)))
        assert (lighter + 0.05) / (darker + 0.05) > 3  # the contrast ratio


@pytest.mark.parametrize(
    ("c", "tied"),
    [
        ([0.704, 0.7, 0.693], True),
        (seeds(0.6), False),
        ([0.5, 0.75, 0.56], True),  # far apart by episode, but not from seed to seed
    ],
)
def test_a_source_is_tied_with_the_best_unless_episodes_and_seeds_tell_them_apart(draw, c, tied):
    heatmap = draw({"b": seeds(0.7), "c": c})
    assert cell(heatmap, "c").style.bold == tied
    ending = "tied with c" if tied else "clearly ahead of c by 10.0 ± 0.0"
    assert answer(heatmap)[0] == f"Best source for a: b, {ending}"
    assert cell(heatmap, "c", plain=True).plain.endswith("△") == tied
    assert ("tied" in ranking(heatmap, "a", 100).plain.splitlines()[1]) == tied


@pytest.mark.parametrize("sign", [1, -1])
def test_the_bar_of_a_clear_gain_never_touches_zero(draw, sign):
    heatmap = draw({"b": seeds(0.7), "c": seeds(0.3)})
    cells = heatmap.cells
    cells["b", "a"] = replace(cells["b", "a"], value=replace(cells["b", "a"].value, mean=sign * 9, ci95=8.99))
    line = ranking(heatmap, "a", 60).plain.splitlines()[0]
    assert ("│━" if sign > 0 else "━│") in line
    zero = ranking(heatmap, "a", 60).split()[0][line.index("│")]
    assert not any("not dim" in str(span.style) for span in zero.spans)


def test_a_tie_that_is_within_a_point_is_called_settled(draw):
    heatmap = draw({"b": [0.7, 0.7, 0.7], "c": [0.7001, 0.7, 0.6998]})
    assert answer(heatmap)[0] == "Best source for a: b. None can be over a point better"


@pytest.mark.parametrize(
    ("best", "figure", "words"),
    [
        (0.7, Figure.DELTA, r"Its gain: \+20.0 ± \S+ points, better than No-PT \(no pre-training\)"),
        (0.505, Figure.DELTA, r"Its gain: \+0.5 ± \S+ points, not clearly better than No-PT"),
        (0.495, Figure.DELTA, r"Its gain: -0.5 ± \S+ points, not clearly worse than No-PT"),
        (0.35, Figure.DELTA, r"Its gain: -15.0 ± \S+ points, worse than No-PT"),
        (0.505, Figure.UNTRAINED, r"Its gain: \+10.5 ± \S+ points, better than Untrained"),
        (0.7, Figure.ACCURACY, r"Its accuracy: 70.0 ± \S+%"),
    ],
)
def test_the_answer_says_how_the_best_source_stands_to_the_baseline(draw, best, figure, words):
    _, gain, bias = answer(draw({"a": seeds(0.9), "b": seeds(best), "c": seeds(0.3)}, figure))
    assert re.match(words, gain)
    assert float(bias.split()[2]) == approx(90 - 100 * (best + 0.3) / 2, abs=0.1)


def test_a_gain_must_hold_on_new_images(draw):
    heatmap = draw({"a": seeds(0.9), "b": seeds(0.7), "c": seeds(0.3)})
    gain, bias = heatmap.cells["b", "a"].value, heatmap.columns["a"].bias
    lines = answer(heatmap, wider=(replace(gain, ci95=25), replace(bias, ci95=7)))
    assert lines[1].startswith("Its gain on new images: +20.0 ± 25.0, not clearly better than")
    assert lines[2].startswith("Optimistic bias: +40.0 ± 7.0 points")
    wide = Answer(heatmap, "a", (gain, replace(bias, ci95=7))).lines(100)
    assert wide[2].plain.startswith("Optimistic bias on new images: +40.0 ± 7.0 points")


def test_no_pt_has_the_interval_of_a_gain_over_it_if_the_source_never_varies(draw):
    heatmap = draw({"b": [0.7] * 3})
    assert heatmap.columns["a"].no_pt.ci95 == approx(heatmap.cells["b", "a"].value.ci95, rel=0.2)


def test_one_seed_is_in_colour_but_has_no_verdict_and_no_interval(draw, cli):
    heatmap = draw({"a": [0.8], "b": [0.7], "c": [0.3]})
    assert answer(heatmap)[0] == "Leading so far for a: b"
    assert [np.sign(cell_look(heatmap, name, "a", colour_scale(heatmap)).shade) for name in "bc"] == [1, -1]
    printed = cli("heatmap", "--intervals").stdout
    assert re.search(r"leads so far.*\na +b +\+20.0 +\+30.0\n", printed)
    shown = [
        printed,
        *answer(heatmap),
        ranking(heatmap, "a", 100).plain,
        phrases.cell_line(heatmap, "b", "a"),
    ]
    assert not re.search(r"[±▲?]|best|tied|better|worse|beats", "\n".join(shown), re.IGNORECASE)


def test_the_answer_says_when_work_is_unfinished(stocked):
    stocked.enqueue(Study(targets="a", sources="b", **TINY))
    assert answer(stocked.reader.heatmap(stocked.reader.grids()[0]))[0] == "No source has a result for a yet."


def test_the_command_leads_with_the_answers_and_sorts_by_gain(draw, cli):
    draw({"a": seeds(0.9), "b": seeds(0.3), "c": seeds(0.7)})
    for flags, order in ([], "abc"), (["--by-gain"], "acb"):
        answers, _, cells = cli("heatmap", *flags).stdout.partition("source \\ target")
        assert re.search(r"\na +c +\+20.0 ± \S+ +yes +\+40.0 ± ", answers)
        assert "".join(line[0] for line in cells.splitlines()[1:4]) == order


def test_the_gain_from_ida_says_that_it_needs_ida(draw, cli):
    draw({"b": [0.7]})
    assert "Queue the study again with --ida" in cli("heatmap", "--figure", "ida").stderr


def test_the_ranking_puts_each_interval_on_one_axis(draw):
    heatmap = draw({"b": [0.2, 0.25, 0.3], "c": [0.65, 0.7, 0.75]})
    best, worst = ranking(heatmap, "a", 120, chosen="b").plain.splitlines()
    assert best.startswith(" 1 c +20.0") and worst.startswith("▸2 b -25.0")
    zero = best.index("│")
    per_point = (best.index("●") - zero) / 20
    assert (worst.index("●") - zero) / per_point == approx(-25, abs=1.5)
    assert best.count("━") / per_point == approx(2 * heatmap.cells["c", "a"].value.ci95, abs=2)


def test_a_short_ranking_has_columns_and_counts_what_it_leaves_out(draw):
    heatmap = draw({"a": seeds(0.9), "b": seeds(0.3), "c": seeds(0.7)})
    first, second = ranking(heatmap, "a", 78, lines=2).plain.splitlines()
    assert re.match(r" 1 c .* ID-PT \+40.0", first) and second.startswith(" 2 b ") and len(first) <= 78
    assert ranking(heatmap, "a", 40, lines=2).plain.endswith("and 2 more")


def test_a_cells_figures_add_up_as_they_are_printed(stocked):
    invent(stocked, Study(targets="a", all_sources=True, **TINY | {"seeds": 2}))
    heatmap, stored = stocked.reader.heatmap(stocked.reader.grids()[0]), stocked.results()
    for source in "abc":
        words = phrases.cell_sum(heatmap, source, "a", in_full=True).replace("− ", "-")
        accuracy, less, gain, measured = map(float, re.findall(r"-?\d+\.\d+", words))
        assert accuracy + less == approx(gain)
        assert gain == approx(heatmap.cells[source, "a"].value.mean, abs=0.051)
        means = [stored[stored.source == source], stored[stored.regime == "no_pt"]]
        assert [accuracy, measured] == approx([100 * own.accuracy.mean() for own in means], abs=0.051)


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
        (row,) = (row for row in margin_rows(stocked.reader.heatmap(grid)) if row.label == "pixels")
        assert [text.plain for text in row.cells] == [f"{mean:.1f}~", "· "]  # it lacks a seed, and b


def test_the_legend_fits_and_loses_no_mark(draw):
    heatmap = draw({"a": seeds(0.8), "b": seeds(0.505), "c": [0.509, 0.505, 0.498]})
    for width in (40, 60):
        lines = legend(heatmap, width)
        assert len(lines) > 1 and max(line.cell_len for line in lines) <= width
        for mark in ("▲ best", "bold: tied with it", "faint: may be zero", "[ ] ID-PT"):
            assert any(mark in line.plain for line in lines)


def test_the_notebook_figure_says_that_no_pt_is_an_estimate(draw, stocked):
    draw({"b": [0.7]})
    assert "an estimate from 3 episodes" in " ".join(stocked.heatmap_figure().get_supxlabel().split())


def test_a_published_row_has_the_settings_of_the_heatmaps_head(stocked):
    ridge = {"targets": "a", "sources": "b", "heads": "ridge", **TINY}
    invent(stocked, Study(published="pixels", **ridge), Study(sets="ridge.penalty=7", **ridge))
    assert [stocked.reader.heatmap(grid).published for grid in stocked.reader.grids()] == [[], ["pixels"]]
