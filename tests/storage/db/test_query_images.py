"""The column `image` of the view `query_results`."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import tests.released
from fsl_tui import Lab, Study
from fsl_tui.core.episodes import target_episodes
from fsl_tui.storage.workspace import Files
from fsl_tui.study.jobs.kinds import parse_job
from fsl_tui.study.repair import rebuild
from tests.helpers import TINY, drain, rows

PIXELS = {"targets": "a", "published": "pixels", "heads": "nearest-mean"} | TINY
IMAGES = "SELECT run_id, episode, image FROM query_results ORDER BY run_id"


def drawn(lab):
    """Return what IMAGES should, from the episodes themselves."""
    expected = []
    for run_id, job_id, target in rows(lab, "SELECT run_id, job_id, target FROM results ORDER BY 1"):
        data = lab.data.images(lab.data.get(target))
        episodes = target_episodes(data, parse_job(lab.queue.job(job_id).spec).episodes)
        for number, (query, real) in enumerate(zip(episodes.query, episodes.real, strict=True)):
            expected += [(run_id, number, image) for image in query[real].tolist()]
    return expected


@pytest.fixture
def scored(stocked):
    stocked.enqueue(Study(name="one", **PIXELS))
    drain(stocked)
    return stocked


@pytest.mark.parametrize("more", [{"sets": "imbalance=1"}, {"protocol": "standard"}, {"seeds": 2}])
def test_each_query_has_the_image_that_was_drawn(scored, more):
    scored.enqueue(Study(**PIXELS | {"test_episodes": 21} | more))
    drain(scored)
    assert rows(scored, IMAGES) == drawn(scored) != []


def test_runs_on_one_draw_share_its_rows_and_take_them_away(scored):
    before = rows(scored, "SELECT * FROM query_images")
    scored.enqueue(Study(name="two", **PIXELS | {"heads": ["ridge", "nearest-mean"], "test_episodes": 20}))
    drain(scored)
    assert rows(scored, "SELECT episode FROM query_images") == [(0,), (8,), (16,)]
    scored.studies.remove("two")
    assert rows(scored, "SELECT * FROM query_images") == before


def test_a_bundle_without_images_gets_them_with_its_dataset(scored, tmp_path):
    with closing(sqlite3.connect(scored.files.database)) as connection, connection:
        connection.execute("DELETE FROM query_images")  # as in an earlier release
    bundle = scored.studies.export("one", tmp_path / "one.zip").path
    with Lab(tmp_path / "before") as before, Lab(tmp_path / "after") as after:
        before.data.add(tmp_path / "a.npz", "a")
        for lab in (before, after):
            lab.studies.import_bundle(bundle)
        assert rows(after, IMAGES) == [(run_id, episode, None) for run_id, episode, _ in drawn(scored)]
        after.data.add(tmp_path / "a.npz", "a")
        assert rows(before, IMAGES) == rows(after, IMAGES) == drawn(scored)


def test_a_bundle_has_the_images_of_its_own_episodes_only(scored, tmp_path):
    alone = scored.studies.export("one", tmp_path / "alone.zip").path.read_bytes()
    scored.enqueue(Study(name="two", **PIXELS | {"test_episodes": 20, "seeds": 2}))
    drain(scored)
    assert scored.studies.export("one", tmp_path / "beside.zip").path.read_bytes() == alone


@pytest.mark.parametrize("read_only", [False, True])
def test_the_migration_fills_in_the_images_of_earlier_runs(tmp_path, monkeypatch, read_only):
    old = shutil.copytree(Path(tests.released.__file__).parent / "8353b8b" / "workspace", tmp_path / "old")
    monkeypatch.setattr(Files, "is_read_only", lambda files: read_only and files.root == old)
    with Lab(old) as lab:
        assert rows(lab, IMAGES) == drawn(lab) != []


def test_a_repair_draws_lost_images_again(scored):
    with closing(sqlite3.connect(scored.files.database)) as connection, connection:
        connection.execute("DELETE FROM query_images WHERE episode = 0")
    rebuild(scored.files, scored.database)
    assert rows(scored, IMAGES) == drawn(scored)
