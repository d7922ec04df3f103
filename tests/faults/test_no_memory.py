"""A lack of memory is reported as that, and never as a damaged file."""

import errno
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image

from fsl_tui import FewShotClassifier
from fsl_tui.core.errors import JobError
from fsl_tui.core.images.imagefile import open_image
from fsl_tui.storage import dataset_files
from tests.helpers import arrays, refusal, write_folders, write_pack
from tests.own_parts import write

NO_MEMORY = "The machine ran out of memory while"


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        OSError("out of memory when reading image file"),
        OSError(errno.ENOMEM, "Cannot allocate memory"),
    ],
)
def test_an_image_that_doesnt_fit_is_named_and_isnt_left_out(cli, project, monkeypatch, error):
    folder = write_folders(project / "examples", arrays(classes=2), 2)
    monkeypatch.setattr(Image, "open", raising(error))
    with pytest.raises(JobError, match=f"{NO_MEMORY} reading .*examples"):
        open_image(next(folder.glob("*/*")))
    result = cli("data", "add", folder, "--name", "mine")
    assert result.exit_code == 1 and NO_MEMORY in result.stderr and "damaged" not in result.stderr


def test_an_npz_file_that_doesnt_fit(lab, tmp_path, monkeypatch):
    path = write_pack(tmp_path / "a.npz")
    monkeypatch.setattr(np.lib.format, "read_array", raising(MemoryError()))
    with pytest.raises(JobError, match=f"{NO_MEMORY} reading .*a.npz"):
        lab.data.add(path, "a")


def test_a_header_that_claims_too_much_is_still_damage(cli, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("images.npy", "w") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "|u1", "fortran_order": False, "shape": (2**60,)}
        )
    assert "is cut off" in " ".join(refusal(cli("data", "add", tmp_path / "a.npz", "--name", "a")).split())


def test_a_dataset_that_cant_be_mapped_isnt_damaged(stocked, monkeypatch):
    monkeypatch.setattr("mmap.mmap", raising(OSError(errno.ENOMEM, "Cannot allocate memory")))
    with pytest.raises(JobError, match=f"{NO_MEMORY} reading"):
        dataset_files.is_whole(stocked.files, stocked.data.get("a"))


def test_weights_that_dont_fit(project, monkeypatch):
    write("mine.py", "def Net():\n    return nn.Conv2d(3, 4, 8, 8)")
    torch.save(torch.nn.Conv2d(3, 4, 8, 8).state_dict(), "w.pt")
    monkeypatch.setattr(torch, "load", lambda *_, **__: torch.empty(2**60, dtype=torch.uint8))
    pack = arrays(classes=2)
    with pytest.raises(JobError, match=f"{NO_MEMORY} loading Net-"):
        FewShotClassifier(dino=False, published=["mine.py:Net=w.pt"]).fit(pack["images"], pack["labels"])


def test_fit_doesnt_go_on_without_dino(project, monkeypatch):
    pytest.importorskip("huggingface_hub")
    monkeypatch.setenv("FSL_TUI_DINO", str(project))
    monkeypatch.setattr("fsl_tui.core.networks.dinov2.load_file", raising(OSError(errno.ENOMEM, "no room")))
    pack = arrays(classes=2)
    with pytest.raises(JobError, match=f"{NO_MEMORY} loading DINOv2"):
        FewShotClassifier().fit(pack["images"], pack["labels"])
