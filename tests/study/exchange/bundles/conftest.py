import pytest

from fsl_tui import Lab
from tests.helpers import rows


@pytest.fixture
def other(tmp_path):
    """A co-author's workspace, with no datasets and no parts."""
    with Lab(tmp_path / "other") as opened:
        yield opened


def views(lab, without=("job_status",)):
    """Every row of every public view."""
    names = [name for (name,) in rows(lab, "SELECT name FROM sqlite_master WHERE type = 'view'")]
    return {
        name: sorted(rows(lab, f"SELECT * FROM {name}"), key=repr) for name in names if name not in without
    }
