"""Section 3.5.2: one score from many descriptors, by factor analysis.

Constant and redundant descriptors are dropped, and then those with a KMO (Kaiser-Meyer-Olkin measure) under
0.5. Kaiser's rule sets the number of factors. They are rotated by varimax, quartimax, promax, oblimin, and
Procrustes towards the descriptors' correlations with the gain (Eq. 9). The factor that correlates most is the
score (Eq. 10).
"""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
from factor_analyzer import Rotator, calculate_kmo
from numpy.typing import NDArray
from scipy.linalg import orthogonal_procrustes
from sklearn.decomposition import FactorAnalysis

from fsl_tui.core.errors import InputError
from fsl_tui.core.selection.calibration import Factor, FactorTerm

Matrix = NDArray[np.float64]

KMO_CUT = 0.5
ROTATIONS = ("varimax", "quartimax", "promax", "oblimin")


def varies(values: Matrix) -> NDArray[np.bool_]:
    """Return whether each column varies."""
    return np.asarray(np.ptp(values, axis=0) > 1e-9 * np.abs(values).max(0))


def correlations(values: Matrix, gains: Matrix) -> Matrix:
    """Eq. 9: the correlation with the gain, for each column of (pairs, columns).

    A constant column gets 0.
    """
    centred, gains = values - values.mean(0), gains - gains.mean()
    spread = np.linalg.norm(centred, axis=0) * np.linalg.norm(gains)
    return np.asarray(
        np.divide(gains @ centred, spread, np.zeros(len(spread)), where=varies(values) & (spread > 0))
    )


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
