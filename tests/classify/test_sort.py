import errno
import os
import subprocess
import sys
import time
from pathlib import Path, PureWindowsPath

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from fsl_tui.classify import sort
from fsl_tui.classify.labels import folder_names
from fsl_tui.classify.sort import Sorter
from fsl_tui.core.datasets.opening import open_dataset
from fsl_tui.core.datasets.sort_record import RECORD, UNKNOWN, UNSURE
from fsl_tui.core.datasets.walk import image_files, is_ignored
from fsl_tui.core.errors import InputError

AWKWARD = [
    *("../x", "/", ".", "..", "", " ", "a/b", "a_b", "a\\b", "C:x", "CON", "nul.txt", "x.", ".hidden", "~$x"),
    *(
        "é" * 300,
        "é" * 301,
        "cat",
        "Cat",
        "cat ",
        "e\u0301",
        "é",
        "unsure",
        "_unsure",
        "_UNKNOWN",
        "__MACOSX",
    ),
    *("=1+1", "<b>", "[red]", "a\nb", "\0", "\udcff", "\ud800", 1, "1", 2.5),
]
PETS = ["cat", "dog"]


def picture(path, shade):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (8, 8), shade).save(path, "BMP")
    return path


def files(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and not path.name.startswith(RECORD))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


@pytest.fixture
def photos(tmp_path):
    return [picture(tmp_path / "photos" / f"{n}.bmp", n) for n in range(4)]


@pytest.fixture
def into(tmp_path):
    return tmp_path / "sorted"


@pytest.mark.parametrize("link", [False, True])
def test_each_verdict_has_its_folder_and_a_second_run_adds_nothing(photos, into, link):
    before = files(photos[0].parent)
    answers = [("cat", "sure"), ("dog", "sure"), ("cat", "unsure"), ("cat", "unknown")]
    places = ["cat/0.bmp", "dog/1.bmp", "_unsure/2.bmp", "_unknown/3.bmp"]
    for said in (
        "4 images into {}, with 1 in _unsure and 1 in _unknown.",
        "0 images into {}. It already held 4.",
    ):
        sorter = Sorter(into, PETS, link)
        placed = [sorter.place(file, *answer) for file, answer in zip(photos, answers, strict=True)]
        assert placed == [into / place for place in places]
        assert files(into) == {place: file.read_bytes() for place, file in zip(places, photos, strict=True)}
        assert list(sorter.summary()) == [f"{'Linked' if link else 'Copied'} {said.format(into)}"]
    assert {path.is_symlink() for path in placed} == {link}
    assert placed[0].stat().st_mtime_ns == photos[0].stat().st_mtime_ns
    assert files(photos[0].parent) == before


def test_awkward_labels_get_a_folder_each_which_is_read_as_a_class(tmp_path):
    into = tmp_path / "above" / "sorted"
    sorter = Sorter(into, AWKWARD)
    placed = [sorter.place(picture(tmp_path / "in" / f"{n}.bmp", n), own) for n, own in enumerate(AWKWARD)]
    assert {path.parent.parent for path in placed} == {into}
    assert {path.name for path in tmp_path.iterdir()} == {"in", "above"}
    assert list(into.parent.iterdir()) == [into]
    with open_dataset(into) as found:
        assert sorted(item.label for item in found.items) == sorted(set(folder_names(AWKWARD).values()))
        assert len(found.items) == len(AWKWARD)
    assert {"=1+1", "[red]", "a_b", "2.5"} < {path.parent.name for path in placed}
    assert f"The folder of ../x is {placed[0].parent.name}." in sorter.summary()


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(AWKWARD) | st.text(max_size=5), unique=True, max_size=12))
def test_folder_names_are_distinct_and_valid_on_every_system(labels):
    labels = list(dict.fromkeys([*labels, *folder_names(labels).values()]))
    names = list(folder_names(labels).values())
    assert len({name.casefold() for name in [*names, UNSURE, UNKNOWN]}) == len(labels) + 2
    for name in names:
        assert 0 < len(name.encode()) <= 255
        assert not set(name) & set('<>:"/\\|?*\0\n')
        assert name == name.strip(" .")
        assert not is_ignored(name)
        assert PureWindowsPath(name).stem.upper() not in ("CON", "NUL")


def test_a_model_of_sorted_images_sorts_into_the_same_folders():
    names = list(folder_names(AWKWARD).values())
    assert list(folder_names(names).values()) == names


@pytest.mark.parametrize("name", ["a.bmp", "é" * 125 + ".bmp"], ids=["short", "long"])
@pytest.mark.parametrize("link", [False, True])
def test_different_images_with_one_name_are_all_kept(tmp_path, into, name, link):
    namesakes = [picture(tmp_path / str(n) / name, shade) for n, shade in enumerate([0, 1, 2, 2])]
    for order in (namesakes, namesakes[::-1]):
        sorter = Sorter(into, PETS, link)
        for file in order:
            assert sorter.place(file, "cat").read_bytes() == file.read_bytes()
        assert len(list(image_files(into))) == 3


