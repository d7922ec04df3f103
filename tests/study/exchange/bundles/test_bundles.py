import json
import shutil
from zipfile import ZipFile

import numpy as np
import pytest

from fsl_tui import InputError, Lab, Study
from fsl_tui.storage import artifacts
from fsl_tui.storage.db import tables
from fsl_tui.storage.db.tables import State
from fsl_tui.study import repair
from fsl_tui.study.exchange import bundle_file as bundle
from tests.helpers import TINY, drain, dump, refusal, rows, write_pack
from tests.invented import invent
from tests.learners import write_parts
from tests.released.conftest import RELEASES
from tests.study.exchange.episodes.answers import store_outside
from tests.study.views import views

SMALL = Study(name="small", targets="a", sources="b", **TINY)


@pytest.fixture
def small(stocked, tmp_path):
    invent(stocked, SMALL)
    return stocked.studies.export("small", tmp_path / "small.zip").path


def stock(lab, folder, **packs):
    for name, pack in packs.items():
        lab.data.add(folder / f"{pack}.npz", name)


def test_every_table_is_carried_or_known_not_to_be():
    assert sorted([*bundle.CARRIED, *bundle.DERIVED, "datasets"]) == sorted(tables.TABLES)


def test_a_round_trip_gives_identical_tables_without_the_data_or_the_parts(stocked, other, cli, tmp_path):
    name, parts = "=ours [b]/../'", write_parts(tmp_path)
    invent(stocked, Study(targets="b", sources=["b", "c"], **TINY))  # it has b's ID-PT, which ours lacks
    invent(
        stocked,
        Study(name=name, targets=["a", "b"], sources=["a", "c", "a+c"], ida=True, **TINY | {"seeds": 2}),
        Study(name=name, targets="a", sources="c", heads=f"{parts}:score", published="pixels", **TINY),
        Study(name=name, targets="a", sources="c", strategies="uckm", sets="lr=0.01", **TINY),
    )
    stocked.studies.add(name, [store_outside(stocked, "theirs").run_id])
    assert cli("study", "export", name, "--out", tmp_path / "one.zip").exit_code == 0
    for allowed in (tmp_path / "state").rglob("allowed-parts/*"):
        allowed.unlink()
    assert cli("study", "import", tmp_path / "one.zip", "--workspace", other.files.root).exit_code == 0

    theirs = views(other)
    assert theirs == views(stocked.within(name))
    assert [view for view in theirs if not theirs[view]] == ["descriptors"]
    for command in (
        "results --format csv",
        "heatmap --all --intervals",
        "table --format latex",
        "compare proto theirs",
    ):
        ours = cli(*command.split(), "--name", name)
        assert ours.stdout == cli(*command.split(), "--workspace", other.files.root).stdout != ""
    assert (
        other.studies.export(name, tmp_path / "two.zip").path.read_bytes()
        == (tmp_path / "one.zip").read_bytes()
    )
    assert not other.status().pending and not other.files.parts.exists()
    assert not list((tmp_path / "state").rglob("allowed-parts/*"))

    before = dump(other)
    assert (
        "Nothing changed"
        in cli("study", "import", tmp_path / "one.zip", "--workspace", other.files.root).stdout
    )
    assert dump(other) == before
    other.studies.remove(name)
    assert [table for table, own in dump(other).items() if own] == ["alembic_version"]


def test_validation_scores_and_built_in_data_travel(lab, other, cli, tmp_path):
    asked = {"protocol": "standard", "sets": {"lr": [0.1, 0.01]}, "image_size": 40, "ways": 2}
    invent(lab, Study(name="sweep", targets="shapes", sources="shapes", **TINY | asked))
    other.studies.import_bundle(lab.studies.export("sweep", tmp_path / "sweep.zip").path)
    assert views(other) == views(lab) and other.results().validation_accuracy.count() == 2


def test_a_study_from_a_released_workspace_travels(other, home, tmp_path):
    shutil.copytree(RELEASES[0] / "workspace", home)
    with Lab() as old:
        old.studies.add("old", old.results().run_id)
        other.studies.import_bundle(old.studies.export("old", tmp_path / "old.zip").path)
        assert views(other) == views(old.within("old"), without=("job_status", "descriptors")) | {
            "descriptors": []
        }


@pytest.mark.slow
def test_a_report_of_an_imported_study_has_the_same_tables(stocked, other, small, cli, tmp_path):
    invent(stocked, Study(targets="a", sources=["a", "c"], published="pixels", **TINY))
    other.studies.import_bundle(small)
    found = []
    for lab in (stocked, other):
        out = lab.files.root / "report"
        assert cli("report", "--name", "small", "--out", out, "--workspace", lab.files.root).exit_code == 0
        found.append({path.name: path.read_bytes() for path in (*out.glob("tables/*"), out / "study.toml")})
        assert "fsl-tui enqueue --name small --target a" in (out / "report.html").read_text(encoding="utf-8")
    assert found[0] == found[1] and len(found[0]) > 3


