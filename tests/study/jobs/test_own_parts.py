"""Users' parts through the queue."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from fsl_tui import InputError, Lab, Study
from fsl_tui.cli.parts import EXAMPLES
from fsl_tui.core.learners.heads.calling import as_given
from fsl_tui.core.learners.learner import build
from fsl_tui.core.specs.jobs import Network
from fsl_tui.core.specs.parts import PartKind, installed
from fsl_tui.study.jobs import running
from tests.helpers import TINY, TINY_FLAGS, drain, rows
from tests.own_parts import CONV4, NEAREST_MEAN, SMALL, errors, run, scores, write

pytestmark = pytest.mark.usefixtures("project", "float32", "inline_trials")


@pytest.mark.slow
def test_conv4_and_a_nearest_mean_from_outside_agree_with_the_built_ins(stocked):
    write("mine.py", CONV4, NEAREST_MEAN)
    jobs = run(
        stocked, backbones=["conv4", "mine.py:Net"], heads=["own", "nearest-mean", "mine.py:score"], ida=True
    )
    assert not errors(jobs)
    ours = scores(stocked, "proto")
    assert len({accuracy for *_, accuracy in ours}) > 3
    assert scores(stocked, "proto/nearest-mean") == scores(stocked, "proto/score-________") == ours
    for arch in ("proto@Net-%", "proto/score-%@Net-%"):
        assert np.mean([a == b for a, b in zip(scores(stocked, arch), ours, strict=True)]) > 0.8

    fast, plain = (load_file(stocked.files.checkpoint(job.key)) for job in jobs if job.kind == "pretrain")
    moved = 1e-3 * TINY["pretrain_episodes"]
    for block in range(4):
        apart = fast[f"encoder.{block}.conv.weight"] - plain[f"encoder.module.{block}.0.weight"]
        assert np.abs(apart).mean() < 0.05 * moved


@pytest.mark.slow
def test_the_examples_run_together_and_beside_each_built_in_method(stocked, cli):
    named = {kind: f"{kind}.py:{name}" for kind, name in EXAMPLES.items()}
    for kind in PartKind:
        assert named[kind] in cli("parts", "new", kind, f"{kind}.py").stderr
    jobs = run(
        stocked,
        archs=["matching", "relation", named["method"]],
        backbones=named["backbone"],
        heads=["own", named["head"]],
        ida=True,
        ida_recipes=named["adaptation"],
    )
    assert {job.state for job in jobs} == {"done"}
    found = stocked.gains()
    assert len(found) == 3 * 2 * 2 and found.delta_acc.notna().all()
    assert (
        found.arch == found.method + ("/" + found["head"]).replace("/own", "") + "@" + found.backbone
    ).all()
    assert set(stocked.results().query("regime == 'no_pt'").ida_recipe) == {"paper"}
    (trained,) = (job for job in jobs if job.kind == "pretrain" and "Cosine" in job.label)
    assert load_file(stocked.files.checkpoint(trained.key))["module.scale"] != 10


def test_a_new_head_trains_nothing_again(stocked, monkeypatch):
    write("mine.py", SMALL)
    write("head.py", NEAREST_MEAN)
    run(stocked, backbones="mine.py:Net", ida=True)
    monkeypatch.setattr("fsl_tui.core.engine.training.Trainer.update", None)
    jobs = run(stocked, backbones="mine.py:Net", heads="head.py:score", ida=True)
    assert {(job.state, job.attempt) for job in jobs} == {("done", 1)}
    assert scores(stocked, "proto/score-%") == scores(stocked, "proto@%")


def test_features_too_large_to_keep_unasked_are_kept_for_a_waiting_head_and_else_made_again(
    stocked, monkeypatch
):
    monkeypatch.setattr(running, "MOST_BYTES_UNASKED", 0)
    run(stocked)
    assert not list(stocked.files.root.glob("arrays/*"))
    for target, again in (("a", True), ("c", False)):
        (job,) = (
            j
            for j in run(stocked, targets=target, heads="nearest-mean")
            if "No-PT" in j.label and "/" in j.label
        )
        assert ("adapting again" in stocked.log(job.id)) == again
    own, by_head = (
        f"SELECT accuracy FROM results WHERE target = 'a' AND arch = '{a}'"
        for a in ("proto", "proto/nearest-mean")
    )
    assert rows(stocked, own) == rows(stocked, by_head)


def test_an_edited_file_is_a_new_part_and_queued_jobs_run_the_text_that_was_queued(stocked):
    write("mine.py", NEAREST_MEAN)
    study = Study(targets="a", sources="b", heads="mine.py:score", **TINY)
    stocked.enqueue(study)
    write("mine.py", NEAREST_MEAN.replace("return -", "return "))
    drain(stocked)
    (old,) = set(stocked.results().arch)
    plan = stocked.enqueue(study).plan
    drain(stocked)
    assert plan.count("new") == 3 and f"mine.py changed since {old.removeprefix('proto/')}" in plan.notes[0]
    means = stocked.results().groupby("arch").accuracy.mean()
    assert len(means) == 2 and means[old] > 1 / 3 > means.drop(old).item()

    Path("mine.py").unlink()
    assert {job.attempt for job in run(stocked, heads=old.removeprefix("proto/"))} == {1}
    assert len(stocked.results()) == 6


def test_a_head_that_needs_the_other_queries_but_isnt_marked_gets_a_warning(stocked, cli, inline):
    write("mine.py", NEAREST_MEAN.replace("queries[:, None]", "(queries - queries.mean(0))[:, None]"))
    command = ["enqueue", "--target", "a", "--source", "b", *TINY_FLAGS, "--wait"]
    assert "transductive = True" not in cli(*command).stderr
    assert "transductive = True" in cli(*command, "--head", "mine.py:score").stderr


def test_a_transductive_head_is_marked_in_the_store(stocked):
    write("mine.py", NEAREST_MEAN, "score.transductive = True")
    run(stocked, heads=["own", "mine.py:score"])
    assert rows(stocked, "SELECT DISTINCT head = 'own', transductive FROM results ORDER BY 1") == [
        (0, 1),
        (1, 0),
    ]


BACKBONE = """
class Net(nn.Conv2d):
    def __init__(self):
        super().__init__(3, 4, 8, 8)
    def forward(self, x):
        {}
