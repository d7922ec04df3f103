"""The real thing: a detached supervisor with worker processes."""

import asyncio
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

from fsl_tui import Lab, Study
from fsl_tui.study.jobs import worker_process as worker_process
from fsl_tui.tui.app import Dashboard
from tests.helpers import TINY, TINY_FLAGS, arrays, drain, rows, until, write_folders
from tests.own_parts import NEAREST_MEAN, SMALL, errors, write

COMMAND = [sys.executable, "-P", "-m", "fsl_tui"]
EPISODES = "SELECT * FROM episode_results ORDER BY 1, 2"
ENDLESS = Study(targets="a", sources="b", **TINY | {"pretrain_episodes": 10**6})


def supervisors(lab):
    found = psutil.process_iter(["cmdline"])
    return [
        p
        for p in found
        if (p.info["cmdline"] or [])[-2:] == ["fsl_tui.study.background", str(lab.files.root)]
    ]


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.fixture
def live(stocked, monkeypatch):
    monkeypatch.setenv("FSL_TUI_WORKERS", "1")
    yield stocked
    stocked.cancel()
    until(lambda: not supervisors(stocked))


def run(*arguments, **options):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, check=True, **options)


@pytest.mark.slow
def test_work_outlives_the_command_and_equals_that_of_another_process_and_workspace(
    live, tmp_path, monkeypatch
):
    (tmp_path / "core.py").write_text("raise SystemExit('a module of the user')")
    run("enqueue", "--target", "a", "--source", "b", "--ida", *TINY_FLAGS, cwd=tmp_path)
    assert live.status().pending
    until(lambda: not live.status().pending)

    monkeypatch.setenv("FSL_TUI_WORKERS", "0")
    with Lab(tmp_path / "other") as other:
        for name in "ba":
            other.data.add(tmp_path / f"{name}.npz", name)
        other.enqueue(Study(targets="a", sources="b", ida=True, **TINY))
        drain(other)
        assert len(rows(live, EPISODES)) == 2 * 12 + 2 * 3
        assert rows(live, EPISODES) == rows(other, EPISODES)


@pytest.mark.slow
def test_cancel_ends_the_running_process_and_the_rest_of_the_queue_goes_on(live):
    live.enqueue(ENDLESS)
    rest = live.enqueue(Study(targets="a", sources="c", **TINY))
    until(lambda: live.queue.job(3).progress > 0)
    (worker,) = supervisors(live)[0].children()

    with closing(sqlite3.connect(live.files.database, timeout=0)) as plain:
        assert plain.execute("SELECT state FROM job_status WHERE job_id = 3").fetchall() == [("running",)]
    if shutil.which("sqlite3"):
        query = "SELECT count(*) FROM gains UNION ALL SELECT count(DISTINCT run_id) FROM episode_results"
        assert subprocess.check_output(["sqlite3", live.files.database, query], text=True).split() == [
            "0",
            "4",
        ]

    assert [job.id for job in live.cancel([3])] == [3, 4]
    until(lambda: is_gone(worker))
    assert {job.state for job in live.wait(rest.job_ids).jobs} == {"done"}
    assert live.queue.job(3).state == "cancelled"


@pytest.mark.slow
def test_a_killed_worker_or_supervisor_is_replaced_and_leaves_no_orphan(live):
    live.enqueue(ENDLESS)
    until(lambda: live.queue.job(3).progress > 0)
    (supervisor,) = supervisors(live)
    supervisor.children()[0].kill()
    until(lambda: live.queue.job(3).attempt == 2)
    assert "signal 9" in live.log(3)

    (worker,) = supervisor.children()
    supervisor.kill()
    until(lambda: is_gone(worker))
    run("status")
    until(lambda: live.queue.job(3).attempt == 3)


@pytest.mark.slow
def test_ctrl_c_while_waiting_leaves_the_work_running_and_says_so(live):
    live.enqueue(ENDLESS)
    waiting = subprocess.Popen(
        [*COMMAND, "status", "--wait"],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background test run ignores it
    )
    until(lambda: live.queue.job(3).progress > 0)
    waiting.send_signal(signal.SIGINT)
    assert "continues in the background" in waiting.communicate()[1]
    assert (waiting.returncode, live.queue.job(3).state) == (130, "running")


