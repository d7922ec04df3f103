"""`doctor --device`, on a CPU that is made to go wrong as other devices do."""

import json
import pkgutil
import sys
from contextlib import closing
from pathlib import Path

import pytest

from fsl_tui import Study
from fsl_tui.core.devices import Compute
from fsl_tui.core.engine import adaptation
from fsl_tui.core.specs.fast_paths import FastPath
from fsl_tui.study.jobs import kinds, process
from fsl_tui.study.jobs.device_check import check, runner, trials
from fsl_tui.study.jobs.messages import Died, Failed, Task
from tests import stand_ins
from tests.helpers import TINY, drain, records, refusal

PROTO, ADAPT = "pretrain: ProtoNet", "adapt: paper recipe"
prepare = trials.prepare


@pytest.fixture
def doctor(cli, monkeypatch, float32, uncompiled):
    """Runs the named trials in this process. `run` stands in for all but the plain reference."""

    def examine(*names, run=stand_ins.last_event):
        class Inline(runner.Runner):
            def __call__(self, task):
                return (stand_ins.last_event if task.without == set(FastPath) else run)(task)

        monkeypatch.setattr(check, "Runner", Inline)
        monkeypatch.setattr(trials, "prepare", lambda files: [t for t in prepare(files) if t.name in names])
        result = cli("doctor", "--device", "cpu", "--format", "json")
        return result.exit_code, {
            row["part"]: (row["state"], row["detail"]) for row in json.loads(result.stdout)
        }

    return examine


@pytest.mark.slow
def test_every_kind_of_job_runs_in_a_worker_and_agrees_and_the_report_names_no_folder(cli, monkeypatch, home):
    tried = []
    monkeypatch.setenv("FSL_TUI_DINO", str(home / "absent"))
    monkeypatch.setattr(trials, "prepare", lambda files: tried.extend(prepare(files)) or tried)
    result = cli("doctor", "--device", "cpu", "--format", "json")
    found = {row["part"]: row["state"] for row in records(result)}
    assert [found[own.name] for own in tried] == ["skipped" if own.optional else "ok" for own in tried]
    every = {module.name for module in pkgutil.iter_modules(kinds.__path__)}
    assert every - {own.spec.kind for own in tried} == {"outside"}  # which never runs
    assert "PyTorch" in found and home.parent.name not in result.stdout
    assert Compute.on("cpu").without == set()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "path"),
    [
        (stand_ins.wrong_batchnorm, FastPath.CHANNELS_LAST),
        (lambda patch: stand_ins.fused_adam(patch, lambda *_, **__: None), FastPath.FUSED),
        (lambda patch: stand_ins.fused_adam(patch, stand_ins.no_kernel), FastPath.FUSED),
    ],
    ids=["wrong gradients", "no update", "an error"],
)
def test_the_fast_path_at_fault_gives_way_until_it_passes(doctor, stocked, monkeypatch, fault, path):
    with monkeypatch.context() as patch:
        fault(patch)
        status, found = doctor(PROTO, ADAPT)
        assert (status, found[PROTO][0], found[ADAPT][0]) == (0, "gave way", "ok")
        assert f"does without {path}" in found["fast paths"][1] and Compute.on("cpu").without == {path}
        stocked.enqueue(Study(targets="a", sources="b", **TINY))
        drain(stocked)
    assert {(job.state, job.attempt) for job in stocked.status().jobs} == {("done", 1)}
    assert f"without {path}: it failed `fsl-tui doctor --device`" in stocked.log(3)
    assert doctor(PROTO)[1][PROTO][0] == "ok" and Compute.on("cpu").without == set()


@pytest.mark.slow
def test_a_stack_passes_unless_it_mixes_up_its_copies(doctor, monkeypatch):
    monkeypatch.setitem(adaptation.MOST_STACKED, "cpu", 32)
    assert "stacked copies" in doctor(ADAPT)[1]["fast paths"][1] and Compute.on("cpu").without == set()
    adapt = adaptation.EpisodicRecipe.adapt
    monkeypatch.setattr(
        adaptation.EpisodicRecipe, "adapt", lambda *given: (own[::-1] for own in adapt(*given))
    )
    assert doctor(ADAPT)[1][ADAPT][0] == "gave way" and Compute.on("cpu").without == {FastPath.STACKS}


def test_the_rounding_of_bfloat16_passes_and_float32_is_checked_beside_it(doctor, monkeypatch):
    monkeypatch.setattr("fsl_tui.core.devices._has_bf16", lambda _: True)
    status, found = doctor(PROTO)
    assert status == 0 and "bfloat16" in found["fast paths"][1] and Compute.on("cpu").without == set()
    assert "limit 30%" in found[f"{PROTO}, in float32"][1]


def test_a_crash_is_traced_to_its_fast_path(doctor):
    def run(task):
        return stand_ins.last_event(task) if FastPath.STACKS in task.without else Died(cause="", crashed=True)

    assert doctor(PROTO, run=run)[0] == 0 and Compute.on("cpu").without == {FastPath.STACKS}


def test_wrong_answers_that_no_fast_path_explains_are_a_fault(doctor, monkeypatch):
    def run(task):
        with monkeypatch.context() as patch:
            patch.setattr(
                "torch.Tensor.argmax", lambda scores, *others, **named: scores.argmin(*others, **named)
            )
            return stand_ins.last_event(task)

    status, found = doctor("evaluate", run=run)
    assert (status, found["evaluate"][0]) == (1, "fault") and "the answers differ" in found["evaluate"][1]
    assert Compute.on("cpu").without == set()


def test_a_check_that_cant_run_clears_no_earlier_verdict_and_names_no_folder(doctor, monkeypatch):
    stand_ins.wrong_batchnorm(monkeypatch)
    doctor(PROTO)
    status, found = doctor(
        PROTO, run=lambda task: Failed(cause=f"No room in {task.root} or {Path.home()}/x.")
    )
    assert (status, found[PROTO]) == (1, ("fault", "No room in TEMP or ~/x"))
    assert Compute.on("cpu").without == {FastPath.CHANNELS_LAST}


def test_a_worker_that_hangs_is_stopped(monkeypatch):
    monkeypatch.setattr(process, "WORKER_COMMAND", [sys.executable, "-c", "import sys; sys.stdin.read()"])
    monkeypatch.setattr(runner, "SILENT_SECONDS", 0.1)
    with closing(runner.Runner()) as run:
        assert "of silence" in run(Task(spec="", device="cpu", root="")).cause


def test_a_gpu_that_cant_be_used_gets_a_report_too_and_an_absent_one_a_refusal(cli, monkeypatch):
    stand_ins.gpus(monkeypatch, "V100")
    result = cli("doctor", "--device", "cuda")
    assert result.exit_code == 1 and "too old" in result.stdout and "built for CUDA 13.0" in result.stdout
    assert "no MPS device" in refusal(cli("doctor", "--device", "mps"))
    assert "nothing to --repair" in refusal(cli("doctor", "--device", "cpu", "--repair"))
