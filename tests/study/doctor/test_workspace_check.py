"""doctor, gc and a full disk."""

import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from fsl_tui import Study
from fsl_tui.storage.files import scratch
from fsl_tui.study.doctor import device_check
from fsl_tui.study.jobs import supervisor
from fsl_tui.study.jobs.kinds import required_output
from fsl_tui.study.jobs.supervisor import Launcher
from fsl_tui.study.jobs.worker import run_task
from fsl_tui.study.jobs.worker_process import Failed
from fsl_tui.study.race import steer
from tests.helpers import DAMAGES, TINY, InlineExecutor, drain, dump, records, refusal

STRAY = "0123456789abcdef" * 2


@pytest.fixture
def worked(stocked, monkeypatch):
    """Jobs 3 and 4 made a clustering and a checkpoint."""
    monkeypatch.setattr(device_check, "require_right_training", lambda _: None)
    stocked.enqueue(Study(targets="a", sources="b", strategies="uckm", **TINY))
    drain(stocked)
    return stocked


def faults(lab, repair=False):
    return [finding.detail for finding in lab.check_up(repair) if not finding.ok]


@pytest.mark.slow
def test_doctor_tries_the_devices_and_finds_nothing_wrong_in_a_sound_workspace(finished, cli):
    before = dump(finished)
    found = {row["part"]: row for row in records(cli("doctor", "--format", "json"))}
    assert {row["state"] for row in found.values()} == {"ok"}
    assert "trains all three" in found["cpu"]["detail"] and "3 of 3 files" in found["files"]["detail"]
    assert dump(finished) == before


def test_doctor_notices_a_device_that_trains_wrongly(lab, cli, monkeypatch):
    change, signs = device_check._weight_change, iter([-1, 1])
    monkeypatch.setattr("fsl_tui.core.devices.available_devices", lambda: ["cpu"])
    monkeypatch.setattr(device_check, "_weight_change", lambda *arguments: next(signs) * change(*arguments))
    result = cli("doctor")
    assert result.exit_code == 1 and "differently" in result.stdout


@pytest.mark.slow
@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
def test_damaged_files_are_named_and_made_again_as_they_were(worked, damage, tmp_path):
    worked.enqueue(Study(targets="a", sources="digits", **TINY))
    worked.cancel()
    made = [required_output(job.kind, job.key, worked.files) for job in worked.status([3, 4]).jobs]
    images = [worked.files.dataset(worked.data.get(n).info.content) / "images.npy" for n in ("c", "digits")]
    before = [path.read_bytes() for path in made + images]
    for path in made + images:
        damage(path)
    assert len(faults(worked)) == 4
    (left,) = faults(worked, repair=True)
    assert "images of c" in left and "data add" in left
    worked.data.add(tmp_path / "c.npz", "c")
    drain(worked)
    assert faults(worked) == [] and [path.read_bytes() for path in made + images] == before


def test_doctor_notices_missing_episode_rows_and_overwritten_pages(worked, cli):
    with closing(sqlite3.connect(worked.files.database)) as plain:
        plain.execute("DELETE FROM episodes WHERE job_id = 5 AND episode = 0")
        plain.commit()
        (page,) = plain.execute("SELECT rootpage FROM sqlite_master WHERE name = 'curve_points'").fetchone()
    assert "episodes of job 5" in faults(worked)[0]
    worked.close()
    with worked.files.database.open("r+b") as file:
        file.seek(4096 * (page - 1))
        file.write(b"\xff" * 4096)
    result = cli("doctor")
    assert result.exit_code == 1 and "is damaged" in result.stdout


def test_gc_removes_what_nothing_refers_to_and_nothing_else(worked, cli):
    worked.enqueue(Study(targets="a", sources="c", **TINY))
    files, waiting = worked.files, worked.cancel()[0]
    worked.data.remove("b")
    garbage = [files.checkpoint(STRAY), files.array(STRAY), files.progress(worked.queue.job(4).key)]
    folders = [files.dataset(STRAY), files.root / ".partial-import-x", files.root / "progress/.partial-x"]
    users = [files.root / name for name in ("checkpoints/mine.safetensors", "datasets/mine/x", "notes.txt")]
    for path in [*garbage, *(folder / "x" for folder in folders), *users, files.progress(waiting.key)]:
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(b"x")
    for path in files.root.rglob("*"):
        os.utime(path, (0, 0))
    (files.root / "checkpoints/.partial-new").mkdir()
    with scratch(files):  # an import under way, which clears the abandoned one
        folders[1].mkdir()
        before = {*files.root.glob("*/*"), *files.root.glob(".*"), *users}
        assert len(records(cli("gc", "--dry-run", "--format", "json"))) == 6
        result = cli("gc")
        assert {path for path in before if not path.exists()} == {*garbage, *folders}
    assert "Removed 6 items" in result.stderr and "Left 1 item" in result.stderr
    assert faults(worked) == []


def test_a_study_queued_on_a_full_disk_gets_a_supervisor_to_wait_for_room(stocked, cli, monkeypatch):
    usage, started = shutil.disk_usage(stocked.files.root), []
    stocked.enqueue(Study(targets="a", sources="b", **TINY))
    assert "wait for `fsl-tui worker`" in cli("status").stderr
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=4096))
    monkeypatch.setattr(Launcher, "_spawn", lambda launcher: started.append(launcher))
    monkeypatch.setenv("FSL_TUI_WORKERS", "1")
    assert cli("status").stdout.endswith("Jobs: 4 queued.\n") and started


def test_a_database_that_a_full_disk_keeps_shut_is_not_called_broken(stocked, cli, monkeypatch):
    def connect(*_, **__):
        error = sqlite3.OperationalError("disk I/O error")
        error.sqlite_errorcode = sqlite3.SQLITE_IOERR_SHMSIZE
        raise error

    usage = shutil.disk_usage(stocked.files.root)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=0))
    monkeypatch.setattr(sqlite3, "connect", connect)
    assert "its disk is full" in refusal(cli("status"))


def test_a_full_disk_fails_no_job_and_is_reported_until_there_is_room(stocked, cli, monkeypatch):
    usage, said = shutil.disk_usage(stocked.files.root), []

    def set_free(free):
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=free))

    def run(task, emit):
        if task.spec == stocked.queue.job(3).spec and not said:
            set_free(4096)
            return emit(Failed(cause="[Errno 28] No space left on device"))
        return run_task(task, emit)

    def make_room(message):
        if "is full" in message:
            said.extend([message, cli("status").stderr])
            set_free(10**9)

    stocked.enqueue(Study(targets="a", sources="b", **TINY))
    assert supervisor.in_foreground(stocked.files, lambda: InlineExecutor(run), make_room, steer, stay=False)
    assert len(said) == 2 and all("4 kB are free" in message for message in said)
    assert [job.attempt for job in stocked.status(states=["done"]).jobs] == [1, 1, 2, 1]
