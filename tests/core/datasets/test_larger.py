import io

import numpy as np
import pytest
from PIL import Image

from fsl_tui.core.datasets import larger
from fsl_tui.core.errors import JobError
from fsl_tui.core.images.pixels import resized
from tests.helpers import DAMAGES


def noise(seed, *shape):
    return Image.fromarray(np.random.RandomState(seed).randint(0, 256, shape, np.uint8))


@pytest.fixture
def photos(tmp_path):
    for seed, name in enumerate(["a/0.png", "a/1.jpg", "a/2.bmp", "b/3.png", "b/4.tif"]):
        (tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        noise(seed, *[(60, 90, 3), (70, 50, 3), (64, 64), (20, 30), (256, 300, 3)][seed]).save(
            tmp_path / "photos" / name
        )
    return tmp_path / "photos"


def test_originals_within_the_bounds_are_kept_exactly_and_in_the_datasets_order(lab, photos):
    dataset = lab.data.add(photos, "photos").dataset
    folder, originals = lab.files.dataset(dataset.info.content), set()
    for path in photos.glob("*/*"):
        with Image.open(path) as image:
            originals.add((image.size, image.tobytes()))
    with larger.open_view(folder, larger.view_hash(folder)) as picture:
        kept = [picture(number) for number in range(5)]
    assert {(image.size, image.tobytes()) for image in kept} == originals
    for image, stored in zip(kept, lab.data.images(dataset).images, strict=True):
        assert (resized(image, 40) == stored).all()


@pytest.mark.parametrize(("size", "kept"), [((900, 600), (384, 256)), ((100, 4096), (25, 1024))])
def test_a_large_image_is_reduced_and_keeps_its_shape(size, kept):
    image = Image.open(io.BytesIO(larger.encoded(Image.new("RGB", size, (200, 30, 90)), 40)))
    assert image.size == kept
    assert np.abs(np.asarray(image).astype(int) - (200, 30, 90)).max() <= 2


def test_images_that_are_no_larger_than_the_stored_ones_get_no_second_view(stocked):
    assert larger.view_hash(stocked.files.dataset(stocked.data.get("a").info.content)) is None


@pytest.mark.parametrize("damage", ["emptied", "cut off", "one bit flipped"])
def test_damage_is_found_and_adding_the_dataset_again_mends_it(lab, photos, damage):
    folder = lab.files.dataset(lab.data.add(photos, "photos").dataset.info.content)
    before = larger.view_hash(folder)
    DAMAGES[damage](folder / larger.LARGER_FILE)
    assert larger.is_damaged(folder)
    with pytest.raises(JobError, match="Repeat its `fsl-tui data add`"), larger.open_view(folder, before):
        pass
    lab.data.add(photos, "photos")
    assert (larger.is_damaged(folder), larger.view_hash(folder)) == (False, before)
