"""What a GPU does, checked on any machine: stacked adaptations, and updates that a graph can replay."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from fsl_tui.core.devices import Compute, DeviceImages
from fsl_tui.core.engine import cuda
from fsl_tui.core.engine.adaptation import evaluate_adapted, recipe_for
from fsl_tui.core.engine.cuda import GRAPHS_VARIABLE, stacked
from fsl_tui.core.engine.training import Trainer
from fsl_tui.core.feedback import Monitor
from fsl_tui.core.learners import recipes
from fsl_tui.core.learners.adaptations import augmented
from fsl_tui.core.learners.learner import build
from fsl_tui.core.networks.conv4 import in_turn, side_by_side
from fsl_tui.core.randomness import Stream
from fsl_tui.core.specs.choices import Arch
from fsl_tui.core.specs.jobs import Adaptation, Network, Optimiser
from tests.core.engine.test_engine import Saving, episodes_of, pretraining, same_weights, trained
from tests.helpers import FLOAT32, arrays, image_set

CPU = FLOAT32.device
STREAMS = [Stream(number) for number in range(3)]
RECIPES = {
    "paper": Adaptation(steps=3),
    "augmented": Adaptation(recipe="augmented", steps=3, views=recipes.AUGMENTED_VIEWS),
}
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    data = image_set(tmp_path_factory.mktemp("toy"), **arrays(classes=30, per_class=8, noise=70))
    return DeviceImages.load(data, 40, CPU)


def noise(channels, device=CPU):
    """Three support sets. In a flat patch, rounding would decide where a max-pool sends its gradient."""
    return torch.rand(3, 3, 2, 24, 24, channels, generator=torch.Generator().manual_seed(0)).to(device)


def network(arch, device=CPU):
    return build(Network(arch=arch, seed=0, image_size=24), device)


def values(tensors):
    return torch.cat([tensor.detach().flatten().float() for tensor in tensors])


def assert_stack_equals_separate(arch, spec, channels, compute):
    """Loosely, since Adam takes a full step on a gradient that is only rounding."""
    model, supports = network(arch, compute.device), noise(channels, compute.device)
    start = values(model.parameters())
    *_, together = recipe_for(spec).adapt(model, supports, STREAMS, compute, Monitor())
    assert len(together) == len(supports)
    for number, ours in enumerate(together):
        *_, (alone,) = recipe_for(spec).adapt(
            model, supports[[number]], [STREAMS[number]], compute, Monitor()
        )
        moved = (values(alone.parameters()) - start).norm()
        assert (values(ours.parameters()) - values(alone.parameters())).norm() < 0.1 * moved
        assert (values(together[number - 1].parameters()) - values(alone.parameters())).norm() > 0.3 * moved
        torch.testing.assert_close(values(ours.buffers()), values(alone.buffers()), rtol=1e-2, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("arch", Arch)
@pytest.mark.parametrize("recipe", RECIPES)
def test_each_copy_of_a_stack_trains_as_it_would_alone(arch, recipe):
    assert_stack_equals_separate(arch, RECIPES[recipe], 3, FLOAT32)


@pytest.mark.parametrize("arch", Arch)
@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("channels", [1, 3])
def test_each_copy_of_a_stack_has_the_gradient_that_it_would_have_alone(arch, recipe, channels):
    batches = partial(recipe_for(RECIPES[recipe]).batches, RECIPES[recipe])

    def gradients(numbers):
        stack, streams = stacked(network(arch), len(numbers)).train(), [STREAMS[n] for n in numbers]
        Trainer(stack, Optimiser(), copies=len(numbers)).update(
            *batches(noise(channels)[numbers], streams, range(1), FLOAT32)
        )
        return torch.cat([p.grad.reshape(len(numbers), -1) for p in stack.parameters()], dim=1)

    alone = torch.cat([gradients([number]) for number in range(3)])
    assert ((gradients([0, 1, 2]) - alone).norm(dim=1) < 0.005 * alone.norm(dim=1)).all()


def test_one_copy_is_rearranged_without_moving_data():
    maps = torch.rand(6, 4, 4, 2)
    assert in_turn(side_by_side(maps, 1), 1).data_ptr() == maps.data_ptr()
    assert torch.equal(in_turn(side_by_side(maps, 3), 3), maps)
    assert torch.equal(side_by_side(maps, 3)[0, 2:4].permute(1, 2, 0), maps[2])


def scores(images, monkeypatch, most, monitor=None):
    monkeypatch.setitem(cuda.MOST_STACKED, "cpu", most)
    model, episodes = build(Network(arch=Arch.PROTO, seed=0), CPU), episodes_of(images, count=5)
    return evaluate_adapted(
        model, images, episodes, recipe_for(Adaptation(steps=3)), Stream(0), FLOAT32, monitor or Monitor()
    ).scores


def test_scores_dont_depend_on_the_stacks_size_nor_on_resuming_with_another(images, monkeypatch):
    alone, whole = scores(images, monkeypatch, 1), Saving()
    assert len(np.unique(alone.stages)) > 2
    assert scores(images, monkeypatch, 3, whole) == alone
    assert scores(images, monkeypatch, 1, Saving(whole.states[1])) == alone


def test_running_out_of_memory_stacks_fewer_until_one_is_too_many(images, monkeypatch):
    expected, tried, update = scores(images, monkeypatch, 1), [], Trainer.update

    def limited(trainer, batch):
        tried.append(trainer.copies)
        if len(tried) > 1 and trainer.copies > room:  # after a stage, whose answers must be dropped
            raise torch.OutOfMemoryError
        return update(trainer, batch)

    monkeypatch.setattr(Trainer, "update", limited)
    room = 2
    assert scores(images, monkeypatch, 32) == expected
    assert tried == [5, 5, *[2] * 6, *[1] * 3]
    room = 0
    with pytest.raises(torch.OutOfMemoryError):
        scores(images, monkeypatch, 32)


class Tape(TorchDispatchMode):
    """Records kernels with the very tensors that they were given, and replays them, as a CUDA graph does."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, kernel, types, arguments=(), options=None):
        result = kernel(*arguments, **options or {})
        self.calls.append((kernel, arguments, options or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        for kernel, arguments, options, result in self.calls:
            again = kernel(*arguments, **options)
            for old, new in zip(
                *(r if isinstance(r, tuple | list) else [r] for r in (result, again)), strict=True
            ):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)

    def waits(self):
        """Kernels that would make the host wait for a GPU, or copy to it."""
        names = {kernel.overloadpacket.__name__ for kernel, *_ in self.calls}
        return names & {"_local_scalar_dense", "nonzero", "lift_fresh", "masked_select", "equal"}


class TapeRecorder:
    def warm_up(self, run):
        return run()

    def record(self, run):
        with Tape() as tape:
            output = run()
        replays = iter([lambda: None])  # unlike a graph, the tape computed while it recorded
        return lambda: next(replays, tape.replay)(), output


SHORT = {"episodes": 15, "episodes_per_update": 2, "optimiser": Optimiser(halve_every=10)}


@pytest.mark.slow
@pytest.mark.parametrize("arch", Arch)
def test_replayed_updates_equal_plain_ones_through_a_halving_and_a_short_last_update(
    arch, images, monkeypatch
):
    model, curve = trained(pretraining(arch, **SHORT), images)
    steps, update = [], Trainer._update
    monkeypatch.setattr(Trainer, "_update", lambda *arguments: steps.append(1) or update(*arguments))
    monkeypatch.setattr(cuda, "_recorder_for", lambda _: TapeRecorder())
    replayed, replayed_curve = trained(pretraining(arch, **SHORT), images)
    assert len(steps) == 8 - 3
    assert same_weights(model, replayed) and curve == replayed_curve


def test_a_graph_that_cant_be_recorded_leaves_plain_updates_and_one_line_in_the_log(images, monkeypatch):
    class Refusing(TapeRecorder):
        def record(self, run):
            raise RuntimeError("operation not permitted when stream is capturing\nCUDA kernel errors might")

    model, curve = trained(pretraining(**SHORT), images)
    monkeypatch.setattr(cuda, "_recorder_for", lambda _: Refusing())
    monitor, lines = Monitor(), []
    monitor.log = lines.append
    plain, plain_curve = trained(pretraining(**SHORT), images, monitor=monitor)
    assert same_weights(model, plain) and curve == plain_curve
    (line,) = (line for line in lines if "CUDA graph" in line)
    assert line.endswith("stream is capturing")


@pytest.mark.parametrize("arch", Arch)
def test_no_update_waits_for_the_device(arch):
    trainer = Trainer(stacked(network(arch), 3).train(), Optimiser(), copies=3)
    batches = augmented(RECIPES["augmented"], noise(3), STREAMS, range(2), FLOAT32)
    with Tape() as first:
        trainer.update(next(batches)).sum().item()
    with Tape() as later:
        trainer.schedule(1)
        trainer.update(next(batches))
    assert first.waits() and not later.waits()


@needs_cuda
@pytest.mark.parametrize("arch", Arch)
def test_on_cuda_a_graph_trains_as_plain_updates_do_and_a_stack_as_its_copies(arch, monkeypatch):
    compute, spec = Compute(torch.device("cuda"), torch.float32), Adaptation(steps=9)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    assert_stack_equals_separate(arch, spec, 3, compute)
    model, found = network(arch, compute.device), []
    for graphs in "01":
        monkeypatch.setenv(GRAPHS_VARIABLE, graphs)
        *_, copies = recipe_for(spec).adapt(
            copy.deepcopy(model), noise(3, compute.device), STREAMS, compute, Monitor()
        )
        found.append(values(copies[0].parameters()))
    assert (found[0] - found[1]).norm() < 0.05 * (found[0] - values(model.parameters())).norm()
