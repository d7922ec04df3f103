"""The manual's recipes for a cluster, run on loopback: they work, and admit nobody without the keys."""

import json
import os
import shutil
import subprocess
import sys
from http.client import HTTPConnection

import psutil
import pytest

from fsl_tui import Lab, Study
from fsl_tui.core.errors import InputError
from tests.helpers import TINY, refusal, rows, until
from tests.test_docs import blocks

distributed, jobqueue = pytest.importorskip("distributed"), pytest.importorskip("dask_jobqueue")
import dask  # noqa: E402

from fsl_tui.study.jobs import dask_executor  # noqa: E402

LOOPBACK = "--host 127.0.0.1 --dashboard-address 127.0.0.1:0"


@pytest.fixture
def queued(stocked, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(dask_executor, "CONNECT_SECONDS", 5)
    stocked.enqueue(Study(targets="a", sources="b", **TINY))
    return stocked


def pages_served(address, security):
    """Ask the HTTP servers of the scheduler and its workers for Dask's usual pages."""
    with dask_executor.connect(address, security) as client:
        client.wait_for_workers(1, timeout=120)
        info = client.scheduler_info()
    served = []
    for node in (info, *info["workers"].values()):
        for page in ("/health", "/metrics", "/status", "/info/main/logs.html", "/json/identity.json"):
            connection = HTTPConnection("127.0.0.1", node["services"]["dashboard"], timeout=60)
            connection.request("GET", page)
            served += [page] * (connection.getresponse().status != 404)
            connection.close()
    return served


@pytest.mark.slow
def test_the_slurm_recipe(queued, cli, tmp_path, monkeypatch):
    """A stand-in for sbatch runs the job's script here."""
    stand_ins = {
        "sbatch": 'cp "$1" job.sh; setsid bash job.sh >job.log 2>&1 & echo $!',
        "scancel": "kill -- -$1",
    }
    for name, script in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{script}\n")
        (tmp_path / name).chmod(0o755)
    if not shutil.which("setsid"):
        pytest.skip("the setsid program isn't installed")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    work = Lab.work

    def checked(lab, dask):
        address = dask.scheduler_address
        assert address.startswith("tls://127.0.0.1:") and pages_served(address, dask.security) == []
        keys = list(tmp_path.glob(".dask-jobqueue.*"))
        assert keys and {path.stat().st_mode & 0o077 for path in keys} == {0}
        assert "PRIVATE KEY" not in dask.job_script()
        with monkeypatch.context() as patch:
            patch.setattr(Lab, "work", work)
            assert "needs keys, and none were given" in refusal(cli("worker", "--dask", address))
            assert "tls://" in refusal(cli("worker", "--dask", address.replace("tls", "tcp")))
        stranger = distributed.Security.temporary()
        stranger.tls_ca_file = dask.security.tls_ca_file  # it trusts the scheduler, which must refuse it
        with pytest.raises(InputError, match=r"Can't reach.*TLS keys"):
            work(lab, dask=address, security=stranger)
        assert work(lab, dask=dask) and work(lab, dask=address, security=dask.security)

    monkeypatch.setattr(Lab, "work", checked)
    (recipe,) = blocks("cluster.md", "python")
    for real, here in {
        '"--resources", "GPU=1"': f"*{LOOPBACK.split()}",
        "scheduler_options={": 'scheduler_options={"host": "127.0.0.1", ',
        "jobs=4": "jobs=1",
    }.items():
        assert real in recipe
        recipe = recipe.replace(real, here)
    routes = "distributed.scheduler.http.routes"
    with dask.config.set({routes: dask.config.get(routes)}):
        exec(recipe, {})
    assert rows(queued, "SELECT count(*) FROM gains") == [(1,)]


@pytest.mark.slow
def test_the_recipe_for_the_command_line(queued, tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("the openssl program isn't installed")
    make_key, settings = blocks("cluster.md", "bash")
    subprocess.run(["bash", "-c", make_key], check=True, capture_output=True)
    key, file = tmp_path / "dask.pem", tmp_path / "scheduler.json"
    assert not key.stat().st_mode & 0o077
    started = []

    def start(command):
        started.append(psutil.Popen(["bash", "-c", f'{settings}exec "$0" -m {command}', sys.executable]))
        return started[-1]

    try:
        start(f"dask scheduler --no-dashboard --port 0 --scheduler-file scheduler.json {LOOPBACK}")
        until(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        start(f"dask worker {address} --no-dashboard --nthreads 1 --no-nanny {LOOPBACK}")
        security = distributed.Security(tls_ca_file=str(key), tls_client_cert=str(key))
        assert address.startswith("tls://") and pages_served(address, security) == []
        assert start(f"fsl_tui worker --dask {address}").wait(300) == 0
    finally:
        for process in started:
            if process.poll() is None:
                process.kill()
                process.wait()
    assert rows(queued, "SELECT count(*) FROM gains") == [(1,)]


@pytest.mark.parametrize(
    "given", [{"security": distributed.Security()}, {"dask": 8786}, {"dask": "", "security": True}]
)
def test_keys_without_a_cluster_and_other_types_are_refused(lab, given):
    with pytest.raises(InputError, match="`dask`"):
        lab.work(**given)
