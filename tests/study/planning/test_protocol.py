"""The standard protocol, and the leaks that it must not have."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
import torch

from fsl_tui import Lab, Study
from fsl_tui.core.datasets import splits
from fsl_tui.core.engine.evaluation import evaluate
from fsl_tui.core.engine.pretraining import pretrain
from fsl_tui.core.engine.training import Trainer
from fsl_tui.core.episodes import target_episodes
from fsl_tui.core.feedback import Monitor
from fsl_tui.study.jobs.kinds import parse_job
from fsl_tui.study.jobs.running import JobContext
from tests.core.engine.test_engine import Saving, same_weights
from tests.helpers import FLOAT32, TINY, arrays, records, rows
from tests.own_parts import errors, run

pytestmark = pytest.mark.usefixtures("float32")
SPLIT = np.array(["train"] * 8 + ["val"] * 4 + ["test"] * 4)
STANDARD = {"targets": "x", "sources": "x", "protocol": "standard", "train_queries": 2, "image_size": 16}


def add(lab, path, name="x", other=None):
    """With `other`, that side's images are replaced. The rest keep their places among the images."""
    pack = arrays(classes=16)
    if other:
        own = SPLIT[pack["labels"]] == other
        pack["images"][own] = arrays(seed=1, classes=16)["images"][own]
    np.savez(path / "pack.npz", **pack, split=SPLIT, class_names=[f"c{n:02}" for n in range(16)])
    return lab.data.add(path / "pack.npz", name).dataset


def trained(jobs):
    return [parse_job(job.spec) for job in jobs if job.kind == "pretrain"]


def test_a_given_split_is_shown_whole_and_changes_no_hash(lab, cli, tmp_path):
    dataset = add(lab, tmp_path)
    assert "8 training, 4 validation and 4 test classes, as given" in cli("data", "show", "x").stdout
    np.savez(
        tmp_path / "two.npz",
        **dict(np.load(tmp_path / "pack.npz")) | {"split": np.char.replace(SPLIT, "val", "train")},
    )
    assert lab.data.add(tmp_path / "two.npz", "y").dataset.info == dataset.info


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"archs": "classification"},
        {"strategies": "uckm"},
        {"strategies": "uiaug"},
        {"strategies": "contrastive"},
    ],
    ids=str,
)
def test_the_validation_and_test_classes_are_never_trained_on(lab, tmp_path, monkeypatch, options):
    data, seen = lab.data.images(add(lab, tmp_path)), set()
    sides = {image.tobytes(): SPLIT[label] for image, label in zip(data.images, data.labels, strict=True)}

    def update(_, batch):
        seen.update(sides.get(image.tobytes()) for image in (batch.images * 255).round().byte().numpy())
        return torch.zeros(2)

    monkeypatch.setattr("fsl_tui.core.engine.training.Trainer.update", update)
    monkeypatch.setattr(
        "fsl_tui.study.jobs.running._adapted", None
    )  # No-PT trains on test episodes' supports
    for protocol, expected in (("standard", {"train"}), ("paper", {"train", "val"})):
        seen.clear()
        run(lab, **STANDARD | options | {"protocol": protocol, "image_size": 40, "pretrain_episodes": 20})
        assert seen - {None} == expected  # None: an augmented view


@pytest.mark.slow
def test_the_checkpoint_is_the_best_on_validation_episodes_and_resumes_exactly(lab, tmp_path, monkeypatch):
    def forget_near_the_end(trainer, episodes_seen):
        schedule(trainer, episodes_seen)
        if episodes_seen >= 80:
            for weight in trainer.model.parameters():
                weight.detach().zero_()

    schedule = Trainer.schedule
    monkeypatch.setattr(Trainer, "schedule", forget_near_the_end)
    add(lab, tmp_path)
    (spec,) = trained(run(lab, **STANDARD, pretrain_episodes=100, sets="lr=0.03"))
    tried = dict(rows(lab, "SELECT DISTINCT episode, validation_accuracy FROM training_curves"))
    assert len(tried) == 5 and tried[100] < min(tried[20], tried[80])
    bench = JobContext(lab.files, FLOAT32)
    kept, (source,) = bench.learner(spec.network, spec), bench.sources(spec)
    episodes = target_episodes(source.images.data, spec.validation[0])
    assert set(SPLIT[episodes.classes.ravel()]) == {"val"}
    assert np.mean(evaluate(kept, source.images, episodes, FLOAT32, Monitor()).stages) == max(tried.values())

    pretrain(bench.learner(spec.network), spec, [source], FLOAT32, whole := Saving())
    pretrain(resumed := bench.learner(spec.network), spec, [source], FLOAT32, Saving(whole.states[3]))
    assert same_weights(resumed, kept)


