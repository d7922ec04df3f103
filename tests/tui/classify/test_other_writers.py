"""Spreadsheets, other dashboards and `predict` beside the tab's table of labels."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from fsl_tui.classify.labelling.folder import FolderSettings, LabelledFolder
from fsl_tui.classify.labelling.label_file import LabelFile
from fsl_tui.classify.labelling.messages import Candidate, Mode
from fsl_tui.core.errors import InputError
from fsl_tui.storage.workspace import Files
from fsl_tui.tui.app import Dashboard
from tests.pictures import labels, read
from tests.tui.classify.helpers import in_hand, label, opened, truth, write_labels, written
from tests.tui.screens import notifies, shows


def table_of(folder):
    return LabelFile.opened(folder, folder / "labels.csv", folder.parent / "spare")


def work_on(folder, workspace="one", **settings):
    return LabelledFolder(Files(folder.parent / workspace), FolderSettings(folder=folder, **settings))


def labelled(folder, count):
    """Return the table after the tab has given these labels, one by one."""
    table = table_of(folder)
    for name, own in truth(count).items():
        table.change({name: own})
    return table


@pytest.mark.parametrize("meanwhile", ["open", "closed", "deleted"])
def test_a_save_of_an_older_table_keeps_both_its_edits_and_the_later_labels(photos, meanwhile):
    table = labelled(photos, 8)
    table.change({"02.png": "later"})
    table.change({"03.png": None})
    if meanwhile == "deleted":
        (photos / "labels.csv").unlink()
        table.change({"07.png": "again"})
    edits = {"00.png": "corrected", "01.png": "", "15.png": "added"}
    write_labels(photos, truth(5) | edits)
    table = table_of(photos) if meanwhile == "closed" else table
    table.change({"16.png": "last"})
    wanted = truth(8) | edits | {"02.png": "later", "16.png": "last"}
    wanted |= {"07.png": "again"} if meanwhile == "deleted" else {}
    del wanted["03.png"]
    assert written(photos) == wanted
    assert table.labels == labels(read(photos / "labels.csv")) == {n: own for n, own in wanted.items() if own}
    assert any("Restored 5 changes" in note for note in table.notes)


def test_other_commands_say_when_the_table_lacks_later_labels(photos):
    labelled(photos, 8)
    assert not any("Classify tab" in note for note in read(photos).notes)
    write_labels(photos, truth(5))
    assert any("saved without 3 of the changes" in note for note in read(photos).notes)


@pytest.mark.parametrize("seed", range(20))
def test_no_label_is_lost_however_often_a_spreadsheet_saves(photos, seed):
    rng, names = random.Random(seed), list(truth(18))
    table, wanted = labelled(photos, 3), truth(3)
    sheet = written(photos)
    for turn in range(25):
        action = rng.choice(["label", "label", "correct", "save", "reopen sheet", "reopen tab"])
        if action == "label":
            name = rng.choice(names)
            table.change({name: (own := f"tab{turn}")})
            wanted[name] = own
        elif action in ("correct", "save"):
            if action == "correct":
                name = rng.choice(list(sheet))
                sheet[name] = wanted[name] = f"sheet{turn}"
            write_labels(photos, sheet)
            table = table_of(photos) if rng.random() < 0.5 else table
            table.change({})
        elif action == "reopen sheet":
            sheet = written(photos)
        else:
            table = table_of(photos)
        assert written(photos) == wanted


def test_a_row_that_a_spreadsheet_deletes_and_a_correction_that_it_takes_back_stay_so(photos):
    table, edited = labelled(photos, 4), truth(4)
    del edited["01.png"]
    for own in "wrong", "red":
        write_labels(photos, edited | {"00.png": own})
        table.change({})
        assert written(photos) == edited | {"00.png": own}
    assert table.notes == ["Another program removed 1 label (01.png) from labels.csv."]


@pytest.mark.parametrize("reopened", [False, True])
def test_columns_that_a_spreadsheet_adds_are_kept(photos, reopened):
    table, path = labelled(photos, 3), photos / "labels.csv"
    path.write_bytes(b'\xef\xbb\xbfnote;image;label\r\n"a;\nb";00.png;red\r\n;01.png;lime\r\nto do\r\n')
    table = table_of(photos) if reopened else table
    table.change({"00.png": None, "03.png": "red"})
    assert path.read_bytes() == (
        b'\xef\xbb\xbfnote;image;label\r\n"a;\nb";00.png;\r\n;01.png;lime\r\nto do;;\r\n'
        b";02.png;blue\r\n;03.png;red\r\n"
    )
    assert labels(read(photos)) == table.labels == {"01.png": "lime", "02.png": "blue", "03.png": "red"}


@pytest.mark.parametrize(
    "content",
    ["", "file,class\n00.png,red\n", "path,label,probability\n00.png,blue,0.51\n09.png,blue,0.99\n"],
)
def test_labels_outlast_a_table_that_is_emptied_or_replaced(photos, content):
    labelled(photos, 4)
    (photos / "labels.csv").write_text(content)
    assert table_of(photos).labels == table_of(photos).labels == labels(read(photos)) == truth(4)


def test_deleting_the_table_between_visits_starts_afresh(photos):
    labelled(photos, 4)
    (photos / "labels.csv").unlink()
    table_of(photos).change({"09.png": "red"})
    assert table_of(photos).labels == written(photos) == {"09.png": "red"}


def test_a_table_that_is_still_being_written_is_left_alone(photos):
    table = labelled(photos, 4)
    write_labels(photos, truth(1))
    table.refresh()
    assert written(photos) == truth(1)
    table.refresh()
    assert written(photos) == truth(4)


def test_dashboards_that_write_at_once_lose_nothing(photos):
    def give(names):
        table = table_of(photos)
        for name in names:
            table.change({name: truth(18)[name]})

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(give, [list(truth(18))[start::3] for start in range(3)]))
    assert written(photos) == truth(18)


def test_a_dashboard_replaces_no_label_of_another_unseen_and_undoes_only_its_own(photos):
    one, other = work_on(photos), work_on(photos, "other")
    one.label(Mode.LABEL, Candidate(0), "cat")
    with pytest.raises(InputError, match=r"00\.png has just been labelled cat elsewhere"):
        other.label(Mode.LABEL, Candidate(0), "dog")
    other.label(Mode.LABEL, Candidate(0), "dog")
    one.undo()
    one.label(Mode.LABEL, Candidate(1), "cat")
    other.label(Mode.LABEL, Candidate(1), "cat")
    other.undo()
    assert written(photos) == {"00.png": "dog", "01.png": "cat"}


async def test_the_tab_restores_and_shows_labels_without_a_key(lab, photos, served):
    served.clear()
    write_labels(photos, truth(2))
    async with Dashboard(lab).run_test() as pilot:
        view = await opened(pilot)
        image = await label(pilot, "red")
        await in_hand(pilot)
        following = view.session.queue.ahead[0]
        added = {view.session.folder.items[following.number].name: "green"}
        write_labels(photos, truth(2) | added)
        await shows(pilot, "4 of 18 labelled")
        await notifies(pilot, "Restored 1 change")
        assert written(photos) == truth(2) | added | {image: "red"}
        assert following not in view.session.queue.ahead


@pytest.fixture
def predicted(photos, cli):
    """Return a function that runs `predict` on the photos, with a model of the tab's six labels."""
    labelled(photos, 6)
    assert cli("fit", "photos/labels.csv", "--out", "m.model", "--no-dino").exit_code == 0
    return lambda *words: cli("predict", "m.model", "photos", *words).stdout


