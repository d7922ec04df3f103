import shutil
import tomllib

import pytest

from fsl_tui import InputError, Study
from tests.helpers import TINY, records, refusal, write_pack
from tests.invented import invent
from tests.learners import write_parts


@pytest.fixture
def pinned(stocked, cli, tmp_path):
    """A study's file, beside the code of its head."""
    code = write_parts(tmp_path)
    invent(stocked, Study(name="Mine", targets="a", sources="b+c", heads=f"{code}:score", **TINY))
    (path := code.with_name("study.toml")).write_text(cli("study", "show", "mine", "--toml").stdout)
    return path


def test_a_study_file_names_parts_by_file_and_pins_every_hash(stocked, pinned, cli):
    found, (part,) = tomllib.loads(pinned.read_text()), [own.part for own in stocked.parts.manifests()]
    assert (found["study"][0]["name"], found["study"][0]["heads"]) == ("Mine", ["mine.py:score"])
    assert found["pins"] == {
        "data": {name: stocked.data.get(name).info.content for name in "abc"},
        "parts": {"score": part.digest},
    }
    result = cli("enqueue", "--study", pinned, "--allow", "mine.py:score", "--dry-run", "--format", "json")
    assert {job["state"] for job in records(result)} == {"cached"} and "pin" not in result.stderr.lower()


def test_it_says_which_data_and_code_differ(stocked, pinned, cli, tmp_path):
    old = stocked.data.get("c").info.content
    new = stocked.data.add(write_pack(tmp_path / "new.npz", seed=9), "c", replace=True).dataset.info.content
    write_parts(tmp_path, version=2)
    command = ["enqueue", "--study", pinned, "--allow", "mine.py:score"]
    said = cli(*command).stderr
    assert said.count("isn't the version that the study file pins") == 2 and f"{new}, not {old}" in said
    assert "score isn't the version that the study file pins: it has other code" in said
    assert "Pinned, but not used by these runs: c." in cli(*command, "--source", "b").stderr


def test_without_the_file_the_workspaces_copy_serves_if_it_is_allowed(stocked, other, pinned, cli, tmp_path):
    moved, (part,) = shutil.move(pinned, tmp_path), [own.part for own in stocked.parts.manifests()]
    assert f"--allow {part}" in refusal(cli("enqueue", "--study", moved))
    assert "Nothing is left to compute" in cli("enqueue", "--study", moved, "--allow", part).stderr
    assert "mine.py:score" in refusal(cli("enqueue", "--study", moved, "--workspace", other.files.root))


def test_python_takes_pins_as_a_dictionary(stocked):
    def notes(digits):
        return stocked.plan(Study(targets="a", sources="b", pins={"data": {"A": digits}}, **TINY)).notes

    assert notes(stocked.data.get("a").info.content[:8].upper()) == [] != notes("0" * 8)


@pytest.mark.parametrize(
    "pins", ["abc", {"a": "0" * 8}, {"data": "0" * 8}, {"data": {"a": 12345678}}, {"data": {"a": "0123"}}]
)
def test_what_is_no_pin_is_refused(pins):
    with pytest.raises(InputError, match="pin"):
        Study(targets="a", sources="b", pins=pins)
