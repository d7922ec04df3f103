"""The classifier needs neither the workspace's database nor the studies' code."""

import json
import subprocess
import sys

import pytest

from fsl_tui import FewShotClassifier
from tests.helpers import arrays, write_folders

PACK = arrays(classes=3, noise=25)
DAMAGED = b"no database" * 1000
COMMANDS = [
    ["fit", "few", "--out", "m", "--no-dino", "--pretrain-episodes", "5"],
    ["predict", "m", "all", "--verdict", "--sort-into", "sorted"],
    ["evaluate", "m", "all", "--out", "page.html"],
    ["suggest", "all", "--no-dino"],
    ["suggest", "all", "--model", "m"],
    ["model", "inspect", "m"],
    ["model", "update", "m", "all"],
]
PROGRAM = """
import json, sys
from fsl_tui import FewShotClassifier
from fsl_tui.cli import app

for command in json.loads(sys.argv[1]):
    assert not app(command, standalone_mode=False), command
FewShotClassifier(dino=False).fit("few").update("all").suggest("all")
barred = ("sqlalchemy", "sqlmodel", "alembic", "fsl_tui.study", "fsl_tui.storage.db")
print("loaded:", sorted(name for name in sys.modules if name.startswith(barred)))
"""


@pytest.fixture(autouse=True)
def beside_a_damaged_database(home, project):
    write_folders(project / "few", PACK, 3)
    write_folders(project / "all", PACK, 6)
    home.mkdir()
    (home / "results.db").write_bytes(DAMAGED)
    yield
    assert (home / "results.db").read_bytes() == DAMAGED
    assert {path.name for path in home.iterdir()} == {"results.db", "embeddings"}


def test_every_command_works(cli):
    for command in COMMANDS:
        result = cli(*command)
        assert result.exit_code == 0 and result.stdout, (command, result.stderr)


def test_the_estimator_works():
    assert FewShotClassifier(dino=False).fit("few").update("all").score("all") == 1


@pytest.mark.slow
def test_neither_the_database_nor_the_studies_are_imported():
    command = [sys.executable, "-P", "-c", PROGRAM, json.dumps(COMMANDS)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.stdout.splitlines()[-1:] == ["loaded: []"], result.stderr
