"""`doctor --device`, on a CPU that is made to go wrong as other devices do."""

import json
import sys
from contextlib import closing
from pathlib import Path

import pytest

from fsl_tui.core.engine import adaptation, cuda
from fsl_tui.study.doctor import device_check
from fsl_tui.study.doctor.device_check import prepare_trials
from fsl_tui.study.jobs import kinds, worker_process
from fsl_tui.study.jobs.worker_process import Assignment, Died, Failed
from tests import stand_ins
from tests.helpers import records, refusal

PROTO, ADAPT = "pretrain: ProtoNet", "adapt: paper recipe"


@pytest.fixture
def doctor(cli, monkeypatch, float32):
    """Run the named trials in this process. `run` stands in for the device, and `fault` breaks it."""

    def examine(*names, run=stand_ins.last_event, fault=lambda patch: None):
        def inline(_, task):
            if task.float32:
                return stand_ins.last_event(task)
            with monkeypatch.context() as patch:
                fault(patch)
                return run(task)

        monkeypatch.setattr(device_check._Workers, "run", inline)
        monkeypatch.setattr(
            device_check,
            "prepare_trials",
            lambda files: [t for t in prepare_trials(files) if t.name in names],
        )
        result = cli("doctor", "--device", "cpu", "--format", "json")
        return result.exit_code, {
            row["part"]: (row["state"], row["detail"]) for row in json.loads(result.stdout)
        }

    return examine


def stacking(patch):
    patch.setitem(cuda.MOST_STACKED, "cpu", 32)


@pytest.mark.slow
def test_every_kind_of_job_runs_in_a_worker_and_agrees_and_the_report_names_no_folder(cli, monkeypatch, home):
    tried = []
    monkeypatch.setenv("FSL_TUI_DINO", str(home / "absent"))
    monkeypatch.setattr(
        device_check, "prepare_trials", lambda files: tried.extend(prepare_trials(files)) or tried
    )
    result = cli("doctor", "--device", "cpu", "--format", "json")
    states = {row["part"]: row["state"] for row in records(result)}
    assert [states[trial.name] for trial in tried] == ["skipped" if t.needs_dino else "ok" for t in tried]
    every = set(kinds.SPECS)
    # The first never runs, and the second would download DINOv2's pinned files.
    assert every - {trial.spec.kind for trial in tried} == {"outside", "race", "evaluate_fit"}
    assert "PyTorch" in states and home.parent.name not in result.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (stand_ins.wrong_batchnorm, "the updates differ"),
        (lambda patch: stand_ins.fused_adam(patch, lambda *_, **__: None), "differ from the CPU's by 100"),
        (lambda patch: stand_ins.fused_adam(patch, stand_ins.no_kernel), "no kernel image"),
    ],
    ids=["wrong gradients", "no update", "an error"],
)
def test_wrong_training_is_a_fault_that_spoils_no_later_trial(doctor, fault, words):
    status, rows = doctor(PROTO, "evaluate", fault=fault)
    assert (status, rows[PROTO][0], rows["evaluate"][0]) == (1, "fault", "ok")
    assert words in rows[PROTO][1]


@pytest.mark.slow
def test_a_stack_passes_unless_it_mixes_up_its_copies(doctor):
    def mixed_up(patch):
        stacking(patch)
        patch.setattr(adaptation, "unstacked", lambda *given: cuda.unstacked(*given)[::-1])

    assert doctor(ADAPT, fault=stacking)[1][ADAPT][0] == "ok"
    assert doctor(ADAPT, fault=mixed_up)[1][ADAPT][0] == "fault"


def test_the_rounding_of_bfloat16_passes(doctor, monkeypatch):
    monkeypatch.setattr("fsl_tui.core.devices._has_bf16", lambda _: True)
    status, rows = doctor(PROTO)
    assert status == 0 and "limit 80%" in rows[PROTO][1] and "by 0.0%" not in rows[PROTO][1]


def test_a_gpu_with_bfloat16_is_checked_in_float32_too(doctor, monkeypatch):
    monkeypatch.setattr("fsl_tui.core.devices._has_bf16", lambda _: True)
    monkeypatch.setattr(device_check, "devices_for", lambda _: ["cpu:0"])  # which counts as another device
    status, rows = doctor(PROTO)
    assert status == 0 and "limit 80%" in rows[PROTO][1] and "limit 30%" in rows[f"{PROTO}, in float32"][1]


def test_a_crash_is_a_fault(doctor):
    status, rows = doctor(PROTO, run=lambda _: Died(cause="it was ended by signal 11."))
    assert (status, rows[PROTO]) == (1, ("fault", "its worker died: it was ended by signal 11"))


def test_wrong_answers_are_a_fault(doctor):
    def fault(patch):
        patch.setattr("torch.Tensor.argmax", lambda scores, *others, **named: scores.argmin(*others, **named))

    status, rows = doctor("evaluate", fault=fault)
    assert (status, rows["evaluate"][0]) == (1, "fault") and "the answers differ" in rows["evaluate"][1]


def test_a_trial_that_cant_run_names_no_folder(doctor):
    status, rows = doctor(PROTO, run=lambda task: Failed(cause=f"No room in {task.root} or {Path.home()}/x."))
    assert (status, rows[PROTO]) == (1, ("fault", "No room in TEMP or ~/x"))


def test_a_worker_that_hangs_is_stopped(monkeypatch):
    monkeypatch.setattr(
        worker_process, "WORKER_COMMAND", [sys.executable, "-c", "import sys; sys.stdin.read()"]
    )
    monkeypatch.setattr(device_check, "SILENT_SECONDS", 0.1)
    with closing(device_check._Workers()) as workers:
        assert "of silence" in workers.run(Assignment(spec="", device="cpu", root="")).cause


def test_a_gpu_that_cant_be_used_gets_a_report_too_and_an_absent_one_a_refusal(cli, monkeypatch):
    stand_ins.gpus(monkeypatch, "V100")
    result = cli("doctor", "--device", "cuda")
    assert result.exit_code == 1 and "too old" in result.stdout and "built for CUDA 13.0" in result.stdout
    assert "no MPS device" in refusal(cli("doctor", "--device", "mps"))
    assert "nothing to --repair" in refusal(cli("doctor", "--device", "cpu", "--repair"))
