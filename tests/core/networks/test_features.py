import numpy as np
import pytest
import torch
from PIL import Image

from fsl_tui.core.devices import CPU_FLOAT32
from fsl_tui.core.errors import JobError
from fsl_tui.core.feedback import Monitor
from fsl_tui.core.networks import features
from fsl_tui.core.networks.base import Backbone
from fsl_tui.core.networks.feature_cache import FeatureCache
from fsl_tui.core.networks.features import OutputExtractor, embed_all, require_sound

NUMBERS = np.arange(100, 111)


class Shades(Backbone):
    """Its one feature is an image's shade, plus some noise. It lists the batches that it was given."""

    blocks, image_size = (), 4

    def __init__(self, noise=0.0):
        super().__init__()
        self.noise, self.batches = noise, []

    def embed(self, images):
        shades = (255 * images[:, :1, :1, :1]).round()
        self.batches.append(shades.flatten().tolist())
        return shades + self.noise * torch.rand(shades.shape)


def picture(shade):
    return Image.new("L", (6, 6), int(shade))


def embed(network, numbers=NUMBERS, monitor=None, cache=None, identity="shades"):
    extractor = OutputExtractor(network, identity, CPU_FLOAT32)
    return embed_all(extractor, picture, numbers, monitor or Monitor(), cache).flatten().tolist()


@pytest.fixture(autouse=True)
def three_at_a_time(monkeypatch):
    monkeypatch.setitem(features.IMAGES_PER_CALL, "cpu", 3)


class Killed(Exception):
    pass


class Saving(Monitor):
    """It is killed once it has saved this many images."""

    def __init__(self, last=None, saved=None):
        self.last, self.saved = last, saved

    def offer(self, state):
        self.saved = state()
        if len(self.saved["values"]) == self.last:
            raise Killed

    def resume(self):
        return self.saved


def test_embedding_resumes_where_it_was_killed():
    with pytest.raises(Killed):
        embed(Shades(), monitor=(first := Saving(last=6)))
    assert embed(network := Shades(), monitor=Saving(saved=first.saved)) == NUMBERS.tolist()
    assert network.batches == [[106, 107, 108], [109, 110]]


def test_only_what_the_cache_lacks_is_computed(tmp_path):
    embed(Shades(), NUMBERS[1:], cache=FeatureCache(tmp_path))
    damaged = next(tmp_path.glob("*/*"))
    damaged.write_bytes(damaged.read_bytes()[:-1])
    assert embed(network := Shades(), cache=FeatureCache(tmp_path)) == NUMBERS.tolist()
    assert network.batches[0][0] == 100 and sum(map(len, network.batches)) == 2


def test_another_network_or_size_shares_no_cached_features(tmp_path):
    other, larger = Shades(), Shades()
    larger.image_size = 5
    for network, identity in [(Shades(), "shades"), (other, "other"), (larger, "shades")]:
        embed(network, cache=FeatureCache(tmp_path), identity=identity)
        assert sum(map(len, network.batches)) == len(NUMBERS)


def test_a_job_with_large_features_leaves_the_cache_to_the_others(tmp_path, monkeypatch):
    monkeypatch.setattr(features, "_MOST_CACHED_BYTES", 40)
    assert embed(Shades(), cache=FeatureCache(tmp_path)) == NUMBERS.tolist()
    assert len(list(tmp_path.glob("*/*"))) == 3  # the first batch shows how large they are


def test_features_that_arent_finite_are_neither_returned_nor_cached(tmp_path):
    with pytest.raises(JobError, match="aren't finite"):
        embed(Shades(noise=torch.inf), cache=FeatureCache(tmp_path))
    assert not list(tmp_path.glob("*/*"))


def test_a_network_that_answers_at_random_has_no_result():
    with pytest.raises(JobError, match="other features each time"):
        require_sound(Shades(noise=100), picture, NUMBERS, CPU_FLOAT32.device)