def at_once(commands):
    processes = [
        subprocess.Popen([*COMMAND, *words], stderr=subprocess.PIPE, text=True) for words in commands
    ]
    errors = [process.communicate()[1] for process in processes]
    assert [process.returncode for process in processes] == [0] * len(commands), errors


@pytest.mark.slow
def test_simultaneous_commands_make_one_workspace_and_no_job_twice(home):
    at_once([["enqueue", "--target", "glyphs", "--source", "oMNIST"]] * 4)
    with Lab() as lab:
        assert len(lab.status().jobs) == 3 * 4


@pytest.mark.slow
async def test_ten_enqueues_a_dashboard_and_a_long_read_get_along(live):
    commands = [["enqueue", "--target", "a", "--source", "abc"[n % 3], *TINY_FLAGS] for n in range(10)]
    with closing(sqlite3.connect(live.files.database, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        assert reader.execute("SELECT count(*) FROM job_status").fetchall() == [(0,)]
        async with Dashboard(live).run_test() as pilot:
            await asyncio.to_thread(at_once, commands)
            await asyncio.to_thread(live.wait)
            assert [n.message for n in pilot.app._notifications if n.severity == "error"] == []
        assert reader.execute("SELECT count(*) FROM job_status").fetchall() == [(0,)]
    assert [(job.state, job.attempt) for job in live.status().jobs] == [("done", 1)] * 8


@pytest.mark.slow
def test_a_study_that_is_killed_again_and_again_ends_with_the_rows_of_an_undisturbed_one():
    script = Path(__file__).parents[3] / "benchmarks/survival.py"
    ended = subprocess.run(
        [sys.executable, script, "--small", "--kills", "6"], capture_output=True, text=True
    )
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert int(ended.stdout.split()[0]) >= 4 and "\n0 attempts" not in ended.stdout


@pytest.mark.slow
def test_the_worker_command_runs_the_queue_in_the_foreground(stocked):
    stocked.enqueue(Study(targets="a", sources="b", **TINY))
    assert "job 4 done" in run("worker", "--workers", "1").stderr
    assert len(stocked.gains()) == 1


def test_workers_that_cant_start_fail_the_jobs_with_the_cause(stocked, monkeypatch):
    monkeypatch.setattr(worker_process, "WORKER_COMMAND", [sys.executable, "-c", "import no_such_torch"])
    stocked.enqueue(Study(targets="a", sources="b", **TINY))
    assert stocked.work(workers=1, announce=lambda _: None)
    assert {job.state for job in stocked.status().jobs} == {"failed"}
    assert "No module named 'no_such_torch'" in stocked.queue.job(1).error


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        ["--help"],
        ["status"],
        ["parts"],
        ["enqueue", "--target", "a", "--source", "b", "--backbone", "conv4", "--backbone", "mine.py:Net"],
    ],
)
def test_commands_import_nothing_heavy(stocked, project, arguments):
    write("mine.py", SMALL)
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "typer" in imported
    assert not imported & {"torch", "pandas", "sklearn", "scipy", "textual", "alembic", "matplotlib"}


@pytest.mark.slow
def test_a_worker_imports_no_database_and_its_supervisor_no_torch(stocked):
    def imported_by(script):
        command = [sys.executable, "-P", "-c", f"import sys; {script}; print(*sys.modules)"]
        return set(subprocess.check_output(command, text=True).splitlines()[-1].split())

    stocked.enqueue(Study(targets="a", sources="b", **TINY))
    assert "sqlalchemy" not in imported_by("import fsl_tui.study.jobs.worker")
    assert "torch" not in imported_by("from fsl_tui import Lab; Lab().work(workers=1)")
    assert len(stocked.gains()) == 1


@pytest.mark.slow
def test_predict_imports_no_database_and_no_other_command(project, cli):
    write_folders(project / "examples", arrays(classes=2), 2)
    assert cli("fit", "examples", "--no-dino", "--out", "mine.model").exit_code == 0
    script = (
        "import sys; from fsl_tui.cli import app; "
        "app(['predict', 'mine.model', 'examples'], standalone_mode=False); print(*sys.modules)"
    )
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    imported = set(printed.splitlines()[-1].split())
    assert "torch" in imported
    assert not imported & {
        "sqlalchemy",
        "pandas",
        "sklearn",
        "scipy",
        "torchvision",
        "fsl_tui.cli.study.enqueue",
    }


