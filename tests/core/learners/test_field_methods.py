"""Classification, R2D2 and FEAT: against their textbook forms, and wherever a method is used."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from easyfsl import methods
from easyfsl.modules import MultiHeadAttention
from torch import nn

from fsl_tui import Study
from fsl_tui.core.datasets.splits import SourcePool, class_split
from fsl_tui.core.devices import DeviceImages
from fsl_tui.core.engine import cuda
from fsl_tui.core.engine.adaptation import evaluate_adapted, recipe_for
from fsl_tui.core.engine.evaluation import evaluate
from fsl_tui.core.engine.pretraining import pretrain
from fsl_tui.core.engine.training import Trainer
from fsl_tui.core.feedback import Monitor
from fsl_tui.core.learners import recipes
from fsl_tui.core.learners.learner import build
from fsl_tui.core.learners.sampling import Batch, ClassBatches, Source
from fsl_tui.core.randomness import Stream
from fsl_tui.core.specs.choices import CLASSIFICATION, CONV4, Strategy
from fsl_tui.core.specs.jobs import Adaptation, Network, Optimiser, PretrainSpec
from fsl_tui.core.specs.runs import Variant
from tests.core.engine.test_cuda import RECIPES, TapeRecorder, assert_stack_equals_separate
from tests.core.engine.test_engine import Saving, episodes_of, same_weights
from tests.core.learners.test_sampling import setting, shade_of, shades
from tests.helpers import BF16, FLOAT32, TINY, arrays, drain, image_set, named, rows

METHODS = [CLASSIFICATION, "r2d2", "feat"]
CPU, SIZE = FLOAT32.device, 16


def learner(method, backbone=CONV4, size=SIZE):
    return build(Network.of(method, backbone, 0, size), CPU)


def spec_of(method, episodes, **fields):
    network = Network.of(method, CONV4, 0, SIZE)
    return PretrainSpec(network=network, sources=("",), seed=0, way=5, shot=2, episodes=episodes, **fields)


def trained(method, images, episodes, monitor=None):
    model = learner(method)
    return model, pretrain(model, spec_of(method, episodes), [Source(images)], FLOAT32, monitor or Monitor())


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """The class shows in the red channel alone, so a network must learn to ignore the other two."""
    toy = arrays(classes=40, per_class=10, colour=True, noise=10)
    toy["images"][..., 1:] = arrays(seed=1, classes=400, per_class=1, colour=True)["images"][..., 1:]
    return DeviceImages.load(image_set(tmp_path_factory.mktemp("toy"), **toy), SIZE, CPU)


@pytest.fixture
def episode():
    """Two episodes of 3-way 2-shot, with 4 queries each, as maps of 2 x 2."""
    random = torch.Generator().manual_seed(0)
    return torch.randn(2, 3, 2, 2, 2, 64, generator=random), torch.randn(2, 4, 2, 2, 64, generator=random)


def test_r2d2_equals_ridge_regression_in_its_usual_form(episode):
    method, (support, query) = learner("r2d2").method, episode
    x, q = (F.pad(own.reshape(-1, 256), (0, 1), value=1).double() for own in (support[1], query[1]))
    y = F.one_hot(torch.tensor([0, 0, 1, 1, 2, 2])).double()
    weights = (x.T @ x + method.log_penalty.exp() * torch.eye(257)).inverse() @ x.T @ y
    torch.testing.assert_close(
        method.scores(support, query)[1], (method.log_scale.exp() * q @ weights).float()
    )
    method.episode_loss(support, query, torch.arange(8) % 3)[0].backward()
    assert method.log_penalty.grad != 0 and method.log_scale.grad != 0


def test_feat_equals_easyfsls_and_adds_the_contrastive_term(episode):
    method, (support, query) = learner("feat", size=32).method.eval(), episode
    theirs, own = MultiHeadAttention(1, 64, 64, 64).eval(), method.attention
    theirs.w_qs, theirs.w_ks, theirs.w_vs, theirs.fc = own.query, own.key, own.value, own.out
    peer, known = methods.FEAT(attention_module=theirs), torch.tensor([0, 0, 1, 1, 2, 2])
    targets, losses = torch.tensor([[0, 1, 2, 2], [1, 1, 0, 1]]), []
    loss, scores = method.episode_loss(support, query, targets.flatten())
    for n in range(2):
        s, q = support[n].amax((2, 3)).flatten(0, 1), query[n].amax((1, 2))
        peer.process_support_set(s, known)
        expected = -peer(q).square() / method.temperature
        torch.testing.assert_close(scores.view(2, 4, 3)[n], expected)
        points, labels = torch.cat([s, q]), torch.cat([known, targets[n]])
        centres = torch.cat([theirs(*[points[None, labels == c]] * 3)[0].mean(1) for c in range(3)])
        contrast = F.cross_entropy(-torch.cdist(points, centres).square() / 16, labels)
        losses.append(F.cross_entropy(expected, targets[n]) + contrast)
    torch.testing.assert_close(loss, torch.stack(losses).mean())


def test_classification_trains_as_a_plain_loop_does_and_keeps_no_class_layer():
    ours, plain, layer = learner(CLASSIFICATION), learner("proto"), nn.Linear(64, 7)
    for weight in layer.parameters():
        nn.init.zeros_(weight)
    trainer = Trainer(ours, Optimiser(weight_decay=0), classes=7)
    optimiser = torch.optim.Adam([*plain.parameters(), *layer.parameters()])
    images = torch.rand(6, SIZE, SIZE, 3, generator=torch.Generator().manual_seed(0))
    labels = torch.tensor([6, 0, 3, 3, 1, 6])
    for _ in range(6):
        loss = F.cross_entropy(layer(plain.embed(images).flatten(1)), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        assert trainer.update(Batch.labelled(images, labels))[0].item() == pytest.approx(
            loss.item(), rel=1e-3
        )
    assert loss < 0.95 * np.log(7)
    assert ours.state_dict().keys() == plain.state_dict().keys()


def test_classification_answers_by_the_cosine_with_each_class_mean():
    support = torch.tensor([[[[2.0, 0], [4, 8]], [[0, 1], [0, 3]]]])  # means (3, 4) and (0, 2)
    scores = learner(CLASSIFICATION).method.scores(support, torch.tensor([[[0.0, 5]]]))
    assert scores.flatten().tolist() == pytest.approx([8, 10])


def test_class_batches_hold_training_classes_alone_with_one_number_each_across_a_pool(tmp_path):
    data = [shades(tmp_path / "a", range(60)), shades(tmp_path / "b", range(120, 210))]
    sources = [Source(DeviceImages.load(own, SIZE, CPU)) for own in data]
    drawn = ClassBatches(spec_of(CLASSIFICATION, 0, episodes_per_update=2), sources, FLOAT32)
    batches = list(drawn.batches(range(100)))
    assert [len(batch.images) for batch in batches] == [30] * 50
    true = torch.cat([shade_of(batch.images) // 6 for batch in batches]).tolist()
    pairs = set(zip(true, torch.cat([batch.classes[0] for batch in batches]).tolist(), strict=True))
    allowed = [
        first + c for own, first in zip(data, (0, 20), strict=True) for c in class_split(own.info, 0).train
    ]
    assert sorted(own for own, _ in pairs) == sorted(allowed)
    assert sorted(given for _, given in pairs) == list(range(drawn.classes))
    assert torch.equal(next(drawn.batches(range(6, 8))).images, batches[3].images)


def test_clusters_take_the_place_of_classes(tmp_path):
    images = DeviceImages.load(shades(tmp_path, range(60)), SIZE, CPU)
    by_shade = images.pixels[:, 0, 0, 0].numpy().astype(np.int32)
    source = Source(images, np.where(by_shade < 40, by_shade % 4, -1))
    drawn = ClassBatches(spec_of(CLASSIFICATION, 0), [source], FLOAT32)
    assert drawn.classes == 4
    for batch in drawn.batches(range(10)):
        assert shade_of(batch.images).max() < 40 and torch.equal(batch.classes[0], shade_of(batch.images) % 4)


@pytest.mark.parametrize("strategy", [Strategy.UIAUG, Strategy.CONTRASTIVE])
def test_classification_says_why_it_cant_use_a_strategy_without_classes(strategy, images):
    pool = SourcePool.of([named(images.data)])
    for method in METHODS:
        spec = recipes.pretraining(setting(), Network(arch=method, seed=0), Variant(strategy), pool)
        reason = recipes.why_no_pretraining(spec, pool)
        assert f"--strategy {strategy} has none" in reason if method == CLASSIFICATION else reason is None


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_a_method_learns_and_resumes_exactly(method, images):
    def accuracy(model):
        return np.mean(evaluate(model, images, episodes_of(images, count=60), FLOAT32, Monitor()).stages[-1])

    whole = Saving()
    model, curve = trained(method, images, 120, whole)
    assert curve[-1].loss < 0.8 * curve[0].loss
    assert accuracy(model) > accuracy(learner("proto")) + 0.2
    torch.manual_seed(1)
    resumed, resumed_curve = trained(method, images, 120, Saving(whole.states[-2]))
    assert same_weights(model, resumed) and curve == resumed_curve


@pytest.mark.parametrize("method", METHODS)
def test_adaptation_changes_the_backbone_and_resumes_exactly(method, images):
    def features(monitor, rate=1e-3):
        recipe = recipe_for(Adaptation(steps=6, optimiser=Optimiser(rate=rate)))
        own = episodes_of(images, count=1)
        return evaluate_adapted(
            learner(method), images, own, recipe, Stream(0), FLOAT32, monitor, True
        ).features

    whole = Saving()
    expected = features(whole)
    assert not torch.allclose(expected, features(Monitor(), rate=0), atol=1e-3)
    torch.manual_seed(1)
    assert torch.equal(features(Saving(whole.states[0])), expected)


def test_classification_alone_is_stacked_and_replayed(images, monkeypatch):
    assert [learner(method).stackable for method in METHODS] == [True, False, False]
    assert_stack_equals_separate(CLASSIFICATION, RECIPES["paper"], 3, FLOAT32)
    model, _ = trained(CLASSIFICATION, images, 8)
    monkeypatch.setattr(cuda, "_recorder_for", lambda _: TapeRecorder())
    assert same_weights(model, trained(CLASSIFICATION, images, 8)[0])


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_a_method_trains_a_resnet_in_bfloat16(method):
    model, images = learner(method, "resnet12"), torch.rand(4, SIZE, SIZE, 3).to(BF16.dtype)
    trainer = Trainer(model, Optimiser(), classes=2)
    for _ in range(2):
        trainer.update(Batch.by_class(images, 1, way=2, shot=1))
    first = next(model.parameters()).grad
    assert first.isfinite().all() and first.any()


@pytest.mark.slow
def test_a_study_runs_each_method_in_every_regime(stocked):
    study = Study(targets="a", sources=["a", "b"], archs=METHODS, ida=True, image_size=SIZE, **TINY)
    stocked.enqueue(study)
    drain(stocked)
    found = rows(stocked, "SELECT arch, count(delta_acc) FROM gains WHERE regime LIKE '%d_pt' GROUP BY arch")
    assert dict(found) == dict.fromkeys(METHODS, 4)
