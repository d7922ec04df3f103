"""`fit --source` trains in child processes, and shares its checkpoints with studies."""

import re
import shutil
import sys
from contextlib import nullcontext

import pytest
import torch

from fsl_tui import Study
from fsl_tui.classify import encoders
from fsl_tui.core.processes import WORKER_ENVIRONMENT
from fsl_tui.storage import artifacts
from tests.helpers import DAMAGES, arrays, drain, refusal, rows, write_folders

pytestmark = pytest.mark.slow

BUDGET = ["--pretrain-episodes", 10, "--no-dino", "--device", "cpu"]
STUDY = Study(
    targets="b",
    sources="a",
    strategies="contrastive",
    pretrain_episodes=10,
    test_episodes=2,
    seeds=1,
    device="cpu",
)
PRETRAININGS = "SELECT label, state, attempt FROM job_status WHERE kind = 'pretrain' AND label LIKE 'contr%'"


@pytest.fixture
def fit(cli, stocked, tmp_path):
    examples = write_folders(tmp_path / "examples", arrays(classes=3), 3)
    return lambda *options: cli("fit", examples, "--out", tmp_path / "m", *BUDGET, *options)


@pytest.fixture
def trainings(monkeypatch):
    """The child processes that `fit` has started."""
    children = []

    class Recorded(encoders.ChildProcess):
        def __init__(self, command, receive, variables):
            super().__init__(command, receive, variables)
            self.variables, self.beside = variables, sum(child.is_alive for child in children)
            children.append(self)

    monkeypatch.setattr(encoders, "ChildProcess", Recorded)
    return children


def checkpoints(lab):
    return list(lab.files.checkpoint("").parent.iterdir())


def encoders_of(result):
    return re.findall(r"encoder of (\w+)", result.stdout)


def test_a_fit_and_a_job_train_the_same_weights_and_neither_repeats_the_other(fit, stocked, trainings):
    stocked.enqueue(STUDY)
    drain(stocked)
    assert encoders_of(fit("--source", "a")) == ["a"] and not trainings

    ((key,),) = rows(
        stocked, "SELECT key FROM jobs WHERE label LIKE 'contrastive on a, proto 5-shot, seed 0'"
    )
    checkpoint = stocked.files.checkpoint(key)
    of_job = checkpoint.read_bytes()
    checkpoint.unlink()
    assert "Pre-training an encoder on a" in fit("--source", "a").stderr
    assert checkpoint.read_bytes() == of_job and len(trainings) == 1


@pytest.mark.parametrize("queued_before", [False, True])
def test_a_study_reuses_what_a_fit_trained(fit, stocked, queued_before):
    if queued_before:
        stocked.enqueue(STUDY)
    fit("--source", "a")
    stocked.enqueue(STUDY)
    drain(stocked)
    assert ("contrastive on a, proto 5-shot, seed 0", "done", 0) in rows(stocked, PRETRAININGS)
    assert rows(stocked, "SELECT DISTINCT state FROM job_status") == [("done",)]
    assert all(finding.ok for finding in stocked.check_up() if finding.part in ("files", "database"))


def test_gc_keeps_an_encoder_for_later_fits(fit, stocked, trainings):
    fit("--source", "a")
    stocked.collect_garbage()
    assert encoders_of(fit("--cached-encoders")) == encoders_of(fit("--source", "a")) == ["a"]
    assert len(trainings) == 1


@pytest.mark.parametrize("option", [["--source", "a"], ["--cached-encoders"]])
def test_a_damaged_checkpoint_is_trained_again(fit, stocked, option):
    fit("--source", "a")
    (checkpoint,) = checkpoints(stocked)
    DAMAGES["one bit flipped"](checkpoint)
    assert encoders_of(fit(*option)) == ["a"] and artifacts.read(checkpoint)


@pytest.mark.parametrize("workers", [1, 2])
def test_encoders_are_trained_side_by_side_as_by_the_queues_workers(fit, trainings, monkeypatch, workers):
    monkeypatch.setenv("FSL_TUI_WORKERS", str(workers))
    assert sorted(encoders_of(fit("--source", "a", "--source", "b"))) == ["a", "b"]
    assert [child.beside for child in trainings] == [0, workers - 1]
    assert all(child.variables == WORKER_ENVIRONMENT and not child.is_alive for child in trainings)


def test_ctrl_c_keeps_the_finished_encoders_and_nothing_of_the_next(fit, stocked, trainings, monkeypatch):
    shown = []

    def interrupt(step, done, total):
        shown.append((step, done, total))
        if len(trainings) == 2:
            raise KeyboardInterrupt

    monkeypatch.setenv("FSL_TUI_WORKERS", "1")
    with monkeypatch.context() as patch:
        patch.setattr("fsl_tui.cli.classify.fit.showing_progress", lambda: nullcontext(interrupt))
        assert fit("--source", "a+b").exit_code == 130
    step, done, total = shown[-1]
    assert shown[0] == (step, 0, total) and (step, 2 * done) == ("Pre-training on a, b", total)
    assert len(checkpoints(stocked)) == 1 and not any(child.is_alive for child in trainings)
    assert [state for _, state, _ in rows(stocked, PRETRAININGS)] == ["done"]
    assert sorted(encoders_of(fit("--source", "a+b"))) == ["a", "b"] and len(trainings) == 3


def test_a_child_that_dies_is_named(fit, monkeypatch):
    monkeypatch.setattr(encoders, "python_command", lambda _: [sys.executable, "-c", "exit('no luck')"])
    result = fit("--source", "a")
    assert (
        result.exit_code == 1 and "pre-training on a failed" in result.stderr and "no luck" in result.stderr
    )


def test_a_childs_refusal_reaches_the_user(fit, stocked, monkeypatch):
    start = encoders.SourceEncoders._start

    def without_images(*arguments):
        shutil.rmtree(stocked.files.datasets)
        return start(*arguments)

    monkeypatch.setattr(encoders.SourceEncoders, "_start", without_images)
    assert "The images of a can't be used" in refusal(fit("--source", "a"))


def test_training_leaves_the_programs_threads_and_seed_alone(fit):
    torch.set_num_threads(2)
    try:
        before = torch.initial_seed()
        assert encoders_of(fit("--source", "a")) == ["a"]
        assert torch.get_num_threads() == 2 and torch.initial_seed() == before
    finally:
        torch.set_num_threads(1)


def test_a_source_is_refused_beside_a_damaged_database(fit, stocked):
    stocked.close()
    stocked.files.database.write_bytes(b"no database" * 1000)
    assert "doctor" in refusal(fit("--source", "a"))
