import itertools
from dataclasses import replace

import numpy as np
import pytest

from fsl_tui.core.errors import InputError
from fsl_tui.core.selection import factors
from fsl_tui.core.selection.calibration import FACTOR, RANDOM, USUAL
from fsl_tui.core.selection.factors import Observation, correlations, fit_factor, validate

NAMES = [f"d{number}" for number in range(10)]


def planted(rows, seed=0):
    """d0 to d3 follow the factor behind the gain, two of them downwards. d4 to d9 follow a stronger one."""
    random = np.random.RandomState(seed)
    useful, idle = random.normal(size=(2, rows, 1))
    values = np.hstack([useful * [1, -1, 1, -1], idle * np.ones(6)]) + random.normal(0, 0.6, (rows, 10))
    return values * np.arange(1, 11) + 50, useful[:, 0], 3 * useful[:, 0] + random.normal(0, 0.5, rows)


def observations():
    pairs = list(itertools.product(itertools.permutations("abcdef", 2), range(2)))
    values, _, gains = planted(len(pairs))
    return [
        Observation(target, source, draw, gain, dict(zip(NAMES, row, strict=True)))
        for ((target, source), draw), row, gain in zip(pairs, values, gains, strict=True)
    ]


def test_equation_9_is_pearsons_r_and_zero_for_a_constant():
    values, gains = np.array([[1.0, 5], [2, 5], [3, 5]]), np.array([1.0, 3, 2])
    assert correlations(values, gains).tolist() == pytest.approx([0.5, 0])


@pytest.mark.parametrize("sign", [1, -1])
def test_a_planted_factor_is_recovered_with_the_sign_of_the_gain(sign):
    values, truth, gains = planted(200)
    factor = fit_factor(NAMES, values, sign * gains)
    scores = [sum(factor.contributions(dict(zip(NAMES, row, strict=True))).values()) for row in values]
    assert len(factor.correlations) == 2
    assert sign * np.corrcoef(scores, truth)[0, 1] > 0.93
    assert factor.correlations[0] > np.abs(correlations(values, gains)).max()
    loadings = np.array([factor.terms[name].loading for name in NAMES])
    assert loadings * sign == pytest.approx([0.86, -0.86, 0.86, -0.86] + [0] * 6, abs=0.15)


def test_constant_and_repeated_descriptors_are_dropped_by_name():
    values, _, gains = planted(60)
    factor = fit_factor(
        [*NAMES, "flat", "twin"], np.column_stack([values, [7] * 60, -2 * values[:, 0]]), gains
    )
    assert factor.dropped == {"flat": "constant", "twin": "determined by the others"}
    assert "null" not in factor.model_dump_json()


def test_a_descriptor_that_shares_little_fails_the_kmo_test():
    values, _, gains = planted(200)
    a, b, noise = np.random.RandomState(1).normal(size=(3, 200))
    factor = fit_factor(
        [*NAMES, "a", "b", "sum"], np.column_stack([values, a, b, a + b + 0.3 * noise]), gains
    )
    assert set(factor.dropped) == {"a", "b", "sum"} and factor.dropped["a"].startswith("KMO 0.")


def test_nothing_to_analyse_is_a_message():
    with pytest.raises(InputError, match="no factor to extract"):
        fit_factor(["x", "y"], np.ones((20, 2)), np.arange(20.0))


def test_gaps_by_hand():
    candidates = [Observation("t", name, 0, gain, {}) for name, gain in (("a", 1), ("b", 4), ("c", 10))]
    assert factors.gap(lambda seen: seen.source == "b", candidates) == 6
    assert factors.gap(lambda seen: 0, candidates) == 5  # a random choice


def test_the_factor_beats_both_baselines_on_held_out_targets():
    gaps = validate(observations(), NAMES).gaps
    mean = {method: np.mean(found.held_out) for method, found in gaps.items()}
    assert len(gaps[FACTOR].held_out) == 12
    assert mean[FACTOR] < 0.3 * min(mean[RANDOM], mean[USUAL], mean["factor 2"])


def test_a_held_out_datasets_gains_change_no_held_out_pick_for_it(monkeypatch):
    def picks_for_a(seen):
        made, picks = [], factors.picks

        def recording(scorer, candidates):
            found = picks(scorer, candidates)
            made.extend([[pick.source for pick in found]] * (candidates[0].target == "a"))
            return found

        with monkeypatch.context() as patch:
            patch.setattr(factors, "picks", recording)
            validate(seen, NAMES)
        return made[0::2], made[1::2]  # in-sample, held out

    changed = [replace(s, gain=-50 * s.gain) if "a" in (s.target, s.source) else s for s in observations()]
    (in_sample, held_out), (in_sample_after, held_out_after) = (
        picks_for_a(observations()),
        picks_for_a(changed),
    )
    assert held_out == held_out_after and in_sample != in_sample_after
