"""Time the dashboard in a pseudo-terminal, on a store of over 10 million invented episode rows.

python benchmarks/dashboard.py [FOLDER]    (a FOLDER keeps the store, of about 400 MB, for the next run)
"""

import argparse
import os
import select
import subprocess
import sys
import tempfile
import termios
import time
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from statistics import median

import numpy as np
import psutil

from fsl_tui import Lab, Study
from fsl_tui.core.specs.jobs import AdaptSpec, EvaluateSpec
from fsl_tui.core.specs.outcomes import Environment, Outcome, Scores
from fsl_tui.storage.db import queue, recording
from fsl_tui.storage.db.database import Database
from fsl_tui.storage.db.reading import Grid
from fsl_tui.storage.db.tables import PENDING, State
from fsl_tui.study.display.heatmap_cells import cell_text, colour_scale
from fsl_tui.study.jobs.kinds import parse_job
from fsl_tui.tui.study.heatmap_filters import FILTERS, next_grid

# Eight heatmaps of 8 x 8 cells and 5 seeds: 2,720 runs of 4,000 episodes, and their No-PT baselines.
NAMES = [f"dataset{number}" for number in range(8)]
STUDY = Study(
    targets=NAMES,
    sources=NAMES,
    archs=["matching", "proto"],
    shots=[1, 5],
    strategies=["supervised", "uiaug"],
    preset="paper",
)
# Each press leads to a heatmap that hasn't been shown yet. Those one key away are read ahead while the user
# looks, so the first press, of two keys at once, is the one that has to wait for the store.
PRESSES = ("sa", "k", "s", "a", "s")
ROWS, COLUMNS, STARTS, IDLE_SECONDS = 40, 140, 3, 5
# An installer compiles the package's bytecode. In a checkout the first start does, and so it isn't timed.
ENVIRONMENT = {"TERM": "xterm-256color", "COLORTERM": "truecolor", "PYTHONDONTWRITEBYTECODE": ""}


def fill(lab: Lab) -> None:
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        for name in NAMES:
            images = random.integers(0, 256, (800, 8, 8), np.uint8)
            np.savez(pack := Path(scratch, "pack.npz"), images=images, labels=np.arange(800) % 40)
            lab.data.add(pack, name)
    lab.pause()  # no worker may start on these jobs
    lab.enqueue(STUDY)
    machine = Environment(device="cpu", hardware="none", precision="float32", threads=1, versions={})
    database = Database(lab.files.database)
    with database.write() as session:
        for job in queue.in_state(session, PENDING):
            outcome, spec = Outcome(environment=machine, seconds=1), parse_job(job.spec)
            if isinstance(spec, EvaluateSpec | AdaptSpec):
                right = random.binomial(75, random.uniform(0.3, 0.9), (1, spec.episodes.count))
                outcome.scores = Scores(stages=(right / 75).tolist(), worst={})
            recording.store_outcome(session, job.id, outcome)
            job.state = State.DONE
    database.close()
    lab.resume()


def diagonal(lab: Lab, grid: Grid) -> list[str]:
    """Once these are on the screen, so is every row of this heatmap."""
    heatmap = lab.reader.heatmap(grid)
    scale = colour_scale(heatmap)
    return [cell_text(heatmap, name, name, scale, 0).plain for name in NAMES]


@dataclass(frozen=True)
class Cost:
    seconds: float
    busy: float  # seconds of processor time, which a loaded machine changes less


class Terminal:
    """The installed command, running."""

    def __init__(self, workspace: Path) -> None:
        self._ours, theirs = os.openpty()
        termios.tcsetwinsize(theirs, (ROWS, COLUMNS))
        self._since, self._busy = time.perf_counter(), 0.0
        self._child = subprocess.Popen(
            [Path(sys.executable).with_name("fsl-tui"), "--workspace", workspace],
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            env=os.environ | ENVIRONMENT,
            start_new_session=True,
        )
        os.close(theirs)

    def press(self, key: str) -> None:
        self._lap()
        os.write(self._ours, key.encode())

    def shows(self, texts: Iterable[str]) -> Cost:
        """Since the start or the last key."""
        output, wanted = b"", [text.encode() for text in texts]
        while not all(text in output for text in wanted):
            if not select.select([self._ours], [], [], 60)[0]:
                sys.exit(f"The dashboard never showed {wanted}.")
            output += os.read(self._ours, 2**16)
        return self._lap()

    def rests(self, seconds: float) -> Cost:
        self._lap()
        while (left := self._since + seconds - time.perf_counter()) > 0:
            if select.select([self._ours], [], [], left)[0]:
                os.read(self._ours, 2**16)
        return self._lap()

    def close(self) -> None:
        self._child.kill()
        self._child.wait()
        os.close(self._ours)

    def _lap(self) -> Cost:
        now, times = time.perf_counter(), psutil.Process(self._child.pid).cpu_times()
        cost = Cost(now - self._since, times.user + times.system - self._busy)
        self._since, self._busy = now, times.user + times.system
        return cost


def measure(lab: Lab) -> None:
    grids, filters = lab.reader.grids(), {along.key: along for along in FILTERS}
    tour = grids[:1]
    for keys in PRESSES:
        tour.append(reduce(lambda grid, key: next_grid(grids, grid, filters[key], grid), keys, tour[-1]))
    first, *later = (diagonal(lab, grid) for grid in tour)
    paints, changes, jumps, idle = [], [], [], []
    with closing(Terminal(lab.files.root)) as terminal:
        terminal.shows(first)
    for _ in range(STARTS):
        with closing(Terminal(lab.files.root)) as terminal:
            paints.append(terminal.shows(first))
            terminal.rests(1)
            for keys, texts in zip(PRESSES, later, strict=True):
                terminal.rests(1)
                terminal.press(keys)
                (changes if len(keys) == 1 else jumps).append(terminal.shows(texts))
            terminal.rests(1)
            idle.append(terminal.rests(IDLE_SECONDS))
    print("                   median    worst  median CPU  target")
    for name, costs, target in (
        ("first paint, ms", paints, 1200),
        ("filter change, ms", changes, 80),
        ("two at once, ms", jumps, ""),
    ):
        waits, busy = [1000 * c.seconds for c in costs], median(1000 * c.busy for c in costs)
        print(f"{name:17} {median(waits):7.0f} {max(waits):8.0f} {busy:11.0f} {target:>7}")
    shares = [100 * cost.busy / cost.seconds for cost in idle]
    print(f"{'idle, % of a core':17} {median(shares):7.1f} {max(shares):8.1f} {'':11} {5:7}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    with tempfile.TemporaryDirectory() as scratch, Lab(parser.parse_args().folder or scratch) as lab:
        if not any(lab.queue.counts().values()):
            print("Filling the store, which takes a minute or two.", file=sys.stderr)
            fill(lab)
        elif set(lab.results().target) != set(NAMES):
            sys.exit(f"{lab.files.root} has other work in it. Name a new folder.")
        [[episodes, finished]] = lab.sql(
            "SELECT (SELECT count(*) FROM episodes), count(*) FROM scores"
        ).values
        print(f"{episodes:,} episode rows of {finished:,} runs, in a terminal of {COLUMNS} x {ROWS}")
        measure(lab)


if __name__ == "__main__":
    main()
