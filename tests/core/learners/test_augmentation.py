import pytest
import torch
from torchvision.transforms.v2 import functional as plain

from fsl_tui.core.learners.augmentation import augment
from fsl_tui.core.learners.recipes import AUGMENTED_VIEWS, CONTRASTIVE_VIEWS
from fsl_tui.core.randomness import Stream
from fsl_tui.core.specs.jobs import Views

NOTHING = Views(
    crop_scale=(1, 1), rotation=0, jitter_chance=0, grey_chance=0, blur_sigma=(0.01, 0.01), noise=0
)
SHIPPED = [Views(), CONTRASTIVE_VIEWS, AUGMENTED_VIEWS]


def only(**changes):
    return NOTHING.model_copy(update=changes)


def copies(count, channels=3):
    image = torch.rand(1, 40, 40, channels, generator=torch.Generator().manual_seed(0))
    return (0.3 + 0.3 * image).expand(count, -1, -1, -1)


def ramps(count):
    """Red grows to the right and green downwards, so a view's colours tell where it was cut from."""
    y, x = torch.meshgrid(*[(torch.arange(40) + 0.5) / 40] * 2, indexing="ij")
    return torch.stack([x, y, x * 0], dim=-1).expand(count, -1, -1, -1)


@pytest.mark.parametrize("views", SHIPPED)
@pytest.mark.parametrize("channels", [1, 3])
def test_views_of_one_image_all_differ_and_a_seed_repeats_them(views, channels):
    images, views = copies(16, channels), views.model_copy(update={"noise": 0})  # noise alone would do it
    made = augment(images, views, Stream(0))
    assert made.shape == images.shape and made.min() >= 0 and made.max() <= 1
    assert torch.pdist(made.flatten(1)).min() > 0.1
    assert torch.equal(made, augment(images, views, Stream(0)))
    assert not torch.equal(made, augment(images, views, Stream(1)))


def test_with_every_strength_at_zero_a_view_is_the_image():
    torch.testing.assert_close(augment(copies(2), NOTHING, Stream(0)), copies(2), atol=1e-5, rtol=0)


@pytest.mark.parametrize("views", SHIPPED)
def test_no_view_is_flipped(views):
    geometry = only(crop_scale=views.crop_scale, rotation=views.rotation)
    made = augment(ramps(200), geometry, Stream(0))
    assert (made[:, 20, 30, 0] > made[:, 20, 10, 0]).all() and (made[:, 30, 20, 1] > made[:, 10, 20, 1]).all()


def test_crops_cover_the_stated_share_of_the_area():
    made = augment(ramps(300), only(crop_scale=(0.85, 1)), Stream(0))
    areas = 4 * (made[:, 20, 30, 0] - made[:, 20, 10, 0]) * (made[:, 30, 20, 1] - made[:, 10, 20, 1])
    assert (areas.min().item(), areas.max().item()) == pytest.approx((0.85, 1), abs=0.005)


def test_rotations_stay_within_the_stated_angle():
    made = augment(ramps(300), only(rotation=5), Stream(0))
    across = made[:, 20, 30] - made[:, 20, 10]
    angles = torch.atan2(across[:, 1], across[:, 0]).rad2deg()
    assert (angles.min().item(), angles.max().item()) == pytest.approx((-5, 5), abs=0.2)


def test_jitter_and_grey_come_with_their_stated_chances():
    images = copies(1000)[:, :8, :8]
    jittered = (augment(images, only(jitter_chance=0.8), Stream(0)) - images).abs().amax((1, 2, 3)) > 1e-4
    made = augment(images, only(grey_chance=0.2), Stream(0))
    grey = made.std(-1).amax((1, 2)) < 1e-4
    assert (jittered.float().mean().item(), grey.float().mean().item()) == pytest.approx((0.8, 0.2), abs=0.04)
    expected = plain.rgb_to_grayscale(images[0].permute(2, 0, 1))[0]
    torch.testing.assert_close(made[grey][0, ..., 0], expected, atol=1e-3, rtol=0)


def test_blur_is_torchvisions_away_from_the_edge():
    expected = plain.gaussian_blur(copies(1).permute(0, 3, 1, 2), [3, 3], [0.7, 0.7]).permute(0, 2, 3, 1)
    made = augment(copies(1), only(blur_sigma=(0.7, 0.7)), Stream(0))
    torch.testing.assert_close(made[:, 1:-1, 1:-1], expected[:, 1:-1, 1:-1], atol=1e-5, rtol=0)
