"""Races (`enqueue --until`), on invented accuracies whose truth is known."""

import time
from unittest.mock import Mock

import numpy as np
import pytest

from fsl_tui import Study
from fsl_tui.core.errors import InputError
from fsl_tui.core.specs.jobs import AdaptSpec
from fsl_tui.storage.db import queue
from fsl_tui.study.jobs.kinds import parse_job
from fsl_tui.study.jobs.worker_process import Finished
from fsl_tui.study.results.follow_up import until_decided
from tests.helpers import TINY, TINY_FLAGS, drain, records, rows, write_pack
from tests.invented import invent, outcome

BUDGET = TINY | {"seeds": 3, "test_episodes": 40, "adapt_episodes": 4}


def truth(lab, seed_sd=2.0, episode_sd=1.0, **means):
    """Return accuracies for `invent`. A seed moves every run by the same 5 points or so, and each by more."""
    by_content = {lab.data.get(name).info.content: mean for name, mean in means.items()}

    def accuracies(spec):
        pretrain = getattr(spec, "pretrain", None)
        seed, mean = spec.episodes.seed, by_content[pretrain.sources[0]] if pretrain else 50
        own = np.random.default_rng([seed, round(10 * mean), isinstance(spec, AdaptSpec)])
        level = mean + np.random.default_rng(seed).normal(0, 5) + own.normal(0, seed_sd)
        return (level + own.normal(0, episode_sd, spec.episodes.count)) / 100

    return accuracies


def finish(lab, accuracies):
    drain(lab, lambda task, emit: emit(Finished(outcome=outcome(parse_job(task.spec), accuracies))))


def seeds(lab):
    sql = "SELECT coalesce(source, regime), count(*) FROM results WHERE target = 'a' GROUP BY 1"
    return dict(rows(lab, sql))


def the_race(lab):
    (job,) = (job for job in lab.status().jobs if job.kind == "race")
    return job, parse_job(job.spec)


@pytest.fixture
def lab(stocked, tmp_path):
    stocked.data.add(write_pack(tmp_path / "d.npz", seed=9), name="d")
    return stocked


def close_race(lab, **fields):
    study = Study(targets="a", until="best", **BUDGET | {"sources": ["a", "b", "c", "d"]} | fields)
    return study, truth(lab, a=80, b=70, c=68, d=45)


def test_seeds_go_only_to_the_sources_that_may_be_best(lab):
    study, accuracies = close_race(lab)
    invent(lab, study, accuracies=accuracies)
    (job, spec), counts = the_race(lab), seeds(lab)
    assert job.state == "done" and f"a: b, after {counts['b']} seeds" in spec.outcome
    assert counts.pop("b") == counts.pop("c") > 5
    assert counts == {"a": 3, "d": 3, "no_pt": 3, "untrained": 3}


def test_a_race_changes_no_mean_over_sources_and_leaves_the_heatmap_whole(lab):
    study, accuracies = close_race(lab)
    invent(lab, study.model_copy(update={"until": None}), accuracies=accuracies)
    table, before = lab.table(), lab.reader.heatmap(*lab.reader.grids())
    invent(lab, *until_decided(before), accuracies=accuracies)
    after = lab.reader.heatmap(before.grid)
    assert lab.table().equals(table)
    assert after.columns["a"].behind("c").ci95 < before.columns["a"].behind("c").ci95
    assert after.columns["a"].no_pt == before.columns["a"].no_pt
    assert not any(after.lacks_seeds(*place) for place in after.cells)
    assert until_decided(after) == until_decided(before)


@pytest.mark.parametrize("earlier", ["c", "d"])
def test_it_says_so_if_the_heatmap_has_sources_that_it_didnt_race(lab, earlier):
    study, accuracies = close_race(lab, sources=["b", "c"], margin=50)
    invent(lab, Study(targets="a", sources=earlier, **BUDGET), accuracies=accuracies)
    invent(lab, study, accuracies=accuracies)
    assert ("The heatmap has more" in the_race(lab)[1].outcome) == (earlier == "d")


