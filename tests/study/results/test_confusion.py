"""The answers of queries: as they are stored, in the views, and in `fsl-tui confusion`."""

import csv
import io
import json
import shutil
import sqlite3
import subprocess
from collections import Counter
from contextlib import closing

import numpy as np
import pytest
from pytest import approx

from fsl_tui import Study
from fsl_tui.core.answers import Answers
from fsl_tui.core.datasets import splits
from fsl_tui.core.episodes import target_episodes
from fsl_tui.core.specs.outcomes import Scores
from fsl_tui.storage.db import outcomes
from fsl_tui.storage.db.views import ANSWER_VIEWS
from fsl_tui.study.jobs.kinds import parse_job
from tests.helpers import TINY, arrays, drain, dump, records, refusal, rows, write_pack
from tests.invented import invent

PIXELS = {"published": "pixels", "heads": "nearest-mean"}
ODD_NAMES = ["=1+1", "[red]x[/]", 'say "a"', "it's", "ü 猫"]


def change(lab, sql, *parameters):
    with closing(sqlite3.connect(lab.files.database)) as connection, connection:
        connection.execute(sql, parameters)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("way", "episodes", "least", "spread", "classes"),
    [(2, 300, 15, 0, 2), (5, 70, 0, 30, 11), (9, 40, 1, 0, 300), (20, 9, 4, 1, 70_000), (130, 1, 9, 3, 200)],
)
def test_python_and_sql_read_back_any_answers(stocked, way, episodes, least, spread, classes):
    invent(stocked, Study(targets="a", **PIXELS, **TINY))
    info = stocked.data.get("a").info.model_copy(update={"class_names": tuple(map(str, range(classes)))})
    change(stocked, "UPDATE datasets SET info = ? WHERE name = 'a'", info.model_dump_json())
    random = np.random.default_rng(way)
    met = np.array([random.choice(classes, way, replace=False) for _ in range(episodes)])
    counts = least + random.integers(0, spread + 1, met.shape) + (np.arange(way) == 0) * (least == 0)
    stored = Answers(met, counts, random.integers(0, way, counts.sum()))
    sent = Scores.model_validate_json(Scores(stages=[], worst={}, answers=stored.blocks()).model_dump_json())
    with stocked.database.write() as session:
        outcomes.store_answers(session, 1, sent.answers)

    remaining, each, offered = iter(stored.given), [], Counter()
    for (episode, place), n in np.ndenumerate(counts):
        own = str(met[episode, place])
        each += [(episode, own, query, str(met[episode, next(remaining)])) for query in range(n)]
        offered.update({(own, str(other)): int(n) for other in met[episode] if n})
    taken = Counter((own, predicted) for _, own, _, predicted in each)
    pairs = sorted((*pair, taken[pair], n) for pair, n in offered.items())
    assert rows(stocked, "SELECT episode, class, query, predicted FROM query_results") == each
    assert sorted(rows(stocked, "SELECT class, predicted, queries, offered FROM confusion")) == pairs
    found = stocked.reader.confusion(1)
    assert sorted((p.true, p.predicted, p.queries, p.offered) for p in found.pairs) == pairs
    assert sorted(rows(stocked, "SELECT class, episodes, queries, correct, accuracy FROM class_results")) == (
        sorted((c.name, c.episodes, c.queries, c.correct, c.accuracy) for c in found.classes)
    )


@pytest.mark.slow
def test_the_answers_of_every_kind_of_run_add_up_to_its_accuracies(finished):
    finished.enqueue(Study(targets="a", sources="b", ida=True, sets="imbalance=1", **PIXELS, **TINY))
    drain(finished)
    kinds = {kind for (kind,) in rows(finished, "SELECT kind FROM results JOIN job_status USING (job_id)")}
    assert kinds == {"evaluate", "adapt", "evaluate_published"}
    assert rows(finished, "SELECT run_id, episode, avg(correct) FROM query_results GROUP BY 1, 2") == rows(
        finished, "SELECT * FROM episode_results ORDER BY 1, 2"
    )