@pytest.mark.slow
def test_predictions_and_sorted_copies_change_nothing_in_the_tab(photos, project, predicted):
    (photos / "results.csv").write_text(predicted("--format", "csv"))
    for place in "photos/sorted", "beside":
        predicted("--sort-into", place)
    work = work_on(photos)
    assert [item.name for item in work.items] == list(truth(18))
    assert (work.file.path.name, work.file.labels) == ("labels.csv", truth(6))
    assert [item.name for item in work_on(project).items] == [f"photos/{name}" for name in truth(18)]

    named = work_on(photos, labels=photos / "results.csv")
    named.label(Mode.LABEL, Candidate(9), "red")
    assert written(photos) == truth(6) and named.labels == {9: "red"}


@pytest.mark.slow
def test_a_sorted_folders_guesses_never_become_the_users_labels(project, predicted):
    predicted("--sort-into", "sorted")
    folder = project / "sorted"
    assert not work_on(folder).labels
    names = [item.name for item in work_on(folder).items]
    write_labels(folder, guesses := {name: name.split("/")[-2] for name in names})
    work = work_on(folder)
    work.label(Mode.LABEL, Candidate(0), "mine")
    assert work.labels == work_on(folder).labels == {0: "mine"}
    assert written(folder) == guesses
    assert all(item.origin != "independent" for item in read(folder).items)
