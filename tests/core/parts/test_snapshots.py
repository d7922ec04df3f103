"""What a part's hash covers, and that the copy runs as the original would."""

import sys
from pathlib import Path

import pytest

from fsl_tui import InputError
from fsl_tui.core.parts import snapshots
from fsl_tui.core.parts.loading import load
from fsl_tui.core.parts.snapshots import Snapshot
from fsl_tui.core.parts.watching import PartError
from fsl_tui.core.specs.parts import PartKind, parse_part
from tests.helpers import DAMAGES

pytestmark = pytest.mark.usefixtures("project")


def files(**texts):
    for name, text in texts.items():
        path = Path(name.replace("__", "/").replace("INIT", "__init__") + ".py")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")


def snapshot(typed="mine.py:f"):
    return Snapshot.of_file(PartKind.HEAD, parse_part(PartKind.HEAD, typed))


def loaded(found):
    found.write(stored := Path("stored").absolute())
    return load(PartKind.HEAD, found.manifest.part, stored).value


def test_the_hash_covers_what_the_file_imports_and_nothing_else():
    files(
        mine="import json, helper\nfrom code_base.layers import deep\n"
        "def f():\n    import late\n    return helper.A + deep.B + late.C + len(json.dumps(1))",
        helper="from constants import *",
        constants="A = 1",
        late="C = 100",
        code_base__layers__deep="from ..shared import B",
        code_base__shared="B = 10",
        code_base__unused="",
        train="import mine",
    )
    first = snapshot()
    covered = [
        "code_base/layers/deep.py",
        "code_base/shared.py",
        "constants.py",
        "helper.py",
        "late.py",
        "mine.py",
    ]
    assert list(first.contents) == covered and loaded(first)() == 112

    files(train="import mine  # edited", code_base__unused="x = 1")
    assert snapshot().manifest == first.manifest
    files(code_base__shared="B = 20")
    assert snapshot().manifest.part != first.manifest.part
    assert (loaded(snapshot())(), loaded(first)()) == (122, 112)
    assert not {"helper", "code_base", "mine", "late"} & sys.modules.keys()


def test_the_hash_doesnt_depend_on_where_the_folder_is_and_differs_by_name():
    files(one__mine="def f(): pass\ndef g(): pass", two__mine="def f(): pass\ndef g(): pass")
    assert snapshot("one/mine.py:f").manifest == snapshot(f"{Path.cwd()}/two/mine.py:f").manifest
    assert snapshot("one/mine.py:f").manifest.part.digest != snapshot("one/mine.py:g").manifest.part.digest


def test_a_file_in_a_package_imports_from_above_it_and_doesnt_hide_an_installed_namesake():
    files(
        models__INIT="ORDER = ['package']",
        models__json="import json, sibling, utils\nfrom . import ORDER\n"
        "def f(): return json.dumps(ORDER + [sibling.X, utils.X])",
        models__sibling="X = 1",
        utils="X = 2",
    )
    assert loaded(snapshot("models/json.py:f"))() == '["package", 1, 2]'


def test_a_module_beside_it_hides_an_installed_one_as_for_a_script_and_a_mere_folder_doesnt():
    files(
        mine="import csv, json.decoder\ndef f(): return csv.MINE, json.dumps(1)",
        csv="MINE = 1",
        json__decoder="",
    )
    assert list(snapshot().contents) == ["csv.py", "mine.py"]
    assert loaded(snapshot())() == (1, "1") and not hasattr(sys.modules["csv"], "MINE")


@pytest.mark.parametrize("name", ["my net.py", "my-net.v2.py", "модель.py", "2.py"])
def test_any_file_name_serves(name):
    Path(name).write_bytes(
        "\ufeff# é\r\nimport dataclasses as d\r\n@d.dataclass\r\nclass f:\r\n  x: int = 3\r\n".encode()
    )
    assert loaded(snapshot(f"{name}:f"))().x == 3


def test_listed_data_files_are_copied_and_hashed():
    files(
        mine="from pathlib import Path\nPART_FILES = ['data/*.txt']\n"
        "def f(): return (Path(__file__).parent / 'data/n.txt').read_text()"
    )
    Path("data").mkdir()
    Path("data/n.txt").write_text("1")
    first = snapshot()
    Path("data/n.txt").write_text("2")
    assert (loaded(first)(), loaded(snapshot())()) == ("1", "2")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def g(): pass", "mine.py has no f. It defines g."),
        ("def ff(): pass", "Did you mean ff?"),
        ("x = 1\ndef f(:", "mine.py, line 2 isn't valid Python"),
        ("f = 1\0", "isn't valid Python"),
        ("import broken\nf = 1", "broken.py, line 1 isn't valid Python"),
        ("f = 1\nPART_FILES = ['gone.pt']", "line 2: PART_FILES names gone.pt, and there is no such file"),
        ("f = 1\nPART_FILES = ['../x']", "in or below this file's folder"),
        ("f = 1\nPART_FILES = glob('*')", "must be a plain list"),
        ("f = 1\nPART_FILES = ['large']", "too large to copy"),
    ],
)
def test_a_fault_in_a_file_is_named_without_running_it(text, message, monkeypatch):
    files(mine=text, broken="def (")
    monkeypatch.setattr(snapshots, "MOST_BYTES", 1000)
    Path("large").write_bytes(bytes(1001))
    with pytest.raises(InputError, match=message.replace("?", r"\?")):
        snapshot()


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("file", ["code/mine.py", "part.json"])
def test_a_copy_that_has_changed_isnt_run_and_is_mended_by_writing_it_again(damage, file):
    files(mine="def f(): return 'the original text'")
    found, stored = snapshot(), Path("stored").absolute()
    found.write(stored)
    DAMAGES[damage](stored / found.manifest.part.digest / file)
    with pytest.raises(PartError, match="missing or damaged"):
        load(PartKind.HEAD, found.manifest.part, stored)
    assert loaded(found)() == "the original text"
