"""Only regular files are replaced or read, and what is written follows the umask."""

import os
import re
import signal
import stat

import pytest

from fsl_tui import Study
from fsl_tui.study.report import gains
from tests.helpers import TINY, refusal
from tests.invented import invent_with_weights

WRITING = {
    "fit": "fit examples --no-dino --out {}",
    "table": "table --format csv --out {}",
    "study export": "study export mine --out {}",
    "parts new": "parts new head {}.py",
    "report": "report --out {}",
    "episodes export": "episodes export --target a --way 3 --shot 1 --test-episodes 2 --out {}",
}
OF_A_MODEL = [
    "evaluate m.model examples --out {}.html",
    "model export m.model --onnx {}",
    "predict m.model examples --sort-into {}",
]
READING = {
    "predict": "predict pipe examples",
    "predict's images": "predict m.model pipe.png",
    "evaluate": "evaluate pipe examples",
    "model export": "model export pipe --onnx m.onnx",
    "model inspect": "model inspect pipe",
    "fit": "fit pipe.npz --out new.model --no-dino",
    "data add npz": "data add pipe.npz --name new",
    "data add zip": "data add pipe.zip --name new",
    "data add csv": "data add pipe.csv --name new",
    "enqueue": "enqueue --study pipe.toml",
    "a part": "enqueue --target a --source b --head pipe.py:score",
    "weights": "enqueue --target a --published net.py:Net=pipe.safetensors",
    "study import": "study import pipe.zip",
    "episodes score": "episodes score episodes --predictions pipe.csv --as mine",
}


@pytest.fixture(autouse=True)
def no_hanging(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("It waits for the pipe."))
    signal.alarm(120)
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, before)


@pytest.fixture
def named(stocked, examples, monkeypatch):
    monkeypatch.setattr(gains, "items", lambda _: ())  # a second for each figure
    invent_with_weights(stocked, Study(name="mine", targets="a", sources="b", **TINY))


def test_no_command_replaces_a_pipe(named, cli, tmp_path):
    assert cli(*WRITING["fit"].format("m.model").split()).exit_code == 0
    pipes = [tmp_path / name for name in ("pipe", "pipe.py", "pipe.html")]
    for pipe in pipes:
        os.mkfifo(pipe)
    for command in (*WRITING.values(), *OF_A_MODEL):
        assert "pipe" in refusal(cli(*command.format("pipe").split())), command
        assert all(pipe.is_fifo() for pipe in pipes)


def test_no_command_makes_folders_nested_1100_deep(named, cli, tmp_path):
    assert cli(*WRITING["fit"].format("m.model").split()).exit_code == 0
    for command in (*WRITING.values(), *OF_A_MODEL[:2], "--workspace {} data list"):
        assert "nested over 500 deep" in refusal(cli(*command.format("d/" * 1100 + "out").split())), command
    assert not (tmp_path / "d").exists()


def test_a_model_doesnt_replace_a_device(cli, examples, tmp_path):
    try:
        os.mknod("null", stat.S_IFCHR | 0o666, os.stat(os.devnull).st_rdev)  # noqa: PTH116
    except PermissionError:
        pytest.skip("only root can make a device")
    assert "it is a device" in refusal(cli("fit", examples, "--no-dino", "--out", "null"))
    assert (tmp_path / "null").is_char_device()


def test_a_pipe_among_a_reports_files_is_left_alone(named, cli, tmp_path):
    assert cli("report", "--out", "report").exit_code == 0
    (tmp_path / "report/tables.tex").unlink()
    os.mkfifo("report/tables.tex")
    assert "tables.tex" in refusal(cli("report", "--out", "report"))
    assert (tmp_path / "report/tables.tex").is_fifo() and (tmp_path / "report/report.html").exists()


def test_no_command_waits_for_a_pipe(stocked, cli, examples):
    assert cli(*WRITING["fit"].format("m.model").split()).exit_code == 0
    assert cli(*WRITING["episodes export"].format("episodes").split()).exit_code == 0
    for ending in ("", ".png", ".npz", ".zip", ".csv", ".toml", ".py", ".safetensors"):
        os.mkfifo(f"pipe{ending}")
    (examples.parent / "net.py").write_text("class Net: ...")
    said = {name: refusal(cli(*command.split())) for name, command in READING.items()}
    assert {
        name: text for name, text in said.items() if not re.search("it is a pipe|no file pipe", text)
    } == {}


def test_a_pipe_among_images_is_passed_over(cli, examples):
    os.mkfifo(examples / "0/pipe.png")
    assert "from 4 images" in cli(*WRITING["fit"].format("m.model").split()).stdout
    assert cli("predict", "m.model", examples).exit_code == 0


def test_outputs_and_the_workspace_follow_the_umask(request, cli, tmp_path):
    before = os.umask(0o002)
    try:
        request.getfixturevalue("named")
        for number, command in enumerate(WRITING.values()):
            assert (result := cli(*command.format(f"out{number}").split())).exit_code == 0, result.output
    finally:
        os.umask(before)
    modes = {path: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")}
    assert {path: mode for path, mode in modes.items() if mode != (0o775 if path.is_dir() else 0o664)} == {}
