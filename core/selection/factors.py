"""Section 3.5.2: one score from many descriptors, by factor analysis.

Constant and redundant descriptors are dropped, and then those with a KMO (Kaiser-Meyer-Olkin measure) under
0.5. Kaiser's rule sets the number of factors. They are rotated by varimax, quartimax, promax, oblimin, and
Procrustes towards the descriptors' correlations with the gain (Eq. 9). The factor that correlates most is the
score (Eq. 10).

Each way of choosing is scored by how far it falls short of the best source. The paper chooses and scores on
the same pairs, which is in-sample. Held out, the whole fit is repeated without any pair in which the target
takes part. The baselines are a random source, and the source that is best on average. The probe fits nothing,
so its two figures agree.
"""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from factor_analyzer import Rotator, calculate_kmo
from numpy.typing import NDArray
from scipy.linalg import orthogonal_procrustes
from sklearn.decomposition import FactorAnalysis

from fsl_tui.core.errors import InputError
from fsl_tui.core.selection.calibration import FACTOR, FAMILY, PROBE, RANDOM, USUAL, Factor, FactorTerm, Gaps
from fsl_tui.core.selection.descriptors import DESCRIPTORS

Matrix = NDArray[np.float64]

KMO_CUT = 0.5
ROTATIONS = ("varimax", "quartimax", "promax", "oblimin")


def varies(values: Matrix) -> NDArray[np.bool_]:
    """Return whether each column varies."""
    return np.asarray(np.ptp(values, axis=0) > 1e-9 * np.abs(values).max(0))


def correlations(values: Matrix, gains: Matrix) -> Matrix:
    """Eq. 9: the correlation with the gain, for each column of (pairs, columns). A constant one gets 0."""
    centred, gains = values - values.mean(0), gains - gains.mean()
    spread = np.linalg.norm(centred, axis=0) * np.linalg.norm(gains)
    defined = varies(values) & (spread > 0)
    return np.asarray(np.divide(gains @ centred, spread, np.zeros(len(spread)), where=defined))


def fit_factor(names: Sequence[str], values: Matrix, gains: Matrix) -> Factor:
    """Eq. 10: the factor that correlates most with the gain.

    values: (pairs, descriptors), with more pairs than descriptors; gains: (pairs,).
    """
    kept, dropped = _adequate(names, values)
    mean, deviation = values[:, kept].mean(0), values[:, kept].std(0)
    standard = (values[:, kept] - mean) / deviation
    # Kaiser's rule: a factor must explain as much as one descriptor does.
    count = max(1, int((np.linalg.eigvalsh(np.corrcoef(standard.T)) >= 1).sum()))
    analysis = FactorAnalysis(count, svd_method="lapack", tol=1e-3, max_iter=5000).fit(standard)
    loadings = analysis.components_.T
    weights = np.linalg.solve(analysis.get_covariance(), loadings)  # Thurstone's regression scores

    candidates = []
    for rotation, turn in _rotations(loadings, correlations(standard, gains)):
        turned = weights @ np.linalg.pinv(turn).T
        candidates.append((correlations(standard @ turned, gains), rotation, turned, loadings @ turn))
    # Eq. 10, then the signs that make a higher score a higher gain.
    strengths, rotation, weights, loadings = max(candidates, key=lambda candidate: np.abs(candidate[0]).max())
    order, signs = np.argsort(-np.abs(strengths), kind="stable"), np.where(strengths < 0, -1, 1)
    weights, loadings = (weights * signs).T[order], (loadings * signs).T[order]
    terms = {
        names[column]: FactorTerm(
            mean=mean[n], deviation=deviation[n], weight=weights[0, n], loading=loadings[0, n]
        )
        for n, column in enumerate(kept)
    }
    return Factor(
        terms=terms,
        rotation=rotation,
        correlations=np.abs(strengths)[order].tolist(),
        others=weights[1:].round(6).tolist(),
        dropped=dropped,
    )


