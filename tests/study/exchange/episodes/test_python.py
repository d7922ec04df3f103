import asyncio
import pickle
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

from fsl_tui import InputError, Study
from tests.helpers import TINY, arrays, drain, dump
from tests.study.exchange.episodes.folders import pixels, table

SMALL = {"way": 3, "shot": 2, "test_episodes": 12, "test_queries": 3}
NOTEBOOK = """
import torch
from fsl_tui import Lab

def predict(support, labels, queries):
    return -torch.cdist(queries.flatten(1), support.flatten(1)[::2])

episodes = Lab().episodes("a", way=3, shot=2, test_queries=3, test_episodes=4)
found = episodes.score(predict, "cell", name="ideas")
"""


@pytest.fixture
def episodes(stocked):
    return stocked.episodes("a", **SMALL)


def nearest_mean(support, labels, queries):
    means = torch.stack([support[labels == label].mean(0) for label in labels.unique()])
    return -(queries[:, None] - means).flatten(2).square().sum(2)


@pytest.mark.parametrize("imbalance", [None, 0.5])
def test_a_function_meets_the_episodes_of_our_own_runs(stocked, imbalance):
    episodes = stocked.episodes("c", seed=3, imbalance=imbalance, **SMALL)
    dataset = episodes.dataset()
    stored = [
        episodes.score(nearest_mean, "scores"),
        episodes.score(lambda *task: nearest_mean(*task).argmax(1).tolist(), "labels"),
        *episodes.score_embeddings(torch.stack([image for image, _ in dataset]), "maps"),
    ]
    sets = {"imbalance": imbalance} if imbalance else ()
    stocked.enqueue(Study(targets="c", seed=3, published="pixels", sets=sets, **TINY | {"seeds": None}))
    drain(stocked)
    ours = stocked.reader.record(stocked.reader.runs()[-1].run.id).accuracies
    assert len(set(ours)) > 1
    for own in stored:
        assert stocked.reader.record(own.run_id).accuracies.tolist() == ours.tolist()
        assert own.accuracy == pytest.approx(ours.mean())


def test_a_plain_data_loader_gives_the_exported_episodes_in_their_order(episodes, tmp_path):
    episodes.export(tmp_path / "out")
    dataset, sampler = pickle.loads(pickle.dumps((episodes.dataset(), episodes.sampler())))
    exported = table(tmp_path / "out").groupby("episode")
    for (images, labels), (_, own) in zip(DataLoader(dataset, batch_sampler=sampler), exported, strict=True):
        assert [int(dataset.class_names[label]) for label in labels] == own.label.tolist()
        assert np.allclose(255 * images[:, 0].flatten(1), pixels(tmp_path / "out", own.image))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_workers_read_the_larger_view(lab, tmp_path):
    pack = arrays(colour=True)
    np.savez(tmp_path / "big.npz", images=pack["images"].repeat(3, 1).repeat(4, 2), labels=pack["labels"])
    lab.data.add(tmp_path / "big.npz", "big")
    episodes = lab.episodes("big", larger=True, **SMALL)
    with pytest.raises(InputError, match="transform"):
        episodes.dataset()
    here = list(episodes.loader(np.array))
    assert here[0].queries.shape == (9, 60, 80, 3)
    for ours, theirs in zip(here, episodes.loader(np.array, num_workers=2), strict=True):
        assert torch.equal(ours.queries, theirs.queries)


def test_the_training_side_has_none_of_the_test_classes(stocked, episodes):
    training, tested = episodes.training(), episodes.dataset()
    assert sorted(training.class_names + tested.class_names) == sorted(stocked.data.get("a").info.class_names)
    assert np.bincount(training.get_labels()).tolist() == [6] * 7
    with pytest.raises(InputError, match="standard"):
        episodes.validation()
    with pytest.warns(UserWarning, match="each seed draws some"):
        standard = stocked.episodes("a", protocol="standard", **SMALL)
    sides = standard.training("b").class_names, standard.validation("b").class_names
    assert sorted(sides[0] + sides[1]) == sorted(episodes.training("b").class_names) != sides[0]


def test_it_works_in_a_notebook(stocked):
    """A cell runs as __main__, with no file behind it, inside the kernel's event loop."""
    cell = {"__name__": "__main__"}

    async def kernel():
        exec(compile(NOTEBOOK, "<cell>", "exec"), cell)

    asyncio.run(kernel())
    assert stocked.within("ideas").results().accuracy.tolist() == [cell["found"].accuracy]


def test_a_function_that_uses_the_other_queries_must_say_so(stocked, episodes):
    normalise = nn.BatchNorm2d(3)

    def predict(support, labels, queries):
        return nearest_mean(normalise(support), labels, normalise(queries))

    with pytest.raises(InputError, match=r"transductive=True.*model\.eval"):
        episodes.score(predict, "mine")
    episodes.score(predict, "mine", transductive=True)
    normalise.eval()
    episodes.score(predict, "frozen")
    assert stocked.results().transductive.tolist() == [1, 0]


def test_other_answers_under_a_stored_name_are_refused_at_once(stocked, episodes):
    calls = []

    def farthest(*task):
        calls.append(1)
        return -nearest_mean(*task)

    first = episodes.score(nearest_mean, "mine")
    with pytest.raises(InputError, match="replace=True"):
        episodes.score(farthest, "mine")
    assert len(calls) < len(episodes) / 2
    again = episodes.score(farthest, "mine", replace=True)
    assert (again.run_id, again.change) == (first.run_id, "replaced")
    assert stocked.results().accuracy.tolist() == [again.accuracy] != [first.accuracy]


def test_a_random_function_is_seeded_and_leaves_the_users_generators_alone(episodes):
    def guess(support, labels, queries):
        return torch.rand(len(queries), 3) + torch.tensor([random.random(), np.random.rand(), 0.5])

    before = torch.get_rng_state().tolist(), random.getstate()
    assert episodes.score(guess, "guess").change == "new"
    assert (torch.get_rng_state().tolist(), random.getstate()) == before
    torch.rand(1)
    assert episodes.score(guess, "guess").change == "unchanged"
    own = np.random.default_rng(0)
    with pytest.warns(UserWarning, match="can't be checked"):
        episodes.score(lambda *_: own.random((9, 3)), "unseeded")


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (None, "returned None"),
        (torch.zeros(3, 9), r"the shape \(3, 9\)"),
        (torch.full((9, 3), torch.nan), "NaN"),
        ([3] * 9, "0 to 2"),
        ([0.5] * 9, "0 to 2"),
        (["cat"] * 9, "of the type list"),
    ],
)
def test_an_unusable_answer_is_named_and_nothing_is_stored(stocked, episodes, answer, words):
    before = dump(stocked)
    with pytest.raises(InputError, match=f"In episode 0.*{words}"):
        episodes.score(lambda *_: answer, "mine")
    assert dump(stocked) == before


@pytest.mark.parametrize("given", [torch.nn.Linear(2, 2), lambda support, queries: 0])
def test_what_cant_take_an_episode_is_told_what_is_needed(episodes, given):
    with pytest.raises(InputError, match="function of three arguments"):
        episodes.score(given, "mine")


@pytest.mark.parametrize("names", [{"arch": "proto"}, {"arch": "mine", "name": ""}])
def test_a_bad_name_is_refused_before_the_function_runs(episodes, names):
    with pytest.raises(InputError):
        episodes.score(lambda *_: pytest.fail("it ran"), **names)
