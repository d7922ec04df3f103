"""`model update` and `model inspect`."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file, save

from fsl_tui import FewShotClassifier, InputError
from tests.helpers import arrays, records, refusal, write_folders

PACK = arrays(seed=3, classes=5, per_class=8, noise=70, colour=True)
IMAGES, LABELS = PACK["images"], PACK["labels"]
OLD = Path(__file__).parents[1] / "released/0.1.0/tiny.model"


def brief():
    return FewShotClassifier(dino=False)


def put(folder, **numbers):
    for label, own in numbers.items():
        (folder / label).mkdir(parents=True)
        for number in own:
            Image.fromarray(IMAGES[number]).save(folder / label / f"{number}.png")
    return folder


@pytest.fixture
def model(cli, tmp_path):
    first = put(tmp_path / "first", cat=[0, 1, 2, 8], dog=[9, 10, 11])
    assert cli("fit", first, "--out", tmp_path / "m", "--no-dino").exit_code == 0
    shutil.rmtree(first)
    return tmp_path / "m"


@pytest.mark.slow
def test_an_update_gives_the_very_model_of_a_fresh_fit(cli, model, home, tmp_path):
    shutil.rmtree(home)
    more, other = put(tmp_path / "more", cat=[3], dog=[8], fox=[16, 17]), put(tmp_path / "other", x=[32, 11])
    said = cli("model", "update", model, more, "--other", other).stdout
    assert (
        "Added 3 examples, corrected 1 label, dropped 1 example, added 2 images outside the classes." in said
    )
    assert "New class: fox." in said and "cat/8.png was cat, and is now dog" in said
    assert "dog/11.png was dog, and is now no example" in said
    every = put(tmp_path / "every", cat=[0, 1, 2, 3], dog=[8, 9, 10], fox=[16, 17])
    cli("fit", every, "--other", other, "--out", tmp_path / "fresh", "--no-dino")
    assert save(load_file(model)) == save(load_file(tmp_path / "fresh"))
    updated = model.read_bytes()
    assert "already had all" in cli("model", "update", model, more).stdout
    assert model.read_bytes() == updated


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(3))
def test_any_updates_equal_a_fit_on_what_was_last_said_of_each_image(seed):
    random, pool = np.random.RandomState(seed), IMAGES[::3]
    said = {0: 0, 1: 0, 8: 1, 9: 1}
    model = brief().fit(IMAGES[list(said)], list(said.values()), unlabelled=pool)
    for _ in range(3):
        numbers = random.choice(np.arange(10, 24), 5, replace=False)
        labels = random.randint(4, size=4).tolist()
        model.update(IMAGES[numbers[:4]], labels, other=IMAGES[numbers[4:]])
        said |= dict(zip(numbers.tolist(), [*labels, None], strict=True))
    labelled = {number: label for number, label in said.items() if label is not None}
    others = IMAGES[list(said.keys() - labelled.keys())]
    fresh = brief().fit(IMAGES[list(labelled)], list(labelled.values()), unlabelled=pool, other=others)
    columns = ["label", "probability", "novelty", "verdict"]
    assert model.verdicts(IMAGES, 0.6)[columns].equals(fresh.verdicts(IMAGES, 0.6)[columns])
    assert model.accuracy_ == fresh.accuracy_


def test_one_class_will_do_and_a_near_name_is_pointed_out(cli, model, tmp_path):
    before = model.read_bytes()
    result = cli("model", "update", model, put(tmp_path / "a", Cat=[3]), "--out", tmp_path / "new")
    assert "2 classes, from 8 images" in result.stdout and model.read_bytes() == before
    assert (
        "New class: cats. Did you mean" in cli("model", "update", model, put(tmp_path / "b", cats=[3])).stdout
    )


def test_what_cannot_be_done_leaves_the_model(cli, model, tmp_path):
    before, cats = model.read_bytes(), put(tmp_path / "all", cat=[9, 10, 11])
    assert "have 1 class" in refusal(cli("model", "update", model, cats))
    assert "has no labels" in refusal(cli("model", "update", model, cats / "cat"))
    for name, folders in (("one", {"_unsure": [3]}), ("two", {"_unsure": [3], "_unknown": [4]})):
        assert "has no labels" in refusal(cli("model", "update", model, put(tmp_path / name, **folders)))
    assert "Give a FOLDER" in refusal(cli("model", "update", model))
    assert "need a new `fit`" in refusal(cli("model", "update", OLD, cats, "--out", tmp_path / "new"))
    assert model.read_bytes() == before


def test_folders_update_a_model_whose_classes_are_numbers(tmp_path):
    model = brief().fit(IMAGES[[0, 8]], [0, 1]).update(write_folders(tmp_path / "more", PACK, 2))
    assert model.classes_.tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(InputError, match="aren't text, so fox can't join"):
        model.update(IMAGES[[3]], ["fox"])


def test_an_image_keeps_its_group_when_its_label_is_corrected():
    model = brief().fit(IMAGES[[0, 1, 8, 9]], list("aabb"), groups=["p", "q", "p", "q"])
    groups = {own.name: own.group for own in model.update(IMAGES[[1]], ["b"]).model_.examples.records[1:]}
    assert groups["image 0"] == "q"


@pytest.mark.slow
def test_a_kill_while_writing_leaves_the_old_model(cli, model, tmp_path):
    program = (
        "import os, sys; from fsl_tui.classify import model_file as m\n"
        "from fsl_tui.cli.app import app\n"
        "def half(tensors, path, header): open(path, 'wb', 0).write(b'half'); os.kill(os.getpid(), 9)\n"
        "m.save_file = half; app(sys.argv[1:])"
    )
    before, words = model.read_bytes(), ["model", "update", model, put(tmp_path / "more", fox=[16])]
    assert subprocess.run([sys.executable, "-c", program, *words]).returncode == -signal.SIGKILL
    assert model.read_bytes() == before and "3 classes" in cli(*words).stdout


def test_inspect_shows_what_a_model_is_made_of(cli, model):
    facts = records(cli("model", "inspect", model, "--format", "json"))
    assert facts["classes"] == [{"label": "cat", "examples": 4}, {"label": "dog", "examples": 3}]
    assert facts["format"] == 3 and facts["estimate"]["images"] == 7 and "torch" in facts["versions"]
    assert [own["name"] for own in facts["members"]] == ["classical features"]
    shown = cli("model", "inspect", model).stdout
    assert "Estimated accuracy" in shown and "no trained weights" in shown and "new `fit`" not in shown
    assert "need a new `fit`" in cli("model", "inspect", OLD).stdout
