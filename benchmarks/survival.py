"""Kill the processes of one study again and again, and compare its results with an undisturbed run's.

    python benchmarks/survival.py [--kills 50] [--seed 0] [--small]

The seed decides whom each kill hits, and at what share of the study's work. After a kill nothing is mended:
the same `enqueue --wait` is typed again if it was among the victims. It exits with 1 if anything differs.
"""

import argparse
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import psutil

STUDY = "--target glyphs --source shapes --source textures --strategy supervised --strategy uckm --ida"
BUDGETS = {
    "full": "--strategy contrastive --pretrain-episodes 600 --adapt-episodes 6",
    "small": "--way 3 --shot 2 --pretrain-episodes 120 --adapt-episodes 2 --adapt-steps 45",
}
VICTIMS = ("a worker", "a worker", "the supervisor", "the client", "all of them")
LAST_KILL = 0.8  # the share of the work by which all kills are due
ORPHAN_SECONDS = 30
TABLES = {
    "episode rows": "SELECT * FROM episode_results ORDER BY 1, 2",
    "stage rows": "SELECT * FROM stage_episodes ORDER BY 1, 2, 3",
    "curve points": "SELECT * FROM curve_points ORDER BY 1, 2",
    "gains": "SELECT * FROM gains ORDER BY run_id",
    "jobs": "SELECT job_id, kind, state, error FROM job_status ORDER BY 1",
}


class Run:
    def __init__(self, workspace: Path, budget: str) -> None:
        self.workspace = workspace
        command = f"-P -m fsl_tui enqueue {STUDY} {budget} --seeds 1 --device cpu --wait --workspace"
        self._command = [sys.executable, *command.split(), str(workspace)]
        self._start()

    def _start(self) -> None:
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.client = psutil.Popen(self._command, env=os.environ | {"FSL_TUI_WORKERS": "2"}, **quiet)

    def query(self, sql: str) -> list[tuple]:
        with closing(
            sqlite3.connect(f"{(self.workspace / 'results.db').as_uri()}?mode=rw", uri=True)
        ) as store:
            return store.execute(sql).fetchall()

    def progress(self) -> float:
        with suppress(sqlite3.OperationalError):  # there is no store yet
            return self.query("SELECT sum(work * progress) / sum(work) FROM jobs")[0][0] or 0.0
        return 0.0

    def supervisors(self) -> list[psutil.Process]:
        ending = ["fsl_tui.study.background", str(self.workspace)]
        return [p for p in psutil.process_iter(["cmdline"]) if (p.info["cmdline"] or [])[-2:] == ending]

    def kill(self, victim: str, choice: float) -> bool:
        """False if the victim isn't there just now."""
        supervisors, workers = self.supervisors(), []
        with suppress(psutil.NoSuchProcess):
            workers = [worker for supervisor in supervisors for worker in supervisor.children()]
        targets = {
            "a worker": workers[int(choice * len(workers)) :][:1],
            "the supervisor": supervisors,
            "the client": [self.client],
            "all of them": [self.client, *supervisors, *workers],
        }[victim]
        for target in targets:
            with suppress(psutil.NoSuchProcess):
                target.kill()
        if victim == "the supervisor":
            deadline = time.monotonic() + ORPHAN_SECONDS
            while any(map(_is_alive, workers)):
                assert time.monotonic() < deadline, "a worker outlived its supervisor"
                time.sleep(0.05)
        if self.client in targets:
            self.client.wait()
            self._start()
        return bool(targets)

    def finish(self) -> dict[str, list]:
        assert self.client.wait() == 0, self.query(TABLES["jobs"])
        while self.supervisors():
            time.sleep(0.05)
        assert self.query("PRAGMA integrity_check") == [("ok",)]
        files = sorted(self.workspace.glob("[ca]*/*.safetensors"))
        return {name: self.query(sql) for name, sql in TABLES.items()} | {
            "checkpoints and clusterings": [(file.name, file.read_bytes()) for file in files]
        }


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def disturb(run: Run, kills: int, chance: random.Random) -> Counter[str]:
    """A tenth of the kills come as the workspace is made, and some right after another, during start-up."""
    done: Counter[str] = Counter()
    due = 0.0
    for number in range(kills):
        early = number <= kills // 10
        victim = chance.choice(VICTIMS[-2:] if early else VICTIMS)
        pause, choice = chance.uniform(0, 1.5 if early else 0.5), chance.random()
        if not early and chance.random() < 0.8:
            due = LAST_KILL * (number + chance.random()) / kills
        while run.progress() < due and run.client.poll() is None:
            time.sleep(0.05)
        time.sleep(pause)
        while run.client.poll() is None and run.progress() < 1:
            if run.kill(victim, choice):
                done[victim] += 1
                break
            time.sleep(0.05)
    return done


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--small", action="store_true", help="a study of seconds, not minutes")
    options = parser.parse_args()
    budget = BUDGETS["small" if options.small else "full"]
    with tempfile.TemporaryDirectory() as scratch:
        expected = Run(Path(scratch, "calm"), budget).finish()
        run = Run(Path(scratch, "disturbed"), budget)
        kills = disturb(run, options.kills, random.Random(options.seed))
        found = run.finish()
        logs = "".join(log.read_text(encoding="utf-8") for log in run.workspace.glob("logs/*.log"))
        ((again,),) = run.query("SELECT sum(attempt - 1) FROM jobs")
    print(f"{kills.total()} kills: {', '.join(f'{victim} {n}' for victim, n in kills.most_common())}")
    print(f"{again} attempts were repeated, {logs.count('resuming from')} of them from saved progress")
    for name, rows in expected.items():
        print(f"{len(rows):,} {name}: {'equal' if rows == found[name] else 'DIFFERENT'}")
    sys.exit(found != expected)


if __name__ == "__main__":
    main()