"""
HEAD = "def score(support, labels, queries):\n    {}"
METHOD = """
class Mine(nn.Module):
    def forward(self, support, labels, queries):
        return queries[:, :3]
    def loss(self, scores, episode):
        {}
"""
RECIPE = """
class Tune:
    def __init__(self, model, images, labels):
        self.model = model
    def step(self):
        {}
"""
FAULTS = [
    ("backbones", BACKBONE.format("return 1 / 0"), "line 7) raised ZeroDivisionError"),
    ("backbones", BACKBONE.format("return super().forward(x[:, :2])"), "line 7) raised RuntimeError"),
    (
        "backbones",
        BACKBONE.format("return super().forward(x).flatten(2)"),
        "line 6) returned the shape (3, 4, 25)",
    ),
    (
        "backbones",
        BACKBONE.format("return super().forward(x), x"),
        "line 6) returned a value of the type tuple",
    ),
    (
        "backbones",
        BACKBONE.format("return super().forward(x) * torch.nan"),
        "line 6) returned features that hold NaN",
    ),
    ("backbones", BACKBONE.format("raise SystemExit(0)"), "line 7) raised SystemExit"),
    ("backbones", "def Net():\n    return 3", "line 3) returned a value of the type int"),
    ("backbones", "def Net():\n    return nn.Linear(7, 3)", "line 3) raised RuntimeError"),
    ("backbones", "import absent_package\nNet = 1", "line 3) raised ModuleNotFoundError"),
    ("backbones", "Net = open('mine.py')", "line 3) raised FileNotFoundError"),
    (
        "backbones",
        "from fsl_tui import Lab\nNet = Lab()",
        "line 4) raised InputError: A job imports this file",
    ),
    ("heads", HEAD.format("return support.nothing"), "line 4) raised AttributeError"),
    ("heads", HEAD.format("return queries @ support.T"), "line 3) returned the shape (9, 6)"),
    ("heads", HEAD.format("return queries[:, :3] * torch.nan"), "line 3) returned scores that hold NaN"),
    ("heads", HEAD.format("pass"), "line 3) returned None"),
    ("archs", METHOD.format("return scores.sum() * torch.nan"), "line 6) returned the loss nan"),
    ("archs", METHOD.format("return scores"), "line 6) returned the shape (3, 3) as its loss"),
    ("archs", METHOD.format("return scores.sum().detach()"), "line 6) gave a loss that has no gradient"),
    ("ida_recipes", RECIPE.format("self.model(None)"), "line 7) raised AttributeError"),
    (
        "ida_recipes",
        RECIPE.format("next(self.model.parameters()).data.fill_(torch.nan)"),
        "line 6) left weights",
    ),
]


@pytest.mark.slow
@pytest.mark.parametrize(("field", "code", "message"), FAULTS, ids=[fault[2] for fault in FAULTS])
def test_a_faulty_part_fails_its_own_jobs_alone_and_names_its_line(stocked, field, code, message):
    name, usual = {
        "backbones": ("Net", "conv4"),
        "heads": ("score", "own"),
        "archs": ("Mine", "proto"),
        "ida_recipes": ("Tune", "paper"),
    }[field]
    write("mine.py", code)
    jobs = run(stocked, **{field: [f"mine.py:{name}", usual]}, ida=field == "ida_recipes", adapt_episodes=1)
    assert errors(jobs)
    for error in errors(jobs):
        assert f" {name}-" in error and f"(mine.py, {message}" in error
    assert {job.state for job in jobs if f"{name}-" not in job.label} == {"done"}


def test_a_parts_changes_to_pytorchs_settings_end_with_its_job(stocked):
    write("mine.py", NEAREST_MEAN, "torch.set_grad_enabled(False)\ntorch.set_default_dtype(torch.float64)")
    run(stocked, heads="mine.py:score")
    assert torch.is_grad_enabled() and torch.get_default_dtype() is torch.float32


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [
        "def Net():\n    return nn.Flatten()",
        "def Net():\n    return nn.Sequential(nn.AvgPool2d(8), nn.Flatten(), nn.LazyLinear(5))",
        "def Net():\n    return nn.Conv2d(3, 4, (8, 20), (8, 20))",
    ],
    ids=["no weights", "lazy", "oblong maps"],
)
def test_any_module_is_a_backbone_for_every_built_in_method_and_strategy(stocked, code):
    write("mine.py", code)
    jobs = run(
        stocked, backbones="mine.py:Net", archs=["proto", "relation"], strategies=["uiaug", "contrastive"]
    )
    assert {job.state for job in jobs} == {"done"}


def test_a_backbone_that_fails_in_bf16_runs_in_float32_and_the_run_says_so(stocked, monkeypatch):
    monkeypatch.setattr("fsl_tui.core.devices._has_bf16", lambda _: True)
    write("picky.py", BACKBONE.format("return (y := super().forward(x)) * y.detach().numpy().ndim"))
    write("mine.py", SMALL)
    assert not errors(run(stocked, backbones=["picky.py:Net", "mine.py:Net"]))
    assert list(stocked.results().precision) == ["float32"] * 3 + ["bfloat16"] * 3


def test_code_in_someone_elses_workspace_runs_only_once_it_is_allowed(stocked, cli, monkeypatch, tmp_path):
    ran = tmp_path / "ran"
    write("mine.py", NEAREST_MEAN, f"open({str(ran)!r}, 'w').close()")
    stocked.enqueue(Study(targets="a", sources="b", heads=["own", "mine.py:score"], **TINY))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    drain(stocked)
    (name,) = (item.name for item in stocked.parts.listing() if item.origin.endswith("not allowed"))
    assert (
        len(refused := errors(stocked.status().jobs)) == 3 and f"`fsl-tui parts allow {name}`" in refused[0]
    )
    with pytest.raises(InputError, match="haven't allowed"):
        stocked.parts.require_allowed(Study(targets="a", sources="b", heads=name))
    assert "def score(" in cli("parts", "show", name).stdout
    assert not ran.exists() and set(stocked.results().arch) == {"proto"}

    assert cli("parts", "allow", name).exit_code == cli("retry", "--failed").exit_code == 0
    drain(stocked)
    assert ran.exists() and len(stocked.results()) == 6


@pytest.fixture
def package(project, monkeypatch):
    """A wheel with two entry points, installed by pip into a folder of the test's."""
    write("wheel/tiny_parts/heads.py", "from tiny_parts.inner import score")
    write("wheel/tiny_parts/inner.py", NEAREST_MEAN, SMALL)
    Path("wheel/tiny_parts/__init__.py").touch()
    (info := Path("wheel/tiny_parts-1.0.dist-info")).mkdir()
    for name, text in {
        "METADATA": "Metadata-Version: 2.1\nName: tiny-parts\nVersion: 1.0\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
        "entry_points.txt": "[fsl_tui.heads]\nmy-mean = tiny_parts.heads:score\n"
        "[fsl_tui.backbones]\nmy-net = tiny_parts.inner:Net\n",
    }.items():
        (info / name).write_text(text, encoding="utf-8")
    wheel = Path(shutil.make_archive("tiny", "zip", "wheel")).rename("tiny_parts-1.0-py3-none-any.whl")
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--disable-pip-version-check"]
    subprocess.run([*pip, "--target", "site", wheel], check=True, capture_output=True)
    monkeypatch.syspath_prepend(project / "site")
    installed.cache_clear()
    yield project / "site"
    installed.cache_clear()
    for name in [name for name in sys.modules if name.startswith("tiny_parts")]:
        del sys.modules[name]


