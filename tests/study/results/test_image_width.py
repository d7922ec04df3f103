"""The interval for new images, from stored runs to `table` and `compare`."""

import numpy as np
import pytest
from pytest import approx

from fsl_tui import Study
from fsl_tui.core.episodes import target_episodes
from fsl_tui.core.new_images import Marks, image_ci95
from fsl_tui.study.jobs.kinds import parse_job
from fsl_tui.study.results.comparison import compare, verdict
from tests.helpers import TINY, drain, rows, write_pack
from tests.invented import invent
from tests.study.planning.test_versions import add_export

PIXELS = {"published": "pixels", "heads": ["nearest-mean", "ridge"]} | TINY | {"test_episodes": 200}
MEAN, RIDGE = "published/nearest-mean@pixels", "published/ridge@pixels"


@pytest.fixture
def scored(lab, tmp_path):
    for seed, name in enumerate("ab"):
        lab.data.add(write_pack(tmp_path / f"{name}.npz", seed=seed, classes=5, noise=140), name)
    lab.enqueue(Study(targets=["a", "b"], name="pixels", **PIXELS | {"seeds": 2}))
    drain(lab)
    return lab


def runs_of(lab, arch, target="a"):
    return [run for run in lab.reader.runs() if (run.run.arch, run.run.target) == (arch, target)]


def test_it_is_that_of_the_real_images_and_the_answers_in_sql(scored):
    data = scored.data.images(scored.data.get("a"))

    def marks(run, sign):
        episodes = target_episodes(data, parse_job(scored.queue.job(run.run.job_id).spec).episodes)
        correct = rows(scored, "SELECT correct FROM query_results WHERE run_id = ?", run.run.id)
        return Marks(episodes, sign * np.ravel(correct))

    ours, theirs = runs_of(scored, RIDGE), runs_of(scored, MEAN)
    for minus in ([], theirs):
        expected = image_ci95(
            [[marks(run, 1)] + [marks(o, -1) for o in minus[n : n + 1]] for n, run in enumerate(ours)],
            data.labels,
        )
        assert 0 < scored.reader.image_width(ours, minus) == approx(100 * expected, rel=0.02)
    assert scored.reader.image_width(ours, theirs[1:]) == scored.reader.image_width(ours[1:], theirs[1:]) > 0


def test_table_and_compare_add_it_to_their_intervals(scored, cli):
    widths = [scored.reader.image_width(runs_of(scored, RIDGE, target)) for target in "ab"]
    cells = scored.table(RIDGE)
    assert 100 * cells.image_ci95.to_numpy() == approx(
        np.hypot(100 * cells.ci95, [*widths, np.hypot(*widths) / 2])
    )
    assert f"would add ± {min(widths):.1f} to ± {max(widths):.1f}" in " ".join(
        cli("table", RIDGE).stdout.split()
    )

    width, row = (
        scored.reader.image_width(runs_of(scored, RIDGE), runs_of(scored, MEAN)),
        scored.compare(RIDGE, MEAN).iloc[0],
    )
    wider = np.hypot(row.high - row.difference, width / 100)
    assert (row.image_low, row.image_high) == approx((row.difference - wider, row.difference + wider))
    words = " ".join(cli("compare", RIDGE, MEAN, "--target", "a").stdout.split())
    assert "New images" in words and "For new images of the same classes, the interval is" in words


def test_confusion_gives_it_for_its_run(scored, cli):
    run = runs_of(scored, RIDGE)[1]
    assert (
        f"move it by ± {scored.reader.image_width([run]):.1f} points" in cli("confusion", run.run.id).stdout
    )


@pytest.mark.parametrize(("width", "doubted"), [(1, False), (30, True)])
def test_a_win_that_new_images_may_undo_says_so(stocked, width, doubted):
    def level(spec):
        return np.linspace(0.4, 0.6, 200) + 0.2 * (spec.head == "ridge") + 0.001 * spec.episodes.seed

    invent(stocked, Study(targets="a", **PIXELS | {"seeds": 3}), accuracies=level)
    result = compare(stocked.reader.runs(), stocked.reader.accuracies, RIDGE, MEAN, None, lambda *_: width)
    assert result.overall.verdict == "better" and ("may not hold there" in verdict(result)) == doubted


@pytest.mark.parametrize("more", [{"sets": "imbalance=1"}, {"sources": "self", "strategies": "uiaug"}])
def test_versions_and_other_draws_of_episodes_have_one_too(lab, tmp_path, more):
    add_export(lab, tmp_path / "export", originals=8)
    lab.enqueue(Study(targets="export", **PIXELS | more))
    drain(lab)
    runs = runs_of(lab, RIDGE, "export")
    assert runs[0].key.setting.versions_apart and lab.reader.image_width(runs) > 0


def test_a_bundle_has_the_same_intervals_without_the_images(scored, other, tmp_path):
    other.studies.import_bundle(scored.studies.export("pixels", tmp_path / "pixels.zip").path)
    assert other.table().image_ci95.tolist() == scored.table().image_ci95.dropna().tolist()


def test_runs_without_answers_have_none(stocked, cli):
    invent(stocked, Study(targets="a", **PIXELS), accuracies=lambda spec: np.linspace(0, 1, 200))
    assert stocked.table().image_ci95.isna().all() and stocked.compare(RIDGE, MEAN).image_low.isna().all()
    assert "New images" not in cli("compare", RIDGE, MEAN).stdout
