"""Defaults that changed: new studies get today's, and stored runs keep theirs under another name."""

import shutil
from functools import partial

import pytest
import torch

from fsl_tui import Lab, Study
from fsl_tui.core.engine.training import Trainer
from fsl_tui.core.errors import InputError
from fsl_tui.core.learners.learner import build
from fsl_tui.core.parts.settings import defaults
from fsl_tui.core.specs.jobs import Optimiser
from fsl_tui.core.specs.parts import BUILT_IN
from fsl_tui.core.specs.study_files import read_studies
from fsl_tui.core.specs.tuning import FIRST_DEFAULTS, revisions
from fsl_tui.storage.db.migrations import rename_runs
from fsl_tui.study.jobs.kinds import parse_job
from fsl_tui.study.results import follow_up
from tests.helpers import FLOAT32, TINY, drain, rows
from tests.invented import invent
from tests.released.conftest import RELEASES

(RELEASE,) = (folder for folder in RELEASES if folder.name == "8353b8b")
OLD_FEAT = (
    "feat[feat.attention_rate=1,feat.contrastive_temperature=16,feat.contrastive_weight=1,"
    "feat.temperature=64]"
)


def study(**fields):
    return Study(**TINY | {"targets": "a", "sources": "b"} | fields)


def specs(lab, kind, **fields):
    return [parse_job(job.job.spec) for job in lab.plan(study(**fields)).jobs if job.job.kind == kind]


@pytest.fixture(params=["workspace", "bundle"])
def old(request, home):
    shutil.copytree(RELEASE / "workspace", home)
    with Lab() as lab:
        if request.param == "bundle":
            for name in ("heads", "feat"):
                lab.studies.remove(name)
            lab.studies.import_bundle(RELEASE / "bundle.zip")
        yield lab


def test_the_table_agrees_with_the_parts_own_defaults():
    for part in (part for part in BUILT_IN if part.name in FIRST_DEFAULTS):
        today = FIRST_DEFAULTS[part.name] | revisions(part.name, (("penalty", 1e9),), shot=5)
        assert all(defaults(part)[key] in (value, None) for key, value in today.items()), part.name


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"shots": 1}, (64, 1, 16)),
        ({"shots": 5}, (32, 0.1, 64)),
        ({"shots": 1, "sets": "train_shot=5"}, (32, 0.1, 64)),
        ({"shots": 1, "sets": "feat.temperature=32"}, (32, 1, 16)),
        ({"shots": 5, "sets": "feat.temperature=64"}, (64, 0.1, 64)),
    ],
)
def test_feat_trains_with_the_authors_values_for_its_shot(stocked, fields, expected):
    (spec,) = specs(stocked, "pretrain", archs="feat", **fields)
    method = build(spec.network, FLOAT32.device).method
    assert (method.temperature, method.contrastive_weight, method.contrastive_temperature) == expected


@pytest.mark.parametrize(("sets", "factor"), [((), 10), ("feat.attention_rate=1", 1)])
def test_feats_attention_learns_ten_times_as_fast(stocked, sets, factor):
    (spec,) = specs(stocked, "pretrain", archs="feat", sets=sets)
    model = build(spec.network, FLOAT32.device)
    trainer = Trainer(model, Optimiser(rate=0.01, halve_every=5, weight_decay=0))
    trainer.schedule(5)
    watched = next(model.encoder.parameters()), model.method.attention.out.weight
    before = [weights.detach().clone() for weights in watched]
    for weights in watched:
        weights.grad = torch.ones_like(weights)
    trainer.optimiser.step()
    moved = [float((then - now.detach()).mean()) for then, now in zip(before, watched, strict=True)]
    assert moved == pytest.approx([0.005, 0.005 * factor], rel=1e-3)


def test_old_results_are_served_only_where_nothing_changed(old):
    heads, feat, _ = read_studies(RELEASE / "doubtful.toml")
    plan = old.plan(heads, feat)
    fates = {job.job.key: job.fate for job in plan.jobs}
    cached = {(run.arch, run.setting.k_shot) for run in plan.graph.runs if fates[run.job_key] == "cached"}
    assert cached == {("proto/alpha-tim", 1)}


