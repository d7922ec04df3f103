"""Each write of a command fails in turn: there is no traceback, nothing is lost, and the next run works."""

import errno
import os
import random
import shutil
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from itertools import count

import pytest
from matplotlib.figure import Figure

from fsl_tui import Lab, Study
from fsl_tui.study.report import gains, writing
from tests.faults.disks import contents, files_of_at_most, watching_writes
from tests.helpers import TINY, arrays, refusal, write_folders, write_pack
from tests.invented import invent, invent_with_weights

SEED = 0
STORED = ("datasets", "results", "episode_results", "gains", "study_runs")


def state(root):
    """All that a user would miss. The database's bytes, its locks and the cache of features may change."""
    with closing(sqlite3.connect(root / "workspace/results.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        made = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
        tables = {name: database.execute(f"SELECT * FROM {name}").fetchall() for name in made & {*STORED}}
    passing = ("workspace/results.db", "workspace/embeddings/", "workspace/open.lock")
    return tables | {name: own for name, own in contents(root).items() if not name.startswith(passing)}


def names(root):
    return {path.relative_to(root) for path in root.rglob("*")}


def fail_each_write(cli, root, *command):
    """Gives the writes. One fails alone, or else the disk is full from then on."""
    chance, start = random.Random(SEED), root.with_name(f"{root.name}-start")
    shutil.copytree(root, start)
    before, writes = state(root), []
    with watching_writes(root, writes.append):
        assert cli(*command).exit_code == 0
    after = state(root)
    assert after != before

    for number, write in enumerate(writes):
        shutil.rmtree(root)
        shutil.copytree(start, root)
        code, steps, room = chance.choice([errno.ENOSPC, errno.EIO, None]), count(), chance.randrange(200)

        def step(_, code=code, steps=steps, number=number, room=room):
            if next(steps) != number:
                return
            if code:
                raise OSError(code, os.strerror(code))
            full.enter_context(files_of_at_most(room))

        with ExitStack() as full, watching_writes(root, step):
            result = cli(*command)
        left, case = state(root), f"{write}, {errno.errorcode.get(code, room)}: {result.output}"
        assert next(steps) > number, case
        if result.exit_code == 0:
            assert left.items() >= after.items(), case
            continue
        assert isinstance(result.exception, SystemExit), f"{case} {result.exception!r}"
        message = result.stderr.partition("Error:")[2]
        assert str(root) in message and "Errno" not in message and "damaged" not in message, case
        assert any(way_out in message for way_out in ("run this again", "Fix that")), case
        assert all(left.get(name) == own for name, own in before.items()) or left == after, case
        assert not [name for name in left if ".partial" in name], case
        if left != before or names(root) != names(start) or chance.random() < 0.1:  # else it was run above
            assert cli(*command).exit_code == 0 and state(root) == after, case
    return writes


@pytest.mark.slow
def test_fit(lab, cli, examples, tmp_path):
    command = ("--out", tmp_path / "m.model", "--no-dino")
    assert cli("fit", write_folders(tmp_path / "earlier", arrays(classes=2), 1), *command).exit_code == 0
    lab.close()
    writes = fail_each_write(cli, tmp_path, "fit", examples, *command)
    assert any(write.startswith("replace") and write.endswith("m.model") for write in writes)


@pytest.mark.slow
def test_data_add(studied, cli, examples, tmp_path):
    archive = shutil.make_archive(tmp_path / "new", "gztar", examples)
    writes = fail_each_write(cli, tmp_path, "data", "add", archive, "--name", "b", "--replace")
    assert "COMMIT" in writes and any(write.endswith("images.npy") for write in writes)


@pytest.fixture
def small_report(monkeypatch):
    """One heatmap and the tables, with a figure that is written and not drawn."""

    def save(_figure, path, **_):
        path.write_bytes({".png": b"\x89PNG", ".pdf": b"%PDF"}[path.suffix] + b"Matplotlib" * 30)

    write_files = writing._write_files
    monkeypatch.setattr(gains, "items", lambda _: ())
    monkeypatch.setattr(Figure, "savefig", save)
    monkeypatch.setattr(
        writing,
        "_write_files",
        lambda own, folder: write_files(writing.replace(own, draw=own.draw and id), folder),
    )


@pytest.mark.slow
def test_report(studied, cli, tmp_path, small_report):
    assert cli("report", "--out", tmp_path / "report").exit_code == 0
    invent(studied, Study(targets="a", sources="c", **TINY))
    studied.close()
    writes = fail_each_write(cli, tmp_path, "report", "--out", tmp_path / "report")
    assert any(write.endswith(".pdf") for write in writes) and writes[-1].endswith("report.html")


@pytest.mark.slow
def test_study_import(studied, cli, tmp_path, tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("theirs")) as theirs:
        for seed, name in enumerate("xy", 5):
            theirs.data.add(write_pack(theirs.files.root / "pack.npz", seed=seed), name)
        invent_with_weights(theirs, Study(name="theirs", targets="x", sources="y", **TINY))
        theirs.studies.export("theirs", tmp_path / "theirs.zip", checkpoints=True)
    writes = fail_each_write(cli, tmp_path, "study", "import", tmp_path / "theirs.zip")
    assert writes.count("COMMIT") >= 2 and any(write.endswith(".safetensors") for write in writes)


@pytest.mark.slow
def test_a_report_that_fails_as_it_draws_leaves_no_report_in_the_way(studied, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(gains, "items", lambda _: ())
    with ExitStack() as full:

        def step(what):
            if what.endswith(".png"):
                full.enter_context(files_of_at_most(0))

        with watching_writes(tmp_path, step):
            result = cli("report", "--out", tmp_path / "report")
    assert f"Can't write to {tmp_path / 'report'}" in refusal(result) and not contents(tmp_path / "report")
    assert cli("report", "--out", tmp_path / "report").exit_code == 0


def test_the_empty_page_that_the_first_release_left_on_a_full_disk_is_replaced(
    studied, cli, tmp_path, small_report
):
    for part in ("figures", "tables"):
        (tmp_path / "report" / part).mkdir(parents=True)
    (tmp_path / "report/report.html").touch()
    assert cli("report", "--out", tmp_path / "report").exit_code == 0
    assert "fsl-tui" in (tmp_path / "report/report.html").read_text()


def test_a_full_disk_under_redirected_output_is_explained(studied, tmp_path):
    with (tmp_path / "results.csv").open("wb") as file:
        file.seek(10**8)
        with files_of_at_most(10**8):
            command = [sys.executable, "-B", "-m", "fsl_tui", "results", "--format", "csv"]
            result = subprocess.run(command, stdout=file, stderr=subprocess.PIPE, text=True)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and line.startswith("Error: Can't write the output") and "Make room" in line
