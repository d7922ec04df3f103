"""A real Dask scheduler and workers on loopback, each in a process and a folder of its own."""

import os
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import count

import numpy as np
import psutil
import pytest
import torch

from fsl_tui import Lab, Study, recommend
from fsl_tui.core.errors import InputError, JobError
from fsl_tui.core.hashing import file_sha256
from fsl_tui.study.jobs.kinds import files_read, output, parse_job
from fsl_tui.study.jobs.worker import run_task
from tests.helpers import TINY, arrays, drain, refusal, rows, until
from tests.own_parts import NEAREST_MEAN, SMALL, write
from tests.study.jobs.test_processes import COMMAND, ENDLESS, EPISODES, is_gone, live, supervisors  # noqa: F401

distributed = pytest.importorskip("distributed")
from fsl_tui.study.jobs import (  # noqa: E402
    dask_executor,
    dask_worker,
)

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Cluster:
    def __init__(self, folder):
        self._folder, self._numbers, self.processes = folder, count(), []
        folder.mkdir()
        file = folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port", 0, "--scheduler-file", file)
        with distributed.Client(scheduler_file=str(file), set_as_default=False, timeout=120) as client:
            self.address = client.scheduler.address

    def _start(self, *arguments):
        command = [sys.executable, "-m", "dask", *map(str, arguments), *LOOPBACK]
        self.processes.append(psutil.Popen(command, cwd=self._folder, stderr=subprocess.DEVNULL))
        return self.processes[-1]

    def add_worker(self, *options):
        folder = self._folder / f"worker{next(self._numbers)}"
        worker = self._start(
            "worker", self.address, "--nthreads", 1, "--no-nanny", "--local-directory", folder, *options
        )
        worker.folder = folder
        return worker

    def wait_for(self, workers):
        with dask_executor.connect(self.address) as client:
            client.wait_for_workers(workers, timeout=120)


@pytest.fixture
def dask(tmp_path):
    started = Cluster(tmp_path / "cluster")
    yield started
    for process in started.processes:
        if process.poll() is None:
            process.kill()
            process.wait()


@pytest.fixture
def work(stocked, dask):
    """Starts `Lab.work` on the cluster in a thread, and gives its future with what it announces."""
    said = []
    with ThreadPoolExecutor() as pool:
        yield lambda: (pool.submit(stocked.work, announce=said.append, dask=dask.address), said)
        stocked.cancel()


@pytest.mark.slow
def test_two_workers_of_which_one_is_killed_midway_give_the_rows_of_a_local_run(
    stocked, dask, work, tmp_path, monkeypatch, project
):
    monkeypatch.setattr(dask_executor, "SAVE_EVERY_SECONDS", 0)
    monkeypatch.setattr(dask_executor, "CHUNK_BYTES", 50_000)
    long = Study(targets="a", sources="b", **TINY | {"pretrain_episodes": 600})
    studies = [long, Study(targets=["a", "c"], sources="b", strategies="uckm", ida=True, **TINY)]
    write("layers/small.py", SMALL)
    write("mine.py", "from layers.small import Net\n", NEAREST_MEAN)
    studies += [Study(targets="a", sources="b", backbones="mine.py:Net", heads="mine.py:score", **TINY)]
    workers = [dask.add_worker(), dask.add_worker()]
    dask.wait_for(2)
    stocked.enqueue(*studies)
    working, _ = work()
    key = stocked.queue.job(3).key
    until(stocked.files.progress(key).exists)
    (victim,) = (worker for worker in workers if list(worker.folder.rglob(f"progress/{key}.pt")))
    (child,) = victim.children()
    victim.kill()
    until(lambda: is_gone(child))
    assert working.result(timeout=300)
    assert "resuming from saved progress" in stocked.log(3) and stocked.queue.job(3).attempt == 2

    with Lab(tmp_path / "local") as local:
        for name in "abc":
            local.data.add(tmp_path / f"{name}.npz", name)
        local.enqueue(*studies)
        drain(local)
        assert len(rows(local, EPISODES)) > 50 and rows(stocked, EPISODES) == rows(local, EPISODES)
        assert stocked.files.checkpoint(key).read_bytes() == local.files.checkpoint(key).read_bytes()
    assert rows(stocked, "SELECT count(*) FROM results WHERE arch LIKE 'proto/score-%@Net-%'") == [(3,)]
    assert not any("adapting again" in stocked.log(job.id) for job in stocked.status().jobs)
    (survivor,) = set(workers) - {victim}
    images = stocked.files.dataset(stocked.data.get("b").info.content) / "images.npy"
    assert len(list(survivor.folder.rglob(file_sha256(images)))) == 1
    assert not list(dask._folder.rglob("results.db"))


@pytest.mark.slow
def test_a_race_runs_its_later_rounds_on_the_cluster(stocked, dask, work):
    dask.add_worker()
    stocked.enqueue(Study(targets="a", sources=["b", "c"], until="best", margin=100, **TINY))
    working, said = work()
    assert working.result(timeout=300) and any("1 of 1 target decided" in line for line in said)
    assert any(line.startswith("  a: ") for line in said)
    ((seeds,),) = rows(stocked, "SELECT count(*) FROM results WHERE source = 'b'")
    assert seeds >= 3 > TINY["seeds"]


