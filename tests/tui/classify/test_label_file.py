"""The table of labels, as users and other programs leave it."""

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from fsl_tui.classify.labelling.label_file import LabelFile
from fsl_tui.core.datasets.items import as_label
from fsl_tui.core.errors import InputError
from tests.pictures import labels, read, write_tree


@pytest.fixture
def folder(tmp_path):
    return write_tree(tmp_path / "photos", ["a.png", "=b.png", "sub/a.png", "é, 1.png"])


def opened(folder, path=None):
    return LabelFile.opened(folder, path or folder / "labels.csv", folder.parent / "spare")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text("ab1 '\"=-,;|[]\\/.#é\t", min_size=1, max_size=6).map(as_label).filter(bool))
@example("nan")
@example("sea;sunset")
@example("unlabelled")
@example("['a']")
@example("'=a")
@example("a.png")
@example("label")
def test_fit_reads_a_label_back_exactly_or_the_label_is_refused(folder, name):
    (folder / "labels.csv").unlink(missing_ok=True)
    table, wanted = opened(folder), {"a.png": "x", "=b.png": "y"}
    table.change(wanted)
    try:
        table.change(more := {"sub/a.png": name, "é, 1.png": name})
        wanted |= more
    except InputError as error:
        assert "Choose another name" in str(error)
        assert name[0] in "'[" or name in ("nan", "unlabelled") or set(name) & set(",;|")
    assert labels(read(folder / "labels.csv")) == opened(folder).labels == wanted


@pytest.mark.parametrize("first", ["image,label\n", "\ufeffImage;Label\r\n", "image\tlabel\n"])
def test_a_plain_table_keeps_its_form_and_what_was_added_meanwhile(folder, first):
    path, row = (
        folder / "labels.csv",
        first.lstrip("\ufeff").lower().replace("image", "{}").replace("label", "{}"),
    )
    path.write_bytes((first + row.format("a.png", "x")).encode())
    table = opened(folder)
    path.write_bytes(edited := path.read_bytes() + row.format("sub/a.png", "y").encode())
    table.change({"=b.png": "z"})
    assert path.read_bytes() == edited + row.format("./=b.png", "z").encode()
    assert table.labels == {"a.png": "x", "sub/a.png": "y", "=b.png": "z"}


def test_a_table_with_other_columns_is_left_as_it_is(folder):
    (folder / "labels.csv").write_text(theirs := "file,class,notes\na.png,x,mine\n")
    opened(folder).change({"sub/a.png": "y"})
    assert (folder / "labels.csv").read_text() == theirs
    again = opened(folder)
    assert (again.path.name, again.labels) == ("labels-2.csv", {"a.png": "x", "sub/a.png": "y"})


def test_a_table_may_lie_outside_the_folder(folder, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    opened(folder, path := tmp_path / "elsewhere/mine.csv").change(wanted := {"a.png": "x", "sub/a.png": "y"})
    assert opened(folder, path).labels == wanted
    found = labels(read(path, allow_outside=True))
    assert found == {(folder / name).as_posix(): own for name, own in wanted.items()}
    assert not (folder / "labels.csv").exists()


def test_no_class_makes_fit_read_another_as_several_and_an_older_one_can_be_renamed(folder):
    (folder / "labels.csv").write_text("image,label\na.png,sea;sunset\n")
    table = opened(folder)
    assert table.labels == {"a.png": "sea;sunset"}
    table.change(wanted := {"a.png": "black/white", "sub/a.png": "black"})
    with pytest.raises(InputError, match="black/white would stand for several labels"):
        table.change({"=b.png": "white"})
    assert labels(read(folder / "labels.csv")) == wanted