def test_an_image_in_another_folder_is_reported_and_left_there(photos, into):
    Sorter(into, PETS).place(photos[0], "cat")
    (into / "bird").mkdir()
    Sorter(into, PETS).place(photos[1], "cat").rename(into / "bird" / "by hand.bmp")
    before, sorter = files(into), Sorter(into, PETS)
    assert sorter.place(photos[0], "dog") == into / "cat" / "0.bmp"
    assert sorter.place(photos[1], "cat") == into / "bird" / "by hand.bmp"
    assert files(into) == before
    assert {"  cat/0.bmp (now dog)", "  bird/by hand.bmp (now cat)"} < set(sorter.summary())


@pytest.mark.parametrize("link", [False, True])
def test_the_sorted_folder_is_left_out_of_the_folder_that_holds_it(photos, link):
    folder = photos[0].parent
    for _ in range(2):
        sorter, read = Sorter(folder / "sorted", PETS, link), []
        for file in sorter.images_in(folder):
            read.append(file)
            sorter.place(file, "cat")
        assert read == photos
    with pytest.raises(InputError, match="is the folder being read"):
        Sorter(folder, PETS).images_in(folder)


def test_the_unsure_images_can_be_sorted_again(photos, into):
    for file in photos[:2]:
        Sorter(into, PETS).place(file, "cat", "unsure")
    sorter = Sorter(into, PETS)
    for file, verdict in zip(sorter.images_in(into / UNSURE), ["sure", "unsure"], strict=True):
        sorter.place(file, "cat", verdict)
    assert sorted(files(into)) == ["_unsure/0.bmp", "_unsure/1.bmp", "cat/0.bmp"]


def test_nothing_is_written_through_a_link(tmp_path, photos, into):
    (outside := tmp_path / "outside").mkdir()
    (into / "cat").mkdir(parents=True)
    (into / "cat" / "0.bmp").symlink_to(outside / "absent.bmp")
    (into / "cat" / "1.bmp").symlink_to(picture(outside / "mine.bmp", 99))
    before, sorter = files(outside), Sorter(into, PETS)
    for file in photos[:2]:
        assert sorter.place(file, "cat").read_bytes() == file.read_bytes()
    (into / "dog").symlink_to(outside)
    for attempt in (lambda: sorter.place(photos[2], "dog"), lambda: Sorter(into, PETS)):
        with pytest.raises(InputError, match=r"dog in .* is a link"):
            attempt()
    assert files(outside) == before


def test_a_file_where_a_folder_belongs_is_refused(photos, into):
    with pytest.raises(InputError, match="isn't a folder"):
        Sorter(photos[0], PETS)
    picture(into / "cat", 0)
    with pytest.raises(InputError, match="is a file"):
        Sorter(into, PETS)


def failing(code):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    return fail


def test_a_disk_without_hard_links_is_sorted_too(photos, into, monkeypatch):
    monkeypatch.setattr(os, "link", failing(errno.EPERM))
    Sorter(into, PETS).place(photos[0], "cat")
    assert files(into) == {"cat/0.bmp": photos[0].read_bytes()}


def test_a_full_disk_is_named_and_leaves_no_file(photos, into, monkeypatch):
    monkeypatch.setattr(os, "fsync", failing(errno.ENOSPC))
    with pytest.raises(InputError, match=r"Can't copy .*0\.bmp .*No space left"):
        Sorter(into, PETS).place(photos[0], "cat")
    assert not files(into)


STALLING = """
import shutil, sys, time
from pathlib import Path
from fsl_tui.classify.sort import Sorter

def half(source, copy):
    copy.write(source.read(600))
    copy.flush()
    print("half", flush=True)
    time.sleep(600)

into, first, second = map(Path, sys.argv[1:])
sorter = Sorter(into, ["cat", "dog"])
sorter.place(first, "cat")
shutil.copyfileobj = half
sorter.place(second, "dog")
"""


def test_a_kill_in_the_middle_of_a_copy_leaves_no_half_image(photos, into, monkeypatch):
    before = files(photos[0].parent)
    with subprocess.Popen([sys.executable, "-c", STALLING, into, *photos[:2]], stdout=subprocess.PIPE) as run:
        try:
            assert run.stdout.readline().strip() == b"half"
        finally:
            run.kill()
    assert sorted(map(len, files(into).values())) == [600, len(before["0.bmp"])]
    assert list(image_files(into)) == list(into.rglob("*.bmp")) == [into / "cat" / "0.bmp"]
    assert files(photos[0].parent) == before

    Sorter(into, PETS).place(photos[1], "dog")
    assert len(files(into)) == 3  # the partial file may still be another run's
    tomorrow = time.time() + 86_400
    monkeypatch.setattr(sort.time, "time", lambda: tomorrow)
    Sorter(into, PETS)
    assert files(into) == {"cat/0.bmp": before["0.bmp"], "dog/1.bmp": before["1.bmp"]}


def test_folders_that_are_nested_too_deep_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("fsl_tui.core.datasets.walk.MAX_DEPTH", 3)
    monkeypatch.chdir(tmp_path)
    Path("sorted/d/d/d/d").mkdir(parents=True)
    for into in ("sorted", "new/d/d/d/d"):
        with pytest.raises(InputError, match="/d/d are nested over 3 deep"):
            Sorter(Path(into), ["a", "b"])
