import numpy as np
import pytest

from fsl_tui import Study
from fsl_tui.storage.db.migrations import rename_runs
from tests.helpers import TINY, drain, dump, refusal, rows
from tests.study.exchange.episodes.folders import FLAGS, pixels, table

HEAD = "def farthest(support, labels, queries):\n    return (queries[:, None] - support[::2]).norm(dim=-1)\n"


@pytest.fixture
def embedded(stocked, cli, project):
    """The paths of an exported folder's images, and their pixels."""
    cli("episodes", "export", "--target", "a", "--out", "out", *FLAGS)
    paths = list(table(project / "out").image.unique())
    return paths, pixels(project / "out", paths) / 255


@pytest.fixture
def score(cli):
    def run(arrays, *options):
        np.savez("mine.npz", **arrays)
        return cli("episodes", "score", "out", "--embeddings", "mine.npz", "--as", "mine", *options)

    return run


def test_our_heads_answer_as_they_do_in_a_job(stocked, embedded, score):
    paths, values = embedded
    heads = ["--head", "nearest-mean", "--head", "ridge", "--head", "bd-cspn", "--set", "ridge.penalty=3"]
    assert score({"images": paths, "embeddings": values}, *heads).exit_code == 0
    stocked.enqueue(Study(targets="a", published="pixels", heads=heads[1:6:2], sets=heads[-1], **TINY))
    drain(stocked)
    found = rows(stocked, "SELECT head, accuracy, ci95, transductive, arch FROM results ORDER BY run_id")
    assert [row[:4] for row in found[:3]] == [row[:4] for row in found[3:]]
    assert [row[3:] for row in found[:3]] == [
        (0, "mine/nearest-mean"),
        (0, "mine/ridge[ridge.penalty=3]"),
        (1, "mine/bd-cspn"),
    ]


def test_other_forms_of_the_file_give_the_same_answers(embedded, score):
    paths, values = embedded
    score({"images": paths, "embeddings": values})
    for arrays in (
        dict(zip(paths, values, strict=True)),
        {"paths": np.array(paths[::-1], dtype="S"), "features": values[::-1].reshape(-1, 4, 20, 20)},
    ):
        assert "unchanged" in score(arrays).stderr


def test_a_users_head_runs_on_them(stocked, embedded, score, project):
    (project / "heads.py").write_text(HEAD)
    score({"images": embedded[0], "embeddings": embedded[1]}, "--head", "heads.py:farthest")
    ((arch, accuracy),) = rows(stocked, "SELECT arch, accuracy FROM results")
    assert arch.startswith("mine/farthest-") and accuracy < 1 / 3


FAULTS = {
    "Missing rows (1): images/": lambda paths, values: (paths[1:], values[1:]),
    "Repeated rows (1): row 1 repeats row 0": lambda paths, values: (paths[:1] + paths, [values[0], *values]),
    "Unexpected rows (1): row 0, 'cat.png'": lambda paths, values: (
        ["cat.png", *paths],
        [values[0], *values],
    ),
    "NaN or infinity for 30 of": lambda paths, values: (paths, values + 1e300),
    "30 paths and 29 embeddings": lambda paths, values: (paths, values[1:]),
    "pickled Python objects": lambda paths, values: (np.array(paths, dtype=object), values),
    "of the shape (30, 0)": lambda paths, values: (paths, values[:, :0]),
    "It needs `images`": lambda paths, values: (range(len(paths)), values),
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_fault_is_named_and_nothing_is_stored(stocked, embedded, score, words):
    before, (paths, values) = dump(stocked), FAULTS[words](*embedded)
    assert words in refusal(score({"images": paths, "embeddings": values}))
    assert dump(stocked) == before


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--head", "own"], "no head of their own"),
        (["--set", "learning_rate=1"], "isn't a setting of a head"),
        (["--predictions", "mine.csv"], "either --predictions"),
        (["--embeddings", "out/episodes.csv"], "can't be read as an .npz"),
        (["--embeddings", "absent.npz"], "No such file"),
    ],
)
def test_bad_options_are_refused(embedded, score, options, words):
    assert words in refusal(score({"images": embedded[0], "embeddings": embedded[1]}, *options))


def test_scores_under_an_old_default_stay_beside_new_ones(stocked, embedded, score):
    arrays, head = dict(zip(*embedded, strict=True)), ["--head", "laplacianshot"]
    score(arrays, *head)
    score(arrays, *head, "--set", "laplacianshot.steps=1")
    with stocked.database.write() as session:
        rename_runs(session.connection())  # as if an older release had stored them
    assert "Stored 1 run" in score(arrays, *head).stderr
    assert rows(stocked, "SELECT arch FROM results ORDER BY run_id") == [
        ("mine/laplacianshot[laplacianshot.neighbours=3]",),
        ("mine/laplacianshot[laplacianshot.neighbours=3,laplacianshot.steps=1]",),
        ("mine/laplacianshot",),
    ]
    score(arrays, *head, "--set", "laplacianshot.neighbours=3", "--replace")
    assert len(stocked.reader.runs()) == 3
