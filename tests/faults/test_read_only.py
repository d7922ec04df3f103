"""A workspace that can't be written. Root ignores permission bits, so no test relies on them."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from fsl_tui import Lab, Study
from fsl_tui.study.report import gains
from tests.helpers import TINY, TINY_FLAGS, refusal, rows
from tests.invented import invent

READING = [
    ["status"],
    ["results"],
    ["heatmap"],
    ["table"],
    ["sql", "SELECT * FROM gains"],
    ["data", "list"],
    ["data", "show", "a"],
    ["data", "show", "digits"],
    ["study", "list"],
    ["logs", "1"],
]
ON_A_MOUNT = """
import json, sys
from typer.testing import CliRunner
from fsl_tui.cli import app
results = (CliRunner().invoke(app, command) for command in json.loads(sys.argv[1]))
print(json.dumps([[result.exit_code, result.stdout] for result in results]))
"""


def stamps(folder):
    """A file that came and went shows in the time of its folder."""
    return {path: path.stat().st_mtime_ns for path in (folder, *folder.rglob("*"))}


@pytest.fixture
def protect(home, monkeypatch):
    """The system says that the workspace can't be written, and the test fails if it is."""
    access, before = os.access, {}

    def allowed(path, mode, **options):
        return not (mode & os.W_OK and str(path).startswith(str(home))) and access(path, mode, **options)

    def protect():
        for path in (home, *home.rglob("*")):
            os.utime(path, (0, 0))
        before.update(stamps(home))
        monkeypatch.setattr(os, "access", allowed)
        return lambda: stamps(home) == before

    return protect


def outputs(cli):
    return [[(result := cli(*command)).exit_code, result.stdout] for command in READING]


@pytest.mark.slow
def test_browsing_sql_and_reports_give_the_same_and_write_nothing(
    studied, cli, protect, tmp_path, monkeypatch
):
    monkeypatch.setattr(gains, "items", lambda _: ())  # a second for each figure
    expected = outputs(cli)
    shutil.rmtree(studied.files.dataset(studied.data.get("digits").info.content))
    studied.close()
    untouched = protect()
    assert outputs(cli) == expected and {code for code, _ in expected} == {0}
    for command in (["report", "--out", tmp_path / "report"], ["doctor"], ["parts"]):
        assert (result := cli(*command)).exit_code == 0, result.output
    assert untouched()


def test_a_change_is_refused_with_the_way_out(studied, cli, protect, examples):
    untouched = protect()
    for command in (
        ["enqueue", "--target", "a", "--source", "c", *TINY_FLAGS],
        ["data", "add", examples, "--name", "new"],
        ["data", "remove", "a"],
        ["doctor", "--repair"],
        *([name] for name in ("pause", "resume", "worker", "gc")),
    ):
        message = refusal(cli(*command))
        assert "is read-only" in message and "--workspace" in message
    assert untouched()


def test_a_model_is_fitted_without_the_cache(studied, cli, protect, examples, tmp_path):
    protect()
    assert cli("fit", examples, "--out", tmp_path / "m.model", "--no-dino").exit_code == 0


def test_a_workspace_of_the_first_release_is_read_without_being_migrated(home, protect, request):
    shutil.copytree(request.config.rootpath / "tests/released/0.1.0/workspace", home)
    shutil.copytree(home, home.with_name("writable"))
    untouched = protect()
    with Lab() as lab, Lab(home.with_name("writable")) as writable:
        assert rows(lab, "SELECT * FROM gains") == rows(writable, "SELECT * FROM gains") != []
    assert untouched()


def test_results_that_are_still_in_the_log_are_read(stocked, home, tmp_path, protect):
    """As in a snapshot that was taken while jobs ran."""
    invent(stocked, Study(targets="a", sources="b", **TINY))
    shutil.copytree(home, tmp_path / "snapshot", ignore=shutil.ignore_patterns("*-shm"))
    expected = rows(stocked, "SELECT * FROM results")
    stocked.close()
    shutil.rmtree(home)
    (tmp_path / "snapshot").rename(home)
    untouched = protect()
    with Lab() as lab:
        assert (home / "results.db-wal").stat().st_size and rows(lab, "SELECT * FROM results") == expected
    assert untouched()


@pytest.mark.slow
def test_on_a_read_only_mount(studied, cli, home):
    mount = 'mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" && exec "$@"'
    inside = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, str(home)]
    if not shutil.which("unshare") or subprocess.run([*inside, "true"], capture_output=True).returncode:
        pytest.skip("this user can't mount a folder read-only")
    commands = [command for command in READING if "digits" not in command and command != ["data", "list"]]
    expected = [[0, cli(*command).stdout] for command in commands]
    found = subprocess.check_output([*inside, sys.executable, "-c", ON_A_MOUNT, json.dumps(commands)])
    assert json.loads(found) == expected


@pytest.mark.slow
def test_on_a_full_disk_with_results_in_the_log(stocked, cli, home, tmp_path):
    """The disk is a small one of the test's own, and holds the temporary files too."""
    invent(stocked, Study(targets="a", sources="b", **TINY))
    shutil.copytree(home, tmp_path / "snapshot", ignore=shutil.ignore_patterns("*-shm"))
    fill = """mount -t tmpfs -o size=16m none "$0" && cp -r snapshot/. "$0" && cd "$0" &&
        { cat /dev/zero > filling; TMPDIR="$0" exec "$@"; }"""
    inside = ["unshare", "--map-root-user", "--mount", "sh", "-c", fill, str(home)]
    probe = shutil.which("unshare") and subprocess.run([*inside, "true"], capture_output=True, cwd=tmp_path)
    if not probe or probe.returncode:
        pytest.skip("this user can't mount a disk")
    commands = [["results"], ["heatmap"], ["sql", "SELECT * FROM gains"]]
    expected = [[0, cli(*command).stdout] for command in commands]
    script = ON_A_MOUNT.replace("result.stdout", "result.stderr if result.exit_code else result.stdout")
    asked = json.dumps([*commands, ["data", "remove", "a"]])
    *found, (code, message) = json.loads(
        subprocess.check_output([*inside, sys.executable, "-c", script, asked], cwd=tmp_path)
    )
    assert (tmp_path / "snapshot/results.db-wal").stat().st_size and found == expected
    assert code and "its disk is full" in message and "`fsl-tui gc`" in message
