"""The queue on systems and GPUs that are stood in for."""

import asyncio
import json
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest
import torch

from fsl_tui import Study
from fsl_tui.core import processes
from fsl_tui.study.jobs import dask_worker, notices, worker_process
from fsl_tui.study.jobs.executor import LocalExecutor, Vacancy
from fsl_tui.study.jobs.supervisor import Launcher
from fsl_tui.study.jobs.worker_process import Assignment, Ready
from tests import stand_ins
from tests.helpers import TINY, TINY_FLAGS, InlineExecutor, drain, until

STUDY = Study(targets="a", sources="b", **TINY)
AUTO = STUDY.model_copy(update={"device": "auto"})
TOO_OLD = "The NVIDIA driver is too old."

# A worker without torch, on a machine with two GPUs. It answers a task with what it can see.
TWO_GPUS = """
import json, os
from fsl_tui.core.processes import ParentLink
from fsl_tui.study.jobs.worker_process import Logged, Ready
parent = ParentLink()
parent.send(Ready(["cuda:0", "cuda:1", "cpu"]))
for task in parent:
    parent.send(Logged(json.dumps([os.environ["CUDA_VISIBLE_DEVICES"], task.confined])))
"""
# On Windows numpy's import would wait for ever. Here it ends the worker.
LISTENER_HANGS_IMPORTS = """
import os, runpy, sys, threading
def audit(event, arguments):
    if event == "import" and arguments[0] in ("numpy", "torch") and threading.active_count() > 1:
        os._exit(3)
sys.addaudithook(audit)
runpy.run_module("fsl_tui.study.jobs.worker", run_name="__main__")
"""


def states(lab):
    return " ".join(job.state for job in lab.status().jobs)


def test_each_worker_sees_its_own_gpu_alone_and_those_on_the_cpu_none(monkeypatch):
    monkeypatch.setattr(worker_process, "WORKER_COMMAND", [sys.executable, "-c", TWO_GPUS])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,GPU-8932f937")
    monkeypatch.delenv("HIP_VISIBLE_DEVICES", raising=False)
    seen = {}
    with closing(LocalExecutor(cpu_workers=2)) as executor:
        until(lambda: executor.events(0) or len(executor.vacancies()) == 4)
        for claim in enumerate(sorted(vacancy.device for vacancy in executor.vacancies())):
            executor.start(claim, Assignment(spec="", device=claim[1], root=""))
        until(
            lambda: seen.update({c: json.loads(e.message) for c, e in executor.events(0)}) or len(seen) == 4
        )
    assert [seen[claim] for claim in sorted(seen)] == [
        [own, True] for own in ("-1", "-1", "5", "GPU-8932f937")
    ]


def test_the_worker_loads_numpy_and_torch_before_a_thread_reads_its_input(monkeypatch):
    monkeypatch.setattr(
        worker_process, "WORKER_COMMAND", [sys.executable, "-P", "-c", LISTENER_HANGS_IMPORTS]
    )
    assert "cpu" in worker_process.survey().devices


def test_on_windows_processes_start_with_its_flags(stocked, monkeypatch):
    started = []

    def popen(*_, **options):
        started.append(options)
        raise InterruptedError

    monkeypatch.setattr(processes, "sys", SimpleNamespace(platform="win32", executable=sys.executable))
    monkeypatch.setattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0x200, raising=False)
    monkeypatch.setattr(subprocess, "CREATE_NO_WINDOW", 0x8000000, raising=False)
    monkeypatch.setattr(subprocess, "Popen", popen)
    for start in (worker_process.survey, Launcher(stocked.files, None)._spawn):
        with pytest.raises(InterruptedError):
            start()
    assert [(own["creationflags"], "start_new_session" in own) for own in started] == [(0x8000200, False)] * 2


def test_work_that_falls_to_the_cpu_says_why_once_while_waiting_and_afterwards(
    stocked, cli, inline, monkeypatch
):
    monkeypatch.setattr(InlineExecutor, "vacancies", lambda self: [Vacancy("cpu", self.served(), (TOO_OLD,))])
    monkeypatch.setattr(notices, "before_work", lambda *_: [])
    note = f"The work runs on the CPU. {TOO_OLD}"
    stocked.enqueue(AUTO)
    assert cli("status", "--wait").stderr.count(note) == 1
    assert note in cli("status").stderr and note in stocked.log(1)
    stocked.enqueue(Study(targets="a", sources="c", **TINY))  # which asks for the CPU
    drain(stocked)
    assert TOO_OLD not in cli("status").stderr


def test_enqueue_says_so_at_once_and_a_sound_machine_is_asked_only_once(stocked, cli, monkeypatch):
    answers = [Ready(devices=["cpu"], troubles=[TOO_OLD]), Ready(devices=["cuda:0", "cpu"])]
    monkeypatch.setattr("shutil.which", lambda _: sys.executable)
    monkeypatch.setattr(notices, "survey", lambda: answers.pop(0))
    results = [cli("enqueue", "--target", "a", "--source", s, *TINY_FLAGS, "--device", "auto") for s in "abc"]
    assert [(own.exit_code, TOO_OLD in own.stderr) for own in results] == [(0, True), (0, False), (0, False)]


def test_a_dask_worker_offers_only_the_gpus_that_work(monkeypatch):
    worker = SimpleNamespace(state=SimpleNamespace(total_resources={"GPU": 2.0}, nthreads=2))
    monkeypatch.setattr(
        dask_worker, "survey", lambda: Ready(devices=["cuda:1", "cpu"], troubles=["cuda:0 is old"])
    )
    assert asyncio.run(dask_worker.identify(worker)) == (["cuda:1"], ["cuda:0 is old"])


def test_a_job_that_runs_out_of_memory_says_so(stocked, monkeypatch):
    def step(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    stand_ins.fused_adam(monkeypatch, step)
    stocked.enqueue(STUDY)
    drain(stocked)
    job = stocked.queue.job(3)
    assert (job.attempt, job.error.partition(".")[0]) == (1, "The GPU ran out of memory")
    assert "2.00 GiB" in stocked.log(3)