def test_old_and_new_runs_are_two_learners(old):
    invent(old, *read_studies(RELEASE / "doubtful.toml", {"seeds": 1})[:2])
    found = rows(
        old,
        """SELECT arch, k_shot, count(*) FROM results WHERE target = 'a' AND regime = 'ood_pt'
        AND (method = 'feat' OR head IN ('laplacianshot', 'alpha-tim')) GROUP BY 1, 2""",
    )
    shots = {
        "feat": (1, 5),
        OLD_FEAT: (1, 5),
        "proto/laplacianshot": (1, 3),
        "proto/laplacianshot[laplacianshot.neighbours=3]": (1, 3),
        "proto/alpha-tim": (1, 3),
        "proto/alpha-tim[alpha-tim.alpha=7]": (3,),
    }
    assert set(found) == {(arch, shot, 1) for arch in shots for shot in shots[arch]}


def test_an_old_runs_name_asks_for_that_very_run(old, tmp_path):
    before = len(old.reader.runs())
    keys = [
        item.key for item in old.reader.runs() if item.key.learner.tuning and item.key.source and item.score
    ]
    plan = old.enqueue(*follow_up.studies(keys)).plan
    assert plan.count("cached") == len(plan.jobs) > 10 and len(old.reader.runs()) == before
    old.studies.add("all", (item.run.id for item in old.reader.runs()))
    old.studies.export("all", tmp_path / "again.zip")
    with Lab(tmp_path / "elsewhere") as other:
        other.studies.import_bundle(tmp_path / "again.zip")
        assert set(keys) <= {item.key for item in other.reader.runs()}


@pytest.mark.parametrize(
    ("fields", "old_sets", "now"),
    [
        ({"heads": "ridge"}, ["ridge.penalty=1000"], "ridge.penalty=1000"),
        ({"heads": "ridge"}, ["ridge.penalty=1e9"], "ridge.penalty=1000000000,ridge.precise=false"),
        ({"heads": "ridge"}, ["ridge.penalty=0"], "ridge.penalty=0,ridge.precise=false"),
        ({"heads": "laplacianshot"}, ["laplacianshot.neighbours=5"], "laplacianshot.neighbours=5"),
        ({"heads": "alpha-tim", "shots": 5}, ["alpha-tim.steps=9"], "alpha-tim.steps=9"),
        (
            {"archs": "feat", "backbones": "resnet18", "heads": "laplacianshot"},
            ["lr=0.01", "feat.temperature=8", "resnet18.small_stem=no", "laplacianshot.steps=3"],
            "learning_rate=0.01,feat.attention_rate=1,feat.contrastive_temperature=16,"
            "feat.contrastive_weight=1,feat.temperature=8,resnet18.small_stem=false,"
            "laplacianshot.neighbours=3,laplacianshot.steps=3",
        ),
    ],
)
def test_a_tuned_old_run_is_named_as_a_study_names_it(stocked, monkeypatch, fields, old_sets, now):
    with monkeypatch.context() as patch:
        patch.setattr("fsl_tui.core.specs.tuning.revisions", lambda *_: {})
        invent(stocked, study(**fields, sets=old_sets))
    with stocked.database.write() as session:
        rename_runs(session.connection())
    assert {item.key.learner.tuning for item in stocked.reader.runs()} == {now}
    plan = stocked.enqueue(study(**fields, sets=now.split(","))).plan
    assert plan.count("cached") == len(plan.jobs) and len(stocked.reader.runs()) == 3
    changed = set(now.split(",")) != set(old_sets)
    assert bool(stocked.plan(study(**fields, sets=old_sets)).count("new")) == changed


@pytest.mark.parametrize(
    "word",
    [
        *("logistic.penalty=0", "logistic.penalty=1e-30", "logistic.penalty=1e50", "tim.rate=1e20"),
        *("pt-map.power=0", "pt-map.power=100", "pt-map.sharpness=1e-9", "pt-map.rate=100"),
        *("matching.temperature=1e9", "r2d2.penalty=0", "r2d2.scale=0", "feat.dropout=2"),
        *("finetune.temperature=1e-50", "alpha-tim.alpha=high"),
    ],
)
def test_a_value_that_would_fail_or_round_the_scores_away_is_refused(stocked, word):
    name = word.partition(".")[0]
    (kind,) = (part.kind for part in BUILT_IN if part.name == name)
    planned = partial(specs, stocked, "evaluate", **{"heads" if kind == "head" else "archs": name})
    with pytest.raises(InputError, match=f"--set {word} is impossible"):
        planned(sets=word)


def test_a_study_with_a_huge_penalty_scores_as_with_a_large_one(stocked):
    sets = {"ridge.penalty": [1e3, 1e9]}
    stocked.enqueue(study(sources=(), published="pixels", heads="ridge", sets=sets))
    drain(stocked)
    large, huge = stocked.results().accuracy
    assert huge == pytest.approx(large, abs=0.02) and huge > 0.45