def _adequate(names: Sequence[str], values: Matrix) -> tuple[list[int], dict[str, str]]:
    """Return the columns to analyse, and why each of the others is left out."""
    dropped = {name: "constant" for name, varying in zip(names, varies(values), strict=True) if not varying}
    independent: list[int] = []
    standard = (values - values.mean(0)) / np.where(varies(values), values.std(0), 1)
    for column in np.flatnonzero(varies(values)).tolist():
        # KMO inverts the correlation matrix, which a column that the others determine would make singular.
        if np.linalg.matrix_rank(standard[:, [*independent, column]], rtol=1e-6) > len(independent):
            independent.append(column)
        else:
            dropped[names[column]] = "determined by the others"
    if len(independent) >= 2:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of a small determinant
            adequacy = dict(zip(independent, calculate_kmo(standard[:, independent])[0], strict=True))
        dropped |= {names[column]: f"KMO {kmo:.2f}" for column, kmo in adequacy.items() if kmo < KMO_CUT}
    kept = [column for column in independent if names[column] not in dropped]
    if len(kept) < 2:
        raise InputError(
            "Fewer than two descriptors vary and pass the KMO test, so there is no factor to extract. "
            "Add datasets of other kinds, and queue them as targets and sources."
        )
    return kept, dropped


def _rotations(loadings: Matrix, aim: Matrix) -> Iterator[tuple[str, Matrix]]:
    """Yield each rotation's name and matrix. `aim` has each descriptor's correlation with the gain."""
    count = loadings.shape[1]
    yield "none", np.eye(count)
    if count > 1:
        for name in ROTATIONS:
            with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):  # a factor may have no loading
                turned = Rotator(method=name).fit_transform(loadings)
                if np.isfinite(turned).all():
                    yield name, np.linalg.lstsq(loadings, turned)[0]
        yield "procrustes", orthogonal_procrustes(loadings, np.outer(aim, np.eye(count)[0]))[0]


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
    usual = usual_advantage(observations)
    scorers: dict[str, Scorer] = {
        FACTOR: lambda pair: sum(factor.contributions(pair.descriptors).values()),
        USUAL: lambda pair: usual.get(pair.source, 0.0),
        RANDOM: lambda _: 0.0,
    }
    for number, weights in enumerate(factor.others, 2):
        terms = zip(factor.terms.items(), weights, strict=True)
        scorers[f"{FACTOR} {number}"] = _weighted({name: w / term.deviation for (name, term), w in terms})
    # A family's descriptors count equally once standardised, each signed so that it rises with the gain.
    families: dict[str, dict[str, float]] = defaultdict(dict)
    for name, spread in zip(names, values.std(0), strict=True):
        if name in DESCRIPTORS:
            families[DESCRIPTORS[name].family][name] = np.sign(correlation[name]) / (spread or 1)
    scorers |= {f"{FAMILY} {family}": _weighted(members) for family, members in families.items()}
    if all(pair.probe is not None for pair in observations):
        scorers[PROBE] = lambda pair: pair.probe or 0.0
    scorers |= {name: _weighted({name: np.sign(correlation[name])}) for name in names}
    return SelectionFit(factor, correlation, scorers)


def _weighted(weights: Mapping[str, float]) -> Scorer:
    return lambda pair: sum(weight * pair.descriptors[name] for name, weight in weights.items())


def usual_advantage(observations: Sequence[Observation]) -> dict[str, float]:
    """Return each source's mean gain above its targets' means, since sources don't share all targets."""
    by_target, by_source = _by(observations, "target"), _by(observations, "source")
    level = {target: fmean(pair.gain for pair in pairs) for target, pairs in by_target.items()}
    return {name: fmean(pair.gain - level[pair.target] for pair in its) for name, its in by_source.items()}


def _by(observations: Sequence[Observation], field: str) -> dict[str, list[Observation]]:
    groups = defaultdict(list)
    for pair in observations:
        groups[getattr(pair, field)].append(pair)
    return groups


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
    held_out = {}
    for target in by_target:
        others = [pair for pair in observations if target not in (pair.target, pair.source)]
        held_out[target] = fit(others, names).scorers
    # A lesser factor counts only if every fit has one of its rank.
    methods = [method for method in whole.scorers if all(method in scorers for scorers in held_out.values())]
    result = ValidatedFit(whole, {method: Gaps(in_sample=[], held_out=[]) for method in methods}, {})
    for target, pairs in by_target.items():
        for candidates in _by(pairs, "draw").values():
            if len(candidates) > 1:
                for method, gaps in result.gaps.items():
                    gaps.in_sample.append(round(gap(whole.scorers[method], candidates), 3))
                    gaps.held_out.append(round(gap(held_out[target][method], candidates), 3))
                chosen = max(candidates, key=held_out[target][FACTOR])
                result.picks.setdefault(target, []).append(chosen.source)
    return result
