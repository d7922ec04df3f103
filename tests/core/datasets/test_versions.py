"""Which images are versions of one."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from fsl_tui.core.datasets import alignment, versions
from fsl_tui.core.datasets.builtin import BUILTINS
from fsl_tui.core.datasets.versions import find_versions, listed_sets, thumbnail
from fsl_tui.core.datasets.versions import info_with_versions as searched
from tests.photos import CHANGES, compressed, field, grey, moved, photo


def sets_among(images, labels=None, **more):
    thumbnails = np.stack([thumbnail(image) for image in images])
    return listed_sets(find_versions(thumbnails, labels or [0] * len(images), **more))


def part(seed):
    """One of a kind of part under a fixed camera. They differ only in faint marks."""
    return grey(field(0) + 0.12 * field(1000 + seed))


def letter(random):
    """A handwritten b."""
    strokes = np.array([(30, 12), (31, 50), (32, 84), (62, 80), (68, 60), (52, 48), (32, 55)])
    image = Image.new("L", (96, 96), 255)
    ImageDraw.Draw(image).line(list(map(tuple, strokes + random.normal(0, 3, (7, 2)))), 0, 5, "curve")
    return image


@pytest.mark.parametrize("change", CHANGES)
def test_one_changed_photo_is_found_among_others(change):
    images = [photo(n) for n in range(12)]
    assert sets_among([*images, CHANGES[change](images[5])]) == [[5, 12]]


@pytest.mark.parametrize("seed", range(3))
def test_many_random_versions_of_few_photos_fall_into_their_sets(seed):
    random = np.random.RandomState(seed)
    originals = random.permutation(np.arange(3).repeat(12))
    images = [
        moved(
            photo(seed + n), random.uniform(-30, 30), random.uniform(-0.1, 0.1, 2), random.uniform(0.9, 1.1)
        ).transpose(random.randint(7))
        for n in originals
    ]
    assert sets_among(images) == sorted(np.flatnonzero(originals == n).tolist() for n in range(3))


def test_a_class_made_from_one_photo_is_one_set():
    images = [photo(n).transpose(way) for n in (0, 1) for way in range(7)]
    assert sets_among(images, [0] * 7 + [1] * 7) == [list(range(7)), list(range(7, 14))]


@pytest.mark.parametrize("each", [2, 4, 15])
def test_different_parts_under_a_fixed_camera_are_no_versions(each):
    assert sets_among([part(n) for n in range(2 * each)], [0] * each + [1] * each) == []


def test_one_odd_image_does_not_make_the_other_parts_versions():
    assert sets_among([*map(part, range(12)), photo(1)]) == []


def test_flips_do_not_join_a_class_of_similar_images():
    signs = [grey(field(0) + 0.2 * field(10 + n)) for n in range(6)]
    images = [version for sign in signs for version in (sign, ImageOps.mirror(sign))]
    assert sets_among(images) == [[n, n + 1] for n in range(0, 12, 2)]


def test_true_copies_among_such_parts_are_found():
    images = [part(n) for n in range(16)]
    images += [ImageOps.mirror(images[2]), compressed(images[9], 95)]
    assert sets_among(images) == [[2, 16], [9, 17]]


def test_handwriting_and_classes_that_mirror_each_other_are_no_versions():
    random = np.random.RandomState(0)
    bs = [letter(random) for _ in range(30)]
    images = [*bs, *map(ImageOps.mirror, bs), *(b.rotate(180) for b in bs)]
    assert sets_among(images, [*"b" * 30, *"d" * 30, *"q" * 30]) == []
    assert sets_among([*bs, bs[4].rotate(90)]) == [[4, 30]]


def test_flat_images_and_no_images_have_no_versions():
    assert sets_among([Image.new("L", (9, 9), shade) for shade in (0, 1, 2, 200, 255)]) == []
    assert len(find_versions(np.empty((0, 48, 48), np.uint8), [])) == 0


def test_roboflows_names_join_what_pixels_cannot_unless_a_whole_class_shares_one():
    stems = ["a", "a", "b", "a", "a", "a"]
    names = [f"x/{stem}_jpg.rf.{n:032x}.jpg" for n, stem in enumerate(stems)]
    assert sets_among([photo(n) for n in range(6)], [0, 0, 0, 1, 1, 1], names=names) == [[0, 1]]


def test_keras_names_count_only_if_the_pixels_mostly_agree():
    names = [f"aug_{n // 2}_{7000 + n}.png" for n in range(10)]
    assert sets_among([photo(n) for n in range(10)], names=names) == []
    images = [image for n in range(4) for image in (photo(n), ImageOps.flip(photo(n)))]
    assert sets_among([*images, photo(8), photo(9)], names=names)[-1] == [8, 9]


def test_images_of_different_groups_are_never_joined():
    images = [*(photo(0).transpose(way) for way in range(4)), *map(photo, range(1, 4))]
    assert sets_among(images, groups=["p1", "p2", "P1", None, "p1", "p1", None]) == [[0, 2, 3]]


@pytest.mark.slow
def test_a_large_class_takes_a_few_alignments_an_image(monkeypatch):
    aligned = []

    def counted(images, pairs, warps):
        aligned.append(len(pairs))
        return alignment.mismatches(images, pairs, warps)

    monkeypatch.setattr(versions, "mismatches", counted)
    images = [grey(field(n, 48)) for n in range(900)]
    found = sets_among([*images, *(image.rotate(97, Image.Resampling.BICUBIC) for image in images[:100])])
    assert len(found) >= 98 and all(second == first + 900 for first, second in found)
    assert sum(aligned) < 4 * 1000


@pytest.mark.slow
@pytest.mark.parametrize("name", BUILTINS)
def test_no_built_in_dataset_has_versions(lab, name):
    assert searched(lab.data.images(lab.data.get(name))).versions.sets == ()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mvtec_bottle", "kolektor_sdd", "magnetic_tile"])
def test_real_parts_are_no_versions_but_their_flips_are(shared, name):
    files = sorted((shared / "data/inspection" / name).glob("t*/*/*"))
    images, labels = [Image.open(file) for file in files], [file.parent.name for file in files]
    assert sets_among(images, labels) == []
    flipped = compressed(ImageOps.mirror(images[-1]), 85)
    assert sets_among([*images, flipped], [*labels, labels[-1]]) == [[len(images) - 1, len(images)]]


def test_an_interrupted_search_leaves_the_waiting_classes_alone(monkeypatch):
    searched, stopping = [], threading.Event()

    class Pool(ThreadPoolExecutor):
        def shutdown(self, wait=True, **how):
            super().shutdown(wait=False, **how)
            stopping.set()
            super().shutdown(wait)

    def search(_, members, *rest):
        searched.append(members)
        assert members[0] == 0 or stopping.wait(60)
        return []

    def interrupt(done):
        if done:
            raise KeyboardInterrupt

    monkeypatch.setattr("fsl_tui.core.datasets.versions.ThreadPoolExecutor", Pool)
    monkeypatch.setattr("fsl_tui.core.datasets.versions._clusters_of_class", search)
    with pytest.raises(KeyboardInterrupt):
        find_versions(np.zeros((40, 48, 48), np.uint8), np.arange(40) // 2, progress=interrupt)
    assert 1 <= len(searched) <= 5
