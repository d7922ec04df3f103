"""The gaps of `recommend --backbone` and its baselines, from a workspace's runs."""

import pytest

from fsl_tui import Study
from fsl_tui.core.selection.factors import Observation
from fsl_tui.study.advice.held_out import METHODS, SAME_SOURCE, gaps_of, selection_gaps
from tests.helpers import TINY, drain
from tests.networks import save_dinov2


def test_the_same_source_is_chosen_without_the_target():
    gains = {"x": {"a": 50, "b": 0}, "y": {"a": 0, "b": 1}, "z": {"a": 0, "b": 2}}
    observations = [
        Observation(target, source, 0, gain, {"probe": gain, "similarity": -gain, "brightness": 0})
        for target, by_source in gains.items()
        for source, gain in by_source.items()
    ]
    gaps = gaps_of(observations)
    assert gaps[SAME_SOURCE] == {"x": [50], "y": [1], "z": [2]}
    assert (gaps["probe"]["x"], gaps["similarity"]["x"], gaps["brightness"]["x"]) == ([0], [50], [25])


@pytest.mark.slow
def test_a_finished_grid_has_gaps_until_its_checkpoints_are_gone(stocked, tmp_path, inline_trials):
    folder = save_dinov2(tmp_path / "tiny", num_hidden_layers=2)
    study = Study(all_targets=True, all_sources=True, backbones=folder, **TINY | {"seeds": 2})
    (grid,), notes = stocked.enqueue(study).grids, []
    assert selection_gaps(stocked, grid.learner, grid.setting, notes.append) == {}
    assert "takes 3 targets" in notes.pop()

    drain(stocked)
    gaps = selection_gaps(stocked, grid.learner, grid.setting, notes.append)
    assert tuple(gaps) == METHODS and not notes
    measured = stocked.gains().query("source != target").groupby(["target", "seed"]).delta_acc_untrained
    spread = measured.max() - measured.min()
    for by_target in gaps.values():
        assert list(by_target) == ["a", "b", "c"]
    for target, lost in gaps["probe"].items():
        assert all(gap in (0, pytest.approx(spread[target, n % 2])) for n, gap in enumerate(lost))

    for checkpoint in (stocked.files.root / "checkpoints").iterdir():
        checkpoint.unlink()
    assert selection_gaps(stocked, grid.learner, grid.setting, notes.append) == {}
    assert "lacks checkpoints" in notes.pop()
