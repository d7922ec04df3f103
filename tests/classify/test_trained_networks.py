"""`fit --source` pre-trains the model's published network as a study does, and keeps it if it helps."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from fsl_tui import FewShotClassifier, Study
from fsl_tui.classify.ensemble import MemberChoice, build_ensemble
from fsl_tui.classify.export import export_onnx, exportable
from fsl_tui.core.classifier import choice
from fsl_tui.core.classifier.features import OUTPUT
from fsl_tui.core.classifier.members import TRAINED_ON
from fsl_tui.core.errors import InputError
from fsl_tui.core.extras import DINO_VARIABLE
from fsl_tui.core.feedback import Feedback
from fsl_tui.core.networks.feature_cache import FeatureCache
from tests import networks
from tests.helpers import arrays, drain, records, rows, write_folders

pytestmark = pytest.mark.slow

PACK = arrays(seed=7, classes=3, per_class=3, colour=True)
NET = "mine.py:Net=weights.pt"
BACKBONE = """
from torch import nn

class Net(nn.Sequential):
    image_size = 32

    def __init__(self):
        super().__init__(nn.Conv2d(3, 6, 4, stride=4), nn.ReLU(), nn.Conv2d(6, 5, 3))
"""


@pytest.fixture
def without_dino(monkeypatch, tmp_path):
    monkeypatch.setenv(DINO_VARIABLE, str(tmp_path))


@pytest.fixture
def fit(cli, stocked, project, without_dino):
    """Fit the model `m`, whose only published network is a user's."""
    Path("mine.py").write_text(BACKBONE)
    layers = torch.nn.Conv2d(3, 6, 4, stride=4), torch.nn.ReLU(), torch.nn.Conv2d(6, 5, 3)
    torch.save(torch.nn.Sequential(*layers).state_dict(), "weights.pt")
    write_folders(project / "examples", PACK, 3)

    def run(*options):
        result = cli("fit", "examples", "--out", "m", "--published", NET, "--pretrain-episodes", 2, *options)
        assert result.exit_code == 0, result.output
        return " ".join((result.stderr + result.stdout).split())

    return run


@pytest.fixture
def gain(monkeypatch):
    """Decide whether the held-out examples favour a trained network."""
    cross_validate = choice.cross_validate

    def decide(wanted):
        def rigged(examples, support):
            held, trusted = cross_validate(examples, support)
            wins = any(TRAINED_ON in key.member for key in support.features) == wanted
            return replace(held, scores=wins * torch.eye(3)[held.labels]), trusted

        monkeypatch.setattr(choice, "cross_validate", rigged)

    return decide


def test_a_fit_and_a_study_share_one_checkpoint(fit, stocked, inline_trials):
    study = Study(
        targets="b", sources="a", backbones=NET, pretrain_episodes=2, test_episodes=2, adapt_steps=1, seeds=1
    )
    stocked.enqueue(study)
    drain(stocked)
    ((key,),) = rows(stocked, "SELECT key FROM jobs WHERE label LIKE 'supervised on a, %'")
    assert "Pre-training" not in (said := fit("--cached-encoders")) and "trained on a is" in said

    checkpoint = stocked.files.checkpoint(key)
    of_study = checkpoint.read_bytes()
    checkpoint.unlink()
    assert "on a, with labels" in fit("--source", "a") and checkpoint.read_bytes() == of_study


def test_a_kept_network_travels_in_the_file_and_one_without_a_gain_leaves_no_trace(fit, gain, cli, stocked):
    gain(False)
    assert "trained on a is left out, since it shows no gain" in fit("--source", "a")
    facts = records(cli("model", "inspect", "m", "--format", "json"))
    assert not any(TRAINED_ON in member["name"] for member in facts["members"])

    gain(True)
    assert "trained on a is kept" in (said := fit("--source", "a")) and "encoder of a" in said
    assert [name for name in load_file("m") if name.startswith("member2/")] == [
        "member2/module.2.bias",
        "member2/module.2.weight",
    ]
    facts = records(cli("model", "inspect", "m", "--format", "json"))
    assert any("the dataset a" in member["licence"] for member in facts["members"])
    stocked.close()
    shutil.rmtree(stocked.files.root)
    Path("weights.pt").unlink()
    write_folders(Path("new"), arrays(seed=8, classes=3), 1)
    for *words, name in (["predict"], ["evaluate"], ["model", "update"]):
        assert cli(*words, name, "m", "new", "--backbone", "mine.py:Net").exit_code == 0
    assert cli("suggest", "examples", "--model", "m", "--backbone", "mine.py:Net").exit_code == 0


def test_no_dino_trains_only_an_encoder(fit):
    said = fit("--source", "a", "--no-dino")
    assert "encoder of a" in said and TRAINED_ON not in said


def test_a_source_with_too_few_classes_is_trained_on_without_labels(fit, stocked):
    np.savez("few.npz", **arrays(classes=2))
    stocked.data.add(Path("few.npz"), "few")
    said = fit("--source", "few")
    assert "on few, without labels" in said and "trained on few is" in said


@pytest.mark.parametrize("save", [networks.save_dinov2, networks.save_timm])
def test_a_librarys_trained_network_differs_from_its_base_also_in_the_cache(
    save, stocked, without_dino, tmp_path
):
    wanted = MemberChoice(published=[str(save(tmp_path / "net"))], sources=["a"], pretrain_episodes=5)
    ensemble = build_ensemble(stocked.files, wanted, Feedback())
    base, trained = ensemble.members[1:3]
    squares, cache = [ensemble.prepare(networks.pictures()[1])], FeatureCache(stocked.files.embeddings)
    frozen = base.extract(squares)[OUTPUT]
    for _ in range(2):
        (features,) = ensemble.batches(squares, cache)
        assert features[base.spec.name, OUTPUT].equal(frozen)
        assert not features[trained.spec.name, OUTPUT].equal(frozen)
    assert base.extract(squares)[OUTPUT].equal(frozen)


def test_without_dinos_small_files_it_says_so_and_trains_an_encoder(dino, stocked, monkeypatch):
    def offline(*_):
        raise InputError("It isn't on this machine.")

    monkeypatch.setattr("fsl_tui.classify.ensemble.find", offline)
    notes, wanted = [], MemberChoice(sources=["a"], pretrain_episodes=1)
    members = build_ensemble(stocked.files, wanted, Feedback(notes.append)).members
    assert members[-1].spec.name == "encoder of a" and "without pre-training DINOv2" in notes[0]


def test_trained_dino_is_saved_and_exported_with_its_frozen_weights_once(dino, stocked, gain, tmp_path):
    gain(True)
    with pytest.warns(UserWarning, match="Pre-training"):
        fitted = FewShotClassifier(["a"], pretrain_episodes=1, size=28).fit(PACK["images"], PACK["labels"])
    if "DINOv2 trained on a" not in fitted.weights_:
        pytest.skip("this machine has DINOv2's weights without their configuration")
    fitted.save(tmp_path / "m")
    loaded = FewShotClassifier.load(tmp_path / "m")
    assert (loaded.predict_proba(PACK["images"]) == fitted.predict_proba(PACK["images"])).all()

    export_onnx(loaded.model_, tmp_path / "m.onnx")
    images = list(map(Image.fromarray, PACK["images"]))
    pixels = np.stack([loaded.model_.members.prepare(image) for image in images])
    (answers,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"pixels": pixels})
    assert answers == pytest.approx(np.stack(list(exportable(loaded.model_).probabilities(images))), abs=2e-3)
    assert (tmp_path / "m").stat().st_size < 65e6 and (tmp_path / "m.onnx").stat().st_size < 125e6
