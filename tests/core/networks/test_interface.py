"""Every kind of network keeps the promises of `Backbone`."""

import copy
import itertools

import pytest
import torch

from fsl_tui.core.devices import CPU_FLOAT32
from fsl_tui.core.learners.learner import build
from fsl_tui.core.networks import dinov2, siglip2
from fsl_tui.core.networks.base import Backbone
from fsl_tui.core.networks.finding import find
from fsl_tui.core.networks.loading import load_network
from fsl_tui.core.specs.jobs import Network
from fsl_tui.core.specs.parts import PartKind
from fsl_tui.core.specs.published import parse_published
from fsl_tui.storage.parts import PartStore
from fsl_tui.storage.workspace import Files
from tests import networks

CPU = CPU_FLOAT32.device
MODULE = """
from torch import nn

class Net(nn.Sequential):
    image_size = 24

    def __init__(self):
        super().__init__(nn.Conv2d(3, 6, 4, stride=4), nn.ReLU(inplace=True))
"""


def built_in(name):
    return lambda folder: build(Network.of("proto", name, 0, 40), CPU).encoder.eval()


def saved_by(save):
    def load(folder):
        network = find(parse_published(str(save(folder))), str).network
        return load_network(network, folder, CPU)

    return load


def users_module(folder):
    folder.mkdir()
    (folder / "mine.py").write_text(MODULE)
    torch.save(torch.nn.Sequential(torch.nn.Conv2d(3, 6, 4, stride=4)).state_dict(), folder / "weights.pt")
    code = PartStore(Files(folder)).find(PartKind.BACKBONE, f"{folder / 'mine.py'}:Net")
    code.write(folder)
    found = find(parse_published(f"{folder / 'mine.py'}:Net={folder / 'weights.pt'}"), lambda _: code)
    return load_network(found.network, folder, CPU, parts=folder)


def our_dinov2(folder):
    from safetensors.torch import load_file

    weights = load_file(networks.save_dinov2(folder, **networks.ONE_WHOLE_HEAD) / "model.safetensors")
    return dinov2.Dinov2(weights, CPU_FLOAT32)


def our_siglip2(folder):
    weights = siglip2.load_weights(32, networks.save_siglip(folder, **networks.ONE_WHOLE_HEAD))
    return siglip2.Siglip2(weights, CPU_FLOAT32)


KINDS = {
    "conv4": built_in("conv4"),
    "resnet12": built_in("resnet12"),
    "resnet18": built_in("resnet18"),
    "a user's module": users_module,
    "our DINOv2": our_dinov2,
    "our SigLIP 2": our_siglip2,
    "timm": saved_by(networks.save_timm),
    "a transformer of transformers": saved_by(
        lambda folder: networks.save_dinov2(folder, num_hidden_layers=2)
    ),
    "convolutions of transformers": saved_by(
        lambda folder: networks.save_with_processor(folder, "MobileViTImageProcessor", do_center_crop=False)
    ),
}


@pytest.fixture(scope="module", params=KINDS)
def network(request, tmp_path_factory):
    torch.manual_seed(0)
    return KINDS[request.param](tmp_path_factory.mktemp("networks") / "network")


@torch.no_grad()
def test_it_prepares_pictures_of_any_shape(network):
    images = network.prepare(pictures := networks.pictures())
    assert isinstance(network, Backbone) and network.why_unsound(CPU) is None
    assert images.shape == (5, network.image_size, network.image_size, 3)
    assert images.dtype is torch.float32 and images.min() >= 0 and 0.5 < images.max() <= 1
    features = network.embed(images)
    assert features.shape == (5, *network.shape(network.image_size))
    torch.testing.assert_close(network.embed_pictures(pictures, CPU), features, rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_it_takes_grey_images_as_one_channel_and_computes_in_their_precision(network):
    grey = network.prepare(networks.pictures(2))[..., :1]
    features = network.embed(grey.repeat(1, 1, 1, 3))
    torch.testing.assert_close(network.embed(grey), features, rtol=1e-3, atol=1e-4)
    rounded = network.embed(grey.bfloat16())
    assert rounded.dtype is torch.bfloat16 and (rounded - features).norm() < 0.1 * features.norm()


@torch.no_grad()
def test_it_gives_a_map_for_each_block(network):
    images = network.prepare(networks.pictures(2))
    features, layers = network.embed_layers(images)
    torch.testing.assert_close(features, network.embed(images))
    assert list(layers) == list(range(1, len(network.blocks) + 1)) and len(layers) >= 2
    assert all(
        maps.ndim == 4 and len(maps) == 2 and maps.shape[1] == maps.shape[2] for maps in layers.values()
    )
    assert not any(torch.equal(one, other) for one, other in itertools.pairwise(layers.values()))
    ((number, maps),) = network.embed_layers(images, [2])[1].items()
    assert number == 2 and torch.equal(maps, layers[2])


def test_a_gradient_step_changes_every_block_and_the_features(network):
    images, trained = network.prepare(networks.pictures(4)), copy.deepcopy(network).train()
    optimiser = torch.optim.SGD(trained.parameters(), lr=0.01)
    features = trained.embed(images)
    (features * torch.randn(features.shape, generator=torch.Generator().manual_seed(0))).sum().backward()
    optimiser.step()
    assert all(weight.dtype is torch.float32 and weight.requires_grad for weight in trained.parameters())
    for before, after in zip(network.blocks, trained.blocks, strict=True):
        pairs = list(zip(before.parameters(), after.parameters(), strict=True))
        assert not pairs or not all(torch.equal(*pair) for pair in pairs)

    restored = copy.deepcopy(network)
    restored.load_state_dict(trained.state_dict())
    with torch.no_grad():
        assert not torch.allclose(trained.eval().embed(images), network.embed(images))
        assert torch.equal(restored.embed(images), trained.embed(images))