@pytest.mark.slow
def test_cancel_stops_a_remote_job_and_so_does_the_supervisors_death(stocked, dask, monkeypatch):
    worker = dask.add_worker()
    stocked.enqueue(ENDLESS)
    impatient = (
        "from fsl_tui.study.jobs import dask_executor as c; c.PATIENCE_SECONDS = 5; from fsl_tui import Lab; "
    )
    command = [sys.executable, "-c", f"{impatient}Lab().work(stay=True, dask={dask.address!r})"]
    supervisor = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    try:
        until(lambda: stocked.queue.job(3).progress > 0)
        (first,) = worker.children()
        stocked.cancel([3])
        until(lambda: is_gone(first))
        stocked.retry([3])
        until(lambda: len(re.findall(r", (bfloat16|float32)$", stocked.log(3), re.MULTILINE)) == 2)
        (second,) = worker.children()
    finally:
        supervisor.kill()
        supervisor.wait()
    until(lambda: is_gone(second))


@pytest.mark.slow
def test_the_command_takes_over_from_the_background_and_reports_a_lost_scheduler(live, dask):  # noqa: F811
    dask.add_worker()
    live.enqueue(ENDLESS)
    until(lambda: live.queue.job(3).progress > 0)
    command = subprocess.Popen(
        [*COMMAND, "worker", "--dask", dask.address], stderr=subprocess.PIPE, text=True
    )
    until(lambda: "on the Dask worker" in live.log(3) and not supervisors(live))
    dask.scheduler.kill()
    said = command.communicate(timeout=180)[1]
    assert command.returncode == 1 and "scheduler is gone" in said and "Traceback" not in said
    assert live.queue.job(3).state == "queued"


@pytest.mark.slow
def test_auto_takes_a_workers_gpu_resource_and_never_falls_back_to_the_cpu(stocked, dask, work, monkeypatch):
    monkeypatch.setitem(os.environ, "CUDA_VISIBLE_DEVICES", "")
    dask.add_worker("--resources", "GPU=1"), dask.add_worker()
    dask.wait_for(2)
    stocked.enqueue(Study(targets="a", sources="b", **TINY | {"device": "auto"}))
    stocked.cancel([2, 3])
    assert work()[0].result(timeout=180)
    assert (stocked.queue.job(1).device, stocked.queue.job(1).state) == ("cuda:0", "failed")
    assert "PyTorch finds no cuda:0" in stocked.queue.job(1).error


@pytest.mark.slow
def test_a_worker_with_another_release_gets_no_job(stocked, dask, work, monkeypatch):
    dask.add_worker()
    dask.wait_for(1)
    monkeypatch.setattr(dask_worker, "ALGORITHM_VERSION", 0)
    stocked.enqueue(Study(targets="a", sources="b", **TINY))
    working, said = work()
    until(lambda: len(said) == 2)
    assert "is left out: it has fsl-tui" in said[0] and "no usable worker" in said[1]
    assert {job.attempt for job in stocked.status().jobs} == {0}
    dask.scheduler.kill()
    with pytest.raises(JobError, match="scheduler is gone"):
        working.result(timeout=180)


def test_an_address_without_a_scheduler_is_refused(stocked, cli, monkeypatch):
    monkeypatch.setattr(dask_executor, "CONNECT_SECONDS", 1)
    with closing(socket.create_server(("127.0.0.1", 0))) as silent:
        for address in ("", "ftp://127.0.0.1", f"127.0.0.1:{silent.getsockname()[1]}"):
            assert "Can't reach a Dask scheduler" in refusal(cli("worker", "--dask", address))
    assert "--workers is for this machine" in refusal(cli("worker", "--dask", "", "--workers", 2))


async def test_connecting_works_where_an_event_loop_runs_as_in_a_notebook(lab):
    with pytest.raises(InputError, match="Can't reach a Dask scheduler"):
        lab.work(dask="ftp://127.0.0.1")


@pytest.mark.slow
def test_every_kind_of_job_runs_on_the_files_that_are_sent_for_it(stocked, tmp_path, monkeypatch):
    kinds = set()

    def apart(task, emit):
        spec, root = parse_job(task.spec), tmp_path / "apart" / parse_job(task.spec).key
        for path in files_read(spec, stocked.files):
            copy = root / path.relative_to(stocked.files.root)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.hardlink_to(path)
        run_task(replace(task, root=str(root)), emit)
        if made := output(spec, stocked.files):
            made.parent.mkdir(exist_ok=True)
            made.hardlink_to(root / made.relative_to(stocked.files.root))
        kinds.add(spec.kind)

    stocked.enqueue(Study(targets="a", sources="b+c", strategies="uckm", ida=True, **TINY))
    monkeypatch.setattr(Lab, "wait", lambda lab, ids: drain(lab, apart) or lab.status(ids))
    recommend(stocked, "a", method="brightness", dino=False)
    drain(stocked, apart)
    assert {job.state for job in stocked.status().jobs} == {"done"}
    assert kinds == {"cluster", "pretrain", "evaluate", "adapt", "profile", "describe"}


@pytest.mark.slow
def test_a_published_network_gets_its_weights_and_the_second_view(stocked, dask, work, project):
    write("flat.py", "from torch import nn\n\ndef Net():\n    return nn.Conv2d(3, 2, 8, 8)\n")
    torch.save(torch.nn.Conv2d(3, 2, 8, 8).state_dict(), "weights.pt")
    pack = arrays()
    np.savez("big.npz", images=pack["images"].repeat(3, 1), labels=pack["labels"])
    stocked.data.add("big.npz", "big")
    dask.add_worker()
    stocked.enqueue(Study(targets="big", published="flat.py:Net=weights.pt", **TINY))
    assert work()[0].result(timeout=300)
    assert rows(stocked, "SELECT regime, image_view FROM results") == [("published", "larger")]
