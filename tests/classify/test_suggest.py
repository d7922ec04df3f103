"""`suggest`, and the labelling behind the dashboard's tab."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fsl_tui import FewShotClassifier
from fsl_tui.classify import suggest
from fsl_tui.classify.ensemble import MemberChoice
from fsl_tui.classify.labelling.live_model import LiveModel
from fsl_tui.core.datasets.items import Item
from fsl_tui.core.feedback import Feedback
from fsl_tui.storage.workspace import Files
from tests.helpers import arrays, records, refusal

PACK = arrays(seed=5, classes=5, per_class=8, noise=35, colour=True)
IMAGES, LABELS = PACK["images"], PACK["labels"]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "pool").mkdir()
    for number, image in enumerate(IMAGES):
        Image.fromarray(image).save(tmp_path / f"pool/{number:02}.png")
    return tmp_path / "pool"


def suggested(cli, folder, count, *options):
    options = options or ["--no-dino"]
    rows = records(cli("suggest", folder, "--count", count, "--format", "json", *options))
    assert all(Path(row["path"]).is_file() for row in rows)
    return [int(Path(row["path"]).name[:2]) for row in rows]


def test_suggestions_spread_over_the_clusters(cli, folder):
    assert sorted(LABELS[suggested(cli, folder, 5)]) == [0, 1, 2, 3, 4]
    table = FewShotClassifier(dino=False).suggest(IMAGES, 5)
    assert sorted(LABELS[table.index]) == [0, 1, 2, 3, 4] and list(table.columns) == ["path", "reason"]


def test_no_copy_or_near_copy_is_suggested(cli, tmp_path):
    (folder := tmp_path / "bursts").mkdir()
    for number in range(4):
        scene = Image.fromarray(np.random.RandomState(number).randint(256, size=(12, 12), dtype=np.uint8))
        scene = scene.resize((96, 96), Image.Resampling.BICUBIC)
        for shift in range(3):
            scene.crop((shift, 0, 92 + shift, 92)).save(folder / f"{number:02}_{shift}.jpg")
        shutil.copy(folder / f"{number:02}_0.jpg", folder / f"{number:02}_copy.jpg")
    assert sorted(suggested(cli, folder, 9)) == [0, 1, 2, 3]
    assert "Only 4 images can be suggested" in cli("suggest", folder, "--no-dino").stderr


@pytest.mark.slow
def test_a_model_asks_for_what_it_has_never_seen_and_never_for_its_examples(cli, folder, tmp_path):
    known = [0, 1, 2, 8, 9, 10, 16, 17, 18]
    FewShotClassifier(dino=False).fit(IMAGES[known], LABELS[known]).save(model := tmp_path / "m")
    assert sorted(LABELS[suggested(cli, folder, 2, "--model", model)]) == [3, 4]
    assert not set(suggested(cli, folder, 40, "--model", model)) & set(known)
    (row,) = records(cli("suggest", folder, "--model", model, "--count", 1, "--format", "json"))
    (answer,) = records(cli("predict", model, row["path"], "--format", "json"))
    assert (row["guess"], row["probability"]) == (
        answer["label"],
        pytest.approx(answer["probability"], abs=2e-3),
    )
    assert "own networks" in refusal(cli("suggest", folder, "--model", model, "--quality", "best"))


@pytest.mark.slow
def test_a_second_run_decodes_only_the_files_that_changed(cli, folder, monkeypatch):
    first, decoded, thumbnail = suggested(cli, folder, 5), [], suggest.thumbnail
    monkeypatch.setattr(suggest, "thumbnail", lambda image: decoded.append(image) or thumbnail(image))
    assert suggested(cli, folder, 5) == first and not decoded
    Image.fromarray(255 - IMAGES[3]).save(folder / "03.png")
    suggested(cli, folder, 5)
    assert len(decoded) == 1


def test_a_list_that_is_not_filled_in_gives_no_labels(cli, folder, tmp_path):
    (table := tmp_path / "labels.csv").write_text(
        cli("suggest", folder, "--no-dino", "--format", "csv").stdout
    )
    assert "'label' of labels.csv is empty" in refusal(cli("fit", table, "--out", tmp_path / "m"))


def test_bad_input(cli, folder, tmp_path, monkeypatch):
    (folder / "broken.png").write_text("no image")
    assert "broken.png (it isn't" in cli("suggest", folder, "--no-dino").stderr
    assert suggested(cli, folder, 3, "--no-dino", "--include", "07.png") == [7]
    assert "No image could be read" in refusal(cli("suggest", folder, "--no-dino", "--include", "broken*"))
    assert "from 1 to 1,000" in refusal(cli("suggest", folder, "--count", 0))
    assert "no such file" in refusal(cli("suggest", tmp_path / "absent"))
    monkeypatch.setattr(suggest, "MAX_POOL", 10)
    assert "the limit is 10" in refusal(cli("suggest", folder))


@pytest.mark.slow
def test_labelling_what_is_suggested_finds_every_class_and_ends_in_the_model_of_fit(folder):
    files = sorted(folder.iterdir())
    items = [Item(file.name, None, str(file)) for file in files]
    labelling, labels = LiveModel(Files.locate(), items, MemberChoice(dino=False), Feedback()), {}
    assert labelling.suggest(labels, 3) == [] and labelling.estimate(labels) is None
    assert list(labelling.embed())[-1] == 40
    for _ in range(12):
        (first,) = labelling.suggest(labels, 1, skipped={0})
        assert first.number not in [0, *labels]
        labels[first.number] = str(LABELS[first.number])
    assert len(set(list(labels.values())[:6])) == 5
    least = [own.probability for own in labelling.least_sure(labels, 28)]
    assert least[0] < least[-1]
    fresh = FewShotClassifier(dino=False).fit([files[number] for number in labels], list(labels.values()))
    mine = np.stack(list(labelling.fit(labels)[0].probabilities(map(labelling.image, range(40)))))
    assert mine == pytest.approx(fresh.predict_proba(files), abs=1e-6)
    assert labelling.estimate(labels).accuracy == fresh.accuracy_