@pytest.mark.slow
def test_an_installed_entry_point_is_found_is_new_when_edited_and_its_results_outlive_it(
    stocked, package, cli
):
    assert "my-mean" in cli("parts").stdout and "tiny_parts" not in sys.modules
    assert (checked := cli("parts", "check", "my-net")).exit_code == 0, checked.output
    assert not errors(run(stocked, backbones="my-net", heads=["own", "my-mean"]))
    assert scores(stocked, "proto/my-mean-%") == scores(stocked, "proto@my-net-%")

    stocked.enqueue(Study(targets="c", sources="b", heads="my-mean", **TINY))
    write(package / "tiny_parts/inner.py", NEAREST_MEAN.replace("return -", "return "), SMALL)
    drain(stocked)
    assert "has changed since the job was queued" in errors(stocked.status().jobs)[0]
    assert not errors(run(stocked, heads="my-mean"))
    assert np.mean([accuracy for *_, accuracy in scores(stocked, "proto/my-mean-________")]) < 1 / 3

    shutil.rmtree(package)
    installed.cache_clear()
    with Lab() as lab:
        assert len(lab.results()) == 9 and "my-mean" in cli("heatmap").stdout


def test_a_part_is_new_when_an_editable_package_that_it_imports_is_edited(stocked, project, monkeypatch):
    (library := project.parent / "source/lab_code").mkdir(parents=True)
    write(library / "__init__.py", "from .heads import score")
    write(library / "heads.py", NEAREST_MEAN)
    monkeypatch.syspath_prepend(library.parent)
    write("mine.py", "from lab_code import score")
    assert not errors(run(stocked, heads="mine.py:score"))
    before = scores(stocked, "proto/score-%")

    stocked.enqueue(Study(targets="c", sources="b", heads="mine.py:score", **TINY))
    write(library / "heads.py", NEAREST_MEAN.replace("return -", "return "))
    drain(stocked)
    assert "lab_code/heads.py, which has changed" in errors(stocked.status().jobs)[0]
    assert not errors(run(stocked, heads="mine.py:score"))
    new = [row[-1] for row in scores(stocked, "proto/score-%") if row not in before]
    assert new and np.mean(new) < 1 / 3 < np.mean([row[-1] for row in before])


