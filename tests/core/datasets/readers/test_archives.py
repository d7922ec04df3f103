import numpy as np
import pytest

from fsl_tui.core.datasets import limits
from fsl_tui.core.datasets.opening import open_dataset
from fsl_tui.core.errors import InputError
from tests.helpers import arrays
from tests.pictures import class_files, labels, read, tarred, write_tree, zipped

FILES = [*class_files(prefix="数据/"), "__MACOSX/数据/class00/._0.png"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.ZIP", zipped(FILES)),
        ("a.tar", tarred(FILES, "")),
        ("a.tgz", tarred(f"./{name}" for name in FILES)),
    ],
    ids=["zip", "tar", "tgz"],
)
def test_an_archive_reads_as_its_folder_does(tmp_path, name, content):
    write_tree(tmp_path, {name: content})
    assert labels(read(tmp_path / name)) == labels(read(write_tree(tmp_path / "plain", FILES)))


@pytest.mark.parametrize(
    ("archives", "wanted"),
    [
        ({"cat.zip": "1.png", "dog.v2.tar.gz": "1.png"}, {"cat/1.png": "cat", "dog.v2/1.png": "dog.v2"}),
        ({"n01.zip": "1.png", "n02.zip": "1.png"}, {"n01/1.png": "n01", "n02/1.png": "n02"}),
        ({"cat.zip": "cat/1.png", "dog.zip": "1.png"}, {"cat/1.png": "cat", "dog/1.png": "dog"}),
        (
            {"train.zip": "a/1.png b/1.png", "test.zip": "a/1.png"},
            {"train/a/1.png": "a", "train/b/1.png": "b", "test/a/1.png": "a"},
        ),
        (
            {"all-001.zip": "a/1.png b/1.png", "all-002.zip": "b/2.png"},
            {"a/1.png": "a", "b/1.png": "b", "b/2.png": "b"},
        ),
    ],
)
def test_several_archives_go_under_their_own_names_unless_they_are_volumes(tmp_path, archives, wanted):
    files = {
        name: (zipped if name.endswith("zip") else tarred)(own.split()) for name, own in archives.items()
    }
    with open_dataset(write_tree(tmp_path, files)) as found:
        assert labels(found) == wanted and all(item.load() for item in found.items)


def test_volumes_that_hold_one_path_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"two of its archives hold a/1\.png"):
        read(write_tree(tmp_path, {f"all{n}.zip": zipped(["a/1.png"]) for n in (1, 2)}))


def test_a_zip_from_macos_or_windows_keeps_its_names(tmp_path):
    undeclared = zipped(["XXX\\1.png", "b\\1.png"]).replace(b"XXX", "中".encode())
    write_tree(tmp_path, {"a.zip": undeclared})
    assert labels(read(tmp_path / "a.zip")) == {"b/1.png": "b", "中/1.png": "中"}


def test_an_archive_among_images_is_said_not_to_be_read(tmp_path):
    found = read(write_tree(tmp_path, {"logo.png": None, "data.zip": zipped(FILES)}))
    assert len(found.items) == 1 and "data.zip" in found.notes[0]


def test_a_link_within_a_tar_is_its_target(tmp_path):
    write_tree(tmp_path, {"a.tgz": tarred(["a/1.png"], links=[("b/1.png", "../a/1.png")])})
    with open_dataset(tmp_path / "a.tgz") as found:
        assert np.array_equal(*(item.load() for item in found.items))


BAD_ARCHIVES = {
    "up.zip": (zipped(["a/1.png", "../../out.png"]), "points outside"),
    "back.zip": (zipped(["..\\out.png"]), "points outside"),
    "drive.zip": (zipped(["C:/out.png"]), "points outside"),
    "up.tgz": (tarred(["a/../../out.png"]), "points outside"),
    "link.tgz": (tarred(["a/1.png"], links=[("b", "../..")]), "points outside"),
    "cut.zip": (zipped(FILES)[:-40], "isn't a whole archive"),
    "cut.tgz": (tarred(FILES)[:-4], "isn't a whole archive"),
    "cut.tar": (tarred(class_files(), "")[:4096], "isn't a whole archive"),
    "page.tar.gz": (b"<html>", "isn't a whole archive"),
    "legacy.zip": (zipped(["X/1.png"]).replace(b"X/1", b"\x82/1"), "aren't in UTF-8"),
    "twice.tgz": (tarred(["a/1.png", "./a/1.png"]), "twice"),
}


@pytest.mark.parametrize("name", BAD_ARCHIVES)
def test_a_bad_archive_is_refused_and_leaves_nothing(tmp_path, name):
    content, cause = BAD_ARCHIVES[name]
    scratch = write_tree(tmp_path / "deep/scratch", {})
    write_tree(tmp_path, {name: content})
    with pytest.raises(InputError, match=cause), open_dataset(tmp_path / name, scratch=scratch):
        pass
    assert set(tmp_path.rglob("*")) == {tmp_path / name, scratch, scratch.parent}


@pytest.mark.parametrize("limit", ["MAX_IMAGES", "MAX_UNPACKED_BYTES"])
@pytest.mark.parametrize("name", ["a.zip", "a.tgz", "a.npz"])
def test_input_past_a_limit_is_refused(tmp_path, monkeypatch, limit, name):
    write_tree(tmp_path, {"a.zip": zipped(FILES), "a.tgz": tarred(FILES)})
    np.savez(tmp_path / "a.npz", **arrays())
    monkeypatch.setattr(limits, limit, 10)
    with pytest.raises(InputError, match="the limit"):
        read(tmp_path / name)


def test_a_folder_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_IMAGES", 11)
    with pytest.raises(InputError, match="over 11 images"):
        read(write_tree(tmp_path, class_files()))