@pytest.mark.slow
def test_a_dry_run_of_a_long_study_times_the_machine_once_workers_may_start(stocked, cli, monkeypatch):
    study = Study(targets="a", sources="b", pretrain_episodes=20_000, device="cpu")
    guess = stocked.plan(study, trial=True)
    monkeypatch.setenv("FSL_TUI_WORKERS", "1")
    words = "enqueue --target a --source b --pretrain-episodes 20000 --device cpu --dry-run"
    assert not guess.timed and "from a short trial of this machine" in cli(*words.split()).stderr
    monkeypatch.setattr("fsl_tui.study.planning.estimate.slowness", lambda *_: 3.0)
    tripled = stocked.plan(study, trial=True)
    assert [job.seconds for job in tripled.jobs] == [3 * job.seconds for job in guess.jobs]
    assert (
        not stocked.plan(study).timed
        and not stocked.plan(Study(targets="a", sources="b", **TINY), trial=True).timed
    )
    monkeypatch.setattr("fsl_tui.study.planning.estimate.slowness", lambda *_: None)
    assert "a rough guess" in cli(*words.split()).stderr and not stocked.status().jobs


def test_output_in_a_narrow_encoding_is_escaped(stocked, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert "40 \\xd7 40" in run("data", "show", "a").stdout


@pytest.mark.slow
def test_a_part_survives_a_killed_worker_and_ends_as_an_undisturbed_one(live, project, tmp_path, monkeypatch):
    slow = "import time\nNet.forward = lambda *both, plain=Net.forward: time.sleep(0.02) or plain(*both)"
    write("mine.py", SMALL, NEAREST_MEAN, slow)
    study = Study(
        targets="a",
        sources="b",
        backbones="mine.py:Net",
        heads="mine.py:score",
        **TINY | {"pretrain_episodes": 240},
    )
    (job,) = (job for job in live.status(live.enqueue(study).job_ids).jobs if job.kind == "pretrain")
    until(live.files.progress(job.key).exists)
    supervisors(live)[0].children()[0].kill()
    assert {job.state for job in live.wait().jobs} == {"done"}
    assert "resuming from saved progress" in live.log(job.id)

    monkeypatch.setenv("FSL_TUI_WORKERS", "0")
    with Lab(tmp_path / "other") as other:
        for name in "ab":
            other.data.add(tmp_path / f"{name}.npz", name)
        other.enqueue(study)
        drain(other)
        assert other.files.checkpoint(job.key).read_bytes() == live.files.checkpoint(job.key).read_bytes()
        assert rows(other, EPISODES) == rows(live, EPISODES) != []


@pytest.mark.slow
def test_a_part_that_hangs_or_crashes_fails_its_own_job_and_names_its_line(stocked, project, monkeypatch):
    monkeypatch.setattr("fsl_tui.storage.db.queue.MAX_DEATHS", 1)
    step = "class Tune:\n    time_limit = 1\n    def __init__(self, *_): pass\n    def step(self):\n        "
    write("hangs.py", step + "while True: pass")
    write("crashes.py", step + "import os; os.abort()")
    recipes = ["hangs.py:Tune", "crashes.py:Tune", "paper"]
    stocked.enqueue(Study(targets="a", sources="b", ida=True, ida_recipes=recipes, **TINY))
    assert stocked.work(workers=1, announce=lambda _: None)
    hung, crashed = errors(stocked.status().jobs)
    assert "(hangs.py, line 7) was still running after 1 s" in hung
    assert "It was in crashes.py, line 7." in crashed
    assert len(stocked.gains()) == 2


@pytest.mark.slow
def test_a_script_works_beside_the_users_own_core_and_storage(project):
    write("core/layers.py", "WIDTH = 4")
    write("core/__init__.py")
    write("storage.py", "MINE = True")
    script = """
        import core.layers, storage
        from fsl_tui import FewShotClassifier, Lab, Study, recommend
        with Lab() as lab:
            plan = lab.plan(Study(targets="digits", sources="glyphs", seeds=1))
        print(storage.MINE, core.layers.WIDTH, plan.count("new"))
    """
    ended = subprocess.run([sys.executable, write("script.py", script)], capture_output=True, text=True)
    assert ended.stdout.split() == ["True", "4", "4"], ended.stderr
