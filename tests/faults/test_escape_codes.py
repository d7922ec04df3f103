"""A name is text, and no terminal obeys it."""

import csv
import io
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fsl_tui import Study
from fsl_tui.study.exchange.episode_folder import CsvLabels
from fsl_tui.tables.escaping import printable, spreadsheet_cell
from tests.helpers import TINY, arrays, write_folders
from tests.invented import invent

TITLE, RED, WIPE = "a\x1b]0;title\x07", "b\x9b31m", "c\rover\x1b[2J"
OBEYED = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printed(result):
    """CliRunner would turn line ends."""
    assert isinstance(result.exception, SystemExit | None), result.exception
    return (result.stdout_bytes + result.stderr_bytes).decode()


@pytest.fixture
def odd(tmp_path):
    names = [f"{name}{number}" for number in range(2) for name in (TITLE, RED, WIPE)]
    folder = write_folders(tmp_path / f"photos{TITLE}", arrays(classes=6, noise=25), 6, names)
    (folder / names[0] / "0.png").rename(folder / names[0] / f"{WIPE}.png")
    (folder / names[1] / f"{TITLE}.png").write_bytes(b"no image")
    return folder


@pytest.mark.slow
def test_of_a_classifier(cli, odd, tmp_path):
    model = tmp_path / f"{RED}.model"
    assert not OBEYED.search(printed(cli("fit", odd, "--out", model, "--no-dino")))
    for form in ("csv", "table", "json"):
        for command in (["predict", model, odd], ["evaluate", model, odd], ["model", "inspect", model]):
            result = cli(*command, "--format", form)
            assert not OBEYED.search(printed(result)), (command, form)
            if command[0] == "predict" and form == "csv":
                assert r"a\x1b]0;title\x070" in {
                    row["label"] for row in csv.DictReader(io.StringIO(result.stdout))
                }
            if command[0] == "predict" and form == "json":
                assert f"{RED}0" in {row["label"] for row in json.loads(result.stdout)}


def test_of_a_dataset_and_its_results(stocked, cli, odd, tmp_path):
    assert not OBEYED.search(printed(cli("data", "add", odd, "--name", "odd", "--domain", TITLE)))
    invent(stocked, Study(name="mine", targets="odd", sources="b", **TINY))
    tables = [
        ["data", "list"],
        ["data", "show", "odd"],
        ["data", "show", "odd", "--left-out"],
        ["sql", "SELECT * FROM class_results"],
        ["sql", f'SELECT 1 AS "{TITLE}"'],
        *(["confusion", 1, "--by", by] for by in ("class", "pair", "episode")),
    ]
    episodes = ["--target", "odd", "--way", 3, "--shot", 1, "--test-episodes", 3, "--test-queries", 2]
    for command in (
        *([*command, "--format", form] for command in tables for form in ("csv", "table", "json")),
        ["confusion", 1],
        ["data", "add", odd, "--name", "again", "--dry-run"],
        ["episodes", "export", *episodes, "--out", tmp_path / RED],
        ["study", "export", "mine", "--out", tmp_path / f"{TITLE}.zip"],
        ["study", "import", tmp_path / f"{TITLE}.zip"],
    ):
        result = cli(*command)
        assert result.exit_code == 0 and not OBEYED.search(printed(result)), (command, result.output)
    assert not OBEYED.search((tmp_path / RED / "episodes.csv").read_bytes().decode())


@pytest.mark.parametrize(
    "command",
    [
        ["data", "show", TITLE],
        ["data", "add", TITLE, "--name", "x"],
        ["sql", TITLE],
        [TITLE],
        ["logs", TITLE],
    ],
)
def test_in_a_refusal(cli, command):
    result = cli(*command)
    assert result.exit_code == 2 and not OBEYED.search(printed(result))


def test_in_an_option_that_doesnt_exist(cli):
    """As when `predict MODEL *` meets a file whose name begins with a dash."""
    for command in (["predict", "m", f"--{TITLE}"], ["gc", TITLE]):
        result = cli(*command)
        assert result.exit_code == 2 and not OBEYED.search(printed(result))


@given(st.lists(st.text("a\\x1b\x1b\x07\x9b\r\n\t=' ", min_size=1, max_size=6), min_size=1, unique=True))
def test_any_names_stay_text_and_classes_stay_apart(names):
    written = CsvLabels(names).written
    assert len(set(written)) == len(names)
    for text in (*written, *map(spreadsheet_cell, names), *map(printable, names)):
        assert not OBEYED.search(text.replace("\r\n", ""))
