"""`parts check`, `fit` and studies refuse the same networks, and load the same weights files."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from fsl_tui import FewShotClassifier, InputError, Study
from fsl_tui.core.errors import JobError
from fsl_tui.core.networks.finding import FoundNetwork, find
from fsl_tui.core.specs.published import parse_published
from tests import networks
from tests.helpers import TINY, TINY_FLAGS, arrays, refusal
from tests.own_parts import errors, run, write

pytestmark = pytest.mark.usefixtures("project", "float32")

PACK = arrays(seed=7, classes=3, per_class=3, noise=25, colour=True)
NET = """
import numpy as np
import torch.nn.functional as F

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 8, 8, 8)
        {more}
    def forward(self, x):
        y = self.conv(x)
        return {result}
"""
PUBLISHED = "mine.py:Net=w.safetensors"
UNSOUND = {
    "dropout": ("F.dropout(y, 0.2)", "features are random"),
    "rare dropout": ("F.dropout(y.mean((2, 3)), 0.02)", "features are random"),
    "numpy's noise": ("y + torch.tensor(np.random.rand(*y.shape)).float()", "features are random"),
    "batch statistics": ("F.batch_norm(y, None, None, training=True)", "depend on the others"),
    "earlier images": ("y.cumsum(0)", "depend on the others"),
    "later images": ("y.flip(0).cumsum(0).flip(0)", "depend on the others"),
    "the batch's size": ("y / len(y)", "depend on the others"),
    "squeeze": ("F.adaptive_avg_pool2d(y, 1).squeeze()", r"one image.*the shape \(8,\) for 1 image\."),
    "an error": ("F.adaptive_avg_pool2d(y, 1).squeeze().softmax(1)", "one image.*raised IndexError"),
}


def write_network(result="y", more="", prefix="", **weights):
    write("mine.py", NET.format(more=more, result=result))
    random = torch.Generator().manual_seed(0)
    weights |= {"conv.weight": torch.randn(8, 3, 8, 8, generator=random), "conv.bias": torch.ones(8)}
    save_file({prefix + name: values for name, values in weights.items()}, "w.safetensors")


def fit(published=PUBLISHED, size=32):
    return FewShotClassifier(dino=False, published=[published], size=size).fit(PACK["images"], PACK["labels"])


def planned(lab, published=PUBLISHED):
    (found,) = lab.plan(Study(targets="a", published=published, **TINY)).networks
    return found.network


@pytest.mark.parametrize("fault", UNSOUND)
def test_an_unsound_network_is_refused_everywhere_before_anything_is_queued(
    stocked, cli, inline_trials, fault
):
    result, words = UNSOUND[fault]
    write_network(result)
    assert cli("parts", "check", "mine.py:Net").exit_code == 1
    with pytest.raises(InputError, match=words):
        fit()
    for named in ({"sources": "b", "backbones": ["conv4", "mine.py:Net"]}, {"published": PUBLISHED}):
        with pytest.raises(InputError, match=words):
            stocked.enqueue(Study(targets="a", **named, **TINY))
    assert not stocked.status().jobs and not list(stocked.parts.manifests())


@pytest.mark.parametrize(
    "result",
    [
        "F.dropout(y, 0.5, self.training)",
        "y + 0 * torch.rand(1)",
        "F.conv2d(x.bfloat16(), self.conv.weight.bfloat16(), stride=8).mean((2, 3))",
        "y * (1 + 0.01 * (len(y) == 1))",  # as a kernel for one image may round in bfloat16
    ],
)
def test_a_sound_network_is_accepted_everywhere(stocked, inline_trials, result):
    write_network(result)
    fit()
    assert not errors(run(stocked, backbones="mine.py:Net", published=PUBLISHED))


def test_an_episodes_own_statistics_can_still_be_asked_for(stocked, inline_trials):
    write_network("self.norm(y)", "self.norm = nn.BatchNorm2d(8)")
    assert not errors(run(stocked, backbones="mine.py:Net", sets="batchnorm=support"))


def test_a_dependence_that_only_training_brings_out_fails_the_jobs(stocked, inline_trials):
    write_network("y + 1e3 * self.gate * y.mean(0).square()", "self.gate = nn.Parameter(torch.zeros(1))")
    assert "depend on the others" in errors(run(stocked, backbones="mine.py:Net"))[0]


@pytest.mark.slow
def test_the_command_tries_a_network_in_another_process_and_outlives_it(stocked, cli):
    command = ["enqueue", "--target", "a", "--source", "b", "--backbone", "mine.py:Net", *TINY_FLAGS]
    write_network("F.dropout(y, 0.2)")
    assert "features are random" in " ".join(refusal(cli(*command)).split())
    write_network("__import__('os')._exit(3)")
    assert cli(*command).exit_code == 0 and stocked.status().jobs


@pytest.mark.slow
def test_a_masked_autoencoder_is_refused_even_before_its_weights_are_downloaded(
    stocked, inline_trials, monkeypatch
):
    folder = networks.save_masked_autoencoder(Path("mae").absolute())
    study = Study(targets="a", published=str(folder), **TINY)
    for use in (lambda: fit(str(folder)), lambda: stocked.enqueue(study)):
        with pytest.raises(InputError, match="features are random"):
            use()

    found = find(parse_published(str(folder)), str)
    on_hub = FoundNetwork(found.network.model_copy(update={"repository": "someone/mae"}), found.paths, 32)
    (folder / "model.safetensors").unlink()
    monkeypatch.setattr("fsl_tui.study.planning.published_rows.find", lambda *_: on_hub)
    monkeypatch.setattr("fsl_tui.core.networks.hub.download", lambda _, name, revision: folder / name)
    with pytest.raises(InputError, match="features are random"):
        stocked.enqueue(study)


def test_a_stored_model_of_an_unsound_network_still_opens(cli, monkeypatch):
    write_network("y - y.mean(0) / 2")
    with monkeypatch.context() as before:
        before.setattr("fsl_tui.core.classifier.members.why_unsound", lambda *_: None)
        fit().save("m")
    assert len(FewShotClassifier.load("m", backbone="mine.py:Net").predict(PACK["images"])) == 9


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.", "module._orig_mod."])
def test_weights_of_a_wrapped_network_give_the_same_answers(prefix):
    write_network()
    expected = fit().predict_proba(PACK["images"])
    write_network(prefix=prefix)
    assert (fit().predict_proba(PACK["images"]) == expected).all()


def test_a_layer_that_is_named_module_gets_its_own_weights():
    write_network("self.module(y)", "self.module = nn.PReLU()", "module.", **{"module.weight": torch.ones(1)})
    fit()


def test_weights_that_dont_fit_are_refused_with_a_name_from_each_side():
    write_network(more="self.rest = nn.Sequential(*(nn.PReLU() for _ in range(40)))", prefix="encoder_q.")
    with pytest.raises(JobError, match=r"lacks 42 tensors, such as conv\.weight.* such as encoder_q\.conv"):
        fit()


@pytest.mark.parametrize("size", ["24", "(24, 24)"])
def test_a_module_gets_the_size_that_its_constructor_sets(stocked, inline_trials, size):
    write_network("y", f"self.image_size = {size}")
    assert fit(size=None).model_.members.members[1].spec.size == 24
    write_network("y.view(len(y), 8 * 3 * 3)", f"self.image_size = {size}")
    assert not errors(run(stocked, sources=(), published=PUBLISHED))


def test_a_module_gets_the_size_that_a_librarys_class_sets():
    write_network("y.view(len(y), 8 * 3 * 3)", "setattr(self, 'image' + '_size', 24)")
    assert fit(size=None).model_.members.members[1].spec.size == 24


def test_a_network_of_one_size_that_names_none_is_told_how_to():
    write_network("y.view(len(y), 8 * 3 * 3)")
    with pytest.raises(JobError, match=r"32 pixels a side.*image_size"):
        fit()


def test_only_networks_whose_size_is_now_another_have_new_keys(stocked):
    Path("w.safetensors").write_bytes(b"weights")
    write("mine.py", "class Net(nn.Flatten):\n    image_size = 24")
    assert planned(stocked).digest == "75797cbb8320a1d4c93884ce37e9d327"
    write("mine.py", NET.format(more="self.image_size = 24", result="y"))
    assert planned(stocked).digest != "48d4a0a338e50094fe7282180dba86bd"
