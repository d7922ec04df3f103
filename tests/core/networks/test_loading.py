import json
import os
import shutil
from functools import partial

import pytest
import torch
from safetensors.torch import load_file, save_file

from fsl_tui.core.datasets.dataset import Dataset, Provenance
from fsl_tui.core.devices import CPU_FLOAT32
from fsl_tui.core.errors import InputError, JobError
from fsl_tui.core.networks import dinov2
from fsl_tui.core.networks.finding import find, training_overlap
from fsl_tui.core.networks.hub import fetch
from fsl_tui.core.networks.loading import load_network
from fsl_tui.core.specs.published import Library, PublishedNetwork, parse_published
from tests import networks
from tests.networks import by_timm, by_transformers, pictures


def found(typed):
    return find(parse_published(str(typed)), backbone_of=str).network


@torch.no_grad()
def features(network, folder):
    cpu = torch.device("cpu")
    return load_network(network, folder, cpu).embed_pictures(pictures(), cpu).flatten(1)


def vision_tower(model, inputs):
    return model.vision_model(**inputs).pooler_output


def assert_same(ours, theirs):
    assert theirs.std(0).mean() > 1e-3  # the pictures' features differ by far more than is allowed
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)


@pytest.fixture
def folder(tmp_path):
    return networks.save_dinov2(tmp_path / "tiny")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("save", "read"),
    [
        (networks.save_dinov2, lambda model, inputs: model(**inputs).pooler_output),
        (networks.save_siglip, vision_tower),
        (networks.save_vit_classifier, lambda model, inputs: model(**inputs).last_hidden_state[:, 0]),
    ],
    ids=["pooled", "vision tower", "no pooler"],
)
def test_features_are_those_of_transformers(tmp_path, save, read):
    folder = save(tmp_path / "tiny")
    assert_same(features(found(folder), folder), by_transformers(folder, pictures(), read))


@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
def test_features_are_those_of_timm(tmp_path, crop_mode):
    folder = networks.save_timm(tmp_path / "tiny", crop_mode=crop_mode)
    assert_same(features(found(folder), folder), by_timm(folder, pictures()))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("typed", "name", "library"),
    [
        ("hf:facebook/dinov2-small", "dinov2-small", by_transformers),
        ("siglip2-base", "siglip2-base", partial(by_transformers, read=vision_tower)),
        ("timm:resnet18.a1_in1k", "timm:resnet18.a1_in1k-6a88e537", by_timm),
    ],
)
def test_real_weights_give_their_librarys_features(tmp_path, typed, name, library):
    """If they are on this machine already. CI fetches them first, and never skips."""
    try:
        network = found(typed)
    except InputError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))
    folder = fetch(network, tmp_path)
    assert (network.name, network.revision) == (name, folder.name)
    assert_same(features(network, folder), library(folder, pictures()))


@torch.no_grad()
def test_training_dinov2_changes_neither_its_file_nor_the_next_copy(dino, tmp_path):
    positions = torch.zeros(1, 1 + 37**2, 384)
    save_file(dino | {"embeddings.position_embeddings": positions}, tmp_path / "model.safetensors")
    for weight in dinov2.Dinov2(dinov2.load_weights(folder=tmp_path), CPU_FLOAT32).parameters():
        weight.add_(1)
    assert torch.equal(dinov2.load_weights(folder=tmp_path)["layernorm.bias"], dino["layernorm.bias"])


def test_weights_in_several_files_are_all_covered(tmp_path, folder):
    split = networks.save_dinov2(tmp_path / "split", max_shard_size="10KB")
    network = found(split)
    assert {file.name for file in network.weights} == {path.name for path in split.glob("model-*")}
    assert len(network.weights) > 1
    assert_same(features(network, split), by_transformers(folder, pictures()))


def test_other_weights_or_another_normalisation_make_another_name(tmp_path, folder):
    first = found(folder)
    assert found(shutil.copytree(folder, tmp_path / "copy")).digest == first.digest
    other_weights = found(networks.save_dinov2(folder, seed=1))
    edit(folder / "preprocessor_config.json", image_mean=[0, 0, 0])
    assert len({first.name, other_weights.name, found(folder).name}) == 3


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("file", ["config.json", "preprocessor_config.json"])
def test_remote_code_is_refused(folder, file):
    edit(folder / file, auto_map={"AutoModel": "theirs.Model"})
    with pytest.raises(InputError, match="needs code of its own"):
        found(folder)


def test_weights_in_a_pickle_are_refused(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    with pytest.raises(InputError, match="Weights in a pickle"):
        found(folder)
    index = {"weight_map": {"layernorm.bias": "pytorch_model.bin"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(InputError, match="must list safetensors files"):
        found(folder)


def test_a_missing_weight_is_never_made_up(folder):
    weights = load_file(folder / "model.safetensors")
    del weights["layernorm.bias"]
    save_file(weights, folder / "fewer")
    (folder / "fewer").replace(folder / "model.safetensors")
    with pytest.raises(JobError, match=r"its weights lack layernorm\.bias"):
        features(found(folder), folder)


@pytest.mark.parametrize(
    ("name", "repository", "origin", "words"),
    [
        ("dinov2-small", None, "miniImageNet", "ImageNet, which holds the images"),
        ("dinov2-small", None, "Omniglot", "from the web"),
        ("siglip2-base", None, "miniImageNet", "from the web"),
        ("r", "timm/resnet18.a1_in1k", "miniImageNet", "ImageNet, which holds the images"),
        ("r", "timm/resnet18.a1_in1k", "CIFAR-FS", "many of the classes"),
        ("r", "microsoft/resnet-50", "miniImageNet", "It is often ImageNet"),
        ("mine", None, None, "unknown"),
    ],
)
def test_it_says_where_the_training_data_may_hold_the_target(name, repository, origin, words):
    network = PublishedNetwork(
        name=name, digest="0" * 32, library=Library.TIMM, files=(), repository=repository
    )
    assert words in training_overlap(network, Dataset("target", None, Provenance(origin=origin), 40))
