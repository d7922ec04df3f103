"""The compiled kernels give PyTorch's values, and a machine without them says so and works."""

import ctypes
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from fsl_tui import Study
from fsl_tui.core.networks.compiled import library, operations
from fsl_tui.core.networks.conv4 import Block, FirstBlock, conv4
from fsl_tui.core.networks.fast_paths import switched_off
from fsl_tui.core.specs.fast_paths import FastPath
from tests.helpers import TINY, drain

SIDES = st.integers(4, 23)


def drawn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def error(ours, exact):
    return float(((ours - exact).norm() / exact.norm()).detach())


def seeded(block):
    """With scales of either sign, as training may leave them."""
    with torch.no_grad():
        for seed, tensor in enumerate(block.parameters()):
            tensor.copy_(drawn(*tensor.shape, seed=seed))
    return block


def textbook(block, maps, training=True):
    """In float64. It gives the output, the weights that it used, and the running statistics."""
    weights = [own.detach().double().requires_grad_() for own in block.parameters()]
    running = [own.double() for own in block.running_statistics()]
    convolved = F.conv2d(maps.expand(-1, weights[0].shape[1], -1, -1), weights[0], padding=block.padding)
    out = F.batch_norm(convolved, *running, *weights[1:], training=training)
    return out, weights, running


