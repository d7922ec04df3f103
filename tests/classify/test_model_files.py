"""A model's file names no example, and writing one loses nothing that an update added."""

import shutil
import stat
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

from fsl_tui import FewShotClassifier, InputError
from fsl_tui.classify import fit as updating
from fsl_tui.cli.classify import model as model_commands
from fsl_tui.cli.classify.options import GroupOptions
from fsl_tui.cli.image_options import LayoutOptions, PixelOptions
from fsl_tui.core.classifier.examples import thumbnail
from tests.helpers import arrays, records, refusal

IMAGES = arrays(seed=3, classes=3, per_class=8, noise=70, colour=True)["images"]
GROUPED = ("--group-pattern", r"^(patient\d+)_")


def put(folder, **numbers):
    for label, own in numbers.items():
        (folder / label).mkdir(parents=True)
        for number in own:
            Image.fromarray(IMAGES[number]).save(folder / label / f"patient{number % 4}_scan{number}.png")
    return folder


def sizes(cli, model):
    return [own["examples"] for own in records(cli("model", "inspect", model, "--format", "json"))["classes"]]


@pytest.fixture
def first(tmp_path):
    return put(tmp_path / "first", cat=[0, 1, 2], dog=[8, 9, 10])


@pytest.fixture
def more(tmp_path):
    return put(tmp_path / "more", cat=[3], dog=[11])


@pytest.fixture
def fit(cli, first):
    return lambda out, folder=first: cli("fit", folder, "--out", out, "--no-dino", *GROUPED)


@pytest.fixture
def model(fit, tmp_path):
    assert "mine.model.private" in fit(tmp_path / "models/mine.model").stdout
    return tmp_path / "models/mine.model"


@pytest.fixture
def handed_on(model, tmp_path):
    return shutil.copy(model, tmp_path / "given.model")


def test_names_groups_and_thumbnails_are_only_in_the_companion(model):
    assert sorted(path.name for path in model.parent.iterdir()) == ["mine.model", "mine.model.private"]
    for secret in (b"patient", b"scan", thumbnail(Image.fromarray(IMAGES[0])).numpy().tobytes()):
        assert secret not in model.read_bytes()
        assert secret in model.with_suffix(".model.private").read_bytes()
    assert all(tensor.dtype != np.uint8 for tensor in load_file(model).values())


def test_a_model_answers_alike_without_its_companion(cli, model, handed_on, more):
    for command, options in (("predict", ["--verdict"]), ("evaluate", [])):
        ours, theirs = (cli(command, own, more, *options, "--format", "csv") for own in (model, handed_on))
        assert ours.exit_code == theirs.exit_code == 0 and ours.stdout == theirs.stdout
    assert "each of 3 groups held out" in cli("model", "inspect", handed_on).stdout
    assert cli("suggest", more, "--model", handed_on, "--count", 1).exit_code == 0


def test_evaluate_leaves_out_the_examples_without_the_companion(cli, handed_on, tmp_path):
    mixed = put(tmp_path / "mixed", cat=[0, 1, 4], dog=[8, 12])
    found = records(cli("evaluate", handed_on, mixed, "--format", "json"))
    assert found["images"] == 2 and len(found["overlap"]["examples"]) == 3


def test_explaining_and_updating_name_the_missing_companion(cli, model, handed_on, first, more):
    assert "patient0_scan0.png (cat)" in cli("predict", model, first, "--explain", "--format", "csv").stdout
    for command in (("predict", handed_on, more, "--explain"), ("model", "update", handed_on, more)):
        assert "given.model.private is missing" in refusal(cli(*command))


@pytest.mark.parametrize("damage", [lambda own: own[:-1], lambda own: own.replace(b"patient1", b"patient2")])
def test_a_damaged_companion_is_not_used_and_stops_no_prediction(cli, model, more, damage):
    private = model.with_suffix(".model.private")
    private.write_bytes(damage(private.read_bytes()))
    assert cli("predict", model, more, "--verdict").exit_code == 0
    assert "is damaged" in refusal(cli("model", "update", model, more))


