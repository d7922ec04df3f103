"""A dataset's files are lost or cut off."""

import shutil

import pytest

from fsl_tui import InputError
from fsl_tui.storage.dataset_files import report_path
from fsl_tui.study.advice.target import SourceCandidates, Target
from tests.helpers import TINY_FLAGS, refusal, write_pack

LOSSES = {
    "folder": lambda folder: shutil.rmtree(folder),
    "images.npy": lambda folder: cut(folder / "images.npy"),
    "labels.npy": lambda folder: (folder / "labels.npy").write_bytes(b""),
    "fingerprints.npy": lambda folder: cut(folder / "fingerprints.npy"),
    "info.json": lambda folder: cut(folder / "info.json"),
}


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def folder_of(lab, name):
    return lab.files.dataset(lab.data.get(name).info.content)


def faults(cli, *options):
    return [
        line for line in cli("doctor", "--format", "csv", *options).stdout.splitlines() if ",fault," in line
    ]


@pytest.mark.slow
@pytest.mark.parametrize("loss", LOSSES)
def test_the_message_names_the_dataset_and_the_file_and_doctors_advice_brings_it_back(
    stocked, cli, tmp_path, loss
):
    LOSSES[loss](folder := folder_of(stocked, "c"))
    for command in (["data", "show", "c"], ["enqueue", "--target", "a", "--source", "c", *TINY_FLAGS]):
        message = refusal(cli(*command))
        assert "images of c" in message and str(folder) in message and "fsl-tui doctor" in message
        assert loss == "folder" or loss in message
    (fault,) = faults(cli)
    assert "`fsl-tui data add PATH --name c`" in fault and "`fsl-tui data remove c`" in fault
    assert cli("data", "add", tmp_path / "c.npz", "--name", "c").exit_code == 0
    assert faults(cli) == [] and cli("data", "show", "c").exit_code == 0


@pytest.mark.parametrize("loss", ["folder", "fingerprints.npy"])
def test_commands_that_dont_name_a_lost_dataset_go_on(studied, cli, tmp_path, loss):
    studied.data.add(write_pack(tmp_path / "d.npz", seed=4), "d")
    LOSSES[loss](folder_of(studied, "b"))
    for command in (
        ["data", "add", write_pack(tmp_path / "e.npz", seed=5), "--name", "e"],
        ["data", "show", "a"],
        ["data", "list"],
        ["heatmap"],
        ["gc"],
    ):
        assert (result := cli(*command)).exit_code == 0, result.output

    said, target = [], Target.of_dataset(studied, studied.data.get("a"), 3, 2)
    assert [own.name for own in SourceCandidates(studied, target, (), said.append).sources] == ["c", "d", "e"]
    assert len(said) == 1 and said[0].startswith("b isn't a candidate: its images are missing")
    with pytest.raises(InputError, match="images of b"):
        SourceCandidates(studied, target, ["b", "c"], said.append)
    queued = cli("enqueue", "--target", "c", "--all-sources", *TINY_FLAGS)
    assert "b is left out" in queued.stderr
    sources = {str(item.key.source) for item in studied.reader.runs() if str(item.key.target) == "c"}
    assert sources == {"None", "a", "c", "d", "e"}
    assert cli("data", "remove", "b").exit_code == 0 and faults(cli) == []


def test_a_cut_off_note_on_how_a_dataset_was_read_is_named_and_repaired(stocked, cli):
    cut(note := report_path(stocked.files, stocked.data.get("a")))
    message = refusal(cli("data", "show", "a"))
    assert str(note) in message and "doctor --repair" in message
    assert len(faults(cli)) == 1 and faults(cli, "--repair") == []
    assert cli("data", "show", "a").exit_code == 0