def test_each_answer_is_that_of_its_own_image(stocked):
    stocked.enqueue(Study(targets="a", **PIXELS, **TINY))
    drain(stocked)
    data = stocked.data.images(stocked.data.get("a"))
    episodes, names = (
        target_episodes(data, parse_job(stocked.queue.job(1).spec).episodes),
        data.info.class_names,
    )
    points, expected = data.images.reshape(len(data.images), -1).astype(float), []
    for support, query in zip(episodes.support, episodes.query, strict=True):
        for image in query.ravel():
            nearest = np.square(points[support].mean(1) - points[image]).sum(1).argmin()
            expected.append((names[data.labels[image]], names[data.labels[support[nearest, 0]]]))
    assert len({true == predicted for true, predicted in expected}) == 2
    assert rows(stocked, "SELECT class, predicted FROM query_results") == expected


@pytest.mark.slow
def test_the_command_and_the_views_agree(finished, cli):
    def both(by, view):
        printed = records(cli("confusion", 3, "--by", by, "--format", "json"))
        return printed, records(cli("sql", f"SELECT * FROM {view} WHERE run_id = 3", "--format", "json"))

    for printed, viewed in (both("class", "class_results"), both("pair", "confusion")):
        assert len(printed) >= 5 and sorted(printed, key=str) == sorted(viewed, key=str)
    printed, viewed = both("episode", "hardest_episodes")
    assert [own["accuracy"] for own in printed] == sorted(finished.reader.record(3).accuracies)
    assert viewed == [
        {name: own[name] for name in ("run_id", "rank", "episode", "accuracy")} | {"class": own[f"class_{n}"]}
        for own in printed
        for n in (1, 2, 3)
    ]


def test_five_classes_get_a_matrix_and_their_names_stay_text(lab, cli, tmp_path):
    np.savez(tmp_path / "odd.npz", **arrays(classes=5), class_names=ODD_NAMES)
    lab.data.add(tmp_path / "odd.npz", "odd")
    lab.enqueue(Study(targets="odd", **PIXELS, **TINY | {"ways": 5}))
    drain(lab)
    table = cli("confusion", 1).stdout
    assert "Every episode has all 5 classes" in table
    for number, name in enumerate(sorted(ODD_NAMES), 1):
        (line,) = (line for line in table.splitlines() if line.startswith(f"{number} {name}"))
        rates = rows(lab, "SELECT 100 * rate FROM confusion WHERE class = ? ORDER BY predicted", name)
        assert list(map(float, line.split()[-5:])) == approx(np.ravel(rates), abs=0.5)
    cells = {
        row["class"] for row in csv.DictReader(io.StringIO(cli("confusion", 1, "--format", "csv").stdout))
    }
    assert cells == {"'=1+1", *ODD_NAMES[1:]}


def test_hundreds_of_classes_get_short_lists_of_the_worst(lab, cli, tmp_path):
    lab.data.add(write_pack(tmp_path / "many.npz", classes=1000, per_class=3, noise=140), "many")
    lab.enqueue(Study(targets="many", **PIXELS, **TINY | {"test_episodes": 500}))
    drain(lab)
    table = cli("confusion", 1).stdout
    assert "(10 of 200)" in table and "confused only with the others in its episode" in table
    assert len(table.splitlines()) < 45
    (worst,) = records(cli("confusion", 1, "--top", 1, "--format", "json"))
    assert [(worst["queries"],)] == rows(lab, "SELECT max(queries) FROM confusion WHERE class <> predicted")


def test_the_views_outlive_a_dataset_that_is_removed_or_replaced(finished, cli, tmp_path):
    def everything():
        found = {view: rows(finished, f"SELECT * FROM {view}") for view in ANSWER_VIEWS}
        found["class_splits"] = sorted(row[1:] for row in found["class_splits"])  # b is renamed
        return found, cli("confusion", 3).stdout

    before = everything()
    assert all(before[0].values()) and not rows(finished, "SELECT * FROM absent_datasets")
    finished.data.remove("a")
    finished.data.add(write_pack(tmp_path / "other.npz", seed=7, classes=11), "b", replace=True)
    assert everything() == before
    finished.data.add(write_pack(tmp_path / "a.npz", seed=0), "a")
    assert everything() == before and len(rows(finished, "SELECT * FROM absent_datasets")) == 1


