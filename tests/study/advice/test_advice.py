"""`recommend` and `calibrate`, through the commands and the queue."""

import json
import shutil
from contextlib import closing
from sqlite3 import connect

import pytest
from PIL import Image

from fsl_tui import InputError, Lab, Study, Wishes
from fsl_tui.core.selection.descriptors import DESCRIPTORS
from fsl_tui.study.advice import calibrations
from fsl_tui.study.advice.calibrations import calibrate
from tests.helpers import TINY, arrays, drain, records, refusal, rows, write_folders, write_pack
from tests.invented import invent

FIVE = {"a": "ink", "b": "ink", "c": "photos", "d": "photos", "e": "scans"}
SMALL = ["--way", 3, "--shot", 2]


@pytest.fixture(scope="module")
def measured_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("measured")
    with pytest.MonkeyPatch.context() as patch, Lab(folder / "workspace") as lab:
        patch.setenv("FSL_TUI_WORKERS", "0")
        for seed, (name, domain) in enumerate(FIVE.items()):
            options = {"classes": 10 + seed, "per_class": 4 + seed % 3, "noise": 40 + 20 * seed}
            pack = write_pack(folder / f"{name}.npz", seed=seed, colour=domain == "photos", **options)
            lab.data.add(pack, name, domain)
        lab.enqueue(Study(all_targets=True, all_sources=True, **TINY | {"adapt_episodes": 1}))
        drain(lab)
    return folder / "workspace"


@pytest.fixture
def measured(measured_once, home):
    """Five datasets, each tested as the source of all."""
    shutil.copytree(measured_once, home)
    with Lab() as lab:
        yield lab


def recommended(cli, target, *options):
    return records(cli("recommend", "--target", target, "--format", "json", "--no-dino", *options))


@pytest.mark.slow
def test_calibrate_reports_every_method_and_recommend_then_uses_its_fit(measured, cli):
    result = cli("calibrate", "--no-dino", "--format", "json")
    table = {row["method"]: row for row in records(result)}
    plain = {name for name in DESCRIPTORS if not name.startswith("dino")}
    assert set(table) == plain | {"factor", "factor without category", "probe", "best_on_average", "random"}
    assert "nan" not in result.output.lower() and "Only supervised is measured" in result.stderr
    gains = measured.gains().query("regime == 'ood_pt'").groupby("target").delta_acc_untrained
    assert table["random"]["mean_held_out"] == pytest.approx((gains.max() - gains.mean()).mean(), abs=0.01)
    assert rows(measured, "SELECT count(DISTINCT name), count(*) FROM descriptors") == [
        (len(plain), 20 * 3 * len(plain))
    ]

    jobs = len(measured.status().jobs)
    ranking = recommended(cli, "a", "--method", "factor", *SMALL)
    assert len(measured.status().jobs) == jobs
    assert sorted(row["source"] for row in ranking) == list("bcde")
    assert [row["rank"] for row in ranking] == [1, 2, 3, 4]
    assert [row["score"] for row in ranking] == sorted((row["score"] for row in ranking), reverse=True)
    errors = [table[name]["median_held_out"] for name in ("factor", "factor without category")]
    assert round(ranking[0]["held_out_gap"], 2) in errors and all(row["reasons"] for row in ranking)


@pytest.mark.slow
def test_of_two_settings_with_the_same_pairs_calibrate_takes_that_with_more_runs(stocked):
    grid = {"all_targets": True, "all_sources": True, **TINY}
    invent(stocked, Study(**grid | {"adapt_episodes": 1}))
    invent(stocked, Study(strategies=["supervised", "uiaug"], **grid), Study(**grid | {"adapt_episodes": 2}))
    with pytest.raises(InputError, match=r"--strategy supervised --strategy uiaug .* --adapt-episodes 3"):
        calibrate(stocked, Wishes())


@pytest.mark.slow
def test_too_few_pairs_get_the_command_that_supplies_them(finished, cli):
    message = refusal(cli("calibrate"))
    assert "gains for 2 source-target pairs" in message
    assert "fsl-tui enqueue --all-targets --all-sources --way 3 --shot 2 --pretrain-episodes 4" in message


