from functools import partial

import pytest
from easyfsl.methods import BDCSPN, PrototypicalNetworks
from easyfsl.utils import evaluate
from torch import nn

from benchmarks import outside_easyfsl
from fsl_tui import InputError
from tests.helpers import records


@pytest.mark.filterwarnings("ignore:At 2 shots")
def test_the_example_scores_easyfsls_protonet_beside_ours(stocked, inline, cli, capsys):
    outside_easyfsl.main(
        [
            "a",
            "b",
            "--way",
            "3",
            "--shot",
            "2",
            "--seeds",
            "2",
            "--pretrain-episodes",
            "3",
            "--test-episodes",
            "5",
        ]
    )
    _, *command = capsys.readouterr().out.splitlines()[-1].split()
    means = stocked.results().groupby("regime").accuracy.mean()
    assert means.outside > 1 / 3
    overall = records(cli(*command, "--format", "json"))[-1]
    assert overall["difference"] == pytest.approx(means.outside - means.ood_pt)
    assert overall["low"] < overall["difference"] < overall["high"]


def test_easyfsls_own_evaluation_takes_our_loader_and_finds_the_stored_accuracy(stocked):
    episodes, model = (
        stocked.episodes("a", 3, 2, test_episodes=12, test_queries=3),
        PrototypicalNetworks(nn.Flatten()),
    )
    found = episodes.score(partial(outside_easyfsl.predict, model), "theirs").accuracy
    assert 1 / 3 < found < 1
    assert evaluate(model, episodes.loader(), device="cpu", use_tqdm=False) == pytest.approx(found)
    with pytest.raises(InputError, match="transductive=True"):
        episodes.score(partial(outside_easyfsl.predict, BDCSPN(nn.Flatten())), "undeclared")
