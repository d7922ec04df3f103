"""Every output of every command replaces only a file of its own kind."""

import shutil
from pathlib import Path

import pytest
from typer.main import get_command

from fsl_tui import Study
from fsl_tui.cli import app
from fsl_tui.core.errors import InputError
from fsl_tui.study.advice import calibrations
from fsl_tui.study.report import gains
from tests.faults.disks import contents
from tests.helpers import TINY, refusal
from tests.invented import invent_with_weights

EPISODES = "episodes export --target a --way 3 --shot 1 --test-episodes 2 --source b --out {}"
FILES = {
    "table --out": "table --format csv --out {}",
    "compare --out": "compare proto matching --format json --out {}",
    "study export --out": "study export mine --out {}",
    "checkpoint export --out": "checkpoint export {run} --out {}",
    "fit --out": "fit examples --no-dino --out {}",
    "model update --out": "model update m.model examples --out {}",
    "model export --onnx": "model export m.model --onnx {}",
    "evaluate --out": "evaluate m.model examples --out {}",
    "parts new file": "parts new head {}",
}
FOLDERS = {
    "report --out": "report --out {}",
    "claims --out": "claims --out {}",
    "episodes export --out": EPISODES,
    "calibrate --out": "calibrate --out {}",
    "predict --sort-into": "predict m.model examples --sort-into {}",
}
INPUTS = {
    *("model", "paths", "path", "folder", "images", "examples", "--other", "--model", "--unlabelled"),
    *("study import file", "enqueue --study", "episodes score --predictions", "episodes score --embeddings"),
}
USERS_FILES = {
    "labels.csv": "image,label\n1.png,cat\n",
    "methods.csv": "method,accuracy\nours,99\n",
    "paper.tex": "\\begin{table}[t]\n\\caption{Mine}\n\\end{table}\n",
    "notes.md": "| Method | a |\n| :--- | ---: |\n| ours | 99 |\n\nMine.\n",
    "index.html": "<!doctype html><title>Mine</title>",
    "config.json": '[\n  {"method": "ours"}\n]\n',
    "train.py": "print(1)\n",
}


def paths_in(command, words=()):
    for parameter in command.params:
        if "Path" in str(parameter.type_descriptor.annotation):
            yield " ".join([*words, parameter.opts[0]]), parameter.opts[0]
    for name in getattr(command, "commands", ()):
        yield from paths_in(command.commands[name], (*words, name))


def test_each_path_that_a_command_takes_is_listed_as_an_input_or_an_output():
    """Add a new output to FILES or FOLDERS, so that the tests below try it."""
    found = {full for full, short in paths_in(get_command(app)) if not {full, short} & INPUTS}
    assert found == {*FILES, *FOLDERS}


@pytest.fixture
def run(stocked, cli, tmp_path, monkeypatch):
    """Run a command of FILES or FOLDERS in a workspace with results."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(gains, "items", lambda _: ())  # a second for each figure
    invent_with_weights(
        stocked, Study(name="mine", targets="a", sources="b", archs=["proto", "matching"], **TINY)
    )
    trained = next(item.run.id for item in stocked.reader.runs() if item.key.source)
    return lambda command, out: cli(*command.format(out, run=trained).split())


@pytest.fixture
def model(run, examples):
    assert run(FILES["fit --out"], "m.model").exit_code == 0


@pytest.mark.slow
def test_no_output_replaces_a_file_of_another_kind(run, model, tmp_path):
    folder = tmp_path / "mine"
    folder.mkdir()
    for name, text in USERS_FILES.items():
        (folder / name).write_text(text)
    shutil.copy("m.model", folder)
    ours = {"table --out": "t.csv", "study export --out": "s.zip", "checkpoint export --out": "w.safetensors"}
    for option, name in ours.items():
        assert run(FILES[option], folder / name).exit_code == 0
    ours |= {"compare --out": "t.csv", "fit --out": "m.model", "model update --out": "m.model"}
    before = contents(folder)
    for option, command in (FILES | FOLDERS).items():
        for name in before.keys() - {ours.get(option)}:
            assert Path(name).stem in refusal(run(command, folder / name)), (option, name)
    assert contents(folder) == before


@pytest.mark.slow
def test_no_output_lands_on_the_workspaces_own_files(run, model, stocked, home):
    for option, command in (FILES | FOLDERS).items():
        ending = {"evaluate --out": ".html", "parts new file": ".py"}.get(option, "")
        for name in ("results.db", "results.db-wal", "results.db-journal", "paused", "checkpoints/new"):
            if not ending or "/" in name:
                said = refusal(run(command, f"{home / name}{ending}"))
                assert (
                    "belongs to the workspace" in said or "isn't a folder" in said or "is a file" in said
                ), (option, name)
    assert stocked.reader.runs() and not (home / "checkpoints/new").exists()


@pytest.mark.slow
@pytest.mark.parametrize("option", ["study export --out", "checkpoint export --out", "evaluate --out"])
def test_an_output_replaces_an_empty_file_and_then_itself(run, model, option):
    Path("out.html").touch()
    assert [run(FILES[option], "out.html").exit_code for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("command", ["table", "compare proto matching"])
def test_a_table_replaces_itself_but_not_a_document_that_quotes_it(run, command):
    for path in map(Path, ("t.csv", "t.json", "t.tex", "t.md", "t.txt")):
        assert [run(command + " --out {}", path).exit_code for _ in range(2)] == [0, 0], path
        table = path.read_text(encoding="utf-8-sig")
        for text in (f"My notes\n\n{table}", f"{table}\nMy notes\n", f"{table}\n{table}"):
            if path.suffix != ".csv" or not text.startswith(table):
                path.write_text(text, encoding="utf-8")
                assert "is left alone" in refusal(run(command + " --out {}", path)), text
                assert path.read_text(encoding="utf-8") == text


@pytest.mark.slow
def test_a_report_keeps_the_users_files_among_its_own(run):
    assert run(FOLDERS["report --out"], "paper").exit_code == 0
    mine = [Path("paper/figures/figure-overview.pdf"), Path("paper/tables/table-notation.tex")]
    for path in mine:
        path.write_text("mine")
    assert run(FOLDERS["report --out"], "paper").exit_code == 0
    assert [path.read_text() for path in mine] == ["mine", "mine"]
    for name in ("study.toml", "tables.tex", "report.html", "tables/table-learners.tex"):
        before, path = contents(Path("paper")), Path("paper", name)
        path.write_text('<meta name="generator" content="fsl-tui evaluate 1">')
        assert name in refusal(run(FOLDERS["report --out"], "paper"))
        path.write_bytes(before[name])
        assert contents(Path("paper")) == before


@pytest.mark.parametrize("name", ["episodes.csv", "training.csv"])
def test_a_second_export_keeps_what_the_user_wrote_into_its_tables(run, name):
    assert [run(EPISODES, "out").exit_code for _ in range(2)] == [0, 0]
    path = Path("out", name)
    path.write_text(edited := path.read_text().replace("label", "label,mine", 1))
    assert "is left alone" in refusal(run(EPISODES, "out")) and path.read_text() == edited


def test_a_calibration_replaces_only_a_calibration(tmp_path):
    calibration = calibrations.shipped()[0]
    for _ in range(2):
        calibrations.save(calibration, tmp_path, users_folder=True)
    (tmp_path / calibrations.file_name(calibration)).write_text("{}")
    with pytest.raises(InputError, match="isn't a calibration"):
        calibrations.save(calibration, tmp_path, users_folder=True)
