"""The interval for new images, from stored runs to `table` and `compare`."""

import numpy as np
import pytest
from pytest import approx

from fsl_tui import Study
from fsl_tui.core.episodes import target_episodes
from fsl_tui.core.new_images import Marks, image_ci95
from fsl_tui.study.jobs.kinds import parse_job
from tests.helpers import TINY, drain, rows, write_pack
from tests.invented import invent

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


def test_a_bundle_has_the_same_intervals_without_the_images(scored, other, tmp_path):
    other.studies.import_bundle(scored.studies.export("pixels", tmp_path / "pixels.zip").path)
    assert other.table().image_ci95.tolist() == scored.table().image_ci95.dropna().tolist()


def test_runs_without_answers_have_none(stocked, cli):
    invent(stocked, Study(targets="a", **PIXELS), accuracies=lambda spec: np.linspace(0, 1, 200))
    assert stocked.table().image_ci95.isna().all() and stocked.compare(RIDGE, MEAN).image_low.isna().all()
    assert "New images" not in cli("compare", RIDGE, MEAN).stdout
