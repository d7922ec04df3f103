"""No-PT's refined accuracy: the further queries, the control, and what the store makes of them."""

import numpy as np
import pytest
from pytest import approx

from fsl_tui import Study
from fsl_tui.core.engine.control import Control
from fsl_tui.core.episodes import FURTHER_SETS, further_queries, target_episodes
from fsl_tui.core.specs.jobs import TargetEpisodes
from tests.helpers import TINY, arrays, drain, image_set


@pytest.mark.parametrize("imbalance", [None, 2.0])
def test_further_queries_are_drawn_evenly_from_the_images_beside_the_support(tmp_path, imbalance):
    data = image_set(tmp_path, **arrays(classes=3, per_class=9))
    spec = TargetEpisodes(target="t", seed=0, way=3, shot=3, queries=2, count=500, imbalance=imbalance)
    own, more = target_episodes(data, spec), further_queries(data, spec)
    assert np.array_equal(more.support, own.support.repeat(FURTHER_SETS, 0))
    assert np.array_equal(more.counts, own.counts.repeat(FURTHER_SETS, 0))
    assert (data.labels[more.query] == more.classes[..., None]).all()
    for support, query, real in zip(more.support, more.query, more.real, strict=True):
        assert len({*support.ravel(), *query[real]}) == support.size + real.sum()
    assert np.bincount(more.query[more.real]) == approx([more.real.sum() / 27] * 27, rel=0.25)
    assert (more.query[::FURTHER_SETS] != more.query[1::FURTHER_SETS]).mean() > 0.5


def test_the_control_takes_the_luck_of_the_episodes_out():
    random, estimates, plain = np.random.default_rng(0), [], []
    for _ in range(400):
        ease = random.normal(0, 0.06, 600)
        control, no_pt = 0.5 + ease, 0.7 + ease[:10] + random.normal(0, 0.02, 10)
        estimates.append(Control(control[:10], control[:10], control).refine(no_pt))
        plain.append(no_pt.mean())
    assert 0.93 <= np.mean([abs(e.accuracy - 0.7) <= e.ci95 for e in estimates]) <= 0.97
    assert np.std([e.accuracy for e in estimates]) < np.std(plain) / 2


@pytest.mark.slow
def test_the_refined_accuracy_estimates_no_pt_on_all_episodes_for_every_head(stocked):
    for adapted in (20, 201):
        budget = TINY | {"test_episodes": 201, "adapt_episodes": adapted}
        stocked.enqueue(Study(targets="a", sources="b", heads=["own", "ridge"], **budget))
    drain(stocked)
    results, gains = stocked.results(), stocked.gains()
    few, whole = (results.query(f"regime == 'no_pt' and n_episodes == {n}") for n in (20, 201))
    assert list(few["head"]) == list(whole["head"]) == ["own", "ridge"]
    assert (abs(few.refined_accuracy.values - whole.accuracy.values) < few.refined_ci95.values).all()
    assert few.refined_ci95.iloc[0] < few.ci95.iloc[0] and results.refined_accuracy.count() == 2

    estimated, paired = gains.query("adapt_episodes == 20"), gains.query("adapt_episodes == 201")
    expected = 100 * (estimated.accuracy.values - few.refined_accuracy.values)
    assert list(estimated.refined_delta_acc) == approx(list(expected))
    assert list(paired.refined_delta_acc) == list(paired.delta_acc)
    cell = stocked.heatmap(setting=int(few.setting_id.iloc[0]), head="own").loc["b", "a"]
    assert cell == approx(expected[0])
