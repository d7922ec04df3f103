"""The Classify tab, driven by keys."""

import errno
import json
import shlex

import numpy as np
import pytest
from PIL import Image

from fsl_tui.classify import model_file
from fsl_tui.tui.app import Dashboard
from fsl_tui.tui.classify.labelling_view import LabellingView
from tests.pictures import snapshot
from tests.tui.classify.helpers import COLOURS, colour, in_hand, label, opened, truth, write_labels, written
from tests.tui.screens import notifies, press, screen, shows, until

pytestmark = pytest.mark.usefixtures("served")


def painted(app):
    """The colour in the middle of the large picture."""
    x, y = map(int, app.query_one("#current").region.center)
    return np.array(app.screen.get_style_at(x, y).color.triplet)


@pytest.mark.slow
async def test_keys_lead_from_an_unlabelled_folder_to_a_saved_model(lab, photos, cli):
    before = snapshot(photos)
    async with Dashboard(lab).run_test() as pilot:
        view = await opened(pilot)
        await until(pilot, lambda: not view.session.busy)
        while min(view.session.folder.counts[name] for name in COLOURS) < 2:
            image = await in_hand(pilot)
            assert np.abs(painted(pilot.app) - COLOURS[colour(image)]).max() < 40
            await label(pilot)
        await shows(pilot, "100%  (")

        await press(pilot, "tab")
        image = await in_hand(pilot)
        await shows(pilot, f"looks like {colour(image)}")
        await press(pilot, "enter")
        assert written(photos)[image] == colour(image)

        await press(pilot, "ctrl+s", "enter")
        await shows(pilot, "The model is saved")
        await press(pilot, "y")
        commands = [shlex.split(line)[1:] for line in pilot.app.clipboard.splitlines()]

    assert all(own == colour(name) for name, own in written(photos).items())
    assert {path: own for path, own in snapshot(photos).items() if "labels.csv" not in path.name} == before
    assert b".png" not in (model := (photos.parent / "photos.model").read_bytes()) and b"photos" not in model
    rows = json.loads(cli("predict", "photos.model", "photos", "--format", "json").stdout)
    assert [row["label"] for row in rows] == list(truth(18).values())
    for words in commands[0], commands[-1]:  # sort, and fit again
        assert cli(*words).exit_code == 0
    assert json.loads(cli("predict", "photos.model", "photos", "--format", "json").stdout) == rows


@pytest.mark.slow
async def test_odd_labels_stay_text_on_the_screen_in_the_table_and_in_the_model(lab, photos, project, cli):
    odd = ["../x", "=1+1", "<b>", "[red]", "[/]", 'a, "b"', "猫"]
    async with Dashboard(lab).run_test(size=(100, 30)) as pilot:
        await opened(pilot)
        given = {await label(pilot, name): name for name in odd}
        await shows(pilot, *(f" {name} " for name in odd))
        await press(pilot, "tab", "tab")
        for name in reversed(odd):
            await shows(pilot, f"labelled {name}")
            await in_hand(pilot)
            await press(pilot, "f2")
            await shows(pilot, f"Rename {name} to")
            await press(pilot, "escape", "space")
        await press(pilot, "ctrl+s", "enter")
        await shows(pilot, "The model is saved")
    assert written(photos) == {name: own.replace("=", "'=") for name, own in given.items()}
    assert cli("fit", "photos/labels.csv", "--out", "again.model", "--no-dino").exit_code == 0
    for model in "photos.model", "again.model":
        assert {own.name: own.label for own in model_file.load(project / model).examples.records} == given
    assert {path.name.removesuffix(".private") for path in project.iterdir()} == {
        "photos",
        "photos.model",
        "again.model",
    }


@pytest.mark.slow
async def test_labelling_undoing_and_renaming_dont_wait_for_the_networks(lab, photos, served):
    served.clear()
    async with Dashboard(lab).run_test() as pilot:
        await opened(pilot)
        first, second, third = [await label(pilot, name) for name in ("cat", "cow", "cat")]
        assert "Loading the networks" in screen(pilot.app)
        assert written(photos) == {first: "cat", second: "cow", third: "cat"}

        await press(pilot, "backspace")
        assert (await in_hand(pilot), written(photos)) == (third, {first: "cat", second: "cow"})
        await press(pilot, "space")
        assert await in_hand(pilot) != third
        await press(pilot, "left", "left", "f2", *"cat", "enter")
        assert written(photos) == {first: "cat", second: "cat"}
        await press(pilot, "backspace")
        assert written(photos) == {first: "cat", second: "cow"}
        assert await in_hand(pilot) == second
        await press(pilot, "delete", "n")
        assert written(photos) == {first: "cat"}
        assert "No class has the key n" in screen(pilot.app)
        await press(pilot, "ctrl+s")
        assert "needs labels of two classes" in screen(pilot.app)


@pytest.mark.slow
async def test_the_palette_and_the_mouse_act_on_the_image_in_hand(lab, photos, served):
    served.clear()
    write_labels(photos, truth(2))
    async with Dashboard(lab).run_test() as pilot:
        await opened(pilot)
        image = await in_hand(pilot)
        await press(pilot, "ctrl+p", *"skip this")
        await shows(pilot, "Key: space")
        await until(pilot, lambda: "Go to" not in screen(pilot.app))
        await press(pilot, "enter")
        await shows(pilot, f"Skipped {image}")
        image = await in_hand(pilot)
        await pilot.click("ClassList", offset=(6, 2))
        await shows(pilot, f"{image}: green")


