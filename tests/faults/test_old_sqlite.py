"""Debian 11 has SQLite 3.34, and Ubuntu 20.04 has 3.31."""

import re
import sqlite3

import pytest

from fsl_tui import Study
from tests.helpers import TINY, refusal, rows, write_pack
from tests.invented import invent

# What came after 3.30, from SQLite's release notes. SQLAlchemy adds RETURNING only where it is known.
LATER = re.compile(
    r"\b(iif|unixepoch|format|concat|concat_ws|string_agg|unhex|octet_length|substring|sqrt|pow|power|ln|"
    r"log|exp|floor|ceil|sign|mod)\(|->>|\b(MATERIALIZED|DROP COLUMN|sqlite_schema|"
    r"(RIGHT|FULL)( OUTER)? JOIN|DISTINCT FROM|RETURNING)\b|\) STRICT",
    re.IGNORECASE,
)


@pytest.fixture
def statements(monkeypatch):
    """All that reaches SQLite, which claims to be 3.30 and has its limit on values."""
    connect, seen = sqlite3.connect, []

    def traced(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(seen.append)
        connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
        return connection

    for module in (sqlite3, sqlite3.dbapi2):
        monkeypatch.setattr(module, "sqlite_version_info", (3, 30, 1))
        monkeypatch.setattr(module, "connect", traced)
    return seen


def test_nothing_later_than_3_30_is_used(statements, stocked, cli, tmp_path):
    invent(stocked, Study(targets="a", sources="b", **TINY))
    replacing = cli("data", "add", write_pack(tmp_path / "new.npz", seed=9), "--name", "b", "--replace")
    assert replacing.exit_code == 0 and rows(stocked, "SELECT 1 FROM results WHERE source LIKE 'b@%'")
    for command in ("results", "heatmap", "status", "gc", "doctor"):
        assert isinstance(cli(command).exception, SystemExit | None)
    assert any("CREATE VIEW" in sql for sql in statements)
    assert [found[0] for sql in statements if (found := LATER.search(sql))] == []


def test_over_999_jobs_are_queued_and_cancelled(statements, stocked):
    stocked.enqueue(Study(targets=["a", "b"], sources=["a", "b", "c"], **TINY | {"seeds": 80}))
    assert len(stocked.cancel()) > 999


def test_an_older_one_is_refused_with_the_way_out(cli, home, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 26, 0))
    assert "needs 3.30 or later" in refusal(cli("status")) and not home.exists()