def test_it_merges_with_what_is_there_and_finishes_what_was_queued(stocked, other, small, tmp_path):
    stock(other, tmp_path, a="a", b="b", c="c")
    invent(other, Study(name="mine", targets="a", sources="a", **TINY))  # the same baselines
    other.enqueue(SMALL.model_copy(update={"name": "queued"}))
    mine = views(other.within("mine"), without=("job_status", "study_runs"))
    found = other.studies.import_bundle(small, "theirs")
    assert (found.name, found.runs, found.new_runs) == ("theirs", 3, 0) and not other.status().pending
    assert views(other.within("mine"), without=("job_status", "study_runs")) == mine
    sql = "SELECT source, accuracy, delta_acc, delta_acc_ci95 FROM gains"
    assert rows(other.within("queued"), sql) == rows(stocked, sql)
    assert rows(other, "SELECT count(optimistic_bias) FROM gains") == [(1,)]
    with other.database.read() as session:
        assert not list(repair.database_faults(session))


def test_rows_get_new_numbers_where_theirs_are_taken(stocked, other, small, tmp_path):
    stock(other, tmp_path, b="b", c="c")
    invent(other, Study(targets="c", sources="b", **TINY | {"shots": 1}))
    other.studies.import_bundle(small)
    sql = """SELECT k_shot, source, count(*), sum(e.accuracy),
            (SELECT count(*) FROM training_curves WHERE run_id = r.run_id)
        FROM results r JOIN episode_results e USING (run_id) GROUP BY run_id"""
    assert rows(other.within("small"), sql) == rows(stocked, sql)


def test_other_results_of_a_job_are_a_named_clash(other, small, cli, tmp_path):
    stock(other, tmp_path, a="a", c="c")
    invent(
        other, Study(targets="a", sources="c", **TINY), accuracies=lambda spec: np.ones(spec.episodes.count)
    )
    before, command = dump(other), ["study", "import", small, "--workspace", other.files.root]
    said = refusal(cli(*command))
    assert "Job 1 (Untrained on a" in said and "100.00% here" in said and dump(other) == before
    assert "kept for 2 jobs" in cli(*command, "--keep-mine").stderr
    assert rows(other.within("small"), "SELECT accuracy FROM results WHERE source ISNULL") == [(1,), (1,)]


@pytest.mark.slow
@pytest.mark.parametrize("removed", [False, True])
def test_other_images_under_a_name_are_a_named_clash(other, small, tmp_path, removed):
    stock(other, tmp_path, a="a", B="c")
    if removed:
        invent(other, Study(targets="a", sources="B", **TINY))
        other.data.remove("B")
    before = dump(other)
    with pytest.raises(InputError, match="The dataset b has other images"):
        other.studies.import_bundle(small)
    assert dump(other) == before
    other.studies.import_bundle(small, keep_mine=True)
    (source,) = other.within("small").gains().source
    assert source.startswith("b@") and not other.studies.import_bundle(small).changed


def test_a_study_on_replaced_images_travels_too(stocked, other, small, tmp_path):
    stocked.data.add(write_pack(tmp_path / "new.npz", seed=9), "b", replace=True)
    assert not stocked.studies.import_bundle(small).changed
    other.studies.import_bundle(stocked.studies.export("small", small).path)
    assert views(other) == views(stocked)


def test_unfinished_jobs_arrive_as_cancelled(stocked, other, tmp_path):
    invent(stocked, SMALL, failing=lambda spec: spec.kind == "adapt")
    stocked.enqueue(Study(name="small", targets="a", sources="c", **TINY))
    written = stocked.studies.export("small", tmp_path / "small.zip")
    other.studies.import_bundle(written.path)
    assert "2 runs" in written.notes[0] and other.retry() == []
    assert {job.state for job in other.status().jobs} == {State.DONE, State.CANCELLED}
    stocked.retry()
    invent(stocked, SMALL)
    assert other.studies.import_bundle(stocked.studies.export("small", written.path).path).changed
    assert views(other) == views(stocked)


@pytest.mark.slow
def test_checkpoints_come_on_request_and_spare_the_training(stocked, other, tmp_path, monkeypatch):
    monkeypatch.setattr("fsl_tui.study.doctor.workspace_check._devices", lambda: ())
    stocked.enqueue(SMALL)
    drain(stocked)
    other.studies.import_bundle(stocked.studies.export("small", tmp_path / "small.zip").path)
    assert all(finding.ok for finding in other.check_up(repair=True)) and not other.status().pending
    found = other.studies.import_bundle(stocked.studies.export("small", tmp_path / "small.zip", True).path)
    (checkpoint,) = (other.files.root / "checkpoints").iterdir()
    assert found.checkpoints == 1 and artifacts.read(checkpoint) and not other.collect_garbage()

    stock(other, tmp_path, a="a", b="b")
    more = SMALL.model_copy(update={"heads": ("nearest-mean",)})
    for lab in (stocked, other):
        lab.enqueue(more)
        drain(lab)
    assert other.gains().equals(stocked.gains())
    assert rows(other, "SELECT attempt FROM job_status WHERE kind = 'pretrain'") == [(0,)]


def test_only_an_earlier_bundle_is_written_over(stocked, small, cli, tmp_path):
    before = (tmp_path / "a.npz").read_bytes()
    for out, cause in (
        (tmp_path / "a.npz", "is left alone"),
        (tmp_path, "is a folder"),
        (small / "x", "Can't write"),
    ):
        assert cause in refusal(cli("study", "export", "small", "--out", out))
    assert (tmp_path / "a.npz").read_bytes() == before
    with ZipFile(small) as archive:
        manifest = json.loads(archive.read(bundle.MANIFEST))
    assert manifest["datasets"] == {name: stocked.data.get(name).info.content for name in "ab"}
