"""`recommend --backbone`: sources for a published network."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from fsl_tui import Study, Wishes, recommend
from fsl_tui.core.errors import InputError
from fsl_tui.core.selection.calibration import DINO_GAPS, frozen_suffices
from fsl_tui.core.selection.probe import probe
from fsl_tui.study.advice.backbone_scores import BackboneScores
from fsl_tui.study.advice.calibrations import calibrate
from fsl_tui.study.advice.held_out import METHODS
from tests.helpers import arrays, records, rows, write_folders
from tests.networks import by_transformers, save_dinov2

pytestmark = pytest.mark.usefixtures("hub", "project", "inline_trials", "float32")

BRIEFLY = ["--way", 3, "--shot", 2, "--pretrain-episodes", 1]


@pytest.fixture
def tiny():
    return save_dinov2(Path("my network"), num_hidden_layers=2)


@pytest.fixture
def photos():
    """Three classes of three images, with detail that 40 pixels would lose."""
    images = np.random.RandomState(0).randint(0, 256, (9, 64, 80, 3), np.uint8)
    return write_folders(Path("photos"), {"images": images, "labels": np.arange(9) // 3}, 3)


def wishes(backbone, **others):
    return Wishes(**{"way": 3, "shot": 2, "pretrain_episodes": 1, "backbone": backbone} | others)


def pretrainings(lab):
    return rows(lab, "SELECT count(*) FROM job_status WHERE kind = 'pretrain'")[0][0]


def test_the_next_command_measures_the_first_source_from_the_same_checkpoint(stocked, tiny, cli):
    budgets = ["--test-episodes", 2, "--adapt-episodes", 1, "--adapt-steps", 1]
    result = cli("recommend", "--target", "a", "--backbone", tiny, *BRIEFLY, *budgets, "--format", "json")
    ranking = records(result)
    assert {row["source"]: row["kind"] for row in ranking} == {
        "b": "dataset",
        "c": "dataset",
        str(tiny): "frozen",
    }
    assert cli(*shlex.split(result.stderr.splitlines()[-1])[2:], "--seeds", 1).exit_code == 0
    ((source, arch),) = rows(stocked, "SELECT source, arch FROM gains")
    assert source == next(row["source"] for row in ranking if row["kind"] == "dataset")
    assert arch.startswith("proto@local:") and pretrainings(stocked) == 2

    kept = arch.removeprefix("proto@")
    assert recommend(stocked, "a", wishes=wishes(kept)).frozen and pretrainings(stocked) == 2


def test_the_frozen_network_is_probed_on_a_folders_originals(stocked, tiny, photos):
    advice = recommend(stocked, photos, wishes=wishes(tiny, image_size=32))
    features = by_transformers(tiny, map(Image.open, sorted(photos.glob("*/*"))))
    assert advice.frozen.probe == pytest.approx(probe(features, torch.arange(9) // 3), abs=1e-3)
    assert len({candidate.probe for candidate in advice.candidates}) == 4


@pytest.mark.parametrize(
    ("lead", "ending"), [(0.3, ["--source", "a", "--pretrain-episodes", "1"]), (-0.1, [])]
)
def test_it_says_when_no_source_is_likely_to_beat_the_frozen_network(
    stocked, tiny, photos, cli, monkeypatch, lead, ending
):
    monkeypatch.setattr(
        BackboneScores, "probes", lambda _, trained, __: [(0.5 + lead * bool(trained), "50%")]
    )
    said = cli("recommend", "--target", photos, "--backbone", tiny, *BRIEFLY).stderr
    assert ("No source is likely to beat the frozen network" in said) == (not ending)
    words = shlex.split(said.splitlines()[-1])[2:]
    assert words == ["fit", "photos", "--out", "photos.model", "--published", str(tiny), *ending]


@pytest.mark.parametrize("method", ["similarity", "brightness"])
def test_without_pretraining_the_source_that_looks_like_the_target_comes_first(stocked, tiny, method):
    for name, seed in (("dark", 5), ("target", 6)):
        pack = arrays(seed=seed)
        np.savez(f"{name}.npz", images=pack["images"] // 4, labels=pack["labels"])
        stocked.data.add(Path(f"{name}.npz"), name)
    advice = recommend(stocked, "target", method, wishes(tiny))
    assert advice.ranking[0].source.name == "dark" and not pretrainings(stocked)


def test_one_image_of_each_class_is_enough_but_never_rules_the_sources_out(stocked, tiny):
    advice = recommend(stocked, write_folders(Path("few"), arrays(seed=7, classes=3), 1), wishes=wishes(tiny))
    assert "altered copies" in advice.ranking[0].reasons and not advice.keep_frozen


def test_other_networks_are_ranked_beside_it_if_named(stocked, tiny):
    advice = recommend(stocked, "a", wishes=wishes(tiny), published=save_dinov2(Path("other"), seed=1))
    scores = [candidate.probe for candidate in advice.candidates]
    assert len(scores) == 4 and scores == sorted(scores, reverse=True)


def test_a_backbones_code_from_someone_elses_workspace_isnt_run(stocked, tmp_path):
    Path("net.py").write_text(
        "from torch import nn\n\ndef Net():\n    return nn.Sequential(nn.Conv2d(3, 4, 8, 8))\n"
    )
    torch.save(torch.nn.Sequential(torch.nn.Conv2d(3, 4, 8, 8)).state_dict(), "net.pt")
    (grid,) = stocked.enqueue(
        Study(targets="a", sources="b", backbones="net.py:Net=net.pt", ways=3, shots=2)
    ).grids
    assert recommend(stocked, "a", "similarity", wishes(grid.learner.backbone)).ranking
    for mark in (tmp_path / "state").rglob("allowed-parts/*"):
        mark.unlink()
    with pytest.raises(InputError, match="haven't allowed"):
        recommend(stocked, "a", "similarity", wishes(grid.learner.backbone))


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        (["--backbone", "resnet12"], "Use --backbone conv4, or a published network"),
        (["--backbone", "dinov2-small", "--method", "factor"], "Use auto, probe, similarity"),
        (["--method", "similarity"], "no method 'similarity' for conv4"),
        (["--image-size", 112], "such as --backbone dinov2-small"),
        (["--backbone", "dinov2-small", "--image-size", 100], "Use --image-size 98 or 112"),
    ],
)
def test_what_cant_be_ranked_is_refused(stocked, cli, options, remedy):
    result = cli("recommend", "--target", "a", *options)
    assert result.exit_code and remedy in " ".join(result.stderr.split())


def test_a_published_backbone_has_no_calibration(lab):
    with pytest.raises(InputError, match="needs no calibration"):
        calibrate(lab, Wishes(backbone="dinov2-small"))


def test_a_frozen_network_suffices_if_it_leads_or_leaves_nothing_to_gain():
    assert frozen_suffices(0.6, 0.5) and frozen_suffices(0.95, 0.97) and not frozen_suffices(0.6, 0.7)


def test_the_quoted_gaps_are_the_measured_ones_and_the_default_has_the_least():
    table = pd.read_csv(Path(__file__).parents[3] / "data/measured/selection-dinov2.csv")
    assert table[list(METHODS)].mean().idxmin() == METHODS[0]
    for method, quoted in DINO_GAPS.items():
        assert quoted == tuple(table[method].agg(["median", "mean"]).round(1))
