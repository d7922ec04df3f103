"""What each strategy shows the network. An image here is one flat shade, which identifies it."""

from collections import Counter

import numpy as np
import pytest
import torch

from fsl_tui.core.datasets.splits import SourcePool, class_split
from fsl_tui.core.devices import DeviceImages
from fsl_tui.core.feedback import Monitor
from fsl_tui.core.learners import recipes
from fsl_tui.core.learners.adaptations import augmented
from fsl_tui.core.learners.recipes import adaptation_spec
from fsl_tui.core.learners.sampling import Source, TrainingEpisodes
from fsl_tui.core.learners.uckm import cluster_labels
from fsl_tui.core.randomness import Stream
from fsl_tui.core.specs.choices import Arch, Recipe, Strategy
from fsl_tui.core.specs.jobs import Network
from fsl_tui.core.specs.runs import Setting, Variant
from tests.core.learners.test_augmentation import NOTHING
from tests.helpers import FLOAT32, image_set, named


def setting(way=3, shot=2):
    budgets = {"pretrain_episodes": 600, "test_episodes": 1, "adapt_episodes": 1, "adapt_steps": 3}
    return Setting(n_way=way, k_shot=shot, **budgets)


def shades(folder, values, per_class=6):
    """Shade v is of class v // per_class."""
    values = np.array(values, np.uint8)
    return image_set(folder, values[:, None, None] * np.ones((4, 4), np.uint8), values // per_class)


def shade_of(images):
    return (images[..., 0, 0, 0] * 255).round().long()


def episodes(strategy, *data, seed=0, count=150, keep_views=False):
    pool = SourcePool.of(named(d, d.info.content) for d in data)
    spec = recipes.pretraining(setting(), Network(arch=Arch.PROTO, seed=seed), Variant(strategy), pool)
    if spec.views and not keep_views:
        spec = spec.model_copy(update={"views": NOTHING})
    data = sorted(data, key=lambda d: d.info.content)
    found = [
        cluster_labels(d, c, FLOAT32, Monitor()) for d, c in zip(data, spec.clusterings or (), strict=False)
    ]
    sources = [
        Source(DeviceImages.load(d, 16, FLOAT32.device), found[n] if found else None)
        for n, d in enumerate(data)
    ]
    batches = list(TrainingEpisodes(spec, sources, FLOAT32).batches(range(count)))
    assert len(batches) == count
    return batches


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return shades(tmp_path_factory.mktemp("shades"), range(120))


@pytest.mark.parametrize("strategy", Strategy)
@pytest.mark.parametrize("seed", [0, 1])
def test_pretraining_sees_every_training_class_and_no_test_class(data, strategy, seed):
    seen = torch.cat([shade_of(batch.images) for batch in episodes(strategy, data, seed=seed)]) // 6
    assert set(seen.tolist()) == set(class_split(data.info, seed).train)


@pytest.mark.parametrize("strategy", [Strategy.SUPERVISED, Strategy.UCKM])
def test_a_class_episode_has_distinct_images_grouped_by_class_or_by_likeness(data, strategy):
    for batch in episodes(strategy, data, count=20):
        rows = shade_of(batch.images)[torch.cat([batch.support, batch.query], -1)[0]]
        assert len(rows.unique()) == rows.numel() == 9
        ordered = rows[rows[:, 0].argsort()]
        assert (ordered.amax(1)[:-1] < ordered.amin(1)[1:]).all()


@pytest.mark.parametrize(
    ("strategy", "clean"), [(Strategy.UIAUG, "query"), (Strategy.CONTRASTIVE, "support")]
)
def test_an_instance_episode_matches_views_with_their_own_original(data, strategy, clean):
    for batch in episodes(strategy, data, count=5):
        support, query = (shade_of(batch.images)[places[0]] for places in (batch.support, batch.query))
        assert support.shape[1] == 2 and len(query[:, 0].unique()) == len(query)
        assert (torch.cat([support, query], 1) == query[:, :1]).all()
    (batch,) = episodes(strategy, data, count=1, keep_views=True)
    flat = batch.images.flatten(1).std(1) < 1e-6  # a view has noise
    assert set(flat.nonzero().flatten().tolist()) == set(getattr(batch, clean).flatten().tolist())


@pytest.mark.slow
@pytest.mark.parametrize("strategy", Strategy)
def test_a_pool_draws_equally_from_a_small_and_a_large_dataset(tmp_path, strategy):
    small, large = shades(tmp_path / "small", range(54)), shades(tmp_path / "large", range(60, 252))
    seen = torch.cat([shade_of(batch.images) for batch in episodes(strategy, small, large, count=400)])
    assert (seen < 60).float().mean().item() == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize(("way", "shot"), [(5, 1), (5, 5), (20, 10)])
def test_every_strategy_shows_the_network_as_many_images(data, way, shot):
    network, pool = Network(arch=Arch.PROTO, seed=0), SourcePool((named(data),))
    uiaug, contrastive = (
        recipes.pretraining(setting(way, shot), network, Variant(strategy), pool)
        for strategy in (Strategy.UIAUG, Strategy.CONTRASTIVE)
    )
    supervised = 600 * way * (shot + 1)
    assert uiaug.episodes * uiaug.way * (uiaug.shot + 1) == supervised
    assert contrastive.way == recipes.CONTRASTIVE_IMAGES
    assert contrastive.episodes * contrastive.way * (1 + contrastive.queries) == pytest.approx(
        supervised, rel=0.01
    )


@pytest.mark.parametrize("shot", [1, 2, 5])
def test_augmented_adaptation_keeps_an_image_to_one_side_unless_there_is_only_one(shot):
    support = (torch.arange(3 * shot) / 255).view(3, shot, 1, 1, 1).expand(-1, -1, 16, 16, 1)
    spec = adaptation_spec(setting(), Recipe.AUGMENTED)
    plain = spec.model_copy(update={"views": NOTHING})
    queried = Counter()
    for batch in augmented(plain, support[None], [Stream(0)], range(40), FLOAT32):
        known, asked = (shade_of(batch.images)[places[0]] for places in (batch.support, batch.query))
        assert known.shape == (3, shot)
        assert (torch.cat([known, asked], 1) // shot == torch.arange(3)[:, None]).all()
        assert not np.isin(batch.query, batch.support).any()
        assert np.isin(asked, known).any() == (shot == 1)
        queried.update(asked.flatten().tolist())
    assert len(queried) == 3 * shot
    first, second = augmented(spec, support[None], [Stream(0)], range(2), FLOAT32)
    assert not torch.equal(first.images, second.images)
