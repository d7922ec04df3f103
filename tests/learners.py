"""Users' own parts, for tests that invent their results. The code is never run."""

from fsl_tui import Study
from tests.helpers import TINY
from tests.invented import invent

GRID = {"targets": ["a", "b"], "sources": ["a", "b", "c"], **TINY}
_CODE = """
def score(support, labels, queries): ...
def together(support, labels, queries): ...
together.transductive = True
def Net(): ...
class Mine: ...
class Tune: ...
"""


def write_parts(folder, version=1):
    """Gives the file, whose parts are another's in every version."""
    (folder / "parts").mkdir(exist_ok=True)
    (path := folder / "parts/mine.py").write_text(f"VERSION = {version}{_CODE}")
    return path


def invent_learners(lab, folder):
    """Beside ProtoNet: two versions of a head on a backbone, and a transductive head. Gives their names."""
    invent(lab, Study(**GRID))
    for version in (1, 2):
        path = write_parts(folder, version)
        invent(lab, Study(heads=f"{path}:score", backbones=f"{path}:Net", **GRID))
    invent(lab, Study(heads=f"{path}:together", **GRID))
    return [grid.arch for grid in lab.reader.grids()[2::-1]]
