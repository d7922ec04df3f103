"""Choosing among many images, between one key and the next."""

from concurrent.futures import ThreadPoolExecutor, wait

import pytest
import torch
from PIL import Image

from fsl_tui.classify.ensemble import MemberChoice
from fsl_tui.classify.labelling.live_model import LiveModel
from fsl_tui.core.classifier import active_learning
from fsl_tui.core.classifier.features import rows
from fsl_tui.core.datasets.items import Item
from fsl_tui.core.feedback import Feedback
from tests.helpers import arrays


@pytest.fixture
def labelling(lab, tmp_path):
    """Of 600 images, whose sketches are random."""
    items = []
    for number, image in enumerate(arrays(seed=5, classes=2, per_class=3, noise=35)["images"]):
        Image.fromarray(image).save(path := tmp_path / f"{number}.png")
        items.append(Item(path.name, None, str(path)))
    found = LiveModel(lab.files, items * 100, MemberChoice(dino=False), Feedback())
    found._index._values.normal_(generator=torch.Generator().manual_seed(0))
    found._index.ready[:] = True
    return found


def test_a_large_pool_gets_the_heads_own_scores(labelling, monkeypatch):
    monkeypatch.setattr(active_learning, "_SCORED_AT_ONCE", 250)
    picker, _ = labelling._picker({number: "abc"[number % 3] for number in range(0, 600, 7)}, {1})
    scores = picker.head.scores(rows(picker.images.features, picker.pool))
    assert torch.allclose(
        picker.probabilities, (active_learning.USUAL_SHARPNESS * scores).softmax(1), atol=1e-5
    )


def test_the_label_just_given_counts_after_hundreds_of_others(labelling):
    labels, values = {number: "ab"[number % 2] for number in range(250)}, labelling._index._values
    values[599] = values[250]
    for label in "ab":
        guesses = {own.number: own.guess for own in labelling.least_sure(labels | {250: label}, 600)}
        assert guesses[599] == label


def test_the_estimate_stands_still_while_images_are_chosen(labelling):
    labels = {number: "ab"[number // 3] for number in range(6)}
    alone = labelling.estimate(labels)
    with ThreadPoolExecutor(1) as other:
        with labelling._choosing:
            assert not wait([estimate := other.submit(labelling.estimate, labels)], timeout=0.5).done
        assert estimate.result() == alone
