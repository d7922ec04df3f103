"""What `doctor` advises for a damaged database is followed, and must work."""

import os
import random
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from filelock import FileLock

from fsl_tui import Lab, Study
from tests.helpers import TINY, refusal, rows
from tests.invented import invent

PAGE = 4096
RESULTS = """SELECT target, source, regime, r.accuracy, group_concat(e.accuracy)
    FROM results r JOIN episode_results e USING (run_id) GROUP BY run_id"""


def overwrite(path, place, content):
    with path.open("r+b") as file:
        file.seek(place)
        file.write(content)


def follow_the_advice(cli):
    found = cli("doctor")
    assert found.exit_code == 1 and "results.db is damaged" in found.stdout, found.output
    (advice,) = re.findall("`fsl-tui (.*?)`", found.stdout.partition("is damaged")[2].splitlines()[0])
    repaired = cli(*shlex.split(advice))
    assert repaired.exit_code == 0 and cli("doctor").exit_code == 0, repaired.output
    return repaired.stdout


def results():
    with Lab() as lab:
        return set(rows(lab, RESULTS))


def damages():
    chance = random.Random(0)
    yield "emptied", lambda path: os.truncate(path, 0)
    yield "header", lambda path: overwrite(path, 0, bytes(100))
    yield "last bytes", lambda path: os.truncate(path, path.stat().st_size - 100)
    for share in (chance.random() for _ in range(3)):
        yield f"cut at {share:.0%}", lambda path, s=share: os.truncate(path, int(s * path.stat().st_size))
    for page in chance.sample(range(1, 40), 3):
        yield f"page {page}", lambda path, page=page: overwrite(path, page * PAGE, b"\xff" * PAGE)


DAMAGES = dict(damages())


@pytest.mark.slow
@pytest.mark.parametrize("damage", DAMAGES)
def test_the_repair_keeps_the_old_file_invents_nothing_and_the_rest_comes_back(
    studied, cli, tmp_path, damage
):
    before = results()
    DAMAGES[damage](studied.files.database)
    damaged = studied.files.database.read_bytes()
    said = follow_the_advice(cli)
    (kept,) = studied.files.root.glob("damaged-*/results.db")
    assert kept.read_bytes() == damaged and str(kept.parent) in said
    assert results() <= before
    assert results() == before or "retry --failed" in said or "repeat the commands" in said

    with Lab() as lab:
        for name in {"a", "b"} - {item.name for item in lab.data.listing()}:
            assert "`fsl-tui data add`" in said
            lab.data.add(tmp_path / f"{name}.npz", name)
        assert "retry --failed" not in said or cli("retry", "--failed").exit_code == 0
        invent(lab, Study(targets="a", sources="b", **TINY))
    assert results() == before


def test_the_results_before_the_cut_are_saved(studied, cli):
    invent(studied, Study(targets="b", sources="c", **TINY | {"test_episodes": 2000}))
    studied.close()
    early = {row for row in results() if row[0] == "a"}
    os.truncate(studied.files.database, studied.files.database.stat().st_size - 2 * PAGE)
    assert "doctor --repair" in refusal(cli("results"))
    follow_the_advice(cli)
    assert len(early) == 3 and early <= results()


def test_the_database_of_the_first_release_is_repaired_too(home, cli, request):
    shutil.copytree(request.config.rootpath / "tests/released/0.1.0/workspace", home)
    os.truncate(home / "results.db", (home / "results.db").stat().st_size - PAGE)
    follow_the_advice(cli)
    assert results()


def test_nothing_is_rebuilt_under_running_jobs(studied, cli, monkeypatch):
    monkeypatch.setattr("fsl_tui.study.repair.LOCK_SECONDS", 0)
    os.truncate(studied.files.database, 5 * PAGE)
    with FileLock(studied.files.supervisor_lock):
        assert f"empty file {studied.files.pause}" in refusal(cli("doctor", "--repair"))
    assert studied.files.database.stat().st_size == 5 * PAGE


@pytest.mark.slow
def test_a_lost_header_loses_nothing(studied, cli):
    before = results()
    DAMAGES["header"](studied.files.database)
    assert "It has 3 datasets" in follow_the_advice(cli) and results() == before


def test_images_whose_names_are_lost_are_listed_kept_and_can_be_added(studied, cli, request, monkeypatch):
    monkeypatch.setattr("fsl_tui.storage.db.garbage.GRACE_SECONDS", 0)
    lost = studied.data.get("c").info
    studied.close()
    DAMAGES["emptied"](studied.files.database)
    said, folder = follow_the_advice(cli), studied.files.dataset(lost.content)
    assert "The images of 3 datasets" in said and f"{lost.content} ({lost.n_images} images" in said
    (kept,) = studied.files.root.glob("damaged-*")
    assert f"delete {kept}" in cli("gc").stderr and any(studied.files.root.glob("checkpoints/*"))

    manual = (request.config.rootpath / "docs/troubleshooting.md").read_text(encoding="utf-8")
    (recipe,) = re.findall("```python(.*?)```", manual, re.DOTALL)
    subprocess.run([sys.executable, "-c", recipe], cwd=folder, check=True)
    assert cli("data", "add", folder / "saved.npz", "--name", "c").exit_code == 0
    with Lab() as lab:
        back = lab.data.get("c").info
    assert (back.class_names, back.class_sizes) == (lost.class_names, lost.class_sizes)
    shutil.rmtree(kept)
    assert cli("gc").exit_code == 0 and [own.name for own in folder.parent.iterdir()] == [back.content]
