"""The note on a collapsed training loss."""

import pytest

from fsl_tui import Study
from fsl_tui.core.specs.jobs import Network, Optimiser, PretrainSpec
from fsl_tui.core.specs.outcomes import CurvePoint
from fsl_tui.core.specs.runs import LearnerName
from fsl_tui.study.results.collapse import collapse_note, diagnose
from tests import invented
from tests.helpers import TINY, TINY_FLAGS

PROTO, DINO = LearnerName("proto"), LearnerName("proto", backbone="dinov2-small")
# The losses and the accuracies at the end of a training. The first three are like those of the packs.
ZERO = [0, 0.3, 0.0002], [1, 0.99, 1]
EASY = [0.02, 0.04, 0.2], [0.99, 0.99, 0.98]
OVERCONFIDENT = [4.0, 3.9, 4.3], [0.43, 0.45, 0.42]
CHANCE = [1.61, 1.61, 1.61], [0.19, 0.24, 0.2]
STUDY = {"targets": "a", "sources": ["b", "c"], **TINY, "pretrain_episodes": 200}


@pytest.mark.parametrize(
    ("learner", "strategy", "rate", "curve", "offered"),
    [
        (PROTO, "uiaug", 1e-3, ZERO, 3e-5),
        (PROTO, "uiaug", 3e-4, ZERO, 3e-5),
        (PROTO, "uiaug", 1e-4, ZERO, None),
        (PROTO, "uiaug", 3e-5, ZERO, None),
        (PROTO, "uckm", 1e-3, EASY, None),
        (PROTO, "supervised", 1e-3, ZERO, None),
        (PROTO, "supervised", 1e-2, OVERCONFIDENT, None),
        (PROTO, "supervised", 1, CHANCE, 0.1),
        (LearnerName("relation"), "uiaug", 1e-3, ZERO, None),
        (LearnerName("relation"), "supervised", 1e-3, CHANCE, None),  # it is slow to start
        (LearnerName("classification"), "supervised", 0.1, CHANCE, None),
        (DINO, "uiaug", 1e-3, ZERO, None),
        (DINO, "supervised", 3e-5, CHANCE, 3e-6),
        (DINO, "supervised", 0, CHANCE, None),
    ],
)
def test_a_lower_rate_is_offered_only_for_a_harmful_collapse(learner, strategy, rate, curve, offered):
    common = {"network": Network.of("proto", "conv4", 0, 40), "sources": (), "seed": 0, "way": 5, "shot": 5}
    spec = PretrainSpec(strategy=strategy, optimiser=Optimiser(rate=rate), episodes=200, **common)
    collapse = diagnose(spec, learner, *curve)
    assert (collapse and collapse.better_rate) == pytest.approx(offered)
    assert diagnose(spec.model_copy(update={"episodes": 20}), learner, *curve) is None


@pytest.fixture
def collapsing(stocked, monkeypatch):
    """Invented trainings go well at first. Then UIAug's loss is zero, and from 0.01 on all are at chance."""
    healthy = invented.outcome

    def outcome(spec, accuracies):
        found = healthy(spec, accuracies)
        if spec.kind == "pretrain" and (spec.strategy == "uiaug" or spec.optimiser.rate >= 0.01):
            loss, accuracy = (1.1, 1 / 3) if spec.optimiser.rate >= 0.01 else (0, 1)
            found.curve[13:] = [
                CurvePoint(episode=it.episode, loss=loss, accuracy=accuracy) for it in found.curve[13:]
            ]
        return found

    monkeypatch.setattr(invented, "outcome", outcome)
    return stocked


@pytest.mark.slow
def test_each_command_warns_once_and_only_of_its_own_runs(collapsing, cli):
    both = {"strategies": ["supervised", "uiaug"], **STUDY}
    invented.invent(collapsing, Study(name="fast", **both), Study(name="slow", sets="lr=3e-5", **both))
    grid = ["--target", "a", "--source", "b", "--source", "c"]
    enqueue = ["enqueue", *grid, *TINY_FLAGS, "--pretrain-episodes", 200, "--wait"]
    note = (
        "At a learning rate of 0.001, the training loss of proto collapsed to zero: UIAug on b, c. "
        "That costs accuracy. Queue the study with `--set learning_rate=3e-05`."
    )
    for command in (["status"], ["status", "--wait"], ["claims"], [*enqueue, "--strategy", "uiaug"]):
        assert " ".join(cli(*command).stderr.split()).count(note) == 1, command
    for command in (
        ["status", "--name", "slow"],
        ["claims", "--arch", "proto[learning_rate=3e-05]"],
        enqueue,
    ):
        result = cli(*command)
        assert result.exit_code == 0 and "training loss" not in result.stderr, command


def test_a_sweep_is_offered_no_rate_that_collapsed_too(collapsing):
    invented.invent(collapsing, Study(sets={"learning_rate": [0.1, 0.01]}, **STUDY))
    note = collapse_note(collapsing.reader)
    assert "of proto ended at chance: supervised on b, c." in note and "rate=0.001`" in note