def test_another_file_in_the_companion_s_place_is_left_alone(fit, tmp_path):
    (tmp_path / "a.model.private").write_text("notes")
    assert "isn't the companion" in refusal(fit(tmp_path / "a.model"))
    assert (tmp_path / "a.model.private").read_text() == "notes" and not (tmp_path / "a.model").exists()


def test_the_companion_is_no_more_open_than_the_model(cli, model, more):
    model.chmod(0o600)
    cli("model", "update", model, more)
    assert stat.S_IMODE(model.with_suffix(".model.private").stat().st_mode) == 0o600


def test_a_renamed_model_keeps_its_companion_when_the_old_name_is_used_again(cli, fit, model, more, tmp_path):
    renamed = model.rename(model.with_name("january.model"))
    assert fit(model, put(tmp_path / "others", cat=[5, 6], dog=[13, 14])).exit_code == 0
    assert "each of 4 groups" in cli("model", "update", renamed, more, *GROUPED).stdout


def test_a_copy_from_before_an_update_can_be_put_back(cli, model, more, tmp_path):
    before = model.read_bytes()
    assert cli("model", "update", model, "--other", put(tmp_path / "none", x=[0])).exit_code == 0
    model.write_bytes(before)
    assert cli("model", "update", model, more).exit_code == 0 and sizes(cli, model) == [4, 4]


@pytest.mark.parametrize("change", ["added", "corrected", "other"])
def test_fit_does_not_undo_an_update(cli, fit, model, tmp_path, change):
    given = put(tmp_path / "given", dog=[0 if change == "corrected" else 12])
    assert cli("model", "update", model, *["--other"] * (change == "other"), given).exit_code == 0
    files = {path: path.read_bytes() for path in model.parent.iterdir()}
    assert "has been updated, and the new model lacks 1 of" in refusal(fit(model))
    assert {path: path.read_bytes() for path in model.parent.iterdir()} == files


def test_fit_replaces_a_model_when_that_loses_no_update(cli, fit, model, more, tmp_path):
    assert fit(model, put(tmp_path / "fewer", cat=[0, 1], dog=[8, 9])).exit_code == 0
    assert cli("model", "update", model, more).exit_code == 0
    assert fit(model, put(tmp_path / "all", cat=[0, 1, 2, 3], dog=[8, 9, 11])).exit_code == 0
    assert sizes(cli, model) == [4, 3]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_program_cannot_save_over_an_update_that_it_has_not_seen(cli, model):
    ours, theirs = (FewShotClassifier.load(model) for _ in range(2))
    theirs.update(IMAGES[[3]], ["cat"]).save(model)
    with pytest.raises(InputError, match="has been updated"):
        ours.update(IMAGES[[11]], ["dog"]).save(model)
    theirs.update(other=IMAGES[[3]]).save(model)  # its own update may drop an example
    assert sizes(cli, model) == [3, 3]


def test_two_updates_at_once_both_count(cli, model, tmp_path, monkeypatch):
    """Neither finishes until the other has read the model too, or is waiting for its turn."""
    arrived, both, update = [], threading.Event(), updating.update

    def arrive(*_):
        arrived.append(threading.get_ident())
        if len(set(arrived)) == 2:
            both.set()

    def meeting(*arguments):
        arrive()
        assert both.wait(60)
        return update(*arguments)

    monkeypatch.setattr(updating, "update", meeting)
    monkeypatch.setattr(model_commands, "note", lambda text: text.startswith("Waiting") and arrive())
    folders = put(tmp_path / "one", cat=[3, 4]), put(tmp_path / "two", dog=[11])
    options = GroupOptions(), LayoutOptions(), PixelOptions()
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda folder: model_commands.update(None, model, *options, folder), folders))
    assert sizes(cli, model) == [5, 4]
