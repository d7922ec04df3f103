import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from fsl_tui.core.learners.learner import build
from fsl_tui.core.networks import winograd
from fsl_tui.core.networks.fast_paths import switched_off
from fsl_tui.core.specs.choices import Arch
from fsl_tui.core.specs.fast_paths import FastPath
from fsl_tui.core.specs.jobs import Network


def drawn(*shapes, dtype=torch.float64):
    random = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=random, dtype=dtype).requires_grad_() for shape in shapes]


def error(ours, plain):
    return float(((ours - plain).norm() / plain.norm()).detach())


@given(st.integers(1, 5), st.integers(3, 13), st.integers(3, 13), st.integers(0, 1), st.sampled_from([4, 5]))
def test_values_and_two_derivatives_are_the_plain_ones_at_any_size(images, height, width, padding, tile):
    inputs = drawn((images, 3, height, width), (2, 3, 3, 3), (2,))

    def derived(maps):
        first = torch.autograd.grad(maps.sin().sum(), inputs, create_graph=True)
        return maps, *first, *torch.autograd.grad(sum(own.square().sum() for own in first), inputs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(winograd, "_VALUES_PER_CALL", 300)
        ours = derived(winograd.by_tiles(*inputs, padding, tile))
    torch.testing.assert_close(ours, derived(F.conv2d(*inputs, padding=padding)))


@pytest.mark.parametrize("tile", [4, 5])
def test_float32_rounds_by_a_few_parts_in_a_million(tile):
    maps, weight = drawn((2, 64, 20, 20), (64, 64, 3, 3), dtype=torch.float32)
    exact = F.conv2d(maps.double(), weight.double(), padding=1)
    assert error(winograd.by_tiles(maps, weight, None, 1, tile), exact) < 5e-6


def test_an_adaptation_may_take_gradients_by_image():
    maps, weight = drawn((3, 1, 2, 7, 7), (2, 2, 3, 3))

    def by_image(convolve):
        gradient = torch.func.grad(lambda *both: convolve(*both).square().sum(), (0, 1))
        return torch.func.vmap(gradient, (0, None))(maps, weight)

    torch.testing.assert_close(
        by_image(lambda *both: winograd.by_tiles(*both, None, 1, 4)),
        by_image(lambda *both: F.conv2d(*both, padding=1)),
    )


@pytest.mark.parametrize("backbone", [None, "resnet12"])
def test_built_in_backbones_take_it_in_training_alone(backbone, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    model = build(Network(arch=Arch.PROTO, seed=0, backbone=backbone, image_size=20), torch.device("cpu"))
    images = torch.rand(30, 20, 20, 3, generator=torch.Generator().manual_seed(0))

    def embedded(*off):
        with switched_off(off, taken := set()):
            return model.embed(images), FastPath.WINOGRAD in taken

    (fast, was_taken), (plain, despite_the_switch) = embedded(), embedded(FastPath.WINOGRAD)
    assert was_taken and not despite_the_switch and 0 < error(fast, plain) < 1e-4
    model.eval()
    with torch.no_grad():
        assert not embedded()[1]  # so a model file's answers, and its ONNX graph, have the plain one


@pytest.mark.parametrize(("channels", "pays"), [(64, False), (128, True)])
def test_with_avx512_only_wide_layers_take_it(channels, pays, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    maps, weight = torch.ones(30, 20, 20, channels).permute(0, 3, 1, 2), torch.ones(channels, channels, 3, 3)
    with switched_off([], taken := set()):
        winograd.conv3x3(maps, weight.requires_grad_(), None, 1)
    assert (FastPath.WINOGRAD in taken) is pays
