"""Images and labels as Python programs give them."""

import io
import warnings

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import log_loss

from fsl_tui import FewShotClassifier, InputError
from tests.helpers import arrays

PACK = arrays(seed=7, classes=3, per_class=4, noise=25, colour=True)
IMAGES, LABELS = PACK["images"], PACK["labels"]


@pytest.fixture
def files(tmp_path):
    for number, image in enumerate(IMAGES):
        Image.fromarray(image).save(tmp_path / f"p{number % 2}_{number}.png")
    return [tmp_path / f"p{number % 2}_{number}.png" for number in range(len(IMAGES))]


@pytest.mark.slow
def test_bytes_open_files_and_tables_are_read_as_the_images_themselves(files):
    expected = FewShotClassifier(dino=False).fit(IMAGES, LABELS).predict_proba(IMAGES)
    table = pd.DataFrame({"label": LABELS, "Path": files}, index=range(12, 0, -1))
    contents = [file.read_bytes() for file in files]
    for given in (contents, table, table[["Path"]], table["Path"], pd.DataFrame({"a": contents})):
        model = FewShotClassifier(dino=False).fit(given, table["label"].astype("category"))
        assert (model.predict_proba(given) == expected).all() and model.classes_.tolist() == [0, 1, 2]
    assert (model.predict_proba(map(io.BytesIO, contents)) == expected).all()


def test_what_is_no_image_is_named(files):
    model = FewShotClassifier(dino=False).fit(IMAGES, LABELS)
    for given, message in (
        (files[0].read_bytes(), "in a list of its own"),
        ([b"words"], "image 0: it isn't a whole PNG"),
        (pd.DataFrame(IMAGES.reshape(12, -1)), "1,200 columns"),
        ([None], "height x width"),
        ([{"a": 1}], "height x width"),
    ):
        with pytest.raises(InputError, match=message):
            model.predict(given)
    with pytest.raises(InputError, match=r"device must be one of .*cuda.*, not 'gpu'"):
        FewShotClassifier(device="gpu").fit(IMAGES, LABELS)


def test_probabilities_sum_to_one_for_scikit_learn():
    model = FewShotClassifier(dino=False).fit(IMAGES, LABELS)
    with warnings.catch_warnings(action="error"):
        assert log_loss(LABELS, model.predict_proba(IMAGES)) < 0.1
    assert model.predict_proba(IMAGES).sum(1) == pytest.approx(1, abs=1e-12)


def test_a_group_pattern_reads_a_list_of_paths(files):
    model = FewShotClassifier(dino=False, group_pattern=r"^(p\d)_").fit(files, LABELS)
    assert "each of 2 groups" in model.summary_
    groups = ["P1", "p1 ", "p2", " "] * 3
    assert "each of 2 groups" in FewShotClassifier(dino=False).fit(files, LABELS, groups).summary_
    assert "from one group" in FewShotClassifier(dino=False).fit(files, LABELS, ["p"] * 12).summary_


@pytest.mark.slow
def test_uneven_classes_are_measured_against_the_largest():
    noise = np.random.RandomState(0).randint(256, size=(30, 16, 16), dtype=np.uint8)
    model = FewShotClassifier(dino=False).fit(noise, ["ok"] * 27 + ["bad"] * 3)
    assert "always answering the largest would score 90%" in model.summary_
    assert "interval includes chance" in model.summary_ and not model.doubts_
    assert "uneven" not in FewShotClassifier(dino=False).fit(IMAGES, LABELS).summary_


@pytest.mark.parametrize("blank", ["", " "])
def test_a_blank_label_is_a_class_with_a_warning(blank):
    images = np.random.default_rng(0).integers(0, 256, (4, 16, 16), np.uint8)
    with pytest.warns(UserWarning, match="label is blank for 2 of the images"):
        assert blank in FewShotClassifier(dino=False).fit(images, ["a", "a", blank, blank]).classes_
