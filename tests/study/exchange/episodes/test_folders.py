import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.stats import chisquare

from fsl_tui import Lab, Study
from fsl_tui.study.exchange.episode_folder import CsvLabels
from tests.helpers import TINY, arrays, drain, dump, records, refusal, rows, write_pack
from tests.study.exchange.episodes.folders import FLAGS, nearest_mean, pixels, table


@pytest.fixture
def export(stocked, cli, tmp_path):
    def run(*options, target="a", out="out"):
        result = cli("episodes", "export", "--target", target, "--out", tmp_path / out, *FLAGS, *options)
        assert result.exit_code == 0, result.output
        return tmp_path / out

    return run


@pytest.fixture
def score(cli, tmp_path):
    def run(answers, *options, arch="mine"):
        text = answers if isinstance(answers, str) else answers.to_csv(index=False)
        (tmp_path / "answers.csv").write_text(text, encoding="utf-8", newline="")
        file = tmp_path / "answers.csv"
        return cli("episodes", "score", tmp_path / "out", "--predictions", file, "--as", arch, *options)

    return run


def by_episode(lab, arch):
    query = "SELECT e.accuracy FROM results r JOIN episodes e USING (job_id) WHERE arch = ?"
    return rows(lab, f"{query} ORDER BY k_shot, seed, episode", arch)


def truth(folder):
    return table(folder).query("role == 'query'")[["episode", "image", "label"]].reset_index(drop=True)


@pytest.mark.parametrize(
    ("target", "options", "fields"),
    [
        ("a", [], {}),
        (
            "c",
            ["--seeds", 2, "--shot", 1, "--image-size", 24],
            {"seeds": 2, "shots": [2, 1], "image_size": 24},
        ),
        ("a", ["--imbalance", 0.5, "--seed", 7], {"sets": {"imbalance": 0.5}, "seed": 7, "seeds": None}),
        ("a", ["--protocol", "standard"], {"protocol": "standard"}),
    ],
    ids=["plain", "colour, seeds, shots and size", "imbalance", "standard"],
)
def test_an_independent_nearest_mean_equals_published_pixels(stocked, export, score, target, options, fields):
    answers = nearest_mean(export(*options, target=target)).sample(frac=1, random_state=0)
    assert score(answers).exit_code == 0
    stocked.enqueue(Study(targets=target, published="pixels", **TINY | fields))
    drain(stocked)
    assert len(set(by_episode(stocked, "mine"))) > 1
    assert by_episode(stocked, "mine") == by_episode(stocked, "published@pixels")


def test_neither_the_order_of_the_queries_nor_their_file_names_give_a_class_away(export):
    found = table(export("--test-episodes", 300))
    assert list(found) == ["episode", "role", "image", "label"]
    places = np.zeros((9, 3))
    for _, own in found.groupby("episode"):
        classes = own[own.role == "support"].label.unique().tolist()
        places[range(9), [classes.index(label) for label in own[own.role == "query"].label]] += 1
    assert chisquare(places.ravel()).pvalue > 0.01
    by_name = found.drop_duplicates("image").sort_values("image").label.to_numpy()
    assert (by_name[1:] == by_name[:-1]).mean() < 0.4  # 5 classes, so about 1 in 6


@pytest.mark.parametrize("protocol", ["paper", "standard"])
def test_the_training_side_is_what_our_runs_train_on(stocked, export, tmp_path, protocol):
    stocked.data.add(write_pack(tmp_path / "many.npz", seed=5, classes=25), "many")
    folder = export("--source", "many", "--seeds", 2, "--protocol", protocol, target="many")
    plan = stocked.plan(
        Study(targets="many", sources="many", protocol=protocol, train_queries=1, **TINY | {"seeds": 2})
    )
    specs = [json.loads(job.job.spec) for job in plan.jobs if job.job.kind == "pretrain"]
    names, training = stocked.data.get("many").info.class_names, table(folder, "training.csv")
    assert len(specs) == 2
    for spec in specs:
        own, tested = (found[found.seed == spec["seed"]] for found in (training, table(folder)))
        held_out = {int(names[n]) for side in spec.get("validation", ()) for n in side["validation_classes"]}
        assert set(own[own.split == "validation"].label) == held_out
        assert bool(held_out) == (protocol == "standard")
        assert set(own[own.split == "train"].label) == set(range(25)) - held_out - set(tested.label)
        assert len(pixels(folder, own.image)) == 20 * 6


def test_a_source_that_holds_the_test_images_is_refused(stocked, cli, tmp_path):
    stocked.data.add(tmp_path / "a.npz", "copy")
    result = cli("episodes", "export", "--target", "a", "--source", "copy", "--out", tmp_path / "out", *FLAGS)
    assert "out of the other's domain" in refusal(result)
    assert not (tmp_path / "out").exists()