def test_a_plain_shell_reads_the_views(finished):
    if not shutil.which("sqlite3"):
        pytest.skip("the sqlite3 program isn't installed")
    for query in (f"SELECT * FROM {view}" for view in ANSWER_VIEWS):
        shell = subprocess.run(["sqlite3", "-json", finished.files.database, query], capture_output=True)
        read = [tuple(row.values()) for row in json.loads(shell.stdout)]
        assert sorted(read) == sorted(rows(finished, query)) != []


@pytest.mark.parametrize("strategy", ["supervised", "uiaug"])
def test_the_splits_are_those_that_runs_used(lab, tmp_path, strategy):
    for name, classes in (("a", 30), ('b"', 25), ("c", 26), ("few", 4)):
        lab.data.add(write_pack(tmp_path / "p.npz", seed=classes, classes=classes), name)
    grid = {"targets": ["a", "few"], "sources": 'b"+c', "strategies": strategy} | TINY | {"seeds": 2}
    lab.enqueue(Study(**grid), Study(**grid, protocol="standard"))
    expected = set()
    for dataset, seed in ((lab.data.get(name), seed) for name in ("a", 'b"', "c") for seed in (0, 1)):
        test, held = splits.class_split(dataset.info, seed).test, splits.validation_classes(dataset, seed)
        for number, name in enumerate(dataset.info.class_names):
            side = "test" if number in test else "train"
            expected.add((dataset.name, seed, "paper", name, side))
            expected.add((dataset.name, seed, "standard", name, "validation" if number in held else side))
    query = "SELECT dataset, seed, protocol, class, side FROM class_splits WHERE dataset <> 'few'"
    assert sorted(rows(lab, query)) == sorted(expected)
    if strategy == "uiaug":  # the supervised runs are infeasible, so no job of theirs holds classes out
        change(lab, "UPDATE splits SET sides = replace(sides, '3', '0')")  # as after an import
        assert sorted(rows(lab, query)) == sorted(expected)
    assert rows(lab, "SELECT side, count(*) FROM class_splits WHERE dataset = 'few' GROUP BY 1") == [
        ("both", 16)
    ]


@pytest.mark.slow
def test_an_older_run_says_how_to_get_its_answers_and_keeps_its_result(stocked, cli):
    stocked.enqueue(Study(targets="a", all_sources=True, ida=True, **TINY))
    drain(stocked)
    before = dump(stocked)
    runs = rows(stocked, "SELECT min(run_id) FROM results GROUP BY ida, regime = 'no_pt'")
    change(
        stocked,
        "DELETE FROM answers WHERE job_id IN (SELECT job_id FROM runs WHERE id IN (?, ?, ?))",
        *np.ravel(runs).tolist(),
    )
    for (run,) in runs:
        assert f"`fsl-tui confusion {run} --rescore`" in refusal(cli("confusion", run))
        assert "Accuracy by class" in cli("confusion", run, "--rescore").stdout
    assert {name: sorted(own, key=repr) for name, own in dump(stocked).items()} == {
        name: sorted(own, key=repr) for name, own in before.items()
    }


def test_answers_that_dont_give_the_stored_result_arent_kept(stocked, cli):
    invent(stocked, Study(targets="a", **PIXELS, **TINY))
    change(stocked, "DELETE FROM answers")
    before, result = dump(stocked), cli("confusion", 1, "--rescore")
    assert result.exit_code == 1 and "gave other answers" in result.stderr and dump(stocked) == before


def test_a_run_that_is_missing_or_unfinished_is_named(stocked, cli):
    stocked.enqueue(Study(targets="a", **PIXELS, **TINY))
    assert "is queued" in refusal(cli("confusion", 1))
    for run in (0, 2, 10**30):
        assert f"There is no run {run}" in refusal(cli("confusion", run, "--rescore"))
