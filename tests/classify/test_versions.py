"""Versions of one image stay on one side, in `fit` and in `evaluate`."""

import pytest

from fsl_tui.classify.model_file import companion_of
from tests.helpers import records
from tests.photos import CHANGES, export, photo

pytestmark = pytest.mark.slow


@pytest.fixture
def fit(cli, tmp_path):
    def run(folder, *options):
        result = cli("fit", folder, "--no-dino", "--out", tmp_path / "a.model", *options)
        assert result.exit_code == 0, result.output
        return " ".join(result.stdout.split()), records(
            cli("model", "inspect", tmp_path / "a.model", "--format", "json")
        )

    return run


def test_an_augmented_export_with_meaningless_labels_is_at_chance(fit, tmp_path):
    said, facts = fit(export(tmp_path / "export", originals=8, changes=("mirrored", "turned", "everything")))
    assert facts["estimate"]["mean"] < 0.6 and facts["estimate"]["low"] < 1 / 3
    assert "96 images are near copies, in 24 sets" in said and "model inspect" in said
    assert facts["near_copies"][0] == [f"kind_0/0{name}.png" for name in ("evg", "mid", "pln", "tud")]


def test_the_users_groups_overrule_the_guess(fit, tmp_path):
    said, facts = fit(export(tmp_path / "export", originals=3), "--group-pattern", r"(\d+[a-z]+)\.png")
    assert "near copies" not in said and facts["near_copies"] == []


@pytest.mark.parametrize("handed_on", [False, True])
def test_evaluate_leaves_out_versions_of_examples_and_counts_others_as_one(fit, cli, tmp_path, handed_on):
    fit(export(tmp_path / "train", changes=()))
    test = export(tmp_path / "test", originals=2, first=100)
    changes = ("mirrored", "turned", "brightened", "compressed") if handed_on else tuple(CHANGES)
    for number, change in enumerate(changes):
        CHANGES[change](photo(number)).save(test / f"kind_{number % 3}/{change}.png")
    if handed_on:
        companion_of(tmp_path / "a.model").unlink()
    found = records(cli("evaluate", tmp_path / "a.model", test, "--format", "json"))
    assert {name.partition("/")[2] for name in found["overlap"]["near_copies"]} == {
        f"{c}.png" for c in changes
    }
    assert (found["images"], found["independent"], len(found["near_copies"])) == (18, 6, 6)
    assert found["overlap"]["with_examples"]["images"] == 18 + len(changes)


def test_versions_of_examples_alone_give_no_interval(fit, cli, tmp_path):
    fit(export(tmp_path / "train", changes=()))
    found = records(cli("evaluate", tmp_path / "a.model", export(tmp_path / "test"), "--format", "json"))
    assert (found["held_out"], found["interval"]) == (False, None)