def test_a_wider_margin_ends_it_sooner(lab):
    study, accuracies = close_race(lab, margin=30)
    invent(lab, study, accuracies=accuracies)
    assert set(seeds(lab).values()) == {3}


def test_one_seed_is_first_brought_to_three(lab):
    study, accuracies = close_race(lab, margin=30, seeds=None, seed=[7])
    invent(lab, study, accuracies=accuracies)
    assert rows(lab, "SELECT seed, count(*) FROM results GROUP BY 1") == [(0, 6), (1, 6), (7, 6)]


def test_a_width_is_reached_with_whole_seeds(lab):
    study = Study(targets="a", sources=["b", "c"], published="pixels", until=2.5, **BUDGET)
    invent(lab, study, accuracies=truth(lab, b=70, c=60))
    heatmap = lab.reader.heatmap(*lab.reader.grids())
    assert all(cell.value.ci95 <= 2.5 for cell in heatmap.cells.values())
    (number,) = set(seeds(lab).values())
    assert number > 5 and "published" in seeds(lab)


def test_episodes_are_added_where_they_are_the_noise(lab):
    study = Study(targets="a", sources=["b", "c"], until="best", **BUDGET | {"pretrain_episodes": 4000})
    invent(lab, study, accuracies=truth(lab, seed_sd=0, episode_sd=10, b=60.5, c=60))
    latest = lab.reader.grids()[0]
    assert latest.setting.test_episodes > 40 and lab.reader.in_every_seed(the_race(lab)[1].longer_runs)[
        1
    ] == [latest]
    assert lab.reader.heatmap(latest).columns["a"].no_pt.seeds == 3
    assert "1 of 1 target decided" in the_race(lab)[1].outcome


def test_max_time_ends_it_with_what_is_open_and_repeating_goes_on(lab):
    study, accuracies = close_race(lab, max_time="1s")
    invent(lab, study, accuracies=accuracies)
    assert set(seeds(lab).values()) == {1}
    assert "Still open:\n  a: c leads after 1 seed, but b and d may be better" in the_race(lab)[1].outcome
    assert the_race(lab)[1].outcome.endswith("enqueue it again with a larger --max-time.")
    invent(lab, study.model_copy(update={"max_time": "1h"}), accuracies=accuracies)
    assert seeds(lab)["b"] > 5


def test_a_kill_between_queueing_a_round_and_noting_it_loses_nothing(lab, monkeypatch):
    study, accuracies = close_race(lab)
    lab.enqueue(study)
    with monkeypatch.context() as patch:
        patch.setattr(queue, "update_race", Mock(side_effect=KeyboardInterrupt))
        for _ in range(2):
            with pytest.raises(KeyboardInterrupt):
                finish(lab, accuracies)
    finish(lab, accuracies)
    counts = seeds(lab)
    assert f"a: b, after {counts['b']} seeds" in the_race(lab)[1].outcome and counts["d"] == 3


def test_a_failed_job_stops_the_race_and_a_retry_resumes_it(lab):
    study, accuracies = close_race(lab)
    invent(lab, study, accuracies=accuracies, failing=lambda spec: getattr(spec, "seed", 0) == 4)
    assert the_race(lab)[0].state == "failed" and seeds(lab)["b"] == 4
    lab.retry()
    finish(lab, accuracies)
    assert the_race(lab)[0].state == "done" and seeds(lab)["b"] > 5


def test_a_race_fails_rather_than_go_on_with_other_images_under_the_same_name(lab, tmp_path):
    study, accuracies = close_race(lab, max_time="1h")
    lab.enqueue(study)
    lab.cancel([the_race(lab)[0].id])
    finish(lab, accuracies)
    lab.data.add(write_pack(tmp_path / "new.npz", seed=5), name="c", replace=True)
    lab.retry([the_race(lab)[0].id])
    finish(lab, accuracies)
    job, _ = the_race(lab)
    assert job.state == "failed" and "The race can't go on. There is no dataset named 'c@" in job.error
    assert set(seeds(lab).values()) == {1}


