import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from fsl_tui import Lab
from fsl_tui.core.errors import InputError
from fsl_tui.storage.db import migrations
from fsl_tui.storage.db.database import Database
from fsl_tui.storage.db.tables import Job
from tests.helpers import dump, refusal, rows

RUN = "run_id setting_id target source regime strategy arch n_way k_shot seed ida"
VIEWS = {
    "results": f"{RUN} n_episodes accuracy ci95",
    "episode_results": "run_id episode accuracy",
    "gains": f"{RUN} n_paired delta_acc delta_acc_ci95 delta_acc_untrained",
    "job_status": "job_id kind state error",
}


def test_the_migrations_build_exactly_the_tables_of_the_models(tmp_path):
    with closing(Database(tmp_path / "100% ?#.db")) as database, database.read() as session:
        assert compare_metadata(MigrationContext.configure(session.connection()), Job.metadata) == []


def test_released_revisions_keep_their_ids():
    assert migrations.REVISIONS[:8] == tuple(f"000{number}" for number in range(1, 9))


@pytest.mark.parametrize("view", VIEWS)
def test_a_public_view_opens_with_its_promised_columns(lab, view):
    promised = VIEWS[view].split()
    assert list(lab.sql(f"SELECT * FROM {view}").columns[: len(promised)]) == promised


def test_a_database_from_a_newer_version_is_refused_and_left_alone(lab, cli):
    lab.close()
    with closing(sqlite3.connect(lab.files.database)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '0999'")
    before = lab.files.database.read_bytes()
    assert "newer fsl-tui" in refusal(cli("enqueue", "--target", "digits", "--all-sources"))
    assert lab.files.database.read_bytes() == before


def test_a_file_that_isnt_our_database_is_refused_and_left_alone(home, cli):
    home.mkdir()
    path = home / "results.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE theirs (x)")
    for content, cause in ((path.read_bytes(), "another program's"), (b"notes " * 100, "not a database")):
        path.write_bytes(content)
        assert cause in refusal(cli("status"))
        assert path.read_bytes() == content


@pytest.mark.parametrize("inside", ["", "below"])
def test_a_workspace_that_cant_be_written_is_refused(tmp_path, cli, inside):
    (tmp_path / "file").touch()
    assert "Can't write to the workspace" in refusal(cli("--workspace", tmp_path / "file" / inside, "status"))


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM jobs",
        "UPDATE results SET accuracy = 1",
        "DROP VIEW gains",
        "CREATE TEMP TABLE t (x)",
        "WITH x AS (SELECT 1) INSERT INTO needs SELECT 1, 1 FROM x",
        "PRAGMA journal_mode = DELETE",
        "ATTACH '{}' AS other",
        "VACUUM INTO '{}'",
    ],
)
def test_the_console_writes_nothing(lab, tmp_path, sql):
    before = dump(lab)
    with pytest.raises(InputError, match="read-only"):
        lab.sql(sql.format(tmp_path / "other.db"))
    assert dump(lab) == before and not (tmp_path / "other.db").exists()


def test_the_console_reads_with_json_and_recursion_and_can_be_cancelled(lab):
    assert rows(lab, "SELECT sum(value) FROM json_each('[1, 2]')") == [(3,)]
    assert len(rows(lab, "PRAGMA table_info(episode_results)")) == 3
    endless = "WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM n) SELECT max(x) FROM n"
    with pytest.raises(InputError, match="cancelled"), lab.reader.query(endless, cancelled=lambda: True):
        pass


def test_threads_can_make_different_workspaces_at_once(tmp_path):
    def make(number):
        with Lab(tmp_path / str(number)) as lab:
            return len(lab.results())

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(make, range(4))) == [0] * 4
