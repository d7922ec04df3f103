import copy

import pytest
import torch
from torch import nn

from fsl_tui.core.devices import CPU_FLOAT32
from fsl_tui.core.errors import JobError
from fsl_tui.core.networks.base import Backbone, as_maps, channels_first
from fsl_tui.core.networks.dinov2 import Dinov2
from fsl_tui.core.networks.loading import TimmBackbone, TransformersBackbone
from fsl_tui.core.networks.tunable import TunableBackbone
from tests import networks

DEEP = {"num_hidden_layers": 6}
SAVED = {
    "transformer": (TransformersBackbone, lambda folder: networks.save_dinov2(folder, **DEEP)),
    "vision tower": (TransformersBackbone, lambda folder: networks.save_siglip(folder, **DEEP)),
    "convnext": (TransformersBackbone, lambda to: networks.save_with_processor(to, "ViTImageProcessor")),
    "timm": (TimmBackbone, networks.save_timm),
}


@pytest.fixture(scope="module", params=SAVED)
def published(request, tmp_path_factory):
    kind, save = SAVED[request.param]
    return kind("tiny", save(tmp_path_factory.mktemp("networks") / "tiny"), None, True).eval()


def images_for(network, count=4):
    size = network.image_size
    return torch.rand(count, size, size, 3, generator=torch.Generator().manual_seed(1))


def step(backbone, images):
    optimiser = torch.optim.SGD(backbone.train().parameters(), 0.1)
    backbone.embed(images).sin().sum().backward()
    optimiser.step()


def test_activations_give_the_whole_networks_features_and_gradients(published):
    whole, backbone, images = (
        copy.deepcopy(published),
        TunableBackbone(copy.deepcopy(published), None),
        images_for(published),
    )
    assert backbone.frozen_blocks and backbone.activation_size
    features = backbone.embed(backbone.activations(images))
    assert torch.equal(features, backbone.embed(images))
    torch.testing.assert_close(features, expected := whole.embed(images))
    (features.sin().sum() + expected.sin().sum()).backward()
    for weight, reference in zip(backbone.network.parameters(), whole.parameters(), strict=True):
        if weight.requires_grad:
            torch.testing.assert_close(weight.grad, reference.grad, atol=1e-5, rtol=1e-3)


def test_inner_layers_are_the_whole_networks_wherever_the_frozen_part_ends(published):
    backbone, images, last = (
        TunableBackbone(copy.deepcopy(published), None),
        images_for(published),
        len(published.blocks),
    )
    for first in (last, 2, 1):
        backbone.read_from(first)
        given = backbone.activations(images) if backbone.activation_size else images
        numbers = {first, last}
        torch.testing.assert_close(
            backbone.embed_layers(given, numbers), published.embed_layers(images, numbers)
        )


@pytest.mark.parametrize("tune", [None, "last1", "lora2", "norm", "all"])
def test_only_what_trains_changes_and_is_stored(published, tune):
    backbone, images = TunableBackbone(copy.deepcopy(published), tune), images_for(published)
    torch.testing.assert_close(backbone.embed(images), published.embed(images))
    before, trained = copy.deepcopy(backbone.network.state_dict()), copy.deepcopy(backbone)
    step(trained, images)
    changed = {
        f"network.{n}" for n, t in trained.network.state_dict().items() if not torch.equal(t, before[n])
    }
    stored = trained.state_dict()
    assert changed and changed <= stored.keys() and not any("running" in name for name in stored)
    assert tune == "all" or sum(map(torch.numel, stored.values())) < sum(map(torch.numel, before.values()))
    assert all("lora" in name for name in stored) == (tune == "lora2")
    torch.testing.assert_close(backbone.network.state_dict(), before, atol=0, rtol=0)  # the copy's original
    backbone.load_state_dict(stored)
    assert torch.equal(backbone.embed(images), trained.embed(images))


def test_more_blocks_than_it_has_are_refused(published):
    with pytest.raises(JobError, match=f"has {len(published.blocks)} blocks"):
        TunableBackbone(copy.deepcopy(published), "last9")


class Skipping(Backbone):
    """Its first block's output also goes past the others."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Conv2d(3, 3, 1) for _ in range(3))

    @property
    def blocks(self):
        return list(self.layers)

    def embed(self, images):
        first = self.layers[0](channels_first(images))
        return as_maps((first + self.layers[2](self.layers[1](first))).mean((2, 3)))


def test_a_network_that_cant_be_cut_runs_whole():
    network = Skipping()
    backbone, images = TunableBackbone(network, None), images_for(network)
    assert not backbone.activation_size and torch.equal(backbone.embed(images), network.embed(images))


def test_dinov2_trains_its_last_four_blocks_in_either_precision(dino):
    network, images = Dinov2(dino, CPU_FLOAT32), torch.rand(2, 112, 112, 3)
    with torch.no_grad():
        expected, _ = network.embed_layers(images)  # this way, the last block computes every token
        backbone = TunableBackbone(network, None)
        torch.testing.assert_close(backbone.embed(backbone.activations(images)), expected, atol=1e-3, rtol=0)
        rounded = backbone.embed(images.bfloat16()).float()
    assert torch.cosine_similarity(rounded, expected, dim=-1).min() > 0.995
    assert {name.split(".")[2] for name in backbone.state_dict()} == {"8", "9", "10", "11"}
