import pytest

from fsl_tui.core.errors import InputError
from fsl_tui.core.text import decode, find_separator, read_lines, read_start, read_text

TABLE = "file,label\n1.png,chat\n2.png,bébé\n"


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_unicode_is_read_however_it_was_saved(tmp_path, encoding, ending):
    saved = TABLE.replace("\n", ending)
    (path := tmp_path / "labels.csv").write_bytes(saved.encode(encoding))
    assert read_text(path) == read_start(path) == TABLE
    assert decode(path.read_bytes(), "labels.csv") == saved


@pytest.mark.parametrize(("label", "encoding"), [("bébé", "cp1252"), ("кот", "cp1251"), ("猫", "shift_jis")])
def test_an_older_encoding_is_refused_with_its_line_and_never_guessed(label, encoding):
    with pytest.raises(InputError, match=r"line 3 of labels.csv isn't UTF-8 text.*'CSV UTF-8'"):
        decode(TABLE.replace("bébé", label).encode(encoding), "labels.csv")


def test_the_start_of_any_file_can_be_read(tmp_path):
    (path := tmp_path / "labels.csv").write_bytes(TABLE.encode("cp1252"))
    assert read_start(path).startswith("file,label\n1.png")
    assert read_start(tmp_path / "missing") == ""


@pytest.mark.parametrize("separator", ";\t|")
def test_the_separator_is_the_one_that_gives_the_expected_cells(separator):
    text = f'Foxes, by colour\r\na.png{separator}fox, red\r\n\r\nb.png{separator}="007"\r\n'
    assert find_separator(text, lambda cell: cell in ("a.png", "b.png")) == separator
    assert list(read_lines("t", text, separator))[1:] == [(2, ["a.png", "fox, red"]), (4, ["b.png", "007"])]
    assert find_separator(text, lambda cell: cell == "c.png") is None