def test_gc_keeps_the_parts_of_jobs_and_doctor_names_a_damaged_one(stocked, monkeypatch):
    monkeypatch.setattr("fsl_tui.storage.db.garbage.GRACE_SECONDS", 0)
    monkeypatch.setattr("fsl_tui.study.doctor.device_check.require_right_training", lambda _: None)
    write("mine.py", NEAREST_MEAN)
    run(stocked, heads="mine.py:score")
    (kept,) = stocked.files.parts.iterdir()
    (stocked.files.parts / ("0" * 32)).mkdir()
    assert [item.what for item in stocked.collect_garbage()] == ["a part of no job"]
    (kept / "code/mine.py").write_text("", encoding="utf-8")
    assert [finding.part for finding in stocked.check_up() if not finding.ok] == ["parts"]
    run(stocked, heads="mine.py:score")
    assert [finding.part for finding in stocked.check_up() if not finding.ok] == []


@pytest.mark.parametrize(
    "ending",
    [
        "return y.view(len(y), -1)",
        "y.view(len(y), -1)[:, ::2] = 0; return y",
        "return y.view(torch.int32) / 1e9",
    ],
)
def test_a_backbone_that_relies_on_the_layout_of_its_maps_gives_its_own_features(lab, ending):
    write("mine.py", BACKBONE.format(f"y = super().forward(x); {ending}"))
    snapshot = lab.parts.find(PartKind.BACKBONE, "mine.py:Net")
    snapshot.write(lab.files.parts)
    model = build(Network.of("proto", snapshot.manifest.part, 0, 40), torch.device("cpu"), lab.files.parts)
    plain, images = (
        type(model.encoder.module)(),
        torch.rand(4, 40, 40, 3, generator=torch.Generator().manual_seed(1)),
    )
    plain.load_state_dict(model.encoder.module.state_dict())
    expected = plain(images.permute(0, 3, 1, 2).contiguous()).flatten(1)
    torch.testing.assert_close(as_given(model.embed(images), maps=False), expected, rtol=1e-4, atol=1e-4)
