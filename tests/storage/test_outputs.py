"""The one rule for outputs: each replaces only a file of its own kind."""

import pytest

from fsl_tui.core.errors import InputError
from fsl_tui.storage.db.database import Database
from fsl_tui.storage.files import OutputKind, check_output, output
from fsl_tui.storage.workspace import Files

POEM = OutputKind("a poem", lambda path: path.read_bytes().startswith(b"Roses"))


def write_poem(path):
    with output(path, POEM) as partial:
        partial.write_text("Roses are new")


@pytest.mark.parametrize("before", [None, "", "Roses are old"])
def test_an_output_replaces_nothing_an_empty_file_or_its_own_kind(tmp_path, before):
    if before is not None:
        (tmp_path / "out").write_text(before)
    write_poem(tmp_path / "out")
    assert (tmp_path / "out").read_text() == "Roses are new"


@pytest.mark.parametrize("name", ["notes", "link"])
@pytest.mark.parametrize("act", [write_poem, lambda path: check_output(path, POEM)])
def test_a_file_of_another_kind_is_left_alone(tmp_path, name, act):
    (tmp_path / "notes").write_text("Buy milk")
    (tmp_path / "link").symlink_to("notes")
    with pytest.raises(InputError, match=f"{name} exists and isn't a poem"):
        act(tmp_path / name)
    assert (tmp_path / "notes").read_text() == "Buy milk"


def test_a_file_that_arrives_during_the_work_is_left_alone(tmp_path):
    with pytest.raises(InputError, match="isn't a poem"), output(tmp_path / "out", POEM) as partial:
        partial.write_text("Roses")
        (tmp_path / "out").write_text("Buy milk")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["Buy milk"]


def own_places(files):
    named = (getattr(files, name) for name, member in vars(Files).items() if isinstance(member, property))
    beside = (f"{files.database}{ending}" for ending in ("-wal", "-shm", "-journal"))
    return [*named, *map(files.root.joinpath, beside), *files.of_job("0" * 32), files.log(1)]


def test_no_output_lands_on_a_workspaces_own_files_even_if_they_are_missing(tmp_path):
    files = Files(tmp_path / "home")
    Database(files.database).close()
    (tmp_path / "alias").symlink_to("home")
    for place in own_places(files):
        for spelling in (place, tmp_path / "alias" / place.relative_to(files.root)):
            with pytest.raises(InputError, match="belongs to the workspace"):
                write_poem(spelling)
    write_poem(files.root / "poem.txt")


def test_the_default_workspace_is_guarded_before_its_first_use(tmp_path, monkeypatch):
    monkeypatch.setenv("FSL_TUI_HOME", str(tmp_path / "home"))
    with pytest.raises(InputError, match="belongs to the workspace"):
        write_poem(tmp_path / "home/results.db")


def test_a_workspaces_folder_that_is_a_link_to_another_disk_is_guarded(tmp_path):
    Database(tmp_path / "home/results.db").close()
    (tmp_path / "disk").mkdir()
    (tmp_path / "home/checkpoints").symlink_to(tmp_path / "disk")
    with pytest.raises(InputError, match="belongs to the workspace"):
        write_poem(tmp_path / "home/checkpoints/new.safetensors")


def test_a_project_with_folders_of_the_same_names_is_no_workspace(tmp_path):
    (tmp_path / "results.db").write_text("the user's")
    write_poem(tmp_path / "checkpoints/poem")