def test_the_larger_view_has_the_originals_in_the_same_episodes(stocked, export, score, tmp_path):
    originals = arrays(colour=True)["images"].repeat(3, 1).repeat(4, 2)
    np.savez(tmp_path / "big.npz", images=originals, labels=arrays()["labels"])
    stocked.data.add(tmp_path / "big.npz", "big")
    large, small = export("--larger", target="big"), export(target="big", out="small")
    assert table(large).equals(table(small))
    for row in table(large).drop_duplicates("image").itertuples():
        image = np.asarray(Image.open(large / row.image))
        assert (originals[6 * row.label : 6 * row.label + 6] == image).all((1, 2, 3)).any()
    assert records(score(truth(large), "--format", "json"))[0]["image_view"] == "larger"


def test_a_folder_is_scored_in_another_workspace_that_has_the_same_images(export, score, tmp_path):
    answers, elsewhere = nearest_mean(export()), tmp_path / "elsewhere"
    (here,) = records(score(answers, "--format", "json"))
    with Lab(elsewhere) as lab:
        lab.data.add(tmp_path / "b.npz", "a")
        assert "no dataset here has the same images" in refusal(score(answers, "--workspace", elsewhere))
        lab.data.add(tmp_path / "a.npz", "renamed")
    (there,) = records(score(answers, "--workspace", elsewhere, "--format", "json"))
    assert (there["target"], there["accuracy"]) == ("renamed", here["accuracy"])


def test_an_edited_episodes_file_changes_no_score(stocked, export, score):
    folder = export()
    answers = nearest_mean(folder)
    score(answers)
    edited = table(folder)
    edited.loc[edited.role == "query", "label"] = answers.label.to_numpy()
    edited.to_csv(folder / "episodes.csv", index=False)
    assert "episodes.csv has been changed" in score(answers, arch="again").stderr
    assert by_episode(stocked, "again") == by_episode(stocked, "mine") != [(1,)] * 12


def test_scoring_again_changes_nothing_or_asks_for_replace(stocked, export, score):
    folder = export()
    assert "Stored 1 run" in score(nearest_mean(folder), "--name", "paper").stderr
    before = dump(stocked)
    assert "Left 1 run unchanged" in score(nearest_mean(folder)[::-1], "--name", "paper").stderr
    assert "--replace" in refusal(score(truth(folder)))
    assert dump(stocked) == before
    replaced = score(truth(folder), "--replace", "--transductive", "--name", "paper").stderr
    assert "Replaced" in replaced and "not the true classes" in replaced
    assert stocked.within("paper").results()[["accuracy", "transductive"]].to_numpy().tolist() == [[1, 1]]


def test_scores_on_fewer_episodes_than_ours_say_so(stocked, export, score):
    stocked.enqueue(Study(targets="a", sources="b", **TINY | {"test_episodes": 13}))
    assert "--test-episodes 13" in score(truth(export())).stderr


def test_each_seed_may_be_scored_by_itself(stocked, export, score):
    answers = truth(export("--seeds", 2))
    assert "add --seed 1" in refusal(score(answers[answers.episode >= 12]))
    assert "no episodes of seed 2" in refusal(score(answers, "--seed", 2))
    assert score(answers[answers.episode >= 12], "--seed", 1).exit_code == 0
    assert stocked.results().seed.tolist() == [1]


def _with(answers, row, **cells):
    changed = answers.astype(object)
    changed.loc[row, list(cells)] = list(cells.values())
    return changed


