"""Which datasets `recommend` ranks."""

import numpy as np
import pytest

from fsl_tui import Wishes, recommend
from fsl_tui.core.datasets.builtin import BUILTINS
from tests.helpers import arrays, records, write_folders, write_pack

BRIEFLY = {"way": 3, "shot": 2, "pretrain_episodes": 1}


@pytest.fixture(autouse=True)
def one_built_in(monkeypatch):
    """Each takes seconds to make."""
    monkeypatch.setattr("fsl_tui.storage.db.dataset_store.BUILTINS", {"digits": BUILTINS["digits"]})


def ranked(lab, target, **wishes):
    advice = recommend(lab, target, "probe", Wishes(**BRIEFLY, **wishes), all_published=False)
    return sorted(own.source.name for own in advice.ranking)


@pytest.mark.slow
def test_source_names_the_candidates_built_in_or_not(stocked, cli):
    options = ["--source", "C", "--source", "digits", "--source", "c", "--source", "a"]
    result = cli("recommend", "--target", "a", "--method", "brightness", *options, "--format", "json")
    assert sorted(row["source"] for row in records(result)) == ["c", "digits"]
    assert "a isn't a candidate: it is the target" in result.stderr


def test_wishes_take_one_source_or_several(stocked):
    assert ranked(stocked, "a", sources="digits") == ["digits"]
    assert ranked(stocked, "a", sources=["b", "digits"]) == ["b", "digits"]
    assert ranked(stocked, "a") == ["b", "c"]


@pytest.mark.slow
@pytest.mark.parametrize(("seeds", "expected"), [((0, 0), ["digits"]), ((0, 1), ["digits", "own1"])])
def test_a_dataset_that_overlaps_the_target_doesnt_displace_the_built_in_ones(lab, tmp_path, seeds, expected):
    for number, seed in enumerate(seeds):
        pack = arrays(seed=seed)
        np.savez(tmp_path / "pack.npz", **{name: values[number:] for name, values in pack.items()})
        lab.data.add(tmp_path / "pack.npz", f"own{number}")
    assert ranked(lab, write_folders(tmp_path / "mine", arrays(seed=0), 2)) == expected


def test_the_built_in_datasets_stand_in_where_no_other_can_be_trained_on(lab, tmp_path):
    for seed in (1, 2):
        lab.data.add(write_pack(tmp_path / f"{seed}.npz", seed=seed, classes=2), f"own{seed}")
    assert ranked(lab, write_folders(tmp_path / "mine", arrays(seed=0), 2)) == ["digits"]