@pytest.mark.slow
def test_changing_the_test_images_changes_no_checkpoint_and_no_ranking(tmp_path):
    def outcome(other):
        with Lab(tmp_path / str(other)) as lab:
            add(lab, tmp_path, other=other)
            sets = {"lr": [0.03, 1e-5], "ridge.penalty": [0.001, 10]}
            jobs = run(lab, **STANDARD, heads="ridge", sets=sets, pretrain_episodes=60)
            assert not errors(jobs)
            ranking = lab.reader.sweeps()
            assert [own.rank for own in ranking] == [1, 2, 3, 4]
            files = [lab.files.checkpoint(spec.key).read_bytes() for spec in trained(jobs)]
            return (
                files,
                [(own.tuning, own.validation) for own in ranking],
                [own.test for own in ranking],
            )

    usual, other_test, other_validation = map(outcome, (None, "test", "val"))
    assert len(usual[1]) == 4 and usual[:2] == other_test[:2] and usual[2] != other_test[2]
    assert usual[1] != other_validation[1]


def test_sweep_ranks_by_validation_and_shows_one_test_accuracy(lab, cli, tmp_path):
    add(lab, tmp_path)
    run(lab, **STANDARD, heads="ridge", sets={"ridge.penalty": [0.001, 0.1, 100]}, seeds=2)
    found, results = records(cli("sweep", "--format", "json")), lab.gains().groupby("tuning")
    expected = (100 * results.validation_accuracy.mean()).sort_values(ascending=False)
    assert [row["validation_percent"] for row in found] == pytest.approx(expected.tolist())
    best = found[0]["tuning"].replace("defaults", "")
    assert [row["test_percent"] for row in found] == [
        pytest.approx(100 * results.accuracy.mean()[best]),
        None,
        None,
    ]
    unranked = Study(targets="x", sources="x", sets={"lr": [0.1, 0.01]}, **TINY)
    assert "too high a result" in lab.plan(unranked).notes[-1]


def test_its_defaults_are_the_targets_usual_size_and_fifteen_queries(lab, tmp_path):
    for name in ("omniglot", "cifar_fs", "x"):
        np.savez(tmp_path / "pack.npz", **arrays(seed=len(name), classes=30, per_class=20))
        lab.data.add(tmp_path / "pack.npz", name)
    plan = lab.plan(Study(all_targets=True, sources="x", protocol="standard"))
    sizes = {run.target: (run.setting.image_size, run.setting.train_queries) for run in plan.graph.runs}
    assert sizes == {"omniglot": (28, 15), "cifar_fs": (32, 15), "x": (40, 15)}
    assert any("x came with no validation classes" in note for note in plan.notes)
    dataset = lab.data.get("x")
    for seed in range(3):
        held_out, split = splits.validation_classes(dataset, seed), splits.class_split(dataset.info, seed)
        assert len(held_out) == 5 and set(held_out) < set(split.train)


def test_a_dataset_from_before_validation_classes_is_refused_until_it_is_added_again(lab, tmp_path):
    add(lab, tmp_path)
    with closing(sqlite3.connect(lab.files.database)) as database, database:
        database.execute("UPDATE datasets SET provenance = '{}'")
    (refused,) = (job.error for job in run(lab, **STANDARD) if job.state == "infeasible")
    assert "Repeat its `data add`" in refused
    add(lab, tmp_path)
    assert {job.state for job in run(lab, **STANDARD)} == {"done"}


def test_results_give_the_queries_that_episodes_really_had(stocked):
    study = {"targets": "a", "sources": "b", **TINY | {"test_queries": 15}}
    assert "enough images for at most 4 of the 15 queries" in stocked.plan(Study(**study)).notes[0]
    run(stocked, **study)
    assert rows(stocked, "SELECT DISTINCT test_queries, mean_queries, test_queries_asked FROM results") == [
        (4, 4, 15)
    ]
