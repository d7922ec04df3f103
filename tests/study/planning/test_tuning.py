"""`--set` and `--seed`."""

import shlex
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from fsl_tui import Study
from fsl_tui.core.specs.study_files import command, read_studies, to_toml
from fsl_tui.core.specs.tuning import TEST_TIME_KEYS, Tuning
from fsl_tui.study.results.follow_up import studies
from tests.helpers import TINY, TINY_FLAGS, dump, records, refusal, rows
from tests.invented import invent
from tests.own_parts import errors, run, scores, write

pytestmark = pytest.mark.usefixtures("project", "float32")
PAIR = ["--target", "a", "--source", "b", *TINY_FLAGS]
TRAINING = [
    ["learning_rate=0.01"],
    ["optimiser=adamw", "weight_decay=1"],
    ["weight_decay=1"],
    ["optimiser=sgd"],
    ["optimiser=sgd", "momentum=0.5"],
    ["schedule=cosine"],
    ["halve_every=2"],
    ["augmentation=crop-flip"],
    ["augmentation=rotations"],
    ["train_way=4"],
    ["train_shot=4"],
]


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["proto", "classification"])
def test_every_key_of_training_changes_the_checkpoint(stocked, arch):
    def weights(sets):
        (job,) = (job for job in run(stocked, archs=arch, sets=sets, image_size=16) if job.kind == "pretrain")
        return load_file(stocked.files.checkpoint(job.key))["encoder.1.conv.weight"].tobytes()

    tried = {word.partition("=")[0] for own in TRAINING for word in own}
    assert tried == Tuning.model_fields.keys() - {*TEST_TIME_KEYS, "tune"}  # that is for published backbones
    assert len(set(map(weights, [[], *TRAINING]))) == 1 + len(TRAINING)


def test_a_repeated_key_sweeps_and_each_value_is_a_learner_that_reuses_what_it_can(stocked):
    sets = {"lr": [0.001, 0.01], "ridge": {"penalty": [0.1, 1000]}}
    jobs = run(stocked, heads=["own", "ridge"], sets=sets)
    assert not errors(jobs) and sum(job.kind == "pretrain" for job in jobs) == 2
    assert set(stocked.results().arch) == {
        *("proto", "proto[learning_rate=0.01]", "proto/ridge", "proto/ridge[learning_rate=0.01]"),
        *("proto/ridge[ridge.penalty=1000]", "proto/ridge[learning_rate=0.01,ridge.penalty=1000]"),
    }
    assert stocked.gains().delta_acc.notna().all()
    assert scores(stocked, "proto/ridge") != scores(stocked, "proto/ridge[ridge%")
    assert stocked.plan(Study(targets="a", sources="b", heads=["own", "ridge"], **TINY)).count("new") == 0


def test_the_arguments_of_a_users_parts_are_their_settings(stocked):
    code = """
        def Net(width=4):
            return nn.Conv2d(3, width, 8, 8)

        def score(support, labels, queries, *, sign: int = 1, note="x"):
            return -sign * torch.cdist(queries, support).view(len(queries), 3, -1).mean(-1)

        class Tune:
            def __init__(self, model, images, labels, fail=False):
                assert not fail
            def step(self): pass
    """
    write("mine.py", code)
    parts = {"backbones": "mine.py:Net", "heads": "mine.py:score", "ida": True, "ida_recipes": "mine.py:Tune"}
    jobs = run(
        stocked,
        **parts,
        sets=["Net.width=6", "score.sign=1", "score.sign=-1", "Tune.fail=no", "Tune.fail=yes"],
    )
    (trained,) = (job for job in jobs if job.kind == "pretrain")
    assert len(load_file(stocked.files.checkpoint(trained.key))["encoder.module.bias"]) == 6
    right, wrong = (
        np.mean([row[-1] for row in scores(stocked, f"%{end}")]) for end in ("width=6]", "sign=-1]")
    )
    assert right > 0.4 > 0.3 > wrong
    assert len(errors(jobs)) == 1 and all(
        "[Tune.fail=true]" in job.label for job in jobs if job.state == "failed"
    )
    again = [grid.study(["a"], ["b"]) for grid in stocked.reader.grids()]
    assert len(again) == 6 and {job.id for job in jobs} == set(stocked.enqueue(*again).job_ids)


