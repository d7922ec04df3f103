"""8353b8b ignored colour profiles and lost pale drawings. What it stored goes on being read its way."""

import shutil

import numpy as np
import pytest
from PIL import Image

from fsl_tui import FewShotClassifier
from fsl_tui.core.errors import InputError
from tests.released.conftest import RELEASES, releases
from tests.released.make import stored

pytestmark = releases([folder for folder in RELEASES if folder.name == "8353b8b"])


def test_repeating_data_add_mends_its_dataset(old, old_images):
    before = stored(old)
    shutil.rmtree(old.files.dataset(old.data.get("large").info.content))
    added = old.data.add(old_images / "large", "large")
    assert added.was_there and stored(old) == before
    assert "like 31 other images" in added.report.notes[-1] and "--replace" in added.report.notes[-1]


def test_other_images_are_still_refused_and_replace_corrects_them(old, old_images):
    with pytest.raises(InputError, match="already here"):
        old.data.add(old_images / "large", "large", exclude="c0")
    added = old.data.add(old_images / "large", "large", replace=True)
    assert added.old_runs and np.ptp(old.data.images(added.dataset).images, axis=(1, 2, 3)).min() > 100


def test_its_model_reads_new_photos_as_it_read_its_examples(release, old_images):
    model, files = (
        FewShotClassifier.load(release / "models/tagged.model"),
        sorted(old_images.glob("tagged/*/*")),
    )
    with pytest.warns(UserWarning, match="colour profile .* `fit` again"):
        answers = model.predict_proba(files)
    assert np.array_equal(answers, model.predict_proba([np.asarray(Image.open(file)) for file in files]))
