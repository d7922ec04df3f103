import pytest

from fsl_tui import Study
from fsl_tui.core.datasets.builtin import BUILTINS
from tests.helpers import TINY, arrays, write_folders
from tests.invented import invent_with_weights


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    """Built-in datasets take seconds to make, and a device to check."""
    monkeypatch.setattr("fsl_tui.storage.db.dataset_store.BUILTINS", {"digits": BUILTINS["digits"]})
    monkeypatch.setattr("fsl_tui.study.doctor.workspace_check._devices", lambda: ())


@pytest.fixture
def studied(stocked):
    """A closed lab with invented results of b as a source of a. No run uses c."""
    invent_with_weights(stocked, Study(targets="a", sources="b", **TINY))
    stocked.close()
    return stocked


@pytest.fixture
def examples(tmp_path):
    return write_folders(tmp_path / "examples", arrays(seed=7, classes=2, noise=25), 2)