@pytest.mark.slow
def test_blocks_and_the_support_sets_statistics_change_results_and_no_checkpoint(stocked):
    sets = ["blocks=4", "blocks=4+3", "batchnorm=running", "batchnorm=support"]
    jobs = run(stocked, heads=["own", "ridge"], sets=sets)
    assert not errors(jobs) and sum(job.kind == "pretrain" for job in jobs) == 1
    ridges = ["blocks=4", "blocks=3+4", "blocks=4,batchnorm=support", "blocks=3+4,batchnorm=support"]
    archs = ["proto", "proto[batchnorm=support]", *(f"proto/ridge[{own}]" for own in ridges)]
    assert set(stocked.results().arch) == set(archs)
    assert len({tuple(scores(stocked, arch)) for arch in archs}) == len(archs)


def test_imbalanced_queries_are_a_setting_of_their_own_for_every_kind_of_row(stocked):
    assert not errors(
        run(stocked, heads=["own", "bd-cspn"], published="pixels")
        + run(stocked, heads=["own", "bd-cspn"], published="pixels", sets="imbalance=1")
    )
    found = stocked.results()
    assert found.groupby("setting_id").size().tolist() == [8, 8]
    assert (
        set(found[found.imbalance.isna()].mean_queries) == {3}
        and (found[found.imbalance == 1].mean_queries < 3).all()
    )
    assert rows(stocked, "SELECT count(*) FROM job_status WHERE kind = 'pretrain'") == [(1,)]


def test_too_many_training_ways_name_the_key_to_lower(stocked):
    (reason,) = (job.error for job in run(stocked, sets="train_way=50") if job.error)
    assert "Use --set train_way=7" in reason


def test_named_seeds_are_those_of_seeds_and_are_repeated_as_they_were(stocked, cli):
    invent(stocked, Study(targets="a", sources="b", seed=[1, 2026], sets="lr=0.01", **TINY | {"seeds": None}))
    assert sorted(set(stocked.results().seed)) == [1, 2026]
    assert (
        stocked.plan(Study(targets="a", sources="b", sets="lr=1e-2", **TINY | {"seeds": 2})).count("cached")
        == 4
    )
    (study,) = studies(own.key for own in stocked.reader.runs() if own.key.source)
    assert "--set learning_rate=0.01 --seed 1 --seed 2026" in command(study)
    assert {
        row["state"]
        for row in records(cli(*shlex.split(command(study))[1:], "--dry-run", "--format", "json"))
    } == {"cached"}
    assert len(records(cli("results", "--arch", "proto[learning_rate=0.01]", "--format", "json"))) == 6
    assert records(cli("results", "--arch", "proto", "--format", "json")) == []


def test_a_study_file_takes_a_table_of_keys():
    text = 'target = "a"\nsource = "b"\nhead = "ridge"\n'
    text += '[set]\nLR = [0.1, 1e-2]\nridge.centre = false\nblocks = "3+4"'
    Path("study.toml").write_text(text, encoding="utf-8")
    (study,) = read_studies(Path("study.toml"))
    assert study.sets == ("learning_rate=0.1", "learning_rate=0.01", "ridge.centre=false", "blocks=3+4")
    assert read_studies(Path("study.toml"), {"sets": ["lr=1"]})[0].sets == (
        *study.sets[2:],
        "learning_rate=1",
    )
    Path("study.toml").write_text(to_toml([study]), encoding="utf-8")
    assert read_studies(Path("study.toml")) == [study]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--set learnig_rate=1", "Did you mean learning_rate?"),
        ("--set lr", "takes KEY=VALUE"),
        ("--set lr=nan", "learning_rate=nan is impossible"),
        ("--set lr=0.1,0.01", "repeat --set with each value"),
        ("--set optimiser=lion", "'adam', 'adamw' or 'sgd'"),
        ("--set momentum=0.5", "no effect without --set optimiser=sgd"),
        ("--set blocks=3", "such as --head ridge"),
        ("--set train_way=200 --set train_shot=200", "images in an update"),
        ("--set augmentation=rotations --strategy uiaug", "has its own augmentation"),
        ("--set ridge.penalty=1", "the study has none"),
        ("--head ridge --set ridge.penalti=1", "Did you mean penalty?"),
        ("--head ridge --set ridge.penalty=-1", "must be a number, and not negative"),
        ("--head ridge --set ridge.centre=2", "true or false"),
        ("--head tim --set tim.steps=0.5", "whole number"),
        ("--set proto.temperature=0", "above 0"),
        ("--ida --ida-recipe mine.py:Tune --set adapt_rate=0.1", "would change only the No-PT"),
        ("--seed 1 --seeds 2", "Use one of the two"),
        ("--seed -1", "--seed -1 is impossible"),
    ],
)
def test_a_wrong_key_or_value_is_refused(stocked, cli, options, message):
    before = dump(stocked)
    assert message in refusal(cli("enqueue", *PAIR, *options.split()))
    assert dump(stocked) == before