FAULTS = {
    "Missing rows (1): episode 11, {last}.": lambda found, _: found[:-1],
    "Missing rows (108)": lambda found, _: found[:0],
    "Repeated rows (1): line 110 repeats line 2": lambda found, _: pd.concat([found, found[:1]]),
    "line 2, where there is no episode '12', only 0 to 11": lambda found, _: _with(found, 0, episode=12),
    "there is no episode 'nan'": lambda found, _: _with(found, 0, episode="nan"),
    "line 3, where 'cat.png' isn't a query of episode 0": lambda found, _: _with(found, 1, image="cat.png"),
    "is a support image, not a query, of episode 0": lambda _, folder: table(folder),
    "line 2, where 'cat' isn't a class of episode 0": lambda found, _: _with(found, 0, label="cat"),
    "line 2, where the label is empty": lambda found, _: _with(found, 0, label=""),
    "isn't a class of episode 0 (": lambda found, _: _with(
        found, 0, label=min(set(found.label) - set(found.label[:9]))
    ),
    "no columns headed label": lambda found, _: found.rename(columns={"label": "prediction"}),
    "may hold the true classes": lambda found, _: found.assign(y_pred=found.label),
    "has no header": lambda found, _: found.to_csv(header=False),
    "It needs a header": lambda *_: "",
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_fault_is_named_and_nothing_is_stored(stocked, export, score, words):
    folder, before = export(), dump(stocked)
    answers = truth(folder)
    assert words.format(last=answers.image.iloc[-1]) in refusal(score(FAULTS[words](answers, folder)))
    assert dump(stocked) == before


SAVED = {
    "with pandas' index": lambda found: found.to_csv(),
    "semicolons, CRLF and a BOM": lambda found: "\ufeff" + found.to_csv(sep=";", lineterminator="\r\n"),
    "a title and capitals": lambda found: "My run\n\n" + found.rename(columns=str.title).to_csv(sep="\t"),
    "floats": lambda found: found.astype({"episode": float, "label": float}).to_csv(),
    "Windows paths": lambda found: found.assign(
        image="C:\\out\\" + found.image.str.replace("/", "\\")
    ).to_csv(),
    "two files joined": lambda found: found[:50].to_csv() + found[50:].to_csv(),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_as_users_save_it_gives_the_same_result(export, score, how):
    answers = nearest_mean(export())
    score(answers)
    assert "unchanged" in score(SAVED[how](answers)).stderr


@pytest.mark.parametrize(
    "names",
    [
        ["007", "008", "1e3", "2.50", "-1"],
        ["007", "7", "7.0", "1", "01"],
        ["=1+1", "@home", "a,b", 'say "x"', "é"],
        ["NA", "None", "null", "a", "A"],
        ["true", "False", "TRUE", " x", "x "],
    ],
    ids=str,
)
def test_labels_survive_pandas(stocked, export, score, tmp_path, names):
    np.savez(tmp_path / "odd.npz", **arrays(classes=5), class_names=names)
    stocked.data.add(tmp_path / "odd.npz", "odd")
    folder = export(target="odd")
    assert ",=" not in (folder / "episodes.csv").read_text(encoding="utf-8")
    assert records(score(truth(folder), "--format", "json"))[0]["accuracy"] == 1


def test_a_label_that_may_be_either_of_two_is_refused(stocked, export, score, tmp_path):
    np.savez(tmp_path / "odd.npz", **arrays(classes=3), class_names=["007", "7", "8"])
    stocked.data.add(tmp_path / "odd.npz", "odd")
    answers = truth(export(target="odd"))
    answers["label"] = answers.label.str.lstrip("'").astype(int)
    assert "'7' may be '007 or '7" in refusal(score(answers))


@given(st.lists(st.text("07.e-=' aA", max_size=4), unique=True))
def test_a_name_is_never_read_as_another_class(names):
    labels = CsvLabels(names)
    for number, name in enumerate(names):
        assert labels.number(labels.written[number].strip()) == number
        assert name.strip().startswith("'") or labels.number(name.strip()) in (number, None)


def test_export_leaves_other_files_alone(export, cli, tmp_path):
    folder = export()
    (folder / "mine.csv").write_text("kept")
    assert (export() / "mine.csv").read_text() == "kept"
    for out, words in (
        (folder, "other episodes"),
        (tmp_path, "isn't empty"),
        (folder / "mine.csv", "a file"),
    ):
        assert words in refusal(cli("episodes", "export", "--target", "b", "--out", out, *FLAGS))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--way", 20], "too few for 20-way"),
        (["--test-episodes", 1_000_000], "the limit is 10,000,000"),
        (["--set", "learning_rate=1"], "changes no test episode"),
        (["--imbalance", 0], "is impossible"),
    ],
)
def test_impossible_episodes_are_refused(stocked, cli, tmp_path, options, words):
    assert words in refusal(cli("episodes", "export", "--target", "a", "--out", tmp_path / "out", *options))


@pytest.mark.parametrize(("text", "words"), [(None, "has no episodes.json"), ('{"selection": 1}', "damaged")])
def test_a_folder_without_its_manifest_is_refused(export, score, text, words):
    manifest = export() / "episodes.json"
    manifest.write_text(text) if text else manifest.unlink()
    assert words in refusal(score(""))


def test_predictions_may_be_utf16_but_no_older_encoding(stocked, export, cli, tmp_path):
    np.savez(tmp_path / "odd.npz", **arrays(classes=3), class_names=["é", "è", "ê"])
    stocked.data.add(tmp_path / "odd.npz", "odd")
    folder, file = export(target="odd"), tmp_path / "answers.csv"
    command = ("episodes", "score", folder, "--predictions", file, "--as", "mine", "--format", "json")
    truth(folder).to_csv(file, index=False, encoding="cp1252")
    assert "isn't UTF-8 text" in refusal(cli(*command))
    truth(folder).to_csv(file, index=False, encoding="utf-16")
    assert records(cli(*command))[0]["accuracy"] == 1
