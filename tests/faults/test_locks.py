"""Another program holds the database."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from fsl_tui import Lab
from tests.helpers import rows


@pytest.fixture
def holder(studied, monkeypatch):
    """Somebody's SQL shell, in the middle of a change."""
    for name, seconds in {"TRY": 0.01, "SILENT": 0, "BUSY": 0.2}.items():
        monkeypatch.setattr(f"fsl_tui.storage.db.database.{name}_SECONDS", seconds)
    with closing(sqlite3.connect(studied.files.database, isolation_level=None)) as connection:
        yield connection


def test_reading_doesnt_wait_for_a_writer(holder, cli):
    holder.execute("BEGIN IMMEDIATE")
    result = cli("results")
    assert result.exit_code == 0 and "Waiting" not in result.stderr


@pytest.mark.parametrize(("mode", "command"), [("NORMAL", "data remove c"), ("EXCLUSIVE", "results")])
def test_a_command_says_what_it_waits_for_and_what_to_do(studied, holder, cli, mode, command):
    holder.execute(f"PRAGMA locking_mode = {mode}")
    holder.execute("BEGIN IMMEDIATE")
    result = cli(*command.split())
    waiting, error = result.stderr.splitlines()
    assert waiting.startswith("Waiting") and f"{studied.files.database}, which is locked by" in waiting
    assert result.exit_code == 1 and "still locked" in error and "run this again" in error
    holder.close()
    assert cli(*command.split()).exit_code == 0


@pytest.mark.skipif(not Path("/proc/locks").exists(), reason="only Linux tells who holds a lock")
def test_the_work_goes_on_when_the_lock_is_given_up(holder, monkeypatch):
    monkeypatch.setattr("fsl_tui.storage.db.database.BUSY_SECONDS", 120)
    said = []
    holder.execute("BEGIN IMMEDIATE")
    with Lab() as lab:
        lab.database.announce = lambda message: (said.append(message), holder.rollback())
        lab.data.remove("c")
        assert rows(lab, "SELECT name FROM datasets") == [("a",), ("b",)]
    assert len(said) == 1 and f"locked by process {os.getpid()} " in said[0]
