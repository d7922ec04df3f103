"""What every output goes through."""

import errno
import os
import pickle
import stat
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from fsl_tui.core.errors import FileError, InputError
from fsl_tui.storage.files import atomic, check_writable
from tests.faults.disks import files_of_at_most


def torch_save(path):
    with path.open("wb") as file:
        torch.save(torch.zeros(50_000), file)


WRITERS = {
    "bytes": lambda path: path.write_bytes(bytes(200_000)),
    "safetensors": lambda path: save_file({"x": np.zeros(50_000)}, path),
    "torch": torch_save,
}


def write(path, writer=WRITERS["bytes"]):
    with atomic(path) as partial:
        writer(partial)


@contextmanager
def umask(mask):
    before = os.umask(mask)
    try:
        yield
    finally:
        os.umask(before)


@pytest.mark.parametrize("writer", WRITERS.values(), ids=WRITERS)
@pytest.mark.parametrize(("mask", "mode"), [(0o022, 0o644), (0o002, 0o664), (0o077, 0o600)])
def test_a_new_file_follows_the_umask(tmp_path, writer, mask, mode):
    with umask(mask):
        write(tmp_path / "new/out", writer)
    assert stat.S_IMODE((tmp_path / "new/out").stat().st_mode) == mode


def test_a_private_file_stays_private_when_it_is_replaced(tmp_path):
    (tmp_path / "out").touch(0o600)
    with umask(0o022):
        write(tmp_path / "out")
    assert stat.S_IMODE((tmp_path / "out").stat().st_mode) == 0o600


@pytest.mark.parametrize("attempt", [write, check_writable])
@pytest.mark.parametrize("name", ["pipe", "link", "folder", "loop", "file/below", "x" * 300])
def test_only_a_regular_file_is_replaced(tmp_path, attempt, name):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to("pipe")
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "folder").mkdir()
    (tmp_path / "file").touch()
    before = {path: path.lstat()[:2] for path in tmp_path.rglob("*")}
    with pytest.raises(InputError, match=f"Can't write {tmp_path / name}: "):
        attempt(tmp_path / name)
    assert {path: path.lstat()[:2] for path in tmp_path.rglob("*")} == before


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "latest").symlink_to("runs/first")
    for content in (b"new", b"newer"):
        write(tmp_path / "latest", lambda path, content=content: path.write_bytes(content))
        assert (tmp_path / "latest").is_symlink() and (tmp_path / "runs/first").read_bytes() == content


def test_the_file_that_standard_output_goes_to_is_not_replaced(tmp_path):
    (tmp_path / "log").write_text("earlier lines")
    (tmp_path / "stdout").symlink_to("log")
    before = os.dup(1)
    with (tmp_path / "log").open("a") as log, pytest.raises(InputError, match="own output"):
        try:
            os.dup2(log.fileno(), 1)
            write(tmp_path / "stdout")
        finally:
            os.dup2(before, 1)
            os.close(before)
    assert (tmp_path / "log").read_text() == "earlier lines"


@pytest.mark.parametrize("writer", WRITERS.values(), ids=WRITERS)
def test_a_write_that_finds_no_room_names_the_file_and_leaves_the_old_one(tmp_path, writer):
    (tmp_path / "out").write_text("old")
    with pytest.raises(FileError, match=f"write {tmp_path}/out: .* Make room") as caught:  # noqa: SIM117
        with files_of_at_most(100_000):
            write(tmp_path / "out", writer)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    sent = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(sent, OSError) and sent.errno == errno.EFBIG and str(sent) == str(caught.value)


def test_a_fault_of_the_writer_is_not_blamed_on_the_disk(tmp_path):
    with pytest.raises(ZeroDivisionError):
        write(tmp_path / "out", lambda _: 1 / 0)


def test_checking_a_place_makes_nothing(tmp_path):
    check_writable(tmp_path / "new/folder/out")
    assert not list(tmp_path.iterdir())


def test_the_files_of_a_workspace_are_used_without_sqlalchemy():
    modules = ", ".join(
        f"fsl_tui.storage.{name}" for name in ("workspace", "files", "artifacts", "dataset_files")
    )
    script = f"import sys, {modules}; sys.exit(bool({{'sqlalchemy', 'sqlite3'}} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