def close_calls(out, pool):
    """Where rounding may choose another winner, and so another gradient."""
    sides = [side // 2 * 2 for side in out.shape[2:]]
    rivals = (
        F.pixel_unshuffle(out[..., : sides[0], : sides[1]], 2).unflatten(1, (-1, 4))
        if pool
        else out[:, :, None]
    )
    best = torch.cat([rivals, 0 * rivals[:, :, :1]], 2).topk(2, 2).values
    return best[:, :, 0] - best[:, :, 1] < 1e-3


def check(block, maps):
    exact_maps = maps.detach().double().requires_grad_()
    normalised, weights, running = textbook(block, exact_maps)
    exact = F.relu(F.max_pool2d(normalised, 2) if block.pool else normalised)
    with operations.allowed(), switched_off([], taken := set()):
        ours = block(maps)
    assert FastPath.COMPILED in taken and error(ours, exact) < 2e-5
    gradient = drawn(*ours.shape) * ~close_calls(normalised, block.pool)
    ours.backward(gradient)
    exact.backward(gradient.double())
    pairs = [*zip(block.parameters(), weights, strict=True), *[(maps, exact_maps)] * maps.requires_grad]
    assert max(error(own.grad, other.grad) for own, other in pairs) < 1e-4
    assert max(map(error, block.running_statistics(), running)) < 1e-4

    frozen, *_ = textbook(block, exact_maps, training=False)
    with operations.allowed(), torch.no_grad():
        assert error(block.eval()(maps), F.relu(F.max_pool2d(frozen, 2) if block.pool else frozen)) < 2e-5


@pytest.mark.usefixtures("compiler")
class TestKernels:
    @pytest.fixture(autouse=True)
    def home(self):
        """No workspace, so that hypothesis may repeat a test."""

    @given(st.integers(2, 30), SIDES, SIDES, st.integers(0, 1), st.booleans())
    def test_a_block_and_its_gradients_are_the_textbooks(self, images, height, width, padding, pool):
        images = min(images, 2 + 1200 // (height * width))
        check(seeded(Block(64, padding, pool)), drawn(images, 64, height, width).requires_grad_())

    @given(st.integers(2, 5), st.sampled_from([1, 3]), SIDES, SIDES, st.integers(0, 1))
    def test_so_is_the_first(self, images, channels, height, width, padding):
        check(seeded(FirstBlock(padding)), drawn(images, channels, height, width).sigmoid())

    def test_faint_images_keep_their_variance(self):
        block, maps = seeded(FirstBlock(padding=0)), 0.9 + drawn(30, 3, 40, 40) / 255
        block.norm.momentum = 1.0
        exact = F.conv2d(maps.double(), block.conv.weight.double()).var((0, 2, 3))
        with operations.allowed():
            block(maps)
        assert error(block.norm.running_var, exact) < 0.01

    @torch.no_grad()
    def test_an_images_features_depend_on_no_other(self):
        network, images = conv4().eval(), drawn(25, 40, 40, 1).sigmoid()
        with operations.allowed():
            assert torch.equal(network.embed(images)[7:18], network.embed(images[7:18]))

    @pytest.mark.parametrize("training", [True, False])
    def test_a_nan_isnt_lost(self, training):
        network, images = conv4().train(training), drawn(2, 40, 40, 1)
        images[0, 9, 9] = torch.nan
        with operations.allowed(), torch.set_grad_enabled(training):
            assert network.embed(images)[0].isnan().any()

    def test_only_the_engine_takes_them_and_only_for_what_they_can_derive(self):
        network, images = conv4(), drawn(2, 20, 20, 1)

        def took(*off):
            with switched_off(off, taken := set()):
                network.embed(images).sum().backward()
            return FastPath.COMPILED in taken

        assert not took()
        with operations.allowed():
            assert took() and not took(FastPath.COMPILED)
            network.eval()
            assert not took()

    @pytest.mark.slow
    def test_avx512s_wider_vectors_change_no_value(self, tmp_path, monkeypatch):
        """The compiler splits them, so any processor can tell."""

        def trained():
            torch.manual_seed(0)
            network = conv4()
            with operations.allowed():
                network.embed(drawn(7, 43, 43, 3)).square().sum().backward()
            return [own.grad for own in network.parameters()]

        found = []
        for lanes in (8, 16):
            built = library.compiled([f"-DLANES={lanes}", "-mavx2", "-mfma"], tmp_path)
            monkeypatch.setattr(operations, "library", lambda built=built: built)
            found.append(trained())
        assert all(map(torch.equal, *found))

    def test_a_damaged_file_is_compiled_again(self, tmp_path, monkeypatch):
        monkeypatch.setattr(ctypes, "CDLL", Path)  # a loaded file can't be cut short safely
        file = library.compiled(flags := ["-DLANES=8", "-O0"], tmp_path)
        file.write_bytes(file.read_bytes()[: (size := file.stat().st_size) // 2])
        assert library.compiled(flags, tmp_path).stat().st_size == size

    def test_it_is_compiled_once(self, monkeypatch):
        monkeypatch.setenv("PATH", "")
        assert isinstance(library._loaded.__wrapped__(), ctypes.CDLL)


@pytest.mark.parametrize(
    ("script", "said"),
    [(None, "need a C compiler"), ("echo no stdlib.h >&2; exit 1", "failed (no stdlib.h)")],
)
def test_without_a_working_compiler_jobs_run_and_say_so(
    script, said, compiler, stocked, cli, tmp_path, monkeypatch
):
    if script:
        (tmp_path / "cc").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "cc").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    why = library._loaded.__wrapped__()
    monkeypatch.setattr(library, "_loaded", lambda: why)
    stocked.enqueue(Study(targets="a", sources="b", **TINY))
    drain(stocked)
    assert {(job.state, job.versions["without"]) for job in stocked.status().jobs} == {
        ("done", "compiled kernels")
    }
    assert said in stocked.log(1) and said in " ".join(cli("doctor").stdout.split())


def test_conv4s_jobs_take_them_rather_than_bfloat16_unless_the_method_has_convolutions_too(
    compiler, stocked, monkeypatch
):
    monkeypatch.setattr("fsl_tui.core.engine.devices._has_bf16", lambda _: True)
    stocked.enqueue(Study(targets="a", sources="b", archs=["proto", "relation"], **TINY))
    drain(stocked)
    runs = stocked.results()
    assert set(zip(runs.arch, runs.precision, strict=True)) == {
        ("proto", "float32"),
        ("relation", "bfloat16"),
    }