def test_auto_takes_the_probe_once_the_encoders_are_cached_and_reads_no_gain(measured, cli):
    before = recommended(cli, "a")
    assert {row["method"] for row in before} == {"probe"}
    with closing(connect(measured.files.database)) as database, database:
        for table in ("comparisons", "scores", "details", "episodes"):
            database.execute(f"DELETE FROM {table}")
    assert recommended(cli, "a") == before


@pytest.mark.slow
def test_before_any_pretraining_auto_takes_a_shipped_factor_and_says_what_is_better(stocked, cli):
    result = cli("recommend", "--target", "a", "--no-dino", "--format", "json")
    assert [(row["rank"], row["method"]) for row in records(result)] == [(1, "factor"), (2, "factor")]
    assert "--method probe" in result.stderr and "On held-out targets" in result.stderr
    assert rows(stocked, "SELECT count(*) FROM job_status WHERE kind = 'pretrain'") == [(0,)]


@pytest.mark.parametrize("shots", [1, 4])
def test_a_folder_is_a_target_and_a_dataset_that_holds_its_images_is_no_candidate(
    measured, cli, tmp_path, shots
):
    write_folders(tmp_path / "mine", arrays(seed=0, classes=10, per_class=4, noise=40), shots)
    (tmp_path / "mine/results.csv").write_text("path,label,probability\n0/0.png,1,0.9\n")
    result = cli("recommend", "--target", tmp_path / "mine", "--format", "json")
    assert sorted(row["source"] for row in records(result)) == list("bcde")
    assert "results.csv holds a model's guesses" in result.stderr
    assert "a isn't a candidate" in result.stderr
    assert len({row["score"] for row in records(result)}) == 4


@pytest.mark.slow
def test_dinos_descriptors_join_when_asked_for(stocked, cli, dino):
    result = cli("recommend", "--target", "a", "--method", "dino_giqa_qs", "--shot", 1, "--format", "json")
    assert {row["source"]: "to DINOv2" in row["reasons"] for row in records(result)} == {"b": True, "c": True}
    assert rows(stocked, "SELECT count(DISTINCT name) FROM descriptors WHERE name LIKE 'dino%'") == [(7,)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--target", "a", "--method", "covrage"], "Did you mean coverage?"),
        (["--target", "nowhere/x"], "no such file or folder"),
        (["--target", "digitz"], "Did you mean digits?"),
        (["--target", "a", "--method", "domain"], "needs a domain"),
        (["--target", "a", "--method", "dino_recall", "--no-dino"], "can't go with --no-dino"),
        (["--target", "a", "--way", 1], "--way 1 is impossible"),
        (["--target", "a", "--source", "digitz"], "Did you mean digits?"),
        (["--target", "a", "--source", "b+c"], "Give each of its datasets with --source"),
        (["--target", "a", "--source", "a"], "Name another with --source"),
        (["--target", "a", "--published", "dinov2-smal"], "Did you mean dinov2-small?"),
        (["--target", "a", "--published", "pixels"], "pixels isn't a network"),
    ],
)
def test_bad_input_is_refused(stocked, cli, options, message):
    assert message in refusal(cli("recommend", *options))


def test_a_target_needs_two_classes(cli, tmp_path):
    (tmp_path / "mine").mkdir()
    Image.new("L", (8, 8)).save(tmp_path / "mine" / "1.png")
    assert "has no labels" in refusal(cli("recommend", "--target", tmp_path / "mine"))


def test_a_damaged_calibration_is_named(stocked, cli):
    stocked.files.calibrations.mkdir()
    (stocked.files.calibrations / "x.json").write_text(json.dumps({"format": 2}))
    assert "x.json is damaged or from a newer" in refusal(cli("recommend", "--target", "a"))


def test_a_calibration_ships_for_every_case():
    cases = {(c.target_images, c.dino, c.category) for c in calibrations.shipped()}
    assert cases == {(n, d, c) for n in (5, 25) for d in (False, True) for c in (False, True)}