@pytest.mark.slow
async def test_a_wrong_label_comes_first_among_the_users_own_and_a_key_corrects_it(lab, photos):
    write_labels(photos, truth(18) | {"04.png": "blue"})
    async with Dashboard(lab).run_test() as pilot:
        await opened(pilot)
        await shows(pilot, "No image is left")
        await press(pilot, "shift+tab")
        await shows(pilot, "labelled blue, looks like green")
        assert await label(pilot) == "04.png"
    assert written(photos) == truth(18)


@pytest.mark.slow
async def test_a_label_that_cant_be_written_isnt_taken_for_given(lab, photos, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_labels(photos, truth(2))
    async with Dashboard(lab).run_test(notifications=True) as pilot:
        await opened(pilot)
        with monkeypatch.context() as patch:
            patch.setattr("fsl_tui.storage.files.sync", full)
            image = await label(pilot, "red")
            await shows(pilot, "Nothing was changed.")
            await notifies(pilot, "labels.csv: ")
        await shows(pilot, "2 of 18 labelled")
        assert written(photos) == truth(2)
        assert await label(pilot, "red") == image
    assert written(photos) == truth(2) | {image: "red"}


@pytest.mark.slow
async def test_a_model_never_replaces_an_image(lab, photos):
    write_labels(photos, truth(4))
    before = snapshot(photos)
    async with Dashboard(lab).run_test() as pilot:
        await opened(pilot)
        await press(pilot, "ctrl+s", *"photos/00.png", "enter")
        await shows(pilot, "The model wasn't saved")
    assert snapshot(photos) == before


async def test_a_broken_image_is_left_out_and_a_12_bit_one_isnt_black(lab, project):
    (project / "scans").mkdir()
    (project / "scans/cut.png").write_bytes(b"\x89PNG\r\n")
    values = np.pad(np.full((12, 12), 4000, np.uint16), 2)
    Image.fromarray(values).save(project / "scans/deep.png")
    async with Dashboard(lab).run_test(size=(140, 30), notifications=True) as pilot:
        await opened(pilot, "scans")
        await shows(pilot, "Left out 1 unreadable image")
        assert await in_hand(pilot) == "deep.png"
        assert painted(pilot.app).min() > 200
        await press(pilot, "space")
        await shows(pilot, "Enter brings back 1 skipped image")
        await press(pilot, "enter")
        assert await in_hand(pilot) == "deep.png"


async def test_the_form_says_why_a_folder_cant_be_opened(lab, project):
    (project / "empty").mkdir()
    async with Dashboard(lab).run_test(size=(200, 24)) as pilot:
        await press(pilot, "9", *"[b]x", "enter")
        await shows(pilot, f"There is no folder {project / '[b]x'}.")
        await press(pilot, "ctrl+u", "e", "enter", "enter")
        await shows(pilot, "there is no PNG")
        assert not pilot.app.query(LabellingView)


@pytest.mark.slow
async def test_saving_asks_before_it_replaces_a_model_and_never_drops_what_was_added(
    lab, photos, project, cli
):
    write_labels(photos, truth(9))
    for name in "photos.model", "other.model":
        assert cli("fit", "photos/labels.csv", "--out", name, "--no-dino").exit_code == 0
    write_labels(photos, truth(12))
    assert cli("model", "update", "photos.model", "photos/labels.csv").exit_code == 0
    write_labels(photos, truth(4))
    before = snapshot(project)
    async with Dashboard(lab).run_test(size=(80, 24)) as pilot:
        await opened(pilot)
        await press(pilot, "ctrl+s", "enter")
        await shows(pilot, "The model wasn't saved")
        await notifies(pilot, "lacks 8 of its 12")
        await press(pilot, "ctrl+s", *"other.model", "enter")
        await shows(pilot, "Replace the model? Its 9 examples aren't kept")
        assert snapshot(project) == before
        await press(pilot, "enter")
        await shows(pilot, "The model is saved")
    assert len(model_file.load(project / "other.model").examples.records) == 4


@pytest.mark.slow
async def test_a_class_that_differs_only_in_case_comes_with_a_hint(lab, photos, served):
    served.clear()
    async with Dashboard(lab).run_test(size=(160, 30), notifications=True) as pilot:
        await opened(pilot)
        for name in "dog", "cat", "dog":
            await label(pilot, name)
        assert "are two classes" not in screen(pilot.app)
        await label(pilot, "Dog")
        await shows(pilot, "Dog and dog are two classes")
        await press(pilot, "left", "f2", *"Cat", "enter")
        await shows(pilot, "Cat and cat are two classes")


async def test_going_back_to_a_skipped_image_no_longer_calls_it_skipped(lab, photos, served):
    served.clear()
    async with Dashboard(lab).run_test() as pilot:
        await opened(pilot)
        image = await in_hand(pilot)
        await press(pilot, "space")
        await shows(pilot, f"Skipped {image}")
        await press(pilot, "left")
        await shows(pilot, f"Back to {image}")
        assert "Skipped" not in screen(pilot.app)
