"""The command that `recommend` ends with runs as it is printed."""

import shlex
from pathlib import Path

import numpy as np
import pytest

from fsl_tui import Lab
from fsl_tui.study.advice.measuring import RankedNetwork
from tests.helpers import arrays, records, rows, write_folders, write_pack
from tests.networks import save_dinov2

pytestmark = pytest.mark.usefixtures("hub", "project")

BUDGETS = ["--pretrain-episodes", 1, "--test-episodes", 2, "--adapt-episodes", 1, "--adapt-steps", 3]


@pytest.fixture
def follow(cli):
    """Gives the ranking, and the words of the command, which has run."""

    def following(target, *options):
        result = cli("recommend", f"--target={target}", "--way", 3, *BUDGETS, *options, "--format", "json")
        ranking = records(result)
        label, program, *words = shlex.split(result.stderr.splitlines()[-1])
        assert (label, program) == ("Next:", "fsl-tui")
        ran = cli(*words)
        assert ran.exit_code == 0, (words, ran.output)
        return ranking, words

    return following


@pytest.fixture
def winner(monkeypatch):
    """A network that is sure to come first."""
    monkeypatch.setattr("fsl_tui.study.advice.measuring._probed", lambda name, *_: RankedNetwork(name, 1, ""))
    return save_dinov2(Path("my network"))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["probe", "factor"])
def test_for_a_dataset_it_measures_the_first_choice(stocked, follow, method):
    (first, _), _ = follow("a", "--method", method, "--shot", 2, "--strategy", "uiaug", "--no-dino")
    measured = rows(stocked, "SELECT source, target, strategy, n_way, k_shot FROM gains")
    assert measured == [(first["source"], "a", "uiaug", 3, 2)] * 3


def test_a_network_that_comes_first_is_measured_beside_the_best_dataset(stocked, follow, winner):
    (first, second, _), _ = follow("a", "--method", "probe", "--shot", 2, "--published", winner)
    assert first["source"] == "my network"
    found = rows(stocked, "SELECT regime, source FROM results WHERE regime IN ('published', 'ood_pt')")
    assert sorted(found) == [("ood_pt", second["source"])] * 3 + [("published", None)] * 3


def test_the_episodes_shrink_to_what_the_target_has_and_an_unlabelled_source_trains_without_labels(
    lab, follow, tmp_path
):
    lab.data.add(write_pack(tmp_path / "small.npz", classes=2, per_class=4), "small")
    np.savez(tmp_path / "loose.npz", images=arrays(seed=1)["images"])
    lab.data.add(tmp_path / "loose.npz", "loose")
    follow("small", "--source", "loose", "--no-dino")
    assert rows(lab, "SELECT strategy, n_way, k_shot FROM gains") == [("uiaug", 2, 3)] * 3


def test_it_names_a_workspace_that_isnt_the_usual_one(follow, tmp_path):
    with Lab(tmp_path / "other place") as lab:
        for seed, name in enumerate("xy"):
            lab.data.add(write_pack(tmp_path / f"{name}.npz", seed=seed), name)
        follow("x", "--source", "y", "--method", "probe", "--shot", 2, "--workspace", lab.files.root)
        assert list(lab.gains().seed) == [0, 1, 2]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "model"), [("Ann's $cats", "Ann's $cats-2.model"), ("-x", "x-2.model")])
def test_for_a_folder_it_fits_a_classifier_and_replaces_no_file(stocked, follow, name, model):
    write_folders(Path(name), arrays(seed=7, classes=3), 2)
    earlier = Path(model.replace("-2", ""))
    earlier.write_text("mine")
    (first, *_), words = follow(f"./{name}", "--method", "probe", "--shot", 2, "--no-dino")
    assert words[0] == "fit" and words[words.index("--source") + 1] == first["source"]
    assert Path(model).exists() and earlier.read_text() == "mine"


@pytest.mark.slow
def test_for_a_folder_it_fits_with_the_network_that_comes_first(stocked, follow, winner):
    write_folders(Path("cats"), arrays(seed=7, classes=3), 2)
    _, words = follow("cats", "--method", "probe", "--shot", 2, "--published", winner)
    assert words == ["fit", "cats", "--out", "cats.model", "--published", "my network"]
    assert Path("cats.model").exists()
