"""One machine at a time has the database open. Another machine is a process with another host name."""

import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import pytest

from fsl_tui import Lab
from fsl_tui.core.errors import InputError, JobError
from fsl_tui.storage.db.database import Database
from tests.helpers import refusal, rows, until

BEAT, EXPIRY = 0.2, 2.0
HOLDER = f"""
import socket, sys
socket.gethostname = lambda: "node7"
from fsl_tui.storage import workspace
from fsl_tui.storage.db import database, lease
lease.BEAT_SECONDS, lease.EXPIRY_SECONDS = {BEAT}, {EXPIRY}
opened = database.Database(workspace.Files.locate().database)
connection = opened.engine.raw_connection()
print("open", flush=True)
for line in sys.stdin:
    try:
        connection.driver_connection.execute(line)
        print("done", flush=True)
    except RuntimeError as error:
        print(error, flush=True)
connection.close()
"""


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr("fsl_tui.storage.db.lease.BEAT_SECONDS", BEAT)
    monkeypatch.setattr("fsl_tui.storage.db.lease.EXPIRY_SECONDS", EXPIRY)


@pytest.fixture
def node(home):
    """A process on node7 that has the database open, and has put a row into its log."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HOLDER], **pipes) as process:
        assert process.stdout.readline() == "open\n"
        assert ask(process, "CREATE TABLE notes AS SELECT 'node7' AS note") == "done"
        yield process
        process.kill()


def ask(process, sql):
    print(sql, file=process.stdin, flush=True)
    return process.stdout.readline().strip()


def markers(home):
    return list(home.glob("results.db-host@*"))


def notes(lab):
    return [note for (note,) in rows(lab, "SELECT note FROM notes")]


@pytest.mark.slow
def test_a_second_machine_is_refused_on_every_route_until_the_first_has_ended(node, cli, home):
    for command in ("status", "worker", "sql SELECT(1)", "doctor", "doctor --repair", "gc", "data list"):
        said = refusal(cli(*command.split()))
        assert "in use on node7" in said and "--workspace" in said, command
    assert len(markers(home)) == 1 and ask(node, "INSERT INTO notes VALUES ('more')") == "done"
    node.stdin.close()  # it ends without closing the database
    assert node.wait() == 0 and not markers(home)
    with Lab() as lab:
        assert notes(lab) == ["node7", "more"]
    assert not markers(home)


@pytest.mark.slow
def test_a_reader_that_cannot_write_is_refused_too(node, monkeypatch):
    monkeypatch.setattr("fsl_tui.storage.workspace.Files.is_read_only", lambda _: True)
    with pytest.raises(InputError, match="in use on node7"):
        Lab()


@pytest.mark.slow
@pytest.mark.parametrize("clock", [-3600, 3600])
def test_a_live_holder_is_respected_whatever_its_clock(node, monkeypatch, clock):
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + clock)
    with pytest.raises(InputError, match="in use on node7"):
        Lab()


@pytest.mark.slow
def test_a_killed_holders_work_is_kept_for_all_that_waited(node, home, capsys):
    node.kill()
    with ThreadPoolExecutor(4) as pool, ExitStack() as stack:
        labs = [stack.enter_context(lab) for lab in pool.map(lambda _: Lab(), range(4))]
        with labs[0].database.write() as session:
            session.connection().exec_driver_sql("INSERT INTO notes VALUES ('here')")
        assert [notes(lab) for lab in labs] == [["node7", "here"]] * 4
    assert "node7 didn't close" in capsys.readouterr().err and not markers(home)


@pytest.mark.slow
def test_a_copy_of_a_workspace_in_use_opens(node, home, tmp_path):
    shutil.copytree(home, tmp_path / "copy")
    with Lab(tmp_path / "copy") as lab:
        assert notes(lab) == ["node7"]
    assert ask(node, "INSERT INTO notes VALUES ('more')") == "done"


@pytest.mark.slow
def test_a_holder_that_wakes_in_a_transaction_after_its_eviction_harms_nothing(node, home):
    assert [ask(node, sql) for sql in ("BEGIN", "INSERT INTO notes VALUES ('late')")] == ["done"] * 2
    node.send_signal(signal.SIGSTOP)
    with Lab() as lab:
        with lab.database.write() as session:
            session.connection().exec_driver_sql("INSERT INTO notes VALUES ('here')")
        node.send_signal(signal.SIGCONT)
        assert "Another machine has taken over" in ask(node, "COMMIT")
        node.stdin.close()
        assert node.wait() == 0 and (home / "results.db-wal").exists()
    with closing(sqlite3.connect(home / "results.db")) as database:
        assert database.execute("SELECT note FROM notes").fetchall() == [("node7",), ("here",)]
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@pytest.mark.slow
def test_a_holder_that_was_only_suspended_goes_on(node):
    node.send_signal(signal.SIGSTOP)
    time.sleep(4 * BEAT)
    node.send_signal(signal.SIGCONT)
    assert ask(node, "INSERT INTO notes VALUES ('more')") == "done"


def test_a_laptop_may_change_its_name_while_the_workspace_is_open(lab, home, monkeypatch):
    before = (home / "results.db").stat().st_ino
    monkeypatch.setattr(socket, "gethostname", lambda: "on/another@network")
    with Lab() as second:
        assert second.queue.counts() == lab.queue.counts()
    assert (home / "results.db").stat().st_ino == before


def test_a_suspended_process_under_the_laptops_old_name_costs_the_others_nothing(lab, home):
    (stopped := home / "results.db-host@old-name+0@0").write_text("1")
    os.utime(stopped, (0, 0))
    with Lab() as second, second.database.write() as session:
        session.connection().exec_driver_sql("CREATE TABLE notes AS SELECT 'new' AS note")
    with lab.database.read() as session:
        assert session.connection().exec_driver_sql("SELECT * FROM notes").all() == [("new",)]
    assert not stopped.exists()


def test_this_machines_old_markers_stop_nothing_and_go_once_their_process_has_ended(lab, home, monkeypatch):
    with subprocess.Popen(["true"]) as ended:
        pass
    (own,) = markers(home)
    killed, suspended = (own.with_name(f"{own.name}-{pid}") for pid in (ended.pid, os.getpid()))
    for marker in (killed, suspended):
        marker.touch()
        os.utime(marker, (0, 0))
    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("It waits."))
    Lab().close()
    assert set(markers(home)) == {own, suspended}


def test_a_holder_whose_marker_is_gone_stops(lab, home):
    def stopped():
        with suppress(JobError):
            return not lab.queue.counts()
        return True

    markers(home)[0].unlink()
    until(stopped, 30)


def test_machines_that_race_never_have_the_database_open_together(home, monkeypatch):
    """Each thread is a machine. None stays long enough to touch its marker."""
    Database(home / "results.db").close()
    monkeypatch.setattr("fsl_tui.storage.db.lease.BEAT_SECONDS", 60)
    monkeypatch.setattr("fsl_tui.storage.db.lease.EXPIRY_SECONDS", 600)
    monkeypatch.setattr("fsl_tui.storage.db.lease.random.uniform", lambda *_: os.urandom(1)[0] / 10_000)
    monkeypatch.setattr(socket, "gethostname", lambda: str(threading.get_ident()))
    inside, most, start = [], [], threading.Barrier(4, timeout=60)

    def visit(number):
        start.wait()
        with closing(Database(home / "results.db")):
            inside.append(number)
            time.sleep(0.002)
            most.append(len(inside))
            inside.remove(number)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(visit, range(40)))
    assert most == [1] * 40
