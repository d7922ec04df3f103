"""How far each way of choosing falls short of the best source, in-sample and on a held-out target.

The paper chooses and scores on the same pairs, which is in-sample. Held out, the whole fit is repeated
without any pair in which the target takes part. The baselines are a random source, and the source that is
best on average. The probe fits nothing, so its two figures agree.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from fsl_tui.core.selection.calibration import FACTOR, FAMILY, PROBE, RANDOM, USUAL, Factor, Gaps
from fsl_tui.core.selection.descriptors import DESCRIPTORS
from fsl_tui.core.selection.factors import correlations, fit_factor


@dataclass(frozen=True)
class Observation:
    """One source for one target, described from one draw of the target's support set."""

    target: str
    source: str
    draw: int
    gain: float
    descriptors: Mapping[str, float]
    probe: float | None = None


Scorer = Callable[[Observation], float]


@dataclass(frozen=True)
class SelectionFit:
    """Every way of scoring a source, fitted on some observations."""

    factor: Factor
    correlations: dict[str, float]
    scorers: dict[str, Scorer]  # by method. None of them reads the gain of the observation that it scores


def fit(observations: Sequence[Observation], names: Sequence[str]) -> SelectionFit:
    """Fit the factor and its rivals on the descriptors with these names."""
    values = np.array([[pair.descriptors[name] for name in names] for pair in observations])
    gains = np.array([pair.gain for pair in observations])
    factor = fit_factor(names, values, gains)
    correlation = dict(zip(names, correlations(values, gains).tolist(), strict=True))

    def single(name: str) -> Scorer:
        return lambda pair: float(np.sign(correlation[name]) * pair.descriptors[name])

    def family(members: list[str]) -> Scorer:
        """Score by a family's descriptors with equal weight, each signed so that it rises with the gain."""
        spread = {name: values[:, names.index(name)].std() or 1.0 for name in members}
        return lambda pair: sum(single(name)(pair) / spread[name] for name in members)

    def scoring(some: Factor) -> Scorer:
        return lambda pair: some.score(pair.descriptors)

    families = defaultdict(list)
    for name in filter(DESCRIPTORS.__contains__, names):
        families[f"{FAMILY} {DESCRIPTORS[name].family}"].append(name)
    usual = _usual_advantage(observations)
    scorers: dict[str, Scorer] = {
        FACTOR: scoring(factor),
        USUAL: lambda pair: usual.get(pair.source, 0.0),
        RANDOM: lambda _: 0.0,
        **{f"{FACTOR} {n + 2}": scoring(factor.other(n)) for n in range(len(factor.others))},
        **{name: family(members) for name, members in families.items()},
    }
    if all(pair.probe is not None for pair in observations):
        scorers[PROBE] = lambda pair: pair.probe or 0.0
    return SelectionFit(factor, correlation, scorers | {name: single(name) for name in names})


def _usual_advantage(observations: Sequence[Observation]) -> dict[str, float]:
    """Return each source's mean gain above its targets' means, since sources don't share all targets."""
    by_target, by_source = _by(observations, "target"), _by(observations, "source")
    level = {target: fmean(pair.gain for pair in pairs) for target, pairs in by_target.items()}
    return {
        source: fmean(pair.gain - level[pair.target] for pair in pairs) for source, pairs in by_source.items()
    }


def _by(observations: Sequence[Observation], field: str) -> dict[str, list[Observation]]:
    groups = defaultdict(list)
    for pair in observations:
        groups[getattr(pair, field)].append(pair)
    return groups


def without(observations: Sequence[Observation], dataset: str) -> list[Observation]:
    """Return the pairs in which a dataset takes no part, as target or as source."""
    return [pair for pair in observations if dataset not in (pair.target, pair.source)]


def picks(scorer: Scorer, candidates: Sequence[Observation]) -> list[Observation]:
    """Eq. 8: the top-scoring source, with any that tie."""
    scores = [scorer(pair) for pair in candidates]
    return [pair for pair, score in zip(candidates, scores, strict=True) if score == max(scores)]


def gap(scorer: Scorer, candidates: Sequence[Observation]) -> float:
    """Return the points lost against the best source. A tie counts as its mean, like a random choice."""
    return max(pair.gain for pair in candidates) - fmean(pair.gain for pair in picks(scorer, candidates))


@dataclass(frozen=True)
class ValidatedFit:
    whole: SelectionFit  # on all observations
    gaps: dict[str, Gaps]  # by method
    picks: dict[str, list[str]]  # by held-out target: the factor's first choice for each draw


def validate(observations: Sequence[Observation], names: Sequence[str]) -> ValidatedFit:
    """Fit on all observations, and again without each target. Measure every method's gaps both ways."""
    whole, by_target = fit(observations, names), _by(observations, "target")
    held_out = {target: fit(without(observations, target), names).scorers for target in by_target}
    # A lesser factor counts only if every fit has one of its rank.
    methods = [method for method in whole.scorers if all(method in scorers for scorers in held_out.values())]
    result = ValidatedFit(whole, {method: Gaps(in_sample=[], held_out=[]) for method in methods}, {})
    for target, pairs in by_target.items():
        for candidates in _by(pairs, "draw").values():
            if len(candidates) > 1:
                for method, gaps in result.gaps.items():
                    gaps.in_sample.append(round(gap(whole.scorers[method], candidates), 3))
                    gaps.held_out.append(round(gap(held_out[target][method], candidates), 3))
                result.picks.setdefault(target, []).append(
                    max(candidates, key=held_out[target][FACTOR]).source
                )
    return result
