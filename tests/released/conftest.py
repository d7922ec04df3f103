import shutil
from pathlib import Path

import pytest

from fsl_tui import Lab

RELEASES = sorted(Path(__file__).parent.glob("[0-9]*"))
WITH_BUNDLE = [folder for folder in RELEASES if (folder / "bundle.zip").exists()]  # and episodes and models
BUNDLES = sorted(Path(__file__).parent.glob("bundles/*.zip"))  # one for each format, never written again
assert RELEASES and WITH_BUNDLE and BUNDLES, "pytest would skip every test of a release"


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def old(release, home):
    """A copy of the release's workspace."""
    shutil.copytree(release / "workspace", home)
    with Lab() as lab:
        yield lab


@pytest.fixture
def old_images(release, tmp_path):
    """The images that the release's models, and its datasets `large` and `turned`, were made from."""
    shutil.unpack_archive(release / "images.zip", tmp_path / "images")
    return tmp_path / "images"


def releases(folders):
    """Run a test on these releases only."""
    return pytest.mark.parametrize("release", folders, ids=lambda folder: folder.name)