def test_a_cancelled_race_adds_nothing(lab):
    study, accuracies = close_race(lab)
    lab.enqueue(study)
    lab.cancel([the_race(lab)[0].id])
    finish(lab, accuracies)
    assert set(seeds(lab).values()) == {3}


def test_a_named_race_files_its_runs_and_travels_without_its_job(lab, tmp_path):
    study, accuracies = close_race(lab, name="Mine")
    invent(lab, study.model_copy(update={"name": "mine", "until": None}), accuracies=accuracies)
    invent(lab, study, accuracies=accuracies)
    assert seeds(lab)["b"] > 5
    assert len(lab.within("mine").results()) == len(lab.results()) and the_race(lab.within("mine"))
    lab.studies.export("mine", tmp_path / "mine.zip")
    with type(lab)(tmp_path / "other") as other:
        other.studies.import_bundle(tmp_path / "mine.zip")
        assert other.heatmap().equals(lab.heatmap())
        assert "race" not in {job.kind for job in other.status().jobs}


def test_the_file_that_repeats_a_raced_study_adds_no_baselines_to_its_further_seeds(lab, cli, tmp_path):
    study, accuracies = close_race(lab, name="mine")
    invent(lab, study, accuracies=accuracies)
    (path := tmp_path / "mine.toml").write_text(cli("study", "show", "mine", "--toml").stdout)
    assert "--until best" in path.read_text()
    assert {
        job["state"] for job in records(cli("enqueue", "--study", path, "--dry-run", "--format", "json"))
    } == {"cached"}


def test_the_closing_table_has_the_seeds_that_the_race_added(lab, cli, monkeypatch):
    _, accuracies = close_race(lab)
    monkeypatch.setattr(time, "sleep", lambda _: finish(lab, accuracies))
    options = "--target a --source b --source d --head own --head ridge --until best --max-time 1h --wait"
    result = cli("enqueue", *options.split(), *TINY_FLAGS)
    means = 100 * lab.results().query("head == 'ridge'").groupby("regime").accuracy.mean()
    (row,) = (line.split() for line in result.stdout.splitlines() if line.startswith("proto/ridge"))
    assert lab.results().seed.max() >= 2 and f"{means.untrained:.1f}" in row
    assert "2 of 2 heatmap columns decided" in result.stderr


def test_a_race_ends_when_its_study_is_removed(lab):
    study, accuracies = close_race(lab, name="mine")
    lab.enqueue(study)
    lab.studies.remove("mine")
    finish(lab, accuracies)
    assert the_race(lab)[0].state == "done" and lab.results().empty


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"until": "soon"}, "--until takes best"),
        ({"until": True}, "--until takes best"),
        ({"until": 0}, "--until takes best"),
        ({"until": "nan"}, "--until takes best"),
        ({"until": 2, "margin": 1}, "--margin has no effect"),
        ({"until": "best", "margin": 0}, "--margin 0 is impossible"),
        ({"max_time": "1h"}, "--max-time has no effect"),
        ({"until": "best", "max_time": "30"}, "with its unit"),
        ({"until": "best", "max_time": 30}, "with its unit"),
        ({"until": "best", "sources": (), "published": "pixels"}, "compares sources"),
    ],
)
def test_a_goal_that_makes_no_sense_is_refused(fields, words):
    with pytest.raises(InputError, match=words):
        Study(**{"targets": "a", "sources": "b"} | fields)


@pytest.mark.parametrize(
    ("typed", "seconds"), [("90s", 90), ("30 MIN", 1800), ("1h30m", 5400), ("1.5h", 5400)]
)
def test_a_time_is_read_as_people_type_it(typed, seconds):
    assert Study(targets="a", sources="b", until=" Best", max_time=typed).goal.max_seconds == seconds
