import pytest

from fsl_tui import Lab


@pytest.fixture
def other(tmp_path):
    """A co-author's workspace, with no datasets and no parts."""
    with Lab(tmp_path / "other") as opened:
        yield opened
