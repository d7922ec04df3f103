import os
import signal
from functools import cache
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from typer.main import get_command
from typer.testing import CliRunner

from fsl_tui import Lab, Study
from fsl_tui.cli import app
from fsl_tui.core.errors import JobError
from fsl_tui.core.networks.dinov2 import load_weights
from fsl_tui.study.planning import network_trial
from tests.helpers import TINY, drain, write_pack

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)

_built_once = cache(get_command)  # typer would build every command anew for each call
SHARED = Path(__file__).parents[2] / "shared"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A workspace of the test's own, offline, in which nothing starts in the background."""
    monkeypatch.setenv("FSL_TUI_HOME", str(tmp_path / "workspace"))
    monkeypatch.setenv("FSL_TUI_WORKERS", "0")
    monkeypatch.setenv("FSL_TUI_OFFLINE", "1")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))  # the list of allowed parts
    return tmp_path / "workspace"


@pytest.fixture(autouse=True)
def ctrl_c():
    """A shell has background jobs ignore Ctrl-C, and importing dask-jobqueue makes it a quiet exit."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def shared():
    if not (SHARED / "data").is_dir():
        pytest.skip("the research datasets aren't beside the checkout")
    return SHARED


@pytest.fixture
def dino():
    """DINOv2's weights, if they are on this machine already. CI fetches them first, and never skips."""
    try:
        return load_weights()
    except JobError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture
def lab(home):
    with Lab() as opened:
        yield opened


@pytest.fixture
def stocked(lab, tmp_path):
    """A lab with the toy datasets a, b and c."""
    for seed, name in enumerate("abc"):
        lab.data.add(write_pack(tmp_path / f"{name}.npz", seed=seed, colour=name == "c"), name)
    return lab


@pytest.fixture
def finished(stocked):
    """A lab in which a, b and c have been tested as sources of a, with and without IDA."""
    stocked.enqueue(Study(targets="a", all_sources=True, ida=True, **TINY))
    drain(stocked)
    return stocked


@pytest.fixture
def inline(monkeypatch):
    """Waiting runs the queue in this process."""
    wait = Lab.wait

    def waiting(lab, job_ids=None, watch=lambda _: None):
        job_ids = list(job_ids or ()) or [job.id for job in lab.status().pending]
        watch(lab.status(job_ids))
        drain(lab)
        return wait(lab, job_ids, watch)

    monkeypatch.setattr(Lab, "wait", waiting)


@pytest.fixture
def inline_trials(monkeypatch):
    """Queueing tries networks in this process, which has already imported their libraries."""
    monkeypatch.setattr(network_trial, "_try_in_child", network_trial._first_refusal)


@pytest.fixture
def cli(monkeypatch):
    monkeypatch.setattr("typer.testing._get_command", _built_once, raising=False)
    return lambda *arguments, **options: CliRunner().invoke(app, list(map(str, arguments)), **options)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The current folder, for the user's own files."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


@pytest.fixture
def float32(monkeypatch):
    """Jobs in this process compute in float32, whatever the processor has."""
    monkeypatch.setattr("fsl_tui.core.devices._has_bf16", lambda _: False)
