"""How far each way of choosing falls short of the best source, in-sample and on a held-out target."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from core.selection.calibration import FACTOR, PROBE, RANDOM, USUAL, Factor, Gaps
from core.selection.factors import correlations, fit_factor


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
class Fit:
    factor: Factor
    correlations: dict[str, float]
    scorers: dict[str, Scorer]  # by method. None of them reads the gain of the observation that it scores


def fit(observations: Sequence[Observation], names: Sequence[str]) -> Fit:
    values = np.array([[seen.descriptors[name] for name in names] for seen in observations])
    gains = np.array([seen.gain for seen in observations])
    factor = fit_factor(names, values, gains)
    found = dict(zip(names, correlations(values, gains).tolist(), strict=True))

    def single(name: str) -> Scorer:
        return lambda seen: float(np.sign(found[name]) * seen.descriptors[name])

    usual = _usual_advantage(observations)
    scorers: dict[str, Scorer] = {
        FACTOR: lambda seen: factor.score(seen.descriptors),
        USUAL: lambda seen: usual.get(seen.source, 0.0),
        RANDOM: lambda _: 0.0,
    }
    if all(seen.probe is not None for seen in observations):
        scorers[PROBE] = lambda seen: seen.probe or 0.0
    return Fit(factor, found, scorers | {name: single(name) for name in names})


def _usual_advantage(observations: Sequence[Observation]) -> dict[str, float]:
    """Each source's gain above its target's mean, since sources don't all meet the same targets."""
    level = {target: fmean(seen.gain for seen in own) for target, own in _by(observations, "target").items()}
    return {
        source: fmean(seen.gain - level[seen.target] for seen in own)
        for source, own in _by(observations, "source").items()
    }


def _by(observations: Sequence[Observation], field: str) -> dict[str, list[Observation]]:
    groups = defaultdict(list)
    for seen in observations:
        groups[getattr(seen, field)].append(seen)
    return groups


def without(observations: Sequence[Observation], dataset: str) -> list[Observation]:
    """The pairs in which a dataset takes no part, as target or as source."""
    return [seen for seen in observations if dataset not in (seen.target, seen.source)]


def picks(scorer: Scorer, candidates: Sequence[Observation]) -> list[Observation]:
    """Eq. 8: the top-scoring source, with any that tie."""
    scores = [scorer(seen) for seen in candidates]
    return [seen for seen, score in zip(candidates, scores, strict=True) if score == max(scores)]


def gap(scorer: Scorer, candidates: Sequence[Observation]) -> float:
    """A tie counts as its mean, so that a constant score is exactly a random choice."""
    return max(seen.gain for seen in candidates) - fmean(seen.gain for seen in picks(scorer, candidates))


def validate(observations: Sequence[Observation], names: Sequence[str]) -> tuple[Fit, dict[str, Gaps]]:
    """The fit on everything, and each method's gaps."""
    whole = fit(observations, names)
    gaps = {method: Gaps(in_sample=[], held_out=[]) for method in whole.scorers}
    for target, own in _by(observations, "target").items():
        blind = fit(without(observations, target), names)
        for candidates in _by(own, "draw").values():
            if len(candidates) > 1:
                for method, found in gaps.items():
                    found.in_sample.append(round(gap(whole.scorers[method], candidates), 3))
                    found.held_out.append(round(gap(blind.scorers[method], candidates), 3))
    return whole, gaps
